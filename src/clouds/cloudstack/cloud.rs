//! The backend's state and its trait implementations, which delegate to the sibling modules.
//!
//! All of the state is a cache: a new backend can go on without it after a restart.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::addresses::Addresses;
use super::client::Client;
use super::deploys::Deploys;
use super::finish::JobProbes;
use super::inventory::VmWatches;
use super::is_uuid;
use super::pool::ClusterDigest;
use super::resolve::Plan;
use super::settings::Settings;
use super::tags::Tagging;
use crate::backend::{
    Backend, Choices, ClusterView, Context, Fence, Find, Inspection, KnownIds, ListedType, Listing,
    NodeIdentity, Offers, Order, Plans, Pools, Resize, Result, SideResource, SideResources,
};
use crate::clock::Clock;
use crate::model::{Group, GroupName, Machine, MachineId, Named, Text};

pub struct CloudStack {
    /// The cluster's name, as the ownership labels carry it.
    pub cluster: Text,
    pub clock: Clock,
    pub settings: Settings,
    pub client: Client,
    pub plans: Plans<Plan>,
    pub roster: KnownIds<MachineId>,
    /// Each pool's cluster as it was last listed, by group.
    pub pools: Mutex<BTreeMap<GroupName, Option<ClusterDigest>>>,
    pub deploys: Deploys,
    pub probes: JobProbes,
    pub watches: VmWatches,
    pub tagging: Tagging,
    pub addresses: Addresses,
    /// Whether the cloud lets users expunge VMs. davit assumes so until the cloud says otherwise.
    pub allows_expunge: AtomicBool,
    /// Whether an expunge has been refused, since the key's role can forbid what the cloud allows.
    pub has_refused_expunge: AtomicBool,
    /// Whether this release of CKS is known to count a cordoned Node as Ready.
    pub cks_counts_cordoned: AtomicBool,
}

impl CloudStack {
    pub fn new(settings: Settings, context: Context) -> Self {
        Self {
            client: Client::new(&settings, &context),
            cluster: context.cluster,
            clock: context.clock,
            settings,
            plans: Plans::default(),
            roster: KnownIds::default(),
            pools: Mutex::default(),
            deploys: Deploys::default(),
            probes: JobProbes::default(),
            watches: VmWatches::default(),
            tagging: Tagging::default(),
            addresses: Addresses::default(),
            allows_expunge: AtomicBool::new(true),
            has_refused_expunge: AtomicBool::new(false),
            cks_counts_cordoned: AtomicBool::new(false),
        }
    }
}

#[async_trait]
impl Backend for CloudStack {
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
        self.inspect_vm(clues).await
    }

    async fn list(&self) -> Result<Listing> {
        self.list_machines().await
    }

    async fn changed(&self) -> Result<bool> {
        Ok(self.vms_changed().await? || self.pools_changed().await?)
    }

    async fn find(&self, key: Find<'_>) -> Result<Option<Machine>> {
        self.find_machine(key).await
    }

    async fn exists(&self, id: &str) -> Result<bool> {
        if !is_uuid(id) {
            return Ok(false);
        }

        let found = self.read_vms(&[id.into()]).await?;
        Ok(!found.is_empty())
    }

    async fn create(&self, order: &Order) -> Result<Machine> {
        self.deploy(order).await
    }

    async fn finish(&self, machine: &Machine) -> Result<Machine> {
        self.finish_deploy(machine).await
    }

    async fn delete(&self, machine: &Machine, fence: &dyn Fence) -> Result<()> {
        self.destroy(machine, fence).await
    }

    fn pools(&self) -> Option<&dyn Pools> {
        Some(self)
    }

    fn side_resources(&self) -> Option<&dyn SideResources> {
        Some(self)
    }
}

#[async_trait]
impl Pools for CloudStack {
    async fn resize(
        &self,
        group: &Group,
        change: &Resize,
        cluster: &ClusterView,
        fence: &dyn Fence,
    ) -> Result<Vec<Machine>> {
        self.scale(group, change, cluster, fence).await
    }

    async fn obstacle(&self, group: &Group, cluster: &ClusterView) -> Result<Option<String>> {
        self.obstacle_to_growth(group, cluster).await
    }
}

#[async_trait]
impl SideResources for CloudStack {
    async fn list(&self) -> Result<Vec<SideResource>> {
        self.own_addresses().await
    }

    async fn release(&self, resource: &SideResource) -> Result<()> {
        self.release_side_resource(resource).await
    }

    async fn tidy(&self) -> Result<()> {
        let tags = self.repair_tags().await;
        let addresses = self.repair_addresses().await;
        addresses.and(tags)
    }
}
