//! Answers an operator's questions with the code that decides: the scheduling model and the planner.
//!
//! The JSON form of each answer is a promise: add to it, never rename.

mod node;
mod plan;
mod plan_text;
mod pod;

use serde::Serialize;

use crate::scheduling::Cluster;
use crate::status::{Status, Templates};
pub use node::NodeAnswer;
pub use plan::Plan;
pub use pod::PodAnswer;

/// What a running davit has told, beside the cluster as the operator has read it.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub status: &'a Status,
    pub templates: &'a Templates,
    pub cluster: &'a Cluster,
}

#[derive(Debug, Serialize)]
pub struct Reason {
    /// Scripts match on this.
    pub cause: String,
    pub text: String,
}

impl Reason {
    fn new(cause: &str, text: impl Into<String>) -> Self {
        Self {
            cause: cause.to_owned(),
            text: text.into(),
        }
    }
}
