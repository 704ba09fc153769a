//! The quotas and other limits that members share.
//!
//! Each member declares how much of each limit one server uses. When Hetzner refuses an order for a
//! limit, only the members that use that limit become unavailable.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::api::{Id, Location, ServerType};
use super::offer::Plan;
use crate::model::{Class, CloudError};

const SERVERS: &str = "servers";
const CORES: &str = "cores";
const SHARED_CORES: &str = "shared-cores";
const DEDICATED_CORES: &str = "dedicated-cores";
const PRIMARY_IPS: &str = "primary-ips";
const FIREWALLS_PER_SERVER: &str = "firewalls-per-server";
const NETWORKS_PER_SERVER: &str = "networks-per-server";
// Each of these kinds has many instances, which a key tells apart: `network/9`.
const NETWORK: &str = "network";
pub const SUBNET: &str = "subnet";
pub const PLACEMENT_GROUP: &str = "placement-group";
pub const ADDRESS_POOL: &str = "address-pool";

/// The limit that a `resource_limit_exceeded` error is about.
///
/// Hetzner documents few of the names, so this looks for keywords. An unknown limit is assumed to
/// apply to every server.
pub fn named_in(message: &str) -> (Class, &'static str) {
    const KEYWORDS: [(&str, Class, &str); 8] = [
        ("primary ip", Class::Quota, PRIMARY_IPS),
        ("dedicated", Class::Quota, DEDICATED_CORES),
        ("shared", Class::Quota, SHARED_CORES),
        ("core", Class::Quota, CORES),
        ("firewalls per server", Class::Quota, FIREWALLS_PER_SERVER),
        ("networks per server", Class::Quota, NETWORKS_PER_SERVER),
        ("network", Class::NetworkFull, NETWORK),
        ("placement", Class::PlacementGroupFull, PLACEMENT_GROUP),
    ];

    let message = message.to_lowercase().replace('_', " ");
    for (keyword, class, limit) in KEYWORDS {
        if message.contains(keyword) {
            return (class, limit);
        }
    }
    (Class::Quota, SERVERS)
}

/// How much of each limit one server of a member uses.
#[derive(Clone, Default)]
pub struct LimitUsage {
    pub amounts: BTreeMap<String, u64>,
    pub family_limit: Option<&'static str>,
    /// The member's own instance of each kind that has several.
    keys: BTreeMap<&'static str, String>,
}

impl LimitUsage {
    fn add(&mut self, limit: &'static str, amount: usize) {
        if amount > 0 {
            self.amounts.insert(limit.to_owned(), amount as u64);
        }
    }

    /// A refusal of this kind is attributed to the instance that was added last.
    fn add_instance(&mut self, kind: &'static str, instance: &str) {
        let key = format!("{kind}/{instance}");
        self.amounts.insert(key.clone(), 1);
        self.keys.insert(kind, key);
    }

    /// Replaces the kind of limit in a refusal with this member's key for it. A limit that the
    /// member does not use is treated as the limit on servers.
    pub fn attribute(&self, error: CloudError) -> CloudError {
        let Some(kind) = error.limit.as_deref() else {
            return error;
        };
        match self.keys.get(kind) {
            Some(key) => error.on_limit(key),
            None if self.amounts.contains_key(kind) => error,
            None => error.on_limit(SERVERS),
        }
    }
}

pub fn usage(plan: &Plan, server_type: &ServerType, location: &Location) -> LimitUsage {
    let settings = &plan.settings;
    let cores = server_type.cores as usize;
    let mut usage = LimitUsage::default();
    usage.add(SERVERS, 1);
    usage.add(CORES, cores);

    // The limit on shared cores spans several cheap families, so it is no family limit: after a
    // refusal, a smaller type is still worth trying.
    if server_type.cpu_type == "dedicated" {
        usage.family_limit = Some(DEDICATED_CORES);
        usage.add(DEDICATED_CORES, cores);
    } else {
        usage.add(SHARED_CORES, cores);
    }

    let new_ipv4 = settings.public_ipv4 && settings.primary_ips.is_empty();
    let new_addresses = usize::from(new_ipv4) + usize::from(settings.public_ipv6);
    usage.add(PRIMARY_IPS, new_addresses);
    usage.add(FIREWALLS_PER_SERVER, plan.firewalls.len());
    usage.add(NETWORKS_PER_SERVER, plan.networks.len());

    if !plan.networks.is_empty() {
        for network in &plan.networks {
            usage.add_instance(NETWORK, &network.to_string());
        }

        // A refusal does not say which network is full, so it applies only to the members that use
        // all of these networks.
        let networks = joined(&plan.networks);
        usage.add_instance(NETWORK, &networks);

        let subnet = match settings.subnet {
            Some(range) => range.to_string(),
            None => location.network_zone.clone(),
        };
        usage.add_instance(SUBNET, &format!("{networks}/{subnet}"));
    }

    if let Some(id) = plan.placement_group {
        usage.add_instance(PLACEMENT_GROUP, &id.to_string());
    } else if settings.spread {
        let own = format!("spread/{}", settings.group.name);
        usage.add_instance(PLACEMENT_GROUP, &own);
    }
    if !plan.addresses.is_empty() {
        usage.add_instance(ADDRESS_POOL, &joined(&plan.addresses));
    }
    usage
}

fn joined(ids: &[Id]) -> String {
    ids.iter().map(Id::to_string).sorted().dedup().join("+")
}
