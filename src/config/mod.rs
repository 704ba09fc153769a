//! Reads the config file, and reports every error in it at once.
//!
//! [`file`] defines the keys as they are written. The other modules validate what was written and
//! convert it to the types of `model`.

mod architectures;
mod choice;
mod conflicts;
mod devices;
mod document;
pub mod file;
mod group;
mod load;
mod node;
mod prices;
#[cfg(test)]
mod reference;
mod replace;
mod schema;
mod sizes;
#[cfg(test)]
mod tests;
mod top_level;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use crate::clouds::Account;
use crate::model::{CloudName, Group, Prices, Text};
use crate::settings::{ConfigError, conform};
use file::{ConfigFile, KubernetesFile};
pub use load::{ConfigText, Form};
pub use schema::json_schema;
pub use values::parse_duration;

static SCHEMA: LazyLock<serde_json::Value> = LazyLock::new(conform::schema_of::<ConfigFile>);

/// A config that has passed validation.
pub struct Config {
    pub cluster: Text,
    pub clouds: BTreeMap<CloudName, Cloud>,
    pub groups: Vec<Arc<Group>>,
    pub max_hourly_cost: Option<f64>,
    pub gpu_label: String,
    pub kubernetes: KubernetesFile,
    /// Settings that are valid, but probably not intended.
    pub warnings: Vec<ConfigError>,
    /// The name of the config's file, for messages.
    pub file: String,
    /// The missing files and credentials that [`Purpose::WithoutSecrets`] tolerated.
    pub absent: BTreeSet<String>,
    /// For a config translated from an in-tree provider's settings, why some groups were left out.
    pub left_out: Vec<String>,
}

/// What a config is read for, which decides the files and credentials that must be present.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose<'a> {
    /// Ordering machines, which needs everything.
    Ordering,
    /// Like `Ordering`, but a missing file or credential is skipped.
    WithoutSecrets,
    /// Only querying the clouds. User data is not read, so its files and join tokens may be missing.
    LookingUp,
    /// Like `LookingUp`, and the group with this name gets its
    /// [trial name](crate::model::names::trial_group).
    Trial(&'a str),
}

pub struct Cloud {
    pub account: Box<dyn Account>,
    /// The prices of machines that belong to no group.
    pub prices: Prices,
}

impl Config {
    pub fn protects_local_volumes(&self) -> bool {
        self.groups.iter().any(|group| group.holds.local_volumes)
    }

    pub fn has_role_labels(&self) -> bool {
        self.groups
            .iter()
            .any(|group| group.node.role_labels().next().is_some())
    }

    /// Whether davit manages a firewall in any cloud, and so needs the Nodes' public addresses.
    pub fn manages_firewalls(&self) -> bool {
        self.clouds
            .values()
            .any(|cloud| cloud.account.manages_firewalls())
    }

    /// Whether the pending pods can decide which of several members davit orders.
    pub fn has_choice_of_members(&self) -> bool {
        self.groups.len() > 1 || self.groups.iter().any(|group| group.chooses_by_pods())
    }

    /// Whether any group replaces machines automatically.
    pub fn replaces_machines(&self) -> bool {
        self.groups.iter().any(|group| group.replace.is_some())
    }

    /// Whether any group has a written `replace` section, and not just the default policy.
    pub fn has_replace_section(&self) -> bool {
        self.groups
            .iter()
            .filter_map(|group| group.replace.as_ref())
            .any(|policy| !policy.is_implied)
    }
}
