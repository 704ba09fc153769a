//! A Node, as far as it decides which pods can run on it.

use super::{Labels, Resources};
use crate::model::{Effect, Taint, Text};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: Text,
    pub labels: Labels,
    /// A cordon counts as the taint that Kubernetes sets for it.
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
}

impl Node {
    /// The taints that keep pods off it.
    pub fn hard_taints(&self) -> impl Iterator<Item = &Taint> {
        let taints = self.taints.iter();
        taints.filter(|taint| taint.effect != Effect::PreferNoSchedule)
    }
}
