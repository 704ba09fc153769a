//! Lists and resizes the workers of a CloudStack Kubernetes Service (CKS) cluster, as a pool.
//!
//! CKS creates and names the workers itself. The `cks` module decides which changes are safe.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use super::api::{Cluster, Offering, Vm, VmState};
use super::catalog::{Catalog, choose, search};
use super::cks::{CLUSTER, is_worker_name};
use super::cloud::CloudStack;
use super::labels;
use super::refusal::Refusal;
use super::settings::GroupSettings;
use super::sizing::{GIB, MIB, fixed, gpu_of};
use crate::backend::{
    ClusterView, Fence, Interner, Listing, Resize, Result, inconclusive, invalid,
};
use crate::model::{
    Class, CloudError, Group, GroupName, Machine, MachineId, Named, Offer, Phase, Shape, Text,
};

/// The root disk that CKS gives a node by default.
const DEFAULT_DISK_GIB: u32 = 8;

/// The parts of a cluster whose change calls for a new listing.
#[derive(PartialEq, Eq)]
pub struct ClusterDigest {
    state: String,
    workers: BTreeMap<MachineId, VmState>,
}

impl Cluster {
    fn digest(&self) -> ClusterDigest {
        ClusterDigest {
            state: self.state.clone(),
            workers: self.workers().map(|vm| (vm.id.clone(), vm.state)).collect(),
        }
    }

    /// The id and the name of the workers' offering.
    fn worker_offering(&self) -> (&str, &str) {
        match &self.workerofferingid {
            Some(id) => (id, self.workerofferingname.as_deref().unwrap_or(id)),
            None => (&self.serviceofferingid, &self.serviceofferingname),
        }
    }

    /// The shape of a worker. The config fills in what the offering leaves open, or all of it if the
    /// key cannot read the offering.
    fn shape(&self, offering: Option<&Offering>, settings: &GroupSettings) -> Option<Shape> {
        let section = &settings.section;
        let worker = self.workers().last();

        let offered_cpus = offering.and_then(|offering| fixed(offering.cpunumber));
        let offered_memory = offering.and_then(|offering| fixed(offering.memory));
        let offered_disk = offering.and_then(|offering| fixed(offering.rootdisksize));

        let memory_mib = offered_memory.or(section.memory_mib)?;
        let disk_gib = offered_disk
            .or(worker.and_then(|vm| vm.details.rootdisksize))
            .or(section.root_disk_gib)
            .unwrap_or(DEFAULT_DISK_GIB);
        let arch = worker.and_then(|vm| vm.arch).or(settings.arch());

        Some(Shape {
            arch: arch.unwrap_or_default(),
            cpus: offered_cpus.or(section.cpus)?,
            memory_bytes: u64::from(memory_mib) * MIB,
            disk_bytes: u64::from(disk_gib) * GIB,
            gpu: offering.and_then(gpu_of),
        })
    }
}

impl CloudStack {
    /// Each group that is a pool, with the name or id of its cluster.
    fn pool_groups(&self) -> impl Iterator<Item = (&GroupName, &str)> {
        let groups = self.settings.groups.iter();
        groups.filter_map(|(name, settings)| Some((name, settings.cluster()?)))
    }

    /// The outer error is a failed call. The inner one is an ambiguous name.
    async fn read_cluster(&self, wanted: &str) -> Result<Result<Option<Cluster>>> {
        let call = self.client.scoped("listKubernetesClusters");
        let mut clusters: Vec<Cluster> = self.client.list(&call.with_id_or_name(wanted)).await?;
        clusters.retain(|cluster| cluster.state != "Destroyed");

        let id = match search(CLUSTER, "", wanted, clusters.iter()) {
            Ok(Some(cluster)) => cluster.id.clone(),
            Ok(None) => return Ok(Ok(None)),
            Err(ambiguous) => return Ok(Err(ambiguous)),
        };
        Ok(Ok(clusters.into_iter().find(|cluster| cluster.id == id)))
    }

