//! Finds out from a running cluster how a new node has to join it, for `davit init` and `davit check`.
//!
//! Only the list of Nodes is required. Whatever else the credentials may not read is left out.

mod worker;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use anyhow::{anyhow, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, ConfigMap, Namespace, Pod};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;
use kube::config::Kubeconfig;
use kube::{Api, ResourceExt};
use serde_json::Value;
use url::{Host, Url};

use super::Connection;
use super::api::Result;
use super::link::with_timeout;
use super::records::pod::MIRROR_POD;
use super::records::requests::requests_of;
use crate::model::{Distribution, Kubelet, Quantity, names};
use crate::scheduling::Resources;
pub use worker::Worker;

const NODES_PER_PAGE: u32 = 100;
const CILIUM_TAINT: &str = "node.cilium.io/agent-not-ready";

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// The Node that new ones are modelled on.
    pub worker: Worker,
    /// The newest Node that has a name of the kind that davit gives its machines.
    pub newest_davit_node: Option<Worker>,
    /// This is `None` for Talos, and for any distribution that davit does not know.
    pub distribution: Option<Distribution>,
    /// Where nodes join, as `host:port`.
    pub endpoint: Option<String>,
    /// The settings of the worker's kubelet.
    pub kubelet: Kubelet,
    /// The total requests of the worker's static pods.
    pub static_pods: BTreeMap<String, Quantity>,
    /// The key of the taint that Cilium takes off a Node once its agent runs there.
    pub cilium_taint: Option<String>,
    /// The API server's version, such as `v1.34.1+k3s1`.
    pub version: Option<String>,
    /// The UID of the namespace kube-system, which identifies the cluster.
    pub uid: Option<String>,
}

/// The two Nodes that are kept while all are listed.
#[derive(Default)]
struct ChosenNodes {
    model: Option<Worker>,
    /// It is kept with the time of its creation.
    newest_davit_node: Option<(Option<Timestamp>, Worker)>,
}

impl ChosenNodes {
    fn consider(&mut self, node: core::Node, like: Option<&str>) {
        let created = node.creation_timestamp().map(|time| time.0);
        let node = Worker::from(node);

        let newest = self.newest_davit_node.as_ref();
        let is_newest = newest.is_none_or(|(newest_created, _)| *newest_created < created);
        if is_newest && names::is_machine_name(&node.name) {
            self.newest_davit_node = Some((created, node.clone()));
        }

        let is_better_model = match (like, &self.model) {
            (Some(name), _) => name == node.name,
            (None, Some(model)) => node.unsuitability() < model.unsuitability(),
            (None, None) => true,
        };
        if is_better_model {
            self.model = Some(node);
        }
    }
}

impl Connection {
    /// Takes the Node named `like` as the model, or else the most ordinary worker.
    pub async fn profile(&self, like: Option<&str>) -> anyhow::Result<Profile> {
        let cluster = self.describe();
        let chosen = self
            .choose_nodes(like)
            .await
            .map_err(|error| anyhow!("cannot list the Nodes of {cluster}: {error}"))?;
        let worker = match (chosen.model, like) {
            (Some(worker), _) => worker,
            (None, Some(name)) => bail!("{cluster} has no Node {name:?}; see `kubectl get nodes`"),
            (None, None) => bail!("{cluster} has no Node"),
        };

        let cluster_info = self
            .config_map_value("kube-public", "cluster-info", "kubeconfig")
            .await;
        let shared_kubelet = self
            .config_map_value("kube-system", "kubelet-config", "kubelet")
            .await;

        let has_kubeadm_config = cluster_info.is_some() || shared_kubelet.is_some();
        let mut distribution = worker.rancher_distribution();
        if distribution.is_none() && has_kubeadm_config && !worker.is_talos() {
            distribution = Some(Distribution::Kubeadm);
        }

        let version = optional(self.client.apiserver_version()).await;
        let namespaces = Api::<Namespace>::all(self.client.clone());
        let kube_system = optional(namespaces.get("kube-system")).await;

        Ok(Profile {
            distribution,
            endpoint: self.endpoint(&worker, distribution, cluster_info).await,
            kubelet: self.kubelet(&worker, shared_kubelet).await,
            static_pods: self.static_pods(&worker).await,
            cilium_taint: self.cilium_taint().await,
            version: version.map(|info| info.git_version),
            uid: kube_system.and_then(|namespace| namespace.uid()),
            worker,
            newest_davit_node: chosen.newest_davit_node.map(|(_, node)| node),
        })
    }

