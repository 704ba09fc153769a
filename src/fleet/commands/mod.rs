//! Passes each request and each outcome to the parts that it concerns. None of them calls a cloud.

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
pub use replace::Review;

pub use outcomes::{UNKNOWN_OUTCOME_SETTLES, overdue};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    NotReady(String),
    #[error("{0}")]
    BadRequest(String),
    /// No member of the group takes orders.
    #[error("{0}")]
    Unavailable(String),
    /// Doing it could lose a node or break a bound.
    #[error("{0}")]
    Unsafe(String),
}
