//! The workers of a CloudStack Kubernetes Service (CKS) cluster, as a pool.

use std::collections::{BTreeMap, BTreeSet};

use super::api::{Cluster, Offering, Vm, VmState};
use super::catalog::{Catalog, choose, search};
use super::client::Call;
use super::cloud::CloudStack;
use super::ownership::is_hex;
use super::settings::GroupSettings;
use super::sizing::{GIB, MIB, gpu_of};
use super::{is_uuid, labels};
use crate::backend::{Fence, Interner, Listing, Resize, Result, inconclusive, invalid};
use crate::model::{
    Class, CloudError, Group, GroupName, Machine, MachineId, Named, Offer, Phase, Shape, Text,
};

const CLUSTER: &str = "CKS cluster";
/// A worker's name ends in the time of its creation, in milliseconds and in hex.
const STAMP_DIGITS: usize = 11;
/// What CKS gives a node when nothing says otherwise.
const DEFAULT_DISK_GIB: u32 = 8;
/// States that end by themselves.
const PASSING_STATES: [&str; 4] = ["Scaling", "Starting", "Upgrading", "Recovering"];

/// What of a cluster matters to a listing.
#[derive(PartialEq, Eq)]
pub struct Digest {
    state: String,
    workers: BTreeMap<MachineId, VmState>,
}

impl Cluster {
    fn workers(&self) -> impl Iterator<Item = &Vm> {
        let is_worker = |vm: &&Vm| !vm.isexternalnode && !vm.isetcdnode && is_worker_name(&vm.name);
        let present = self.virtualmachines.iter().filter(|vm| vm.is_present());
        present.filter(is_worker)
    }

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

    fn is_changing(&self) -> bool {
        PASSING_STATES.contains(&self.state.as_str())
    }

    /// Why it cannot be scaled until someone acts.
    fn obstacle(&self) -> Option<String> {
        let reason = match self.state.as_str() {
            _ if self.clustertype.as_deref() == Some("ExternalManaged") => {
                "is managed from outside CloudStack, which cannot scale it; use a group of plain VMs"
                    .to_owned()
            }
            "Running" | "Created" => return None,
            _ if self.is_changing() => return None,
            "Alert" => "is in Alert, so CloudStack neither adds nor removes workers; start any of \
                        its VMs that is not running, and it recovers by itself"
                .to_owned(),
            state => format!("is in state {state}, and can only be scaled while it runs"),
        };
        Some(format!("{CLUSTER} {:?} {reason}", self.name))
    }

    fn check_ready(&self) -> Result<()> {
        if let Some(obstacle) = self.obstacle() {
            return Err(invalid(obstacle));
        }
        if self.is_changing() {
            let message = format!("{CLUSTER} {:?} is busy: {}", self.name, self.state);
            return Err(CloudError::new(Class::Throttled, message));
        }
        Ok(())
    }

    /// The call that makes the change, or `None` if it is made already.
    fn scale_call(&self, change: &Resize) -> Result<Option<Call>> {
        let call = Call::new("scaleKubernetesCluster").with("id", &self.id);
        match change {
            Resize::Grow { by, known } => {
                let arrived = self.workers().filter(|vm| !known.contains(&vm.id));
                // CKS adds the difference to `size`, which a failed change leaves off the true count.
                let missing = by.saturating_sub(arrived.count());
                Ok((missing > 0).then(|| call.with("size", self.size as usize + missing)))
            }
            Resize::Remove(ids) => {
                let count = self.workers().count();
                let workers = self.workers().map(|vm| &vm.id);
                let doomed: Vec<&MachineId> = workers.filter(|id| ids.contains(id)).collect();
                if count > 0 && doomed.len() == count {
                    let name = &self.name;
                    return Err(invalid(format!("{CLUSTER} {name:?} must keep one worker")));
                }
                Ok((!doomed.is_empty()).then(|| call.with_list("nodeids", &doomed)))
            }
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

/// Only the end counts, since a cluster's own name can hold `-node-` or `-control-`.
fn is_worker_name(name: &str) -> bool {
    let mut parts = name.rsplit('-');
    let is_stamp = |it: &str| it.len() == STAMP_DIGITS && is_hex(it);
    parts.next().is_some_and(is_stamp)
        && (parts.next()).is_some_and(|role| role.eq_ignore_ascii_case("node"))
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
                "{CLUSTER} {:?} has its own autoscaler on, which competes with this one; turn it \
                 off with `scaleKubernetesCluster autoscalingenabled=false`",
                cluster.name
            ));
        }
        if !taken.insert(cluster.id.clone()) {
            return Err(invalid(format!(
                "another group scales {CLUSTER} {:?} too; remove one of the groups",
                cluster.name
            )));
        }
        cluster.obstacle().map_or(Ok(()), |it| Err(invalid(it)))
    }

    pub async fn scale(
        &self,
        group: &Group,
        change: &Resize,
        fence: &dyn Fence,
    ) -> Result<Vec<Machine>> {
        let settings = self.settings.groups.get(&group.name);
        let wanted = (settings.and_then(GroupSettings::cluster))
            .ok_or_else(|| invalid(format!("group {} is not a pool", group.name)))?;
        let mut cluster = self.require_cluster(wanted).await.map_err(inconclusive)??;
        // Workers are listed before they have joined, so a change under way is not yet made.
        if cluster.is_changing() {
            cluster.check_ready()?;
        }
        if let Some(call) = cluster.scale_call(change)? {
            cluster.check_ready()?;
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
            cluster = self.require_cluster(wanted).await.map_err(inconclusive)??;
        }
        Ok(self.workers_of(&cluster, &group.name))
    }
}
