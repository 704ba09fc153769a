//! What a cloud said when it did not do as asked, sorted by the caller's next move.

use strum::{IntoStaticStr, VariantArray};

/// Keeps an HTML error page out of logs and gRPC answers.
const MAX_MESSAGE_CHARS: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Class {
    /// This type is sold out in this location. Try another pair.
    OutOfStock,
    /// An account limit is reached. Try a member that does not draw on it.
    Quota,
    NetworkFull,
    PlacementGroupFull,
    /// The group's pool has no free public address.
    NoAddress,
    /// The request is wrong and stays wrong until the config or the cloud changes.
    Invalid,
    /// The credentials are wrong or too weak. This says nothing about the machine.
    Denied,
    /// The cloud took the work and could not do it.
    Failed,
    /// The machine does not exist.
    Gone,
    /// Nothing was done. Repeat later.
    Throttled,
    /// The work may or may not have been done. Look, then repeat.
    Unknown,
}

impl Class {
    /// Whether the same request may succeed if it is simply repeated.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Throttled | Self::Unknown)
    }

    /// Whether it settles the fate of the order or the machine that the call was about.
    pub fn is_verdict(self) -> bool {
        !self.is_transient() && self != Self::Denied
    }

    pub fn is_shortage(self) -> bool {
        matches!(
            self,
            Self::OutOfStock
                | Self::Quota
                | Self::NetworkFull
                | Self::PlacementGroupFull
                | Self::NoAddress
        )
    }

    /// The name in metrics, logs and the autoscaler's events.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CloudError {
    pub class: Class,
    /// The cloud's own code and words, on one line.
    pub message: String,
    /// The limit that was hit, as a key of [`super::Offer::draws`].
    pub limit: Option<String>,
}

impl CloudError {
    pub fn new(class: Class, message: impl AsRef<str>) -> Self {
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let message = message.as_ref().trim().chars();
        Self {
            class,
            message: message.take(MAX_MESSAGE_CHARS).map(printable).collect(),
            limit: None,
        }
    }

    pub fn on_limit(mut self, limit: impl Into<String>) -> Self {
        self.limit = Some(limit.into());
        self
    }
}