    /// The outer error is a failed call. The inner one says why there is no such cluster.
    async fn require_cluster(&self, wanted: &str) -> Result<Result<Cluster>> {
        if let Some(found) = self.read_cluster(wanted).await?.transpose() {
            return Ok(found);
        }

        let call = self.client.scoped("listKubernetesClusters");
        let all: Vec<Cluster> = self.client.list(&call).await?;
        let error = match choose(CLUSTER, "", wanted, &all) {
            Ok(_) => invalid(format!("{CLUSTER} {wanted:?} is destroyed")),
            Err(not_found) => not_found,
        };
        Ok(Err(error))
    }

    /// Returns `None` for a cluster that cannot be read for a lasting reason, so that it does not fail
    /// the listing of the other groups. The pool's offer reports the reason, and `find_worker` keeps
    /// its workers from being taken for deleted.
    async fn listable_cluster(&self, wanted: &str) -> Result<Option<Cluster>> {
        match self.read_cluster(wanted).await.flatten() {
            Err(error) if !error.class.is_transient() => {
                tracing::debug!(cluster = wanted, %error, "cannot read the CKS cluster, so its workers are not listed");
                Ok(None)
            }
            outcome => outcome,
        }
    }

    fn workers_of(&self, cluster: &Cluster, group: &GroupName) -> Vec<Machine> {
        let mut interner = Interner::default();
        let (offering_id, offering_name) = cluster.worker_offering();
        let undeletable = cluster.obstacle().map(Text::from);

        let machine = |vm: &Vm| Machine {
            id: vm.id.clone(),
            name: vm.name.clone(),
            group: group.clone(),
            machine_type: interner.named(offering_id, offering_name),
            location: interner.named(&cluster.zoneid, &cluster.zonename),
            phase: match vm.state {
                VmState::Up | VmState::Starting => Phase::Running,
                _ => Phase::Stopped,
            },
            created: vm.created.unwrap_or_else(|| self.clock.now()),
            undeletable: undeletable.clone(),
            adopted: true,
            ..Machine::default()
        };
        cluster.workers().map(machine).collect()
    }

    pub async fn list_pools(&self, listing: &mut Listing) -> Result<()> {
        let mut digests = BTreeMap::new();
        let mut listed_clusters = BTreeSet::new();

        for (group, wanted) in self.pool_groups() {
            let cluster = self.listable_cluster(wanted).await?;
            digests.insert(group.clone(), cluster.as_ref().map(Cluster::digest));

            if let Some(cluster) = cluster
                && listed_clusters.insert(cluster.id.clone())
            {
                listing.busy |= cluster.state == "Scaling";
                listing.machines.extend(self.workers_of(&cluster, group));
            }
        }

        *self.pools.lock() = digests;
        Ok(())
    }

