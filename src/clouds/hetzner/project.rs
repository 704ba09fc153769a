//! The backend for one Hetzner project, and what it remembers.
//!
//! Its state is only a cache that saves calls. A new backend finds all that it needs in the cloud.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::access::Access;
use super::addresses::Addresses;
use super::api::{self, Id, Network, Pricing};
use super::client::{Call, Client};
use super::finish::Goal;
use super::firewall::{self, Firewalls};
use super::inventory::Scope;
use super::offer::Plan;
use super::progress::Progress;
use super::settings::Settings;
use super::spread::Spread;
use crate::backend::{
    Backend, Budget, Choices, Context, Fence, Find, Inspection, ListedType, Listing, NodeIdentity,
    Offers, Order, Plans, Result, SideResource, SideResources, Stock,
};
use crate::clock::Clock;
use crate::model::{Group, GroupName, Machine, Named, Peers, Text};

pub struct Project {
    pub cluster: Text,
    pub clock: Clock,
    pub groups: BTreeMap<GroupName, Arc<Settings>>,
    pub client: Arc<Client>,
    /// The servers that have this cluster's ownership label.
    pub owned: Scope,
    /// The servers without it that have the in-tree provider's label for a group with `adopt`.
    pub adoptable: Option<Scope>,
    pub progress: Progress,
    pub spread: Spread,
    pub firewalls: Firewalls,
    pub addresses: Addresses,
    pub plans: Plans<Plan>,
    pub pricing: Mutex<Option<Arc<Pricing>>>,
    /// The id of each server type that was seen, since a retired one can only be read by id.
    pub type_ids: Mutex<BTreeMap<String, Id>>,
    /// The names of each type and location on sale at the last `resolve`.
    pub on_sale: Mutex<BTreeSet<(Text, Text)>>,
    networks: tokio::sync::Mutex<Option<Arc<[Network]>>>,
}

impl Project {
    pub fn new(
        access: &Access,
        groups: BTreeMap<GroupName, Arc<Settings>>,
        context: Context,
    ) -> Self {
        let client = Arc::new(Client::new(access, context.transport));
        let node_groups = groups
            .values()
            .map(|settings| Arc::clone(&settings.group))
            .collect();

        Self {
            owned: Scope::owned(&context.cluster),
            adoptable: Scope::adoptable(&groups),
            progress: Progress::default(),
            spread: Spread::new(Arc::clone(&client), context.cluster.clone(), node_groups),
            firewalls: Firewalls::new(Arc::clone(&client), context.cluster.clone(), groups.clone()),
            addresses: Addresses::new(Arc::clone(&client)),
            plans: Plans::default(),
            pricing: Mutex::default(),
            type_ids: Mutex::default(),
            on_sale: Mutex::default(),
            networks: tokio::sync::Mutex::default(),
            cluster: context.cluster,
            clock: context.clock,
            groups,
            client,
        }
    }

    /// The project's networks as last read. Adoption and `finish` need them before any `resolve`.
    pub async fn networks(&self) -> Result<Arc<[Network]>> {
        let mut known = self.networks.lock().await;
        if let Some(networks) = &*known {
            return Ok(Arc::clone(networks));
        }

        let networks = self.read_networks().await?;
        *known = Some(Arc::clone(&networks));
        Ok(networks)
    }

    pub async fn refresh_networks(&self) -> Result<Arc<[Network]>> {
        let networks = self.read_networks().await?;
        *self.networks.lock().await = Some(Arc::clone(&networks));
        Ok(networks)
    }

    async fn read_networks(&self) -> Result<Arc<[Network]>> {
        let call = Call::new("GET /networks").oldest_first();
        Ok(self.client.all(call).await?.into())
    }
}

#[async_trait]
impl Backend for Project {
    async fn resolve(&self, kubernetes_version: Option<&str>) -> Result<Offers> {
        self.resolve_groups(kubernetes_version).await
    }

    async fn types(&self) -> Result<Vec<ListedType>> {
        self.list_types().await
    }

    async fn choices(&self, location: &Named) -> Result<Choices> {
        self.list_choices(location).await
    }

    async fn inspect(&self, clues: &NodeIdentity<'_>) -> Result<Option<Inspection>> {
        self.inspect_server(clues).await
    }

    async fn admit(&self, peers: &Peers, only_for: Option<&Group>) -> Result<()> {
        self.firewalls.admit(peers, only_for).await
    }

    async fn stock(&self) -> Result<Stock> {
        self.read_stock().await
    }

    async fn list(&self) -> Result<Listing> {
        self.list_servers().await
    }

    async fn unclaimed(&self) -> Result<Vec<Machine>> {
        self.list_unclaimed().await
    }

    async fn changed(&self) -> Result<bool> {
        self.servers_changed().await
    }

    async fn find(&self, key: Find<'_>) -> Result<Option<Machine>> {
        self.find_server(key).await
    }

    async fn exists(&self, id: &str) -> Result<bool> {
        match api::parse_id(id) {
            Some(id) => Ok(self.server(id).await?.is_some()),
            None => Ok(false),
        }
    }

    async fn create(&self, order: &Order) -> Result<Machine> {
        self.create_server(order).await
    }

    async fn attach(&self, machine: &Machine) -> Result<()> {
        self.finish_server(machine, Goal::Attached).await.map(drop)
    }

    async fn finish(&self, machine: &Machine) -> Result<Machine> {
        self.finish_server(machine, Goal::Running).await
    }

    async fn delete(&self, machine: &Machine, fence: &dyn Fence) -> Result<()> {
        self.delete_server(machine, fence).await
    }

    fn side_resources(&self) -> Option<&dyn SideResources> {
        Some(self)
    }

    fn budgets(&self) -> Vec<Budget> {
        self.client.budgets()
    }
}

#[async_trait]
impl SideResources for Project {
    async fn list(&self) -> Result<Vec<SideResource>> {
        let mut resources = self.spread.list().await?;
        resources.extend(self.firewalls.list().await?);
        Ok(resources)
    }

    async fn release(&self, resource: &SideResource) -> Result<()> {
        if resource.kind == firewall::KIND {
            return self.firewalls.release(resource).await;
        }
        self.spread.release(resource).await
    }

    async fn tidy(&self) -> Result<()> {
        self.spread.tidy().await?;
        self.firewalls.tidy().await
    }
}
