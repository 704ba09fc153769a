//! The workers of a CloudStack Kubernetes Service (CKS) cluster, as a pool.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use super::api::{Cluster, Offering, Vm, VmState};
use super::catalog::{Catalog, choose, search};
use super::cks::{CLUSTER, is_worker_name};
use super::cloud::CloudStack;
use super::settings::GroupSettings;
use super::sizing::{GIB, MIB, gpu_of};
use super::{is_uuid, labels};
use crate::backend::{
    ClusterView, Fence, Interner, Listing, Resize, Result, inconclusive, invalid,
};
use crate::model::{
    Class, CloudError, Group, GroupName, Machine, MachineId, Named, Offer, Phase, Shape, Text,
};

/// What CKS gives a node when nothing says otherwise.
const DEFAULT_DISK_GIB: u32 = 8;

/// What of a cluster matters to a listing.
#[derive(PartialEq, Eq)]
pub struct Digest {
    state: String,
    workers: BTreeMap<MachineId, VmState>,
}

impl Cluster {
    fn digest(&self) -> Digest {
        Digest {
            state: self.state.clone(),
            workers: self.workers().map(|vm| (vm.id.clone(), vm.state)).collect(),
        }
    }

    fn worker_offering(&self) -> (&str, &str) {
        match &self.workerofferingid {
            Some(id) => (id, self.workerofferingname.as_deref().unwrap_or(id)),
            None => (&self.serviceofferingid, &self.serviceofferingname),
        }
    }

    fn shape(&self, offering: Option<&Offering>, settings: &GroupSettings) -> Option<Shape> {
        let section = &settings.section;
        let fixed =
            |field: fn(&Offering) -> Option<u32>| offering.and_then(field).filter(|n| *n > 0);
        let worker = self.workers().last();
        let disk_gib = fixed(|it| it.rootdisksize)
            .or(worker.and_then(|vm| vm.details.rootdisksize))
            .or(section.root_disk_gib);
        Some(Shape {
            arch: (worker.and_then(|vm| vm.arch).or(settings.arch())).unwrap_or_default(),
            cpus: fixed(|it| it.cpunumber).or(section.cpus)?,
            memory_bytes: u64::from(fixed(|it| it.memory).or(section.memory_mib)?) * MIB,
            disk_bytes: u64::from(disk_gib.unwrap_or(DEFAULT_DISK_GIB)) * GIB,
            gpu: offering.and_then(gpu_of),
        })
    }
}

impl CloudStack {
    fn pool_groups(&self) -> impl Iterator<Item = (&GroupName, &str)> {
        let groups = self.settings.groups.iter();
        groups.filter_map(|(name, settings)| Some((name, settings.cluster()?)))
    }

    /// The outer error is a failure to look. The inner one is an ambiguous name.
    async fn read_cluster(&self, wanted: &str) -> Result<Result<Option<Cluster>>> {
        let call = self.client.scoped("listKubernetesClusters");
        let call = call.with(if is_uuid(wanted) { "id" } else { "name" }, wanted);
        let mut clusters: Vec<Cluster> = self.client.list(&call).await?;
        clusters.retain(|cluster| cluster.state != "Destroyed");
        let chosen = search(CLUSTER, "", wanted, clusters.iter());
        let id = chosen.map(|cluster| cluster.map(|it| it.id.clone()));
        Ok(id.map(|id| clusters.into_iter().find(|it| Some(&it.id) == id.as_ref())))
    }

    /// The outer error is a failure to look. The inner one says why there is no such cluster.
    async fn require_cluster(&self, wanted: &str) -> Result<Result<Cluster>> {
        if let Some(found) = self.read_cluster(wanted).await?.transpose() {
            return Ok(found);
        }
        let call = self.client.scoped("listKubernetesClusters");
        let others: Vec<Cluster> = self.client.list(&call).await?;
        let destroyed = invalid(format!("{CLUSTER} {wanted:?} is destroyed"));
        Ok(choose(CLUSTER, "", wanted, &others).and(Err(destroyed)))
    }

    /// A pool that cannot be read must not fail the listing of other groups. Its offer tells why,
    /// and `find_worker` keeps its workers from passing for deleted.
    async fn listable_cluster(&self, wanted: &str) -> Result<Option<Cluster>> {
        match self.read_cluster(wanted).await.and_then(|found| found) {
            Err(error) if !error.class.is_transient() => {
                tracing::debug!(cluster = wanted, %error, "the pool is left out of the listing");
                Ok(None)
            }
            outcome => outcome,
        }
    }

