//! Errors from a cloud, classified by what the caller should do next.

use strum::{IntoStaticStr, VariantArray};

/// Keeps an HTML error page out of logs and gRPC answers.
const MAX_MESSAGE_CHARS: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Class {
    /// This type is sold out in this location. Try another type or location.
    OutOfStock,
    /// An account limit is reached. Try a member that does not count against that limit.
    Quota,
    NetworkFull,
    PlacementGroupFull,
    /// The group's pool has no free public address.
    NoAddress,
    /// The request is wrong and stays wrong until the config or the cloud changes.
    Invalid,
    /// The credentials are wrong or lack a permission. This says nothing about the machine.
    Denied,
    /// The cloud accepted the request and then failed to carry it out.
    Failed,
    /// The machine does not exist.
    Gone,
    /// The request had no effect. Retry later.
    Throttled,
    /// The request may or may not have taken effect. Check which before retrying.
    Unknown,
}

impl Class {
    /// Whether the same request may succeed if it is simply repeated.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Throttled | Self::Unknown)
    }

    /// Whether the error is the final answer about the order or machine that the call concerned.
    pub fn is_final(self) -> bool {
        !self.is_transient() && self != Self::Denied
    }

    /// Whether the autoscaler is told that the cloud is out of resources.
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
    /// The cloud's own error code and message, on one line.
    pub message: String,
    /// The limit that was hit, as a key of [`super::Offer::draws`].
    pub limit: Option<String>,
}

impl CloudError {
    pub fn new(class: Class, message: impl AsRef<str>) -> Self {
        let message = message
            .as_ref()
            .trim()
            .chars()
            .take(MAX_MESSAGE_CHARS)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();

        Self {
            class,
            message,
            limit: None,
        }
    }

    pub fn on_limit(mut self, limit: impl Into<String>) -> Self {
        self.limit = Some(limit.into());
        self
    }
}
