//! What `davit trial` does in the cluster: it creates a join token, follows the new Node, runs test
//! pods, and removes them all again.

mod pods;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::future::ready;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::api::resource;
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;

use super::Connection;
use super::api::{Api, ApiError, Labels};
use super::client::Client;
use super::link::{Link, ignore_if_gone, with_timeout};
use super::permission::Permission;
use super::records::node::ready_condition;
use super::tokens::{self, Tokens};
use crate::clock::Clock;
use crate::engine::Issuer;
use crate::model::{CloudError, Peers, Quantity};
pub use pods::PodTest;

pub struct Cluster {
    client: Arc<Client>,
    nodes: kube::Api<core::Node>,
    tokens: Tokens,
    /// The names of a few Nodes, by which the user can tell whether this is the right cluster.
    pub sample_node_names: Vec<String>,
}

/// The parts of a Node that a trial compares with the member's template.
#[derive(Clone, Debug, Default)]
pub struct TrialNode {
    pub name: String,
    pub uid: String,
    pub provider_id: String,
    pub labels: BTreeMap<String, String>,
    /// Each taint is spelt as in kubectl: `key=value:effect`.
    pub taints: Vec<String>,
    pub capacity: BTreeMap<String, Quantity>,
    pub allocatable: BTreeMap<String, Quantity>,
    pub is_cordoned: bool,
    /// The kubelet's message while the Node is not Ready, and `None` once it is.
    pub not_ready_message: Option<String>,
}

impl Cluster {
    /// `name` is the config's `cluster`.
    pub async fn connect(connection: &Connection, name: &str) -> anyhow::Result<Self> {
        let client = Arc::new(Client::from(connection.client.clone()));
        let nodes = kube::Api::<core::Node>::all(connection.client.clone());

        let sample = with_timeout(nodes.list(&ListParams::default().limit(3))).await;
        let sample = sample.map_err(|error| Permission::LIST_NODES.explain(&error))?;
        let sample_node_names = sample.into_iter().filter_map(|node| node.metadata.name);

        let link = Arc::new(Link::new(client.clone()));
        Ok(Self {
            client,
            nodes,
            tokens: Tokens::new(link, Clock::System, tokens::random_key()?, name),
            sample_node_names: sample_node_names.collect(),
        })
    }

    /// The Nodes that a managed firewall has to admit.
    pub async fn peers(&self) -> Result<Peers, CloudError> {
        let nodes = self.client.nodes().await;
        let nodes = nodes.map_err(|error| Permission::LIST_NODES.explain(&error))?;
        Ok(nodes.iter().collect())
    }

    pub fn issuer(&self) -> &dyn Issuer {
        &self.tokens
    }

    /// Yields every Node, and then each one that changes. The stream survives an outage of the API
    /// server, and the only error that it yields is a missing permission.
    pub fn watch(&self) -> BoxStream<'static, Result<TrialNode, CloudError>> {
        let events = watcher(self.nodes.clone(), watcher::Config::default()).default_backoff();

        let nodes = events.applied_objects().filter_map(|result| {
            let item = match result.map_err(api_error) {
                Ok(node) => Some(Ok(TrialNode::from(node))),
                Err(error @ ApiError::Forbidden(_)) => {
                    Some(Err(Permission::WATCH_NODES.explain(&error)))
                }
                Err(_) => None,
            };
            ready(item)
        });
        nodes.boxed()
    }

    pub async fn node(&self, name: &str) -> Result<Option<TrialNode>, CloudError> {
        let found = with_timeout(self.client.node_object(name)).await;
        let found = found.map_err(|error| Permission::LIST_NODES.explain(&error))?;
        Ok(found.map(TrialNode::from))
    }

    /// Cordons the Node, and gives it the labels that a running davit would add.
    pub async fn cordon(&self, node: &TrialNode, labels: &Labels) -> Result<(), CloudError> {
        let patch = Patch::Merge(json!({
            "metadata": {"uid": node.uid, "labels": labels},
            "spec": {"unschedulable": true},
        }));
        let params = PatchParams::default();

        let patched = with_timeout(self.nodes.patch(&node.name, &params, &patch)).await;
        patched.map_err(|error| Permission::PATCH_NODES.explain(&error))?;
        Ok(())
    }

    pub async fn delete_node(&self, node: &TrialNode) -> Result<(), CloudError> {
        let deleted = with_timeout(self.client.delete_node(&node.name, &node.uid)).await;
        ignore_if_gone(deleted).map_err(|error| Permission::DELETE_NODES.explain(&error))
    }

    pub async fn delete_token(&self, machine: &str) -> Result<(), CloudError> {
        let id = self.tokens.id_for(machine);
        let deleted = with_timeout(self.client.delete_token(&id)).await;
        ignore_if_gone(deleted).map_err(|error| Permission::DELETE_SECRETS.explain(&error))
    }
}

fn api_error(error: watcher::Error) -> ApiError {
    use watcher::Error::*;

    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        error @ NoResourceVersion => ApiError::Unreachable(error.to_string()),
    }
}

impl From<core::Node> for TrialNode {
    fn from(node: core::Node) -> Self {
        let not_ready_message = match ready_condition(&node) {
            Some(condition) if condition.status == "True" => None,
            Some(condition) => Some(condition.message.clone().unwrap_or_default()),
            None => Some(String::new()),
        };
        let spec = node.spec.unwrap_or_default();
        let status = node.status.unwrap_or_default();

        Self {
            name: node.metadata.name.unwrap_or_default(),
            uid: node.metadata.uid.unwrap_or_default(),
            provider_id: spec.provider_id.unwrap_or_default(),
            labels: node.metadata.labels.unwrap_or_default(),
            taints: spec.taints.into_iter().flatten().map(spell_taint).collect(),
            capacity: quantities(status.capacity),
            allocatable: quantities(status.allocatable),
            is_cordoned: spec.unschedulable == Some(true),
            not_ready_message,
        }
    }
}

fn spell_taint(taint: core::Taint) -> String {
    match taint.value.as_deref() {
        None | Some("") => format!("{}:{}", taint.key, taint.effect),
        Some(value) => format!("{}={value}:{}", taint.key, taint.effect),
    }
}

/// Leaves out any amount that cannot be parsed.
fn quantities(amounts: Option<BTreeMap<String, resource::Quantity>>) -> BTreeMap<String, Quantity> {
    let mut quantities = BTreeMap::new();
    for (name, amount) in amounts.unwrap_or_default() {
        if let Ok(quantity) = amount.0.parse() {
            quantities.insert(name, quantity);
        }
    }
    quantities
}
