//! The clouds that davit supports, and what the config needs from each of them.
//!
//! To add a cloud, add a folder here and a line to each item below.

pub mod cloudstack;
pub mod hetzner;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::backend::{Backend, Context};
use crate::model::{Arch, Dialect, Group};
use crate::settings::Place;
use crate::transport::Trust;

/// The config key of each cloud's section.
pub const KINDS: [&str; 2] = ["hetzner", "cloudstack"];

/// One configured cloud, with its credentials and its own settings of each group.
pub trait Account: Send + Sync {
    fn dialect(&self) -> &'static Dialect;

    fn endpoint(&self) -> &Url;

    /// The values that, together with the endpoint, decide which machines the cloud lists.
    fn credentials(&self) -> Vec<&str>;

    fn trust(&self) -> Trust {
        Trust::System
    }

    /// Validates and stores this cloud's section of a group. `at` is the group's place in the config.
    fn add_group(&mut self, group: &Arc<Group>, sections: &GroupSections, at: &Place<'_>);

    /// The architectures of a group's machines, as far as the config alone determines them.
    fn architectures(&self, group: &Group) -> Vec<Arch>;

    /// Whether its backend may need [`Backend::admit`].
    fn manages_firewalls(&self) -> bool {
        false
    }

    /// Builds the backend, without calling the cloud.
    fn connect(&self, context: Context) -> Arc<dyn Backend>;
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AccountSections {
    /// A Hetzner Cloud project.
    hetzner: Option<hetzner::AccountSection>,
    /// An Apache CloudStack account or project.
    cloudstack: Option<cloudstack::AccountSection>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GroupSections {
    /// Settings of a group on Hetzner Cloud.
    hetzner: hetzner::GroupSection,
    /// Settings of a group on CloudStack.
    cloudstack: cloudstack::GroupSection,
}

impl AccountSections {
    /// Reports errors at `at`. An account with errors is still returned, so that its groups are
    /// validated too.
    pub fn read(&self, at: &Place<'_>) -> Option<Box<dyn Account>> {
        match (&self.hetzner, &self.cloudstack) {
            (Some(section), None) => hetzner::read(section, &at.key("hetzner")),
            (None, Some(section)) => cloudstack::read(section, &at.key("cloudstack")),
            _ => {
                at.missing(format!("give exactly one of: {}", KINDS.join(", ")));
                None
            }
        }
    }
}

impl GroupSections {
    /// Whether the group is a [pool](Group::pool).
    pub fn is_pool(&self) -> bool {
        self.cloudstack.kubernetes_cluster.is_some()
    }
}
