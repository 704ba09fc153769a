//! The answers of `davit why` and `davit plan`. They come from the code that makes the real
//! decisions: the scheduling model and the replacement planner.
//!
//! Scripts read the JSON form of each answer, so its keys and causes may be added to but never
//! renamed.

mod node;
mod plan;
mod plan_text;
mod pod;
mod stranded_pod;

use serde::Serialize;

use crate::scheduling::Cluster;
use crate::status::{Status, Templates, printable};
pub use node::NodeAnswer;
pub use plan::Plan;
pub use pod::PodAnswer;

/// What a running davit reports, and the cluster as read with the operator's credentials.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub status: &'a Status,
    pub templates: &'a Templates,
    pub cluster: &'a Cluster,
}

/// One part of an answer, as a code and as a sentence.
#[derive(Debug, Serialize)]
pub struct Explanation {
    /// A stable code for scripts to match on.
    pub cause: String,
    pub text: String,
}

/// Joins lines for a terminal. They may contain names that a cloud or a pod has chosen.
fn printable_lines(lines: &[String]) -> String {
    lines.iter().map(|line| printable(line) + "\n").collect()
}

impl Explanation {
    fn new(cause: &str, text: impl Into<String>) -> Self {
        Self {
            cause: cause.to_owned(),
            text: text.into(),
        }
    }
}
