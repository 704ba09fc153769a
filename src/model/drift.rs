//! How a machine differs from what its group would order now.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Drift {
    Type,
    Location,
    Image,
    UserData,
}

impl Drift {
    /// The name in metrics, in the status and on Nodes.
    pub fn name(self) -> &'static str {
        self.into()
    }
}
