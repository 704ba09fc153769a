//! Groups whose machines the cloud makes and names itself, such as the workers of a CKS cluster.

use async_trait::async_trait;

use super::{Fence, Result};
use crate::model::{Group, Machine, MachineId, MachineName};

#[async_trait]
pub trait Pools: Send + Sync {
    /// Changes a pool, in place of `create`, `finish` and `delete`. Returns the pool's machines
    /// once the change is complete. Safe to repeat, and the caller sends one at a time.
    ///
    /// It refuses a change that `cluster` shows the cloud could not complete.
    async fn resize(
        &self,
        group: &Group,
        change: &Resize,
        cluster: &ClusterView,
        fence: &dyn Fence,
    ) -> Result<Vec<Machine>>;

    /// Says why the pool could not grow now, apart from any problem in its offer. Changes nothing.
    async fn obstacle(&self, group: &Group, cluster: &ClusterView) -> Result<Option<String>>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resize {
    /// Grows the pool until it has `by` machines whose ids are not in `known`. A target size would
    /// buy too many if a known machine had disappeared without davit noticing.
    Grow { by: usize, known: Vec<MachineId> },
    /// The ids of machines to delete.
    Remove(Vec<MachineId>),
}

/// What is known of the Kubernetes cluster that a pool's machines join.
#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    /// `None` if the Nodes cannot be read.
    pub nodes: Option<Vec<ClusterNode>>,
    /// The machines of other groups, which have joined or will.
    pub other_machines: Vec<MachineName>,
}

#[derive(Clone, Debug, Default)]
pub struct ClusterNode {
    pub name: String,
    pub is_ready: bool,
    pub is_cordoned: bool,
    /// The autoscaler is draining it.
    pub is_leaving: bool,
}
