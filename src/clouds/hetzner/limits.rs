//! The limits that members share, so that a refusal closes just those that it binds.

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

/// The limit that a `resource_limit_exceeded` is about. Hetzner documents few of the names, so
/// this goes by the words in them, and one that says nothing known binds every server.
pub fn named_in(message: &str) -> (Class, &'static str) {
    let words = message.to_lowercase().replace('_', " ");
    let known = [
        ("primary ip", Class::Quota, PRIMARY_IPS),
        ("dedicated", Class::Quota, DEDICATED_CORES),
        ("shared", Class::Quota, SHARED_CORES),
        ("core", Class::Quota, CORES),
        ("firewalls per server", Class::Quota, FIREWALLS_PER_SERVER),
        ("networks per server", Class::Quota, NETWORKS_PER_SERVER),
        ("network", Class::NetworkFull, NETWORK),
        ("placement", Class::PlacementGroupFull, PLACEMENT_GROUP),
    ];
    let found = known.into_iter().find(|(word, ..)| words.contains(word));
    found.map_or((Class::Quota, SERVERS), |(_, class, limit)| (class, limit))
}

/// What one server of a member takes of each limit.
#[derive(Clone, Default)]
pub struct Draws {
    pub amounts: BTreeMap<String, u64>,
    pub family_limit: Option<&'static str>,
    /// The member's own instance of each kind that has several.
    keys: BTreeMap<&'static str, String>,
}

impl Draws {
    fn add(&mut self, limit: &'static str, amount: usize) {
        if amount > 0 {
            self.amounts.insert(limit.to_owned(), amount as u64);
        }
    }

    /// A refusal of this kind is put down to the instance that was added last.
    fn add_instance(&mut self, kind: &'static str, instance: &str) {
        let key = format!("{kind}/{instance}");
        self.amounts.insert(key.clone(), 1);
        self.keys.insert(kind, key);
    }

    /// Turns the kind of limit in a refusal into one of this member's keys.
    pub fn bind(&self, error: CloudError) -> CloudError {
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

pub fn draws(plan: &Plan, server_type: &ServerType, location: &Location) -> Draws {
    let (settings, cores) = (&plan.settings, server_type.cores as usize);
    let mut draws = Draws::default();
    draws.add(SERVERS, 1);
    draws.add(CORES, cores);
    // Shared cores span the cheap families, so a smaller type of them is still worth its try.
    draws.family_limit = (server_type.cpu_type == "dedicated").then_some(DEDICATED_CORES);
    draws.add(draws.family_limit.unwrap_or(SHARED_CORES), cores);
    let new_ipv4 = settings.public_ipv4 && settings.primary_ips.is_empty();
    let new_addresses = usize::from(new_ipv4) + usize::from(settings.public_ipv6);
    draws.add(PRIMARY_IPS, new_addresses);
    draws.add(FIREWALLS_PER_SERVER, plan.firewalls.len());
    draws.add(NETWORKS_PER_SERVER, plan.networks.len());

    if !plan.networks.is_empty() {
        for network in &plan.networks {
            draws.add_instance(NETWORK, &network.to_string());
        }
        // A refusal does not say which network is full, so it binds those that have them all.
        let networks = joined(&plan.networks);
        draws.add_instance(NETWORK, &networks);
        let subnet = settings.subnet.map(|range| range.to_string());
        let subnet = subnet.as_ref().unwrap_or(&location.network_zone);
        draws.add_instance(SUBNET, &format!("{networks}/{subnet}"));
    }
    if let Some(id) = plan.placement_group {
        draws.add_instance(PLACEMENT_GROUP, &id.to_string());
    } else if settings.spread {
        let own = format!("spread/{}", settings.group.name);
        draws.add_instance(PLACEMENT_GROUP, &own);
    }
    if !plan.addresses.is_empty() {
        draws.add_instance(ADDRESS_POOL, &joined(&plan.addresses));
    }
    draws
}

fn joined(ids: &[Id]) -> String {
    ids.iter().map(Id::to_string).sorted().dedup().join("+")
}
