//! The clouds that davit knows. A new one is a folder here and a line in each item below.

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

/// The keys of the clouds' sections.
pub const KINDS: [&str; 2] = ["hetzner", "cloudstack"];

/// One configured cloud, with its credentials and its own settings of each group.
pub trait Account: Send + Sync {
    fn dialect(&self) -> &'static Dialect;

    fn endpoint(&self) -> &Url;

    /// All that decides, beside the endpoint, which machines the cloud shows.
    fn credentials(&self) -> Vec<&str>;

    fn trust(&self) -> Trust {
        Trust::System
    }

    /// Checks and keeps this cloud's section of a group. `at` is the group's place.
    fn add_group(&mut self, group: &Arc<Group>, sections: &GroupSections, at: &Place<'_>);

    /// Those of a group's machines, as far as the config tells.
    fn architectures(&self, group: &Group) -> Vec<Arch>;

    /// Whether its backend may need [`Backend::admit`].
    fn manages_firewalls(&self) -> bool {
        false
    }

    /// Makes no call.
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
    /// Reports faults at `at`. It returns an account even then, so that its groups are checked too.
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
