//! Groups whose machines the cloud makes and names itself, such as the workers of a CKS cluster.

use async_trait::async_trait;

use super::{Fence, Result};
use crate::model::{Group, Machine, MachineId};

#[async_trait]
pub trait Pools: Send + Sync {
    /// Changes a pool, in place of `create`, `finish` and `delete`. Returns the pool's machines once
    /// the change is complete. Safe to repeat, and the caller sends one at a time.
    async fn resize(
        &self,
        group: &Group,
        change: &Resize,
        fence: &dyn Fence,
    ) -> Result<Vec<Machine>>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resize {
    /// Until `by` machines are there whose ids are not in `known`. A target size would buy too many
    /// when a known machine has gone unnoticed.
    Grow { by: usize, known: Vec<MachineId> },
    /// The ids of machines to delete.
    Remove(Vec<MachineId>),
}
