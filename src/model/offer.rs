//! What a cloud has for one member of a group.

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
    /// Its machines have a public address and no firewall.
    pub is_exposed: bool,
    /// What the cloud charges an hour for one machine with its addresses, where it says.
    pub hourly: Option<f64>,
    /// As in [`super::Tariff`].
    pub capped_hours: Option<f64>,
    /// The price of the address could not be read, so `hourly` is too low.
    pub is_price_partial: bool,
    pub currency: Option<String>,
    /// The cloud's hint on stock. It moves the member back in the ranking, and never blocks an order.
    pub available: Option<bool>,
    /// How much of each shared limit one machine takes. A refusal that names a limit also closes
    /// the cloud's other members that take as much of it or more.
    pub draws: BTreeMap<String, u64>,
    /// The one of those limits that is the quota of the type's whole family. Its refusal closes the
    /// smaller types of the family too.
    pub family_limit: Option<&'static str>,
    /// A machine joins its network after the create, which the cloud may then still refuse.
    pub attaches_later: bool,
    pub retirements: Vec<Retirement>,
    /// A minimum and maximum that the cloud holds for a pool, and that replace the group's.
    pub bounds: Option<(u32, u32)>,
    /// Why no machine can be ordered, with the remedy.
    pub problem: Option<CloudError>,
    /// Things to tell the operator that do not stop an order.
    pub warnings: Vec<String>,
}

impl Offer {
    /// The type and the location as the cloud spells them, or else as they are configured.
    pub fn names<'a>(&'a self, pair: &'a Pair) -> (&'a str, &'a str) {
        let or = |name: &'a str, configured| if name.is_empty() { configured } else { name };
        let machine_type = or(&self.machine_type.name, &pair.machine_type);
        (machine_type, or(&self.location.name, &pair.location))
    }

    /// Its warnings and announced retirements, in words.
    pub fn notices(&self) -> Vec<String> {
        let announce = |Retirement { what, name, on }: &Retirement| {
            let day = on.strftime("%Y-%m-%d");
            format!("{what} {name} cannot be ordered after {day}; configure another before then")
        };
        let retirements = self.retirements.iter().map(announce);
        retirements.chain(self.warnings.iter().cloned()).collect()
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

/// The announced end of a type or an image. It is part of the status' JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retirement {
    /// `type` or `image`.
    pub what: String,
    pub name: String,
    pub on: Timestamp,
}
