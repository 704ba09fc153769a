//! The backend for Hetzner Cloud.
//!
//! [`project`] implements the backend, and the modules named after its methods do the work. Every
//! call goes through [`client`], which paces it with [`budget`] and classifies its error in
//! [`refusal`].

mod access;
mod addresses;
mod api;
mod attachments;
mod budget;
mod catalogue;
mod client;
mod create;
mod delete;
mod finish;
mod firewall;
mod history;
mod images;
mod inspect;
mod inventory;
mod labels;
mod limits;
mod networks;
mod offer;
mod ownership;
mod problems;
mod progress;
mod project;
mod refusal;
mod resolve;
mod selection;
mod selector;
mod settings;
mod spread;
#[cfg(all(test, feature = "sim"))]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use secrecy::ExposeSecret;
use url::Url;

use super::{Account, GroupSections};
use crate::backend::{Backend, Context};
use crate::model::{Arch, Claim, Dialect, Group, GroupName};
use crate::settings::Place;
use access::Access;
pub use access::AccountSection;
use project::Project;
pub use settings::GroupSection;
use settings::{Settings, arch_by_name};

static DIALECT: Dialect = Dialect {
    kind: "hetzner",
    provider_id: "hcloud://{id}",
    afterburn_id: "HETZNER_INSTANCE_ID",
    afterburn_providers: None,
    claim,
    late_refusal: Duration::ZERO,
    removes_nodes: true,
    capped_hours: Some(624.0),
};

struct HetznerAccount {
    access: Access,
    groups: BTreeMap<GroupName, Arc<Settings>>,
}

pub fn read(section: &AccountSection, at: &Place<'_>) -> Option<Box<dyn Account>> {
    Some(Box::new(HetznerAccount {
        access: Access::read(section, at)?,
        groups: BTreeMap::new(),
    }))
}

impl Account for HetznerAccount {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn endpoint(&self) -> &Url {
        &self.access.endpoint
    }

    fn credentials(&self) -> Vec<&str> {
        vec![self.access.token.expose_secret()]
    }

    fn add_group(&mut self, group: &Arc<Group>, sections: &GroupSections, at: &Place<'_>) {
        let settings = Settings::read(group, &sections.hetzner, at);
        self.groups.insert(group.name.clone(), Arc::new(settings));
    }

    fn architectures(&self, group: &Group) -> Vec<Arch> {
        match &group.requirements {
            Some(requirements) if requirements.arch.is_empty() => vec![Arch::default()],
            Some(requirements) => requirements.arch.clone(),
            None => group
                .pairs
                .iter()
                .filter_map(|pair| arch_by_name(&pair.machine_type))
                .dedup()
                .collect(),
        }
    }

    fn manages_firewalls(&self) -> bool {
        self.groups
            .values()
            .any(|settings| settings.may_manage_firewall())
    }

    fn connect(&self, context: Context) -> Arc<dyn Backend> {
        Arc::new(Project::new(&self.access, self.groups.clone(), context))
    }
}

fn claim(provider_id: &str) -> Claim {
    // These are the current and the legacy form for dedicated servers, which davit never manages.
    if provider_id.starts_with("hrobot://") || provider_id.starts_with("hcloud://bm-") {
        return Claim::Foreign;
    }

    let id = provider_id.strip_prefix("hcloud://");
    match id.and_then(api::parse_id) {
        Some(id) => Claim::Machine(id.to_string()),
        None => Claim::Nothing,
    }
}
