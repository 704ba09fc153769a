//! Shows with two pods that a Node works: one on it calls one on another Node.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{anyhow, bail};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::Api;
use kube::api::{DeleteParams, LogParams};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Cluster;
use crate::kubernetes::api::{Api as _, Failure};
use crate::kubernetes::link::{Right, bounded, unless_gone};
use crate::model::CloudError;

const PORT: u16 = 8080;
const POLL: Duration = Duration::from_secs(1);
/// A pod that a killed trial leaves behind ends after this many seconds.
const LONGEST_LIFE: u32 = 3600;
const NO_DNS: i32 = 11;
const NO_PEER: i32 = 12;
const PROOF: &str = "davit trial passed";
/// Routes and rules reach a new Node some seconds after it is Ready, so each test has a minute.
const SCRIPT: &str = r#"
patiently() {
  deadline=$(($(date +%s) + 60))
  until "$@"; do
    [ "$(date +%s)" -lt $deadline ] || return 1
    sleep 2
  done
}
domain=$(awk '$1 == "search" { print $3 }' /etc/resolv.conf)
[ -z "$PEER" ] || patiently wget -q -T 5 -O /dev/null "http://$PEER/hostname" || exit $NO_PEER
patiently nslookup -type=a "kubernetes.default.$domain" || exit $NO_DNS
echo "$PROOF"
"#;

pub struct PodTest<'a> {
    cluster: &'a Cluster,
    pods: Api<Pod>,
    image: &'a str,
    /// The names of the pods that may exist.
    made: Mutex<Vec<String>>,
    awaited: Mutex<Option<String>>,
}

impl Cluster {
    /// `image` has BusyBox's programs.
    pub fn pod_test<'a>(&'a self, namespace: &str, image: &'a str) -> PodTest<'a> {
        PodTest {
            cluster: self,
            pods: Api::namespaced(self.nodes.clone().into_client(), namespace),
            image,
            made: Mutex::default(),
            awaited: Mutex::default(),
        }
    }
}

