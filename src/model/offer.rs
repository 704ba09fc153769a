//! What a cloud offers for one member of a group: its size, image and price, or the reason why it
//! cannot be ordered.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Attachment, CloudError, Gpu, Named, Pair, Text};

/// Holds as much as could be looked up, even when `problem` is set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Offer {
    pub machine_type: Named,
    pub location: Named,
    pub shape: Option<Shape>,
    pub image: Option<Image>,
    /// Labels that the cloud's controller manager and CSI driver put on the Node.
    pub labels: BTreeMap<String, String>,
    pub attachments: Vec<Attachment>,
    /// The member's machines get a public address and no firewall.
    pub is_exposed: bool,
    /// The hourly price of one machine with its addresses, if the cloud publishes one.
    pub hourly: Option<f64>,
    /// See [`super::Tariff::capped_hours`].
    pub capped_hours: Option<f64>,
    /// The price of the address could not be read, so `hourly` is too low.
    pub is_price_partial: bool,
    pub currency: Option<String>,
    /// Whether the cloud lists the type as in stock. This is only a hint: it moves the member back
    /// in the ranking, and never blocks an order.
    pub available: Option<bool>,
    /// How much of each shared limit one machine uses. When the cloud rejects an order for a limit,
    /// its other members that use at least as much of that limit become unavailable too.
    pub draws: BTreeMap<String, u64>,
    /// The key in `draws` of the quota for the type's whole family. When that quota is reached, the
    /// smaller types of the family become unavailable too.
    pub family_limit: Option<&'static str>,
    /// A machine is attached to its network after its creation, and the cloud may still refuse that.
    pub attaches_later: bool,
    pub retirements: Vec<Retirement>,
    /// The minimum and maximum size that the cloud stores for a pool. They override the group's.
    pub bounds: Option<(u32, u32)>,
    /// Why no machine can be ordered, and what to do about it.
    pub problem: Option<CloudError>,
    /// Warnings for the operator that do not prevent an order.
    pub warnings: Vec<String>,
}

impl Offer {
    /// The type and the location as the cloud spells them, or else as they are configured.
    pub fn names<'a>(&'a self, pair: &'a Pair) -> (&'a str, &'a str) {
        let machine_type = name_or(&self.machine_type, &pair.machine_type);
        let location = name_or(&self.location, &pair.location);
        (machine_type, location)
    }

    /// A message for each announced retirement and each warning.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        for Retirement { what, name, on } in &self.retirements {
            let day = on.strftime("%Y-%m-%d");
            notices.push(format!(
                "{what} {name} cannot be ordered after {day}; configure another before then"
            ));
        }

        notices.extend_from_slice(&self.warnings);
        notices
    }
}

fn name_or<'a>(found: &'a Named, configured: &'a str) -> &'a str {
    if found.name.is_empty() {
        configured
    } else {
        &found.name
    }
}

/// A machine's nominal size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub arch: Arch,
    pub cpus: u32,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub gpu: Option<Gpu>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arch {
    #[default]
    Amd64,
    Arm64,
}

impl Arch {
    /// As Kubernetes spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    /// Comparable with [`super::Machine::image`].
    pub id: Text,
    pub name: String,
    /// The cloud publishes new builds under this name, and removes the old ones.
    pub gets_rebuilt: bool,
}

/// The announced end of sale of a machine type or an image. It is part of the status JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retirement {
    /// `type` or `image`.
    pub what: String,
    pub name: String,
    pub on: Timestamp,
}