    fn workers_of(&self, cluster: &Cluster, group: &GroupName) -> Vec<Machine> {
        let mut shared = Interner::default();
        let (offering_id, offering_name) = cluster.worker_offering();
        let undeletable = cluster.obstacle().map(Text::from);
        let machine = |vm: &Vm| Machine {
            id: vm.id.clone(),
            name: vm.name.clone(),
            group: group.clone(),
            machine_type: shared.named(offering_id, offering_name),
            location: shared.named(&cluster.zoneid, &cluster.zonename),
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
        let (mut digests, mut seen) = (BTreeMap::new(), BTreeSet::new());
        for (group, wanted) in self.pool_groups() {
            let cluster = self.listable_cluster(wanted).await?;
            digests.insert(group.clone(), cluster.as_ref().map(Cluster::digest));
            if let Some(cluster) = cluster.filter(|it| seen.insert(it.id.clone())) {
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
            if self.pools.lock().get(group) != Some(&cluster.as_ref().map(Cluster::digest)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn find_worker(&self, vm: &Vm) -> Result<Option<Machine>> {
        if !is_worker_name(&vm.name) {
            return Ok(None);
        }
        let mut absence = Ok(None);
        for (group, wanted) in self.pool_groups() {
            match self.read_cluster(wanted).await.and_then(|found| found) {
                Ok(cluster) => {
                    let mut workers = cluster.iter().flat_map(|it| self.workers_of(it, group));
                    if let Some(worker) = workers.find(|worker| worker.id == vm.id) {
                        return Ok(Some(worker));
                    }
                }
                Err(error) => absence = Err(inconclusive(error)),
            }
        }
        absence
    }

    /// `taken` holds the ids of the clusters that earlier groups scale.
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
        // CKS nodes join without the taint that makes a controller manager label them.
        labels::add_csi_label(offer);
        let (min, max) = (cluster.minsize, cluster.maxsize);
        if settings.section.use_cluster_bounds && min > 0 && max >= min {
            offer.bounds = Some((min, max));
        }

        let offerings = match catalog.offerings(&cluster.zoneid).await {
            Err(error) if error.class.is_transient() => return Err(error),
            offerings => offerings.unwrap_or_default(),
        };
        let offering = offerings.iter().find(|it| it.id == offering_id);
        offer.shape = cluster.shape(offering, settings);
        if offer.shape.is_none() {
            offer.warnings.push(format!(
                "the key cannot read offering {offering_name:?}, so the template node is empty; \
                 set `cloudstack.cpus` and `cloudstack.memoryMiB`"
            ));
        }
        if cluster.autoscalingenabled {
            offer.warnings.push(format!(
                "{CLUSTER} {:?} has its own autoscaler on. Turning it off deletes the Deployment \
                 kube-system/cluster-autoscaler, so leave it on if davit runs in there. Otherwise \
                 the two compete: run davit under another name, and then call \
                 `scaleKubernetesCluster autoscalingenabled=false`",
                cluster.name
            ));
        }
        if !taken.insert(cluster.id.clone()) {
            return Err(invalid(format!(
                "another group scales {CLUSTER} {:?} too; remove one of the groups",
                cluster.name
            )));
        }
        let problem = cluster.obstacle().or_else(|| cluster.miscount());
        problem.map_or(Ok(()), |it| Err(invalid(it)))
    }

    async fn cluster_of(&self, group: &Group) -> Result<Cluster> {
        let settings = self.settings.groups.get(&group.name);
        let wanted = (settings.and_then(GroupSettings::cluster))
            .ok_or_else(|| invalid(format!("group {} is not a pool", group.name)))?;
        self.require_cluster(wanted).await.map_err(inconclusive)?
    }

    pub async fn obstacle_to_growth(
        &self,
        group: &Group,
        view: &ClusterView,
    ) -> Result<Option<String>> {
        let cluster = self.cluster_of(group).await?;
        let counts_cordoned = self.cks_counts_cordoned.load(Ordering::Relaxed);
        Ok(cluster.outlook(view, counts_cordoned))
    }

    pub async fn scale(
        &self,
        group: &Group,
        change: &Resize,
        view: &ClusterView,
        fence: &dyn Fence,
    ) -> Result<Vec<Machine>> {
        let mut cluster = self.cluster_of(group).await?;
        // Workers are listed before they have joined, so a change under way is not yet made.
        if cluster.is_changing() {
            cluster.check_ready()?;
        }
        let counts_cordoned = self.cks_counts_cordoned.load(Ordering::Relaxed);
        if let Some(call) = cluster.scale_call(change, view, counts_cordoned)? {
            match self.client.run_fenced(&call, fence).await? {
                // It has changed since it was read, and the repeat will see how.
                Err(it)
                    if it.says("state and can not be scaled") || it.says("invalid node ids") =>
                {
                    let message = CloudError::from(it).message;
                    return Err(CloudError::new(Class::Throttled, message));
                }
                answer => answer?,
            }
            cluster = self.cluster_of(group).await?;
        }
        Ok(self.workers_of(&cluster, &group.name))
    }
}