impl PodTest<'_> {
    /// Returns the other Node that was reached, if the cluster has one. It has no deadline.
    pub async fn run(&self, node: &str) -> anyhow::Result<Option<String>> {
        let other = self.other_node(node).await?;
        let mut peer = String::new();
        if let Some(other) = &other {
            peer = self.start_server(node, other).await?.to_string();
        }

        let name = format!("davit-{node}");
        let variables = [
            ("PEER", peer),
            ("NO_DNS", NO_DNS.to_string()),
            ("NO_PEER", NO_PEER.to_string()),
            ("PROOF", PROOF.to_owned()),
        ];
        let container = json!({
            // The kubelet expands $(NAME) in a command, and reads $$ as $.
            "command": ["sh", "-c", SCRIPT.replace('$', "$$")],
            "env": variables.map(|(name, value)| json!({"name": name, "value": value})),
        });
        self.create(&name, node, container).await?;

        let exit_code = |pod: &Pod| {
            Some(
                container_status(pod)?
                    .state
                    .as_ref()?
                    .terminated
                    .as_ref()?
                    .exit_code,
            )
        };
        match self.wait_for(&name, exit_code).await? {
            0 => {}
            NO_PEER => bail!(
                "a pod on the Node cannot reach a pod on Node {}; check that both use the same \
                 network for the CNI (`join.nodeIP`), and that no firewall is between them",
                other.unwrap_or_default()
            ),
            NO_DNS => bail!(
                "a pod on the Node cannot resolve kubernetes.default; check that kube-proxy runs \
                 there, and that it reaches the cluster's DNS pods"
            ),
            code => bail!("the test pod ended with {code}; check that --pod-image has BusyBox"),
        }

        self.read_proof(&name).await?;
        Ok(other)
    }

    /// Why `run` has not ended yet, once it has begun.
    pub fn awaited(&self) -> Option<String> {
        self.awaited.lock().clone()
    }

    /// They get no grace period, since the kubelet that would confirm it is about to go.
    pub async fn remove_pods(&self) -> Result<(), CloudError> {
        let names = self.made.lock().clone();
        let at_once = DeleteParams::default().grace_period(0);
        for name in names {
            let deleted = bounded(async { Ok(self.pods.delete(&name, &at_once).await?) }).await;
            unless_gone(deleted.map(drop))
                .map_err(|failure| Right::DELETE_PODS.explain(&failure))?;
        }
        Ok(())
    }

    async fn other_node(&self, own: &str) -> Result<Option<String>, CloudError> {
        let nodes = self.cluster.client.nodes().await;
        let mut nodes = nodes.map_err(|failure| Right::LIST_NODES.explain(&failure))?;
        nodes.retain(|node| {
            let is_linux = node
                .spec
                .labels
                .get("kubernetes.io/os")
                .is_none_or(|os| &**os == "linux");
            node.reference.name != own && node.state.is_ready() && is_linux
        });

        let plainest = nodes
            .into_iter()
            .min_by_key(|node| (node.spec.taints.len(), node.state.created));
        Ok(plainest.map(|node| node.reference.name))
    }

    async fn start_server(&self, node: &str, other: &str) -> anyhow::Result<SocketAddr> {
        let name = format!("davit-{node}-peer");
        let command = ["httpd", "-f", "-h", "/etc", "-p", &PORT.to_string()];
        self.create(&name, other, json!({"command": command}))
            .await?;

        let address = |pod: &Pod| {
            container_status(pod)?.state.as_ref()?.running.as_ref()?;
            pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
        };
        Ok(SocketAddr::new(self.wait_for(&name, address).await?, PORT))
    }

    /// The pod meets Pod Security's restricted level, and any taint.
    async fn create(&self, name: &str, node: &str, mut container: Value) -> anyhow::Result<()> {
        let size = json!({"cpu": "10m", "memory": "32Mi"});
        container["name"] = "test".into();
        container["image"] = self.image.into();
        container["resources"] = json!({"requests": size, "limits": {"memory": "32Mi"}});
        container["securityContext"] = json!({
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        });
        let pod = serde_json::from_value(json!({
            "metadata": {"name": name, "labels": {"app.kubernetes.io/name": "davit-trial"}},
            "spec": {
                "nodeName": node,
                "containers": [container],
                "tolerations": [{"operator": "Exists"}],
                "restartPolicy": "Never",
                "activeDeadlineSeconds": LONGEST_LIFE,
                "automountServiceAccountToken": false,
            },
        }))?;

        self.made.lock().push(name.to_owned());
        let created = bounded(async { Ok(self.pods.create(&Default::default(), &pod).await?) });
        let refusal = |failure| {
            anyhow!(
                "cannot create the test pod ({failure}); choose another --namespace, or pass --no-pod-test"
            )
        };
        created.await.map(drop).map_err(refusal)
    }

    async fn wait_for<T>(
        &self,
        name: &str,
        outcome: impl Fn(&Pod) -> Option<T>,
    ) -> anyhow::Result<T> {
        loop {
            match bounded(async { Ok(self.pods.get(name).await?) }).await {
                Ok(pod) => {
                    if let Some(outcome) = outcome(&pod) {
                        return Ok(outcome);
                    }

                    let state = describe(&pod);
                    if pod.status.and_then(|status| status.phase).as_deref() == Some("Failed") {
                        bail!("{state}");
                    }
                    *self.awaited.lock() = Some(state);
                }
                Err(Failure::Unreachable(_)) => {}
                Err(failure) => return Err(Right::READ_PODS.explain(&failure).into()),
            }
            sleep(POLL).await;
        }
    }

    /// A new kubelet's serving certificate can take a moment to be approved.
    async fn read_proof(&self, name: &str) -> anyhow::Result<()> {
        let mut cause = String::new();
        for _ in 0..10 {
            match bounded(async { Ok(self.pods.logs(name, &LogParams::default()).await?) }).await {
                Ok(log) if log.contains(PROOF) => return Ok(()),
                Ok(_) => cause = "it is empty".to_owned(),
                Err(failure @ Failure::Forbidden(_)) => {
                    return Err(Right::READ_LOGS.explain(&failure).into());
                }
                Err(failure) => cause = failure.to_string(),
            }
            sleep(POLL * 3).await;
        }
        bail!(
            "the log of a pod on the Node cannot be read ({cause}); check that the API server \
             reaches the Node's address on port 10250, and `join.nodeIP`"
        )
    }
}

fn container_status(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()
}

fn describe(pod: &Pod) -> String {
    let status = pod.status.clone().unwrap_or_default();
    let waiting = container_status(pod).and_then(|status| status.state.clone()?.waiting);
    let detail = waiting
        .and_then(|waiting| waiting.message.or(waiting.reason))
        .or(status.message);

    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
    let phase = status.phase.unwrap_or_default();
    let text = format!(
        "the test pod on Node {} is {phase}",
        node.unwrap_or_default()
    );
    detail.map_or(text.clone(), |detail| format!("{text}: {detail}"))
}
