//! Everything that the simulator knows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::actions::Actions;
use super::budget::{Bucket, RateBudget};
use super::catalogue::{SERVER_TYPES, ServerType};
use super::create::{CreateLog, Quota};
use super::firewalls::Firewall;
use super::images::{Image, SYSTEM_IMAGES};
use super::labels::Labels;
use super::listing::Identity;
use super::networks::{Network, Subnet};
use super::primary_ips::PrimaryIp;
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
        let subnets =
            ["10.0.1.0/24", "10.0.2.0/24"].map(|text| Subnet::new(range(text), "eu-central"));
        let nodes = |id| Identity::new(id, "nodes", now);
        let network = Network::new(nodes(NETWORK_ID), range("10.0.0.0/16"), subnets.into());
        Self {
            now,
            settings: Settings {
                token: TOKEN.to_owned(),
                boot_time: Duration::from_secs(15),
                maintenance: false,
                quotas: BTreeMap::new(),
                network_limit: 100,
                name_checked_last: false,
                listing_lag: Duration::ZERO,
                removals_between_pages: Vec::new(),
            },
            server_types: SERVER_TYPES.clone(),
            images: SYSTEM_IMAGES.clone(),
            servers: Servers::default(),
            actions: Actions::default(),
            networks: [(NETWORK_ID, network)].into(),
            firewalls: [(FIREWALL_ID, Firewall::new(nodes(FIREWALL_ID)))].into(),
            placement_groups: BTreeMap::new(),
            ssh_keys: [(SSH_KEY_ID, Identity::new(SSH_KEY_ID, "ops", now))].into(),
            primary_ips: BTreeMap::new(),
            creates: CreateLog::default(),
            requests: 0,
            general_budget: Bucket::full(3600, now),
            action_budget: Bucket::full(7200, now),
            // Past 32 bits, so that a client with narrow ids fails.
            last_id: 5_000_000_000,
        }
    }

    /// Lets everything happen that was due by `now`.
    pub fn advance(&mut self, now: Timestamp) {
        let now = now.max(self.now);
        while let Some((due, event)) = self.actions.next_due(now) {
            self.now = due;
            self.happen(event);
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

    /// The types that can be ordered somewhere.
    pub fn current_types(&self) -> impl Iterator<Item = &ServerType> {
        let types = self
            .server_types
            .iter()
            .map(Arc::as_ref)
            .filter(|it| it.is_listed);
        types.filter(|server_type| server_type.current_offers(self.now).next().is_some())
    }

    /// For set-up, where an unknown name is a mistake in the test.
    pub fn type_index(&self, name: &str) -> usize {
        let index = self
            .server_types
            .iter()
            .position(|t| t.identity.name == name);
        index.unwrap_or_else(|| panic!("there is no server type {name}"))
    }
}