    pub async fn pools_changed(&self) -> Result<bool> {
        for (group, wanted) in self.pool_groups() {
            let cluster = self.listable_cluster(wanted).await?;
            let digest = cluster.as_ref().map(Cluster::digest);
            if self.pools.lock().get(group) != Some(&digest) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Looks for the VM among the workers of all pools. Returns `None` only if all could be read.
    pub async fn find_worker(&self, vm: &Vm) -> Result<Option<Machine>> {
        if !is_worker_name(&vm.name) {
            return Ok(None);
        }

        let mut outcome = Ok(None);
        for (group, wanted) in self.pool_groups() {
            match self.read_cluster(wanted).await.flatten() {
                Ok(Some(cluster)) => {
                    let mut workers = self.workers_of(&cluster, group).into_iter();
                    if let Some(worker) = workers.find(|worker| worker.id == vm.id) {
                        return Ok(Some(worker));
                    }
                }
                Ok(None) => {}
                Err(error) => outcome = Err(inconclusive(error)),
            }
        }
        outcome
    }

    /// Fills in a pool's offer. `taken` holds the ids of the clusters that earlier groups scale.
    pub async fn offer_pool(
        &self,
        settings: &GroupSettings,
        catalog: &mut Catalog<'_>,
        taken: &mut BTreeSet<String>,
        offer: &mut Offer,
    ) -> Result<()> {
        let wanted = settings.cluster().unwrap_or_default();
        let cluster = self.require_cluster(wanted).await??;

        let (offering_id, offering_name) = cluster.worker_offering();
        offer.machine_type = Named::new(offering_id, offering_name);
        offer.location = Named::new(&*cluster.zoneid, &*cluster.zonename);
        // CKS nodes join without the taint that makes a controller manager label them, so they get
        // only the CSI driver's label.
        labels::add_csi_label(offer);

        let has_bounds = cluster.minsize > 0 && cluster.maxsize >= cluster.minsize;
        if settings.section.use_cluster_bounds && has_bounds {
            offer.bounds = Some((cluster.minsize, cluster.maxsize));
        }

        let offerings = match catalog.offerings(&cluster.zoneid).await {
            Err(error) if error.class.is_transient() => return Err(error),
            offerings => offerings.unwrap_or_default(),
        };
        let offering = offerings.iter().find(|offering| offering.id == offering_id);
        offer.shape = cluster.shape(offering, settings);
        if offer.shape.is_none() {
            offer.warnings.push(format!(
                "the key cannot read offering {offering_name:?}, so the size of a worker is \
                 unknown; set `cloudstack.cpus` and `cloudstack.memoryMiB`"
            ));
        }

        if cluster.autoscalingenabled {
            offer.warnings.push(format!(
                "{CLUSTER} {:?} has its own autoscaler enabled. Disabling it deletes the Deployment \
                 kube-system/cluster-autoscaler, so leave it enabled if davit runs in that \
                 Deployment. Otherwise the two autoscalers compete: run davit under another name, \
                 and then call `scaleKubernetesCluster autoscalingenabled=false`",
                cluster.name
            ));
        }

        if !taken.insert(cluster.id.clone()) {
            return Err(invalid(format!(
                "another group scales {CLUSTER} {:?} too; remove one of the groups",
                cluster.name
            )));
        }
        match cluster.obstacle().or_else(|| cluster.size_mismatch()) {
            Some(problem) => Err(invalid(problem)),
            None => Ok(()),
        }
    }

    async fn cluster_of(&self, group: &Group) -> Result<Cluster> {
        let settings = self.settings.groups.get(&group.name);
        let Some(wanted) = settings.and_then(GroupSettings::cluster) else {
            return Err(invalid(format!("group {} has no CKS cluster", group.name)));
        };

        self.require_cluster(wanted).await.map_err(inconclusive)?
    }

    pub async fn obstacle_to_growth(
        &self,
        group: &Group,
        view: &ClusterView,
    ) -> Result<Option<String>> {
        let cluster = self.cluster_of(group).await?;
        let counts_cordoned = self.cks_counts_cordoned.load(Ordering::Relaxed);
        Ok(cluster.explain_growth(view, counts_cordoned))
    }

    pub async fn scale(
        &self,
        group: &Group,
        change: &Resize,
        view: &ClusterView,
        fence: &dyn Fence,
    ) -> Result<Vec<Machine>> {
        let mut cluster = self.cluster_of(group).await?;
        // CKS lists new workers before they have joined, so a change that is under way must not be
        // mistaken for one that is complete.
        if cluster.is_changing() {
            cluster.check_ready()?;
        }

        let counts_cordoned = self.cks_counts_cordoned.load(Ordering::Relaxed);
        if let Some(call) = cluster.scale_call(change, view, counts_cordoned)? {
            let answer = self.client.run_fenced(&call, fence).await?;
            answer.map_err(scale_error)?;
            cluster = self.cluster_of(group).await?;
        }
        Ok(self.workers_of(&cluster, &group.name))
    }
}

/// Makes the error transient if the cluster has changed since it was read. The retry reads it again.
fn scale_error(refusal: Refusal) -> CloudError {
    let has_changed =
        refusal.says("state and can not be scaled") || refusal.says("invalid node ids");

    let error = CloudError::from(refusal);
    if has_changed {
        return CloudError::new(Class::Throttled, error.message);
    }
    error
}
