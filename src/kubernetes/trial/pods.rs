//! Tests that a new Node works. A pod on it has to reach a pod on another Node and resolve a name,
//! and its log has to be readable.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::bail;
use k8s_openapi::api::core::v1::{ContainerState, Pod};
use kube::Api;
use kube::api::{DeleteParams, LogParams};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Cluster;
use crate::fleet::Node;
use crate::kubernetes::api::{Api as _, ApiError};
use crate::kubernetes::link::{ignore_if_gone, with_timeout};
use crate::kubernetes::permission::Permission;
use crate::model::CloudError;

const PORT: u16 = 8080;
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_LOG_READS: usize = 10;
/// If the trial is killed and leaves a pod behind, that pod ends after this time.
const POD_DEADLINE_SECONDS: u32 = 3600;

// The script's exit codes.
const NO_DNS: i32 = 11;
const NO_PEER: i32 = 12;
/// The script prints this at its end.
const PROOF: &str = "davit trial passed";

/// Routes and firewall rules reach a new Node some seconds after it is Ready, so the script retries
/// each test for a minute.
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
    created: Mutex<Vec<String>>,
    /// The state of the pod that the test is waiting for.
    awaited: Mutex<Option<String>>,
}

impl Cluster {
    /// `image` must contain BusyBox's programs.
    pub fn pod_test<'a>(&'a self, namespace: &str, image: &'a str) -> PodTest<'a> {
        PodTest {
            cluster: self,
            pods: Api::namespaced(self.nodes.clone().into_client(), namespace),
            image,
            created: Mutex::default(),
            awaited: Mutex::default(),
        }
    }
}

impl PodTest<'_> {
    /// Returns the other Node that the pod reached, if the cluster has one. The caller has to set
    /// a deadline.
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
            code => bail!(
                "the test pod exited with code {code}; check that --pod-image contains BusyBox"
            ),
        }

        self.read_proof(&name).await?;
        Ok(other)
    }

    /// Describes what [`Self::run`] is waiting for, once it has created a pod.
    pub fn awaited(&self) -> Option<String> {
        self.awaited.lock().clone()
    }

    /// The pods get no grace period, because the kubelet that would confirm their end is about to go.
    pub async fn remove_pods(&self) -> Result<(), CloudError> {
        let names = self.created.lock().clone();
        let at_once = DeleteParams::default().grace_period(0);

        for name in names {
            let deleted = with_timeout(self.pods.delete(&name, &at_once)).await;
            ignore_if_gone(deleted.map(drop))
                .map_err(|error| Permission::DELETE_PODS.explain(&error))?;
        }
        Ok(())
    }

    /// Picks a Ready Linux Node for the peer. It prefers few taints, and then the oldest.
    async fn other_node(&self, trial_node: &str) -> Result<Option<String>, CloudError> {
        let nodes = self.cluster.client.nodes().await;
        let nodes = nodes.map_err(|error| Permission::LIST_NODES.explain(&error))?;

        let can_run_peer = |node: &Node| {
            let os = node.spec.labels.get("kubernetes.io/os");
            let is_linux = os.is_none_or(|os| &**os == "linux");
            node.reference.name != trial_node && node.state.is_ready() && is_linux
        };
        let best = nodes
            .into_iter()
            .filter(can_run_peer)
            .min_by_key(|node| (node.spec.taints.len(), node.state.created));
        Ok(best.map(|node| node.reference.name))
    }

    /// Starts the peer on the Node `other`, and returns its address.
    async fn start_server(&self, node: &str, other: &str) -> anyhow::Result<SocketAddr> {
        let name = format!("davit-{node}-peer");
        let command = ["httpd", "-f", "-h", "/etc", "-p", &PORT.to_string()];
        self.create(&name, other, json!({"command": command}))
            .await?;

        let address = self.wait_for(&name, address_once_running).await?;
        Ok(SocketAddr::new(address, PORT))
    }

    /// The pod meets Pod Security's restricted level, and tolerates every taint.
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
                "activeDeadlineSeconds": POD_DEADLINE_SECONDS,
                "automountServiceAccountToken": false,
            },
        }))?;

        // The name is recorded first, because the pod may exist even if the call fails.
        self.created.lock().push(name.to_owned());
        if let Err(error) = with_timeout(self.pods.create(&Default::default(), &pod)).await {
            bail!(
                "cannot create the test pod ({error}); choose another --namespace, or pass --no-pod-test"
            );
        }
        Ok(())
    }

    /// Polls a pod until `outcome` returns something, or the pod fails.
    async fn wait_for<T>(
        &self,
        name: &str,
        outcome: impl Fn(&Pod) -> Option<T>,
    ) -> anyhow::Result<T> {
        loop {
            match with_timeout(self.pods.get(name)).await {
                Ok(pod) => {
                    if let Some(outcome) = outcome(&pod) {
                        return Ok(outcome);
                    }

                    let state = describe(&pod);
                    let phase = pod.status.and_then(|status| status.phase);
                    if phase.as_deref() == Some("Failed") {
                        bail!("{state}");
                    }
                    *self.awaited.lock() = Some(state);
                }
                Err(ApiError::Unreachable(_)) => {}
                Err(error) => return Err(Permission::READ_PODS.explain(&error).into()),
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Reads the pod's log, and retries because a new kubelet's serving certificate can take a
    /// moment to be approved.
    async fn read_proof(&self, name: &str) -> anyhow::Result<()> {
        let mut cause = String::new();
        for _ in 0..MAX_LOG_READS {
            match with_timeout(self.pods.logs(name, &LogParams::default())).await {
                Ok(log) if log.contains(PROOF) => return Ok(()),
                Ok(_) => cause = "it is empty".to_owned(),
                Err(error @ ApiError::Forbidden(_)) => {
                    return Err(Permission::READ_LOGS.explain(&error).into());
                }
                Err(error) => cause = error.to_string(),
            }
            sleep(POLL_INTERVAL * 3).await;
        }

        bail!(
            "the log of a pod on the Node cannot be read ({cause}); check that the API server \
             reaches the Node's address on port 10250, and that `join.nodeIP` is right"
        )
    }
}

fn container_state(pod: &Pod) -> Option<&ContainerState> {
    let statuses = pod.status.as_ref()?.container_statuses.as_ref()?;
    statuses.first()?.state.as_ref()
}

fn exit_code(pod: &Pod) -> Option<i32> {
    let terminated = container_state(pod)?.terminated.as_ref()?;
    Some(terminated.exit_code)
}

fn address_once_running(pod: &Pod) -> Option<IpAddr> {
    let _running = container_state(pod)?.running.as_ref()?;
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

fn describe(pod: &Pod) -> String {
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
    let node = node.unwrap_or_default();
    let status = pod.status.clone().unwrap_or_default();
    let phase = status.phase.unwrap_or_default();

    let waiting = container_state(pod).and_then(|state| state.waiting.clone());
    let waiting_for = waiting.and_then(|waiting| waiting.message.or(waiting.reason));

    match waiting_for.or(status.message) {
        Some(detail) => format!("the test pod on Node {node} is {phase}: {detail}"),
        None => format!("the test pod on Node {node} is {phase}"),
    }
}
