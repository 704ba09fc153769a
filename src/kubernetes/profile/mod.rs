//! Reads from a cluster all that tells how a new node has to join it.
//!
//! Only the list of Nodes is required. Whatever else the credentials may not read is left out.

mod worker;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, anyhow};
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
use super::link::bounded;
use super::records::requests::requests_of;
use crate::model::{Distribution, Kubelet, Quantity, names};
use crate::scheduling::Resources;
pub use worker::Worker;

const NODES_PER_PAGE: u32 = 100;
const CILIUM_TAINT: &str = "node.cilium.io/agent-not-ready";
const MIRROR_POD: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub worker: Worker,
    /// The newest Node that is named as davit names its machines.
    pub newest_of_davit: Option<Worker>,
    /// `None` for Talos, and for any that davit does not know.
    pub distribution: Option<Distribution>,
    /// Where nodes join, as `host:port`.
    pub endpoint: Option<String>,
    /// What the worker's kubelet runs with.
    pub kubelet: Kubelet,
    /// What the worker's static pods request in all.
    pub static_pods: BTreeMap<String, Quantity>,
    /// The key of the taint that Cilium takes off a Node once its agent runs there.
    pub cilium_taint: Option<String>,
    /// The API server's, such as `v1.34.1+k3s1`.
    pub version: Option<String>,
    /// That of the namespace kube-system, which no other cluster has.
    pub uid: Option<String>,
}

impl Connection {
    /// Goes by the Node named `like`, or else by the most ordinary worker.
    pub async fn profile(&self, like: Option<&str>) -> anyhow::Result<Profile> {
        let nodes = self.choose_nodes(like).await;
        let (worker, newest_of_davit) = nodes.map_err(|failure| {
            anyhow!("cannot list the Nodes of {}: {failure}", self.describe())
        })?;
        let worker = worker.with_context(|| match like {
            Some(name) => format!(
                "{} has no Node {name:?}; see `kubectl get nodes`",
                self.describe()
            ),
            None => format!("{} has no Node", self.describe()),
        })?;

        let cluster_info = self
            .config_map("kube-public", "cluster-info", "kubeconfig")
            .await;
        let shared_kubelet = self
            .config_map("kube-system", "kubelet-config", "kubelet")
            .await;
        let is_kubeadm = !worker.is_talos() && (cluster_info.is_some() || shared_kubelet.is_some());
        let distribution = worker
            .rancher_distribution()
            .or(is_kubeadm.then_some(Distribution::Kubeadm));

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
            newest_of_davit,
        })
    }

    /// Goes page by page and keeps two Nodes, since `davit check` also runs in davit's small pod.
    async fn choose_nodes(&self, like: Option<&str>) -> Result<(Option<Worker>, Option<Worker>)> {
        let api = Api::<core::Node>::all(self.client.clone());
        let mut params = ListParams::default().limit(NODES_PER_PAGE);
        let mut best: Option<Worker> = None;
        let mut newest: Option<(Option<Timestamp>, Worker)> = None;

        loop {
            let page = bounded(async { Ok(api.list(&params).await?) }).await?;
            for node in page.items {
                let created = node.creation_timestamp().map(|time| time.0);
                let node = Worker::from(node);

                let is_newer = newest.as_ref().is_none_or(|(other, _)| *other < created);
                if names::is_machine_name(&node.name) && is_newer {
                    newest = Some((created, node.clone()));
                }

                let is_better = best
                    .as_ref()
                    .is_none_or(|other| node.unsuitability() < other.unsuitability());
                if like.map_or(is_better, |name| name == node.name) {
                    best = Some(node);
                }
            }

            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok((best, newest.map(|(_, node)| node)));
            }
        }
    }

    /// The address that the worker joined at, else the published one, else that of an API server.
    /// The kubeconfig's own is of no use, since it may lead through a tunnel or a public address.
    async fn endpoint(
        &self,
        worker: &Worker,
        distribution: Option<Distribution>,
        cluster_info: Option<String>,
    ) -> Option<String> {
        let published = cluster_info.and_then(|text| Kubeconfig::from_yaml(&text).ok());
        let published =
            published.and_then(|file| file.clusters.into_iter().next()?.cluster?.server);
        let urls = worker.agent_flag("server").chain(published.as_deref());
        if let Some(endpoint) = urls.filter_map(remote_endpoint).next() {
            return Some(endpoint);
        }

        let slices = Api::<EndpointSlice>::namespaced(self.client.clone(), "default");
        let slice = optional(slices.get("kubernetes")).await?;
        let mut addresses = slice
            .endpoints
            .iter()
            .flat_map(|endpoint| &endpoint.addresses);
        let address = addresses.find_map(|text| text.parse::<IpAddr>().ok())?;
        let port = match distribution {
            Some(Distribution::Rke2) => Distribution::Rke2.join_port(),
            _ => slice.ports?.first()?.port?.try_into().ok()?,
        };
        remote_endpoint(&format!("https://{}", SocketAddr::new(address, port)))
    }

    /// The kubelet's own word is best. Without it, the cluster's config and the agent's flags tell.
    async fn kubelet(&self, worker: &Worker, shared: Option<String>) -> Kubelet {
        let path = format!("/api/v1/nodes/{}/proxy/configz", worker.name);
        if let Ok(request) = http::Request::get(path).body(Vec::new())
            && let Some(reply) = optional(self.client.request::<Value>(request)).await
        {
            return Kubelet::from_configuration(&reply["kubeletconfig"]);
        }

        let shared: Option<Value> = shared.and_then(|text| serde_saphyr::from_str(&text).ok());
        let mut kubelet = Kubelet::from_configuration(&shared.unwrap_or_default());
        for (name, value) in worker
            .agent_flag("kubelet-arg")
            .filter_map(|flag| flag.split_once('='))
        {
            kubelet.apply_flag(name, value);
        }
        if worker.max_pods > Quantity::ZERO {
            kubelet.max_pods = Some(worker.max_pods.as_f64() as u32);
        }
        kubelet
    }

    async fn static_pods(&self, worker: &Worker) -> BTreeMap<String, Quantity> {
        let on_worker = ListParams::default().fields(&format!("spec.nodeName={}", worker.name));
        let pods = Api::<Pod>::all(self.client.clone());

        let mut total = Resources::default();
        for pod in optional(pods.list(&on_worker)).await.into_iter().flatten() {
            let is_on_workers =
                !worker.is_control_plane || pod.name_any().starts_with("kube-proxy");
            if let Some(spec) = &pod.spec
                && pod.annotations().contains_key(MIRROR_POD)
                && is_on_workers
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

        let own_key = settings.remove("agent-not-ready-taint-key");
        Some(own_key.unwrap_or(CILIUM_TAINT.to_owned()))
    }

    async fn config_map(&self, namespace: &str, name: &str, key: &str) -> Option<String> {
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), namespace);
        optional(maps.get(name)).await?.data?.remove(key)
    }
}

async fn optional<T>(request: impl Future<Output = kube::Result<T>>) -> Option<T> {
    bounded(async { Ok(request.await?) }).await.ok()
}

/// As `host:port`, unless the URL names the machine that uses it.
fn remote_endpoint(url: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    let is_local = match url.host()? {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback() || address.is_unspecified(),
        Host::Ipv6(address) => address.is_loopback() || address.is_unspecified(),
    };

    let endpoint = format!("{}:{}", url.host_str()?, url.port_or_known_default()?);
    (!is_local).then_some(endpoint)
}
