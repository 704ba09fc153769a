//! The whole state of the simulated project, and how it moves through time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::actions::Actions;
use super::budget::{Bucket, RateBudget};
use super::catalogue::{SERVER_TYPES, ServerType};
use super::create::CreateLog;
use super::firewalls::Firewall;
use super::images::{Image, SYSTEM_IMAGES};
use super::labels::Labels;
use super::listing::Identity;
use super::networks::{Network, Subnet};
use super::primary_ips::PrimaryIp;
use super::quota::Quota;
use super::resources::PlacementGroup;
use super::servers::Servers;
use super::{FIREWALL_ID, Id, NETWORK_ID, SSH_KEY_ID, TOKEN};

/// What tests can change about the cloud's behaviour.
pub struct Settings {
    pub token: String,
    pub boot_time: Duration,
    pub maintenance: bool,
    pub quotas: BTreeMap<Quota, usize>,
    pub network_limit: usize,
    pub name_checked_last: bool,
    pub listing_lag: Duration,
    pub removals_between_pages: Vec<Id>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            token: TOKEN.to_owned(),
            boot_time: Duration::from_secs(15),
            maintenance: false,
            quotas: BTreeMap::new(),
            network_limit: 100,
            name_checked_last: false,
            listing_lag: Duration::ZERO,
            removals_between_pages: Vec::new(),
        }
    }
}

pub struct Project {
    pub now: Timestamp,
    pub settings: Settings,
    pub server_types: Vec<Arc<ServerType>>,
    pub images: BTreeMap<Id, Arc<Image>>,
    pub servers: Servers,
    pub actions: Actions,
    pub networks: BTreeMap<Id, Network>,
    pub firewalls: BTreeMap<Id, Firewall>,
    pub placement_groups: BTreeMap<Id, PlacementGroup>,
    pub ssh_keys: BTreeMap<Id, Identity>,
    pub primary_ips: BTreeMap<Id, PrimaryIp>,
    pub creates: CreateLog,
    pub requests: u64,
    general_budget: Bucket,
    action_budget: Bucket,
    last_id: Id,
}

impl Project {
    pub fn new(now: Timestamp) -> Self {
        let range = |text: &str| text.parse().expect("a valid range");
        let subnets = vec![
            Subnet::new(range("10.0.1.0/24"), "eu-central"),
            Subnet::new(range("10.0.2.0/24"), "eu-central"),
        ];
        let network_identity = Identity::new(NETWORK_ID, "nodes", now);
        let network = Network::new(network_identity, range("10.0.0.0/16"), subnets);
        let firewall = Firewall::new(Identity::new(FIREWALL_ID, "nodes", now));
        let ssh_key = Identity::new(SSH_KEY_ID, "ops", now);

        Self {
            now,
            settings: Settings::default(),
            server_types: SERVER_TYPES.clone(),
            images: SYSTEM_IMAGES.clone(),
            servers: Servers::default(),
            actions: Actions::default(),
            networks: [(NETWORK_ID, network)].into(),
            firewalls: [(FIREWALL_ID, firewall)].into(),
            placement_groups: BTreeMap::new(),
            ssh_keys: [(SSH_KEY_ID, ssh_key)].into(),
            primary_ips: BTreeMap::new(),
            creates: CreateLog::default(),
            requests: 0,
            general_budget: Bucket::full(3600, now),
            action_budget: Bucket::full(7200, now),
            // Ids need more than 32 bits, so that a client that stores them in fewer fails.
            last_id: 5_000_000_000,
        }
    }

    /// Applies every event up to `now`, each at its own time.
    pub fn advance(&mut self, now: Timestamp) {
        let now = now.max(self.now);
        while let Some((at, event)) = self.actions.pop_event(now) {
            self.now = at;
            self.apply(event);
        }

        self.now = now;
        self.actions.prune(now);
        self.servers.prune(now);
    }

    pub fn new_identity(&mut self, name: &str, labels: Labels) -> Identity {
        self.last_id += 1;
        Identity {
            labels,
            ..Identity::new(self.last_id, name, self.now)
        }
    }

    pub fn budget(&mut self, budget: RateBudget) -> &mut Bucket {
        match budget {
            RateBudget::General => &mut self.general_budget,
            RateBudget::Actions => &mut self.action_budget,
        }
    }

    /// The listed types that can still be ordered in some location.
    pub fn current_types(&self) -> impl Iterator<Item = &ServerType> {
        self.server_types
            .iter()
            .map(Arc::as_ref)
            .filter(|server_type| server_type.is_listed)
            .filter(|server_type| server_type.current_offers(self.now).next().is_some())
    }

    /// Finds a type while a test sets up. Panics on an unknown name, which is a bug in the test.
    pub fn type_index(&self, name: &str) -> usize {
        self.server_types
            .iter()
            .position(|server_type| server_type.identity.name == name)
            .unwrap_or_else(|| panic!("there is no server type {name}"))
    }
}
