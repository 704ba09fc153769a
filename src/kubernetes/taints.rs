//! Shows the engine a Node's deletion taint and volumes, and which Nodes are Ready.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;

use super::api::Api;
use super::link::bounded;
use crate::backend::ClusterNode;
use crate::engine::Witness;
use crate::fleet::NodeRef;
use crate::replace::NodeState;

pub struct Taints {
    api: Arc<dyn Api>,
    /// The last read failed.
    is_blind: AtomicBool,
}

impl Taints {
    pub fn new(api: Arc<dyn Api>) -> Self {
        let is_blind = AtomicBool::new(false);
        Self { api, is_blind }
    }
}

#[async_trait]
impl Witness for Taints {
    async fn node(&self, name: &str) -> Option<(NodeRef, NodeState)> {
        let result = self.api.node(name).await;
        let was_blind = self.is_blind.swap(result.is_err(), Ordering::Relaxed);
        // Running without Kubernetes access is supported, so this is no warning.
        if let (Err(failure), false) = (&result, was_blind) {
            tracing::info!(
                "cannot read Nodes ({failure}), so each delete waits for the autoscaler's next call"
            );
        }
        let node = result.ok()??;
        Some((node.reference, node.state))
    }

    async fn nodes(&self) -> Option<Vec<ClusterNode>> {
        let nodes = bounded(self.api.nodes()).await.ok()?;
        Some(nodes.into_iter().map(ClusterNode::from).collect())
    }
}
