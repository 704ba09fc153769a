//! The cluster's side of a trial: its token, its Node and its test pods.

mod pods;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::ready;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::api::resource;
use kube::api::{ListParams, Patch};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;

use super::Connection;
use super::api::{Api, Failure, Labels};
use super::client::Client;
use super::link::{Link, Right, bounded, unless_gone};
use super::tokens::{self, Tokens};
use crate::clock::Clock;
use crate::engine::Issuer;
use crate::model::{CloudError, Peers, Quantity};
pub use pods::PodTest;

pub struct Cluster {
    client: Arc<Client>,
    nodes: kube::Api<core::Node>,
    tokens: Tokens,
    /// The names of a few Nodes, by which a person can tell whether it is the right cluster.
    pub some_nodes: Vec<String>,
}

/// All of a Node that a template speaks of.
#[derive(Clone, Debug, Default)]
pub struct TrialNode {
    pub name: String,
    pub uid: String,
    pub provider_id: String,
    pub labels: BTreeMap<String, String>,
    /// As kubectl spells them.
    pub taints: Vec<String>,
    pub capacity: BTreeMap<String, Quantity>,
    pub allocatable: BTreeMap<String, Quantity>,
    pub is_cordoned: bool,
    /// The kubelet's reason.
    pub why_unready: Option<String>,
}

impl Cluster {
    pub async fn connect(connection: &Connection, name: &str) -> anyhow::Result<Self> {
        let client = Arc::new(Client::from(connection.client.clone()));
        let nodes = kube::Api::<core::Node>::all(connection.client.clone());

        let listing = bounded(async { Ok(nodes.list(&ListParams::default().limit(3)).await?) });
        let listing = listing
            .await
            .map_err(|failure| Right::LIST_NODES.explain(&failure))?;
        let link = Arc::new(Link::new(client.clone()));
        Ok(Self {
            client,
            nodes,
            tokens: Tokens::new(link, Clock::System, tokens::random_key()?, name),
            some_nodes: listing
                .into_iter()
                .filter_map(|node| node.metadata.name)
                .collect(),
        })
    }

    pub async fn peers(&self) -> Result<Peers, CloudError> {
        let nodes = self.client.nodes().await;
        let nodes = nodes.map_err(|failure| Right::LIST_NODES.explain(&failure))?;
        Ok(nodes.iter().collect())
    }

    pub fn issuer(&self) -> &dyn Issuer {
        &self.tokens
    }

    /// Every Node, and then each one that changes. It outlasts an outage.
    pub fn watch(&self) -> BoxStream<'static, Result<TrialNode, CloudError>> {
        let nodes = watcher(self.nodes.clone(), watcher::Config::default()).default_backoff();
        let refusal = |error| match failure_of(error) {
            failure @ Failure::Forbidden(_) => Some(Right::WATCH_NODES.explain(&failure)),
            _ => None,
        };
        let nodes = nodes.applied_objects().map_ok(TrialNode::from);
        let kept = nodes.filter_map(move |node| match node {
            Ok(node) => ready(Some(Ok(node))),
            Err(error) => ready(refusal(error).map(Err)),
        });
        kept.boxed()
    }

    pub async fn node(&self, name: &str) -> Result<Option<TrialNode>, CloudError> {
        let found = bounded(self.client.node_object(name)).await;
        let found = found.map_err(|failure| Right::LIST_NODES.explain(&failure))?;
        Ok(found.map(TrialNode::from))
    }

    /// Also gives it the labels that a running davit would.
    pub async fn cordon(&self, node: &TrialNode, labels: &Labels) -> Result<(), CloudError> {
        let metadata = json!({"uid": node.uid, "labels": labels});
        let patch = json!({"metadata": metadata, "spec": {"unschedulable": true}});
        let (options, patch) = (Default::default(), Patch::Merge(patch));
        let patched = bounded(async { Ok(self.nodes.patch(&node.name, &options, &patch).await?) });
        (patched.await.map(drop)).map_err(|failure| Right::PATCH_NODES.explain(&failure))
    }

    pub async fn delete_node(&self, node: &TrialNode) -> Result<(), CloudError> {
        let deleted = bounded(self.client.delete_node(&node.name, &node.uid)).await;
        unless_gone(deleted).map_err(|failure| Right::DELETE_NODES.explain(&failure))
    }

    pub async fn delete_token(&self, machine: &str) -> Result<(), CloudError> {
        let deleted = bounded(self.client.delete_token(&self.tokens.id_for(machine))).await;
        unless_gone(deleted).map_err(|failure| Right::DELETE_SECRETS.explain(&failure))
    }
}

fn failure_of(error: watcher::Error) -> Failure {
    use watcher::Error::*;
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        error @ NoResourceVersion => Failure::Unreachable(error.to_string()),
    }
}

impl From<core::Node> for TrialNode {
    fn from(node: core::Node) -> Self {
        let (spec, status) = (
            node.spec.unwrap_or_default(),
            node.status.unwrap_or_default(),
        );
        let quantities = |map: Option<BTreeMap<String, resource::Quantity>>| {
            let entries = map.into_iter().flatten();
            let read = entries.filter_map(|(name, it)| Some((name, it.0.parse().ok()?)));
            read.collect()
        };
        let spell = |taint: core::Taint| match taint.value.filter(|it| !it.is_empty()) {
            Some(value) => format!("{}={value}:{}", taint.key, taint.effect),
            None => format!("{}:{}", taint.key, taint.effect),
        };
        let readiness = (status.conditions.into_iter().flatten()).find(|it| it.type_ == "Ready");
        Self {
            name: node.metadata.name.unwrap_or_default(),
            uid: node.metadata.uid.unwrap_or_default(),
            provider_id: spec.provider_id.unwrap_or_default(),
            labels: node.metadata.labels.unwrap_or_default(),
            taints: spec.taints.into_iter().flatten().map(spell).collect(),
            capacity: quantities(status.capacity),
            allocatable: quantities(status.allocatable),
            is_cordoned: spec.unschedulable == Some(true),
            why_unready: match readiness {
                Some(condition) if condition.status == "True" => None,
                other => Some(other.and_then(|it| it.message).unwrap_or_default()),
            },
        }
    }
}
