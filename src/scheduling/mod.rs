//! A model of where pods and their volumes can be, over plain records.
//!
//! Nothing here knows Kubernetes' API types, a cloud or the clock.

mod interner;
mod labels;
mod node;
mod volumes;

use crate::model::Text;
pub use interner::Interner;
pub use labels::{Labels, NodeSelector, NodeTerm, Operator, Requirement, Selector};
pub use node::Node;
pub use volumes::{Claim, Volume, Volumes};

/// The name of a Kubernetes object. The namespace is empty if the object is cluster-wide.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectName {
    pub namespace: Text,
    pub name: Text,
}

impl ObjectName {
    pub fn new(namespace: impl Into<Text>, name: impl Into<Text>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn cluster_wide(name: impl Into<Text>) -> Self {
        Self::new(Text::default(), name)
    }
}

impl std::fmt::Display for ObjectName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.namespace.is_empty() {
            return write!(f, "{}", self.name);
        }
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