    /// Reads one page at a time, because `davit check` also runs in davit's pod, which has little memory.
    async fn choose_nodes(&self, like: Option<&str>) -> Result<ChosenNodes> {
        let api = Api::<core::Node>::all(self.client.clone());
        let mut params = ListParams::default().limit(NODES_PER_PAGE);
        let mut chosen = ChosenNodes::default();

        loop {
            let page = with_timeout(api.list(&params)).await?;
            for node in page.items {
                chosen.consider(node, like);
            }

            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(chosen);
            }
        }
    }

    /// Prefers the address that the worker joined at, then the one in `cluster-info`, and then that
    /// of an API server. The address in the user's kubeconfig is of no use, because it may lead
    /// through a tunnel or a public network.
    async fn endpoint(
        &self,
        worker: &Worker,
        distribution: Option<Distribution>,
        cluster_info: Option<String>,
    ) -> Option<String> {
        let published = cluster_info.as_deref().and_then(server_in);
        let mut urls = worker.agent_flag("server").chain(published.as_deref());
        if let Some(endpoint) = urls.find_map(remote_endpoint) {
            return Some(endpoint);
        }

        let slices = Api::<EndpointSlice>::namespaced(self.client.clone(), "default");
        let slice = optional(slices.get("kubernetes")).await?;
        let address = slice
            .endpoints
            .iter()
            .flat_map(|endpoint| &endpoint.addresses)
            .find_map(|text| text.parse::<IpAddr>().ok())?;

        let port = match distribution {
            Some(Distribution::Rke2) => Distribution::Rke2.join_port(),
            _ => slice.ports?.first()?.port?.try_into().ok()?,
        };
        remote_endpoint(&format!("https://{}", SocketAddr::new(address, port)))
    }

    /// Asks the kubelet for its settings. If that fails, they are worked out from the config that
    /// kubeadm shares with all kubelets, and from the flags of k3s or RKE2.
    async fn kubelet(&self, worker: &Worker, shared_config: Option<String>) -> Kubelet {
        let path = format!("/api/v1/nodes/{}/proxy/configz", worker.name);
        if let Ok(request) = http::Request::get(path).body(Vec::new())
            && let Some(reply) = optional(self.client.request::<Value>(request)).await
        {
            return Kubelet::from_configuration(&reply["kubeletconfig"]);
        }

        let shared_config: Option<Value> =
            shared_config.and_then(|text| serde_saphyr::from_str(&text).ok());
        let mut kubelet = Kubelet::from_configuration(&shared_config.unwrap_or_default());

        for flag in worker.agent_flag("kubelet-arg") {
            if let Some((name, value)) = flag.split_once('=') {
                kubelet.apply_flag(name, value);
            }
        }
        if worker.max_pods > Quantity::ZERO {
            kubelet.max_pods = Some(worker.max_pods.as_f64() as u32);
        }
        kubelet
    }

    async fn static_pods(&self, worker: &Worker) -> BTreeMap<String, Quantity> {
        let on_worker = ListParams::default().fields(&format!("spec.nodeName={}", worker.name));
        let api = Api::<Pod>::all(self.client.clone());
        let Some(pods) = optional(api.list(&on_worker)).await else {
            return BTreeMap::new();
        };

        let mut total = Resources::default();
        for pod in pods {
            let is_static = pod.annotations().contains_key(MIRROR_POD);
            // Of the static pods on a control plane node, only kube-proxy runs on workers too.
            let runs_on_workers =
                !worker.is_control_plane || pod.name_any().starts_with("kube-proxy");

            if is_static
                && runs_on_workers
                && let Some(spec) = &pod.spec
            {
                total.add(&requests_of(spec, None));
            }
        }

        total
            .iter()
            .map(|(name, amount)| (name.to_string(), *amount))
            .collect()
    }

    async fn cilium_taint(&self) -> Option<String> {
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), "kube-system");
        let mut settings = optional(maps.get("cilium-config")).await?.data?;
        if settings.get("remove-cilium-node-taints")? != "true" {
            return None;
        }

        let custom_key = settings.remove("agent-not-ready-taint-key");
        Some(custom_key.unwrap_or(CILIUM_TAINT.to_owned()))
    }

    async fn config_map_value(&self, namespace: &str, name: &str, key: &str) -> Option<String> {
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), namespace);
        optional(maps.get(name)).await?.data?.remove(key)
    }
}

/// Makes a request whose failure only leaves a gap in the profile.
async fn optional<T>(request: impl Future<Output = kube::Result<T>>) -> Option<T> {
    with_timeout(request).await.ok()
}

/// The URL of the first cluster in a kubeconfig.
fn server_in(kubeconfig: &str) -> Option<String> {
    let kubeconfig = Kubeconfig::from_yaml(kubeconfig).ok()?;
    let first = kubeconfig.clusters.into_iter().next()?;
    first.cluster?.server
}

/// Returns the URL's `host:port`, or `None` for a local address, which another machine cannot use.
fn remote_endpoint(url: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    let is_local = match url.host()? {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback() || address.is_unspecified(),
        Host::Ipv6(address) => address.is_loopback() || address.is_unspecified(),
    };
    if is_local {
        return None;
    }

    let host = url.host_str()?;
    let port = url.port_or_known_default()?;
    Some(format!("{host}:{port}"))
}
