//! Passes each request and each outcome to the parts of the fleet that it concerns. No command calls
//! a cloud: the planner does that afterwards.

mod callers;
mod configure;
mod deletes;
mod inventory;
mod nodes;
mod orders;
mod outcomes;
mod purchases;
mod refresh;
mod replace;

pub use orders::Increase;
pub use outcomes::{UNKNOWN_OUTCOME_SETTLES, overdue};
pub use replace::Review;

/// Why davit refuses a request from the autoscaler. Each variant holds the message for the caller.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The same request may succeed shortly.
    #[error("{0}")]
    NotReady(String),
    /// The request names an unknown group, or asks for more than the group's maximum.
    #[error("{0}")]
    BadRequest(String),
    /// The group cannot take orders now.
    #[error("{0}")]
    Unavailable(String),
    /// The delete could lose a Node that is in use, or take the group below its minimum.
    #[error("{0}")]
    Unsafe(String),
}
