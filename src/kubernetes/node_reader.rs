//! Lets the engine read Nodes just before it deletes a machine or resizes a pool.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;

use super::api::Api;
use super::link::with_timeout;
use crate::backend::ClusterNode;
use crate::engine::NodeReader;
use crate::fleet::NodeRef;
use crate::replace::NodeState;

pub struct ApiNodeReader {
    api: Arc<dyn Api>,
    /// Whether the last read failed. Only the first of a series of failures is logged.
    is_failing: AtomicBool,
}

impl ApiNodeReader {
    pub fn new(api: Arc<dyn Api>) -> Self {
        Self {
            api,
            is_failing: AtomicBool::new(false),
        }
    }
}

#[async_trait]
impl NodeReader for ApiNodeReader {
    async fn node(&self, name: &str) -> Option<(NodeRef, NodeState)> {
        let result = self.api.node(name).await;

        let was_failing = self.is_failing.swap(result.is_err(), Ordering::Relaxed);
        if !was_failing && let Err(error) = &result {
            // Running without access to Kubernetes is supported, so this is not a warning.
            tracing::info!(
                "cannot read Nodes ({error}), so each delete waits for the autoscaler's next call"
            );
        }

        match result {
            Ok(Some(node)) => Some((node.reference, node.state)),
            Ok(None) | Err(_) => None,
        }
    }

    async fn nodes(&self) -> Option<Vec<ClusterNode>> {
        let nodes = with_timeout(self.api.nodes()).await.ok()?;
        Some(nodes.into_iter().map(ClusterNode::from).collect())
    }
}
