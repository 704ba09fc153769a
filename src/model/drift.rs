//! How a machine differs from what its group would order now.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Drift {
    Type,
    Location,
    Image,
    UserData,
}

impl Drift {
    pub const ALL: [Self; 4] = [Self::Type, Self::Location, Self::Image, Self::UserData];

    /// The name in metrics, in the status and on Nodes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Type => "type",
            Self::Location => "location",
            Self::Image => "image",
            Self::UserData => "user-data",
        }
    }
}
