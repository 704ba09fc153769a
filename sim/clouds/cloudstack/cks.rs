//! The CloudStack Kubernetes Service.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::deploy::is_host_name;
use super::error::{ApiError, Result};
use super::ids::Kind;
use super::jobs::Outcome;
use super::kubectl::KubernetesNode;
use super::listing::{extend, time};
use super::params::Params;
use super::settings::Release;
use super::vm::{Vm, VmState};
use super::world::World;

const HEALTH_SCAN: Duration = Duration::from_secs(30);
const SCALE_TIMEOUT: Duration = Duration::from_secs(3600);
const READY_POLL: Duration = Duration::from_secs(1);
/// Three tries, 30 s apart.
const DRAIN_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeRole {
    Control,
    Etcd,
    External,
    Worker,
}

pub(super) struct Cluster {
    pub state: &'static str,
    pub managed: bool,
    pub zone: usize,
    pub network: usize,
    pub template: usize,
    pub offering: usize,
    pub worker_offering: Option<usize>,
    /// Workers and external nodes, as of the last job that succeeded.
    pub size: usize,
    pub members: BTreeMap<usize, NodeRole>,
    /// The bounds of CKS's own autoscaler, when it is on.
    pub autoscaling: Option<(usize, usize)>,
    /// The time in the newest node's name.
    pub last_stamp: i64,
    /// What `kubectl get nodes` shows. Without it, each running member has a Ready Node.
    pub kubernetes: Option<Vec<KubernetesNode>>,
}

struct Scaling {
    size: Option<usize>,
    nodes: Vec<usize>,
    offering: Option<usize>,
    autoscaling: Option<bool>,
    bounds: Option<(usize, usize)>,
}

impl Cluster {
    /// Oldest first.
    pub fn nodes(&self, role: NodeRole) -> Vec<usize> {
        let members = self.members.iter().filter(|(_, it)| **it == role);
        members.map(|(vm, _)| *vm).collect()
    }
}

impl World {
    pub fn list_clusters(&self, params: &Params) -> Result<Value> {
        let scope = self.scope(params)?;
        let clusters = self.search(params, &self.clusters)?.filter(|(_, it)| {
            scope.shows(it.owner)
                && params.admits("name", &it.name)
                && params.admits("state", it.item.state)
        });
        self.page(params, "kubernetescluster", clusters, |(serial, _)| {
            self.cluster_json(serial)
        })
    }

    pub fn cluster_json(&self, serial: usize) -> Value {
        let (entry, cluster) = (&self.clusters[serial], &self.clusters[serial].item);
        let members = || {
            (cluster.members.iter()).filter_map(|(vm, role)| Some((*vm, self.vms.get(vm)?, *role)))
        };
        let vms = members().map(|(serial, vm, role)| {
            let mut object = self.vm_json(serial, vm, &["nics"]);
            if self.settings.release >= Release::V4_22 {
                object["isexternalnode"] = (role == NodeRole::External).into();
                object["isetcdnode"] = (role == NodeRole::Etcd).into();
            }
            object
        });
        let control_nodes = cluster.nodes(NodeRole::Control).len();
        let mut object = json!({
            "id": Kind::Cluster.uuid(serial),
            "name": entry.name,
            "state": cluster.state,
            "created": time(entry.created),
            "clustertype": self.since(Release::V4_20, if cluster.managed { "CloudManaged" } else { "ExternalManaged" }),
            "zoneid": Kind::Zone.uuid(cluster.zone),
            "zonename": self.zones[cluster.zone].name,
            "serviceofferingid": Kind::Offering.uuid(cluster.offering),
            "serviceofferingname": self.offerings[cluster.offering].name,
            "templateid": Kind::Template.uuid(cluster.template),
            "networkid": Kind::Network.uuid(cluster.network),
            "associatednetworkname": self.networks[cluster.network].name,
            "kubernetesversionname": "v1.34.1",
            "masternodes": control_nodes,
            "controlnodes": control_nodes,
            "size": cluster.size,
            "cpunumber": members().map(|(_, vm, _)| vm.cpus).sum::<u32>().to_string(),
            "memory": members().map(|(_, vm, _)| vm.memory_mib).sum::<u32>().to_string(),
            "autoscalingenabled": cluster.autoscaling.is_some(),
            "minsize": cluster.autoscaling.map(|(min, _)| min),
            "maxsize": cluster.autoscaling.map(|(_, max)| max),
            "virtualmachines": vms.collect::<Value>(),
        });
        if self.settings.release >= Release::V4_22 {
            let newer = json!({
                "templatename": self.templates[cluster.template].name,
                "etcdnodes": cluster.nodes(NodeRole::Etcd).len(),
                "workerofferingid": cluster.worker_offering.map(|it| Kind::Offering.uuid(it)),
                "workerofferingname": cluster.worker_offering.map(|it| &self.offerings[it].name),
            });
            extend(&mut object, newer);
        }
        self.with_owner(entry.owner, object)
    }

    pub fn scale_cluster(&mut self, params: &Params) -> Result<Value> {
        let serial = self.required_id(params, "id", Kind::Cluster)?;
        let scaling = Scaling {
            size: params.number("size")?,
            nodes: self.ids(params, "nodeids", Kind::Vm)?,
            offering: self.id(params, "serviceofferingid", Kind::Offering)?,
            autoscaling: params.flag("autoscalingenabled"),
            bounds: params.number("minsize")?.zip(params.number("maxsize")?),
        };
        Ok(self.submit(
            params,
            Some((Kind::Cluster, serial)),
            move |world, job| match world.check_scaling(serial, &scaling) {
                Ok(()) => world.begin_scaling(serial, job, scaling),
                Err(text) => world.finish(job, Err(ApiError::internal(text))),
            },
        ))
    }

    fn check_scaling(&self, serial: usize, scaling: &Scaling) -> Result<(), String> {
        let (name, cluster) = (&self.clusters[serial].name, &self.clusters[serial].item);
        let check = |holds: bool, text: &str| if holds { Ok(()) } else { Err(text.to_owned()) };
        let Scaling {
            size,
            nodes,
            offering,
            autoscaling,
            bounds,
        } = scaling;
        let fits = |workers: usize| {
            let total = workers.saturating_add(cluster.nodes(NodeRole::Control).len());
            let max = self.settings.cks_max_size;
            check(
                total <= max,
                &format!(
                    "Maximum cluster size can not exceed {max}. Please contact your administrator"
                ),
            )
        };
        check(
            cluster.managed,
            "Scale kubernetes cluster is not supported for an externally managed cluster",
        )?;
        check(
            size.is_some() || !nodes.is_empty() || offering.is_some() || autoscaling.is_some(),
            "Kubernetes cluster cannot be scaled, either service offering or cluster size or nodeids to be removed or autoscaling must be passed",
        )?;
        check(
            matches!(cluster.state, "Running" | "Created"),
            &format!(
                "Kubernetes cluster {name} is in {} state and can not be scaled",
                cluster.state
            ),
        )?;
        if *autoscaling == Some(true) {
            check(
                size.is_none() && nodes.is_empty(),
                "Autoscaling can not be passed along with nodeids or clustersize",
            )?;
            let (min, max) =
                bounds.ok_or("Autoscaling requires minsize and maxsize to be passed")?;
            check(
                min >= 1 && max > min,
                "minsize must be at least 1, and maxsize greater than minsize",
            )?;
            fits(max)?;
        }
        if let Some(offering) = offering {
            check(
                !self.offerings[*offering].item.is_custom(),
                "Custom service offerings are not supported for Kubernetes clusters",
            )?;
        }
        if let Some(size) = size {
            check(
                *size >= 1,
                &format!("Kubernetes cluster : {name} cannot be scaled for size, {size}"),
            )?;
            fits(*size)?;
        }
        if !nodes.is_empty() {
            check(
                size.is_none() && offering.is_none(),
                "nodeids can not be passed along with clustersize or service offering",
            )?;
            let distinct = cluster
                .members
                .keys()
                .filter(|vm| nodes.contains(vm))
                .count();
            check(distinct == nodes.len(), "Invalid node ids")?;
            let one_stays = |role| cluster.nodes(role).iter().any(|vm| !nodes.contains(vm));
            check(
                one_stays(NodeRole::Control),
                "Can not remove all control nodes from a cluster",
            )?;
            check(
                one_stays(NodeRole::Worker),
                "Can not remove all worker nodes from a cluster",
            )?;
        }
        Ok(())
    }

    fn begin_scaling(&mut self, serial: usize, job: usize, scaling: Scaling) {
        let cluster = &mut self.clusters[serial].item;
        cluster.state = "Scaling";
        cluster.offering = scaling.offering.unwrap_or(cluster.offering);
        if let Some(enabled) = scaling.autoscaling {
            cluster.autoscaling = scaling.bounds.filter(|_| enabled);
        }
        let (size, workers) = (cluster.size, cluster.nodes(NodeRole::Worker));
        let named_workers = workers
            .iter()
            .filter(|vm| scaling.nodes.contains(vm))
            .count();
        let target = scaling.size.unwrap_or(size.saturating_sub(named_workers));
        if target > size {
            return self.grow(serial, job, target);
        }
        let mut leaving = scaling.nodes;
        if leaving.is_empty() {
            leaving.extend(workers.iter().rev().take(size - target));
        }
        leaving
            .retain(|vm| self.clusters[serial].item.members.get(vm) != Some(&NodeRole::External));
        let mut delay = Duration::ZERO;
        for vm in leaving {
            if !self.has_node(serial, vm) {
                let cause = Err("failed to remove Kubernetes node".to_owned());
                return self.after(delay + DRAIN_TIME, move |world| {
                    world.end_scaling(serial, job, cause)
                });
            }
            delay += self.settings.stop_time;
            self.after(delay, move |world| world.expunge(vm));
        }
        self.after(delay, move |world| {
            world.end_scaling(serial, job, Ok(target))
        });
    }

    /// Nothing is rolled back, so a failure leaves more VMs than `size`.
    fn grow(&mut self, serial: usize, job: usize, target: usize) {
        let (boot_time, failure_time) = (self.settings.boot_time, self.settings.failure_time);
        for _ in self.clusters[serial].item.size..target {
            if let Err(error) = self.launch_worker(serial) {
                return self.after(failure_time, move |world| {
                    world.end_scaling(serial, job, Err(error.text))
                });
            }
        }
        let deadline = self.later(SCALE_TIMEOUT);
        self.after(boot_time, move |world| {
            world.await_ready_nodes(serial, job, target, deadline)
        });
    }

    fn await_ready_nodes(&mut self, serial: usize, job: usize, target: usize, deadline: Timestamp) {
        if self.has_ready_count(serial, target) {
            self.end_scaling(serial, job, Ok(target));
        } else if self.now >= deadline {
            let cause = "it does not have desired number of nodes in ready state";
            self.end_scaling(serial, job, Err(cause.to_owned()));
        } else {
            self.after(READY_POLL, move |world| {
                world.await_ready_nodes(serial, job, target, deadline)
            });
        }
    }

    fn launch_worker(&mut self, serial: usize) -> Result<()> {
        let node = self.describe_node(serial, NodeRole::Worker);
        self.check_compute_quota(&node)?;
        let vm = self.store_node(serial, node, NodeRole::Worker);
        let placed = self.place(vm);
        let (delay, state) = match placed {
            Ok(()) => (self.settings.boot_time, VmState::Running),
            Err(_) => (self.settings.failure_time, VmState::Error),
        };
        self.set_state(vm, VmState::Starting);
        self.after(delay, move |world| world.set_state(vm, state));
        placed
    }

    fn end_scaling(&mut self, serial: usize, job: usize, result: Result<usize, String>) {
        let entry = &mut self.clusters[serial];
        let result = match result {
            Ok(size) => {
                (entry.item.state, entry.item.size) = ("Running", size);
                Ok(Outcome::Json(
                    json!({"kubernetescluster": self.cluster_json(serial)}),
                ))
            }
            Err(cause) => {
                entry.item.state = "Alert";
                Err(ApiError::internal(format!(
                    "Scaling failed for Kubernetes cluster : {}, {cause}",
                    entry.name
                )))
            }
        };
        self.await_health_scan(serial);
        self.finish(job, result);
    }

    pub fn describe_node(&mut self, serial: usize, role: NodeRole) -> Vm {
        let cluster = &mut self.clusters[serial].item;
        cluster.last_stamp = self.now.as_millisecond().max(cluster.last_stamp + 1);
        let (entry, cluster) = (&self.clusters[serial], &self.clusters[serial].item);
        let (prefix, stamp) = (self.node_prefix(&entry.name), cluster.last_stamp);
        let number = cluster.nodes(role).len() + 1;
        let name = match role {
            NodeRole::Control => format!("{prefix}-control-{stamp:x}"),
            NodeRole::Worker => format!("{prefix}-node-{stamp:x}"),
            NodeRole::Etcd => format!("{:.40}-{number}-{stamp:x}", format!("{prefix}-etcd")),
            // Any name is possible, so it has the one that is easiest to mistake.
            NodeRole::External => format!("external-node-{stamp:x}"),
        };
        let offering = cluster.worker_offering.filter(|_| role == NodeRole::Worker);
        Vm {
            name,
            cluster: Some(serial),
            ..self.plain_vm(
                cluster.zone,
                offering.unwrap_or(cluster.offering),
                cluster.template,
                entry.owner,
            )
        }
    }

    pub fn store_node(&mut self, serial: usize, node: Vm, role: NodeRole) -> usize {
        let vm = self.store_vm(node, &[self.clusters[serial].item.network]);
        self.clusters[serial].item.members.insert(vm, role);
        vm
    }

    fn node_prefix(&self, cluster_name: &str) -> String {
        let mut prefix = cluster_name.to_owned();
        if !is_host_name(&prefix) {
            prefix.retain(|it| it.is_ascii_alphanumeric() || it == '-');
            prefix.insert_str(0, "k8s-");
        }
        match self.settings.release {
            Release::V4_22 => format!("{prefix:.43}").to_lowercase(),
            _ => format!("{prefix:.40}"),
        }
    }

    /// The scan runs all the time, but finds something new only after a change.
    pub fn await_health_scan(&mut self, serial: usize) {
        let phase = self.now.as_millisecond().unsigned_abs() % HEALTH_SCAN.as_millis() as u64;
        self.after(HEALTH_SCAN - Duration::from_millis(phase), move |world| {
            let cluster = &world.clusters[serial].item;
            let runs = |vm| (world.vms.get(vm)).is_some_and(|vm| vm.state == VmState::Running);
            let all_run = cluster.members.keys().all(runs);
            let nodes = [NodeRole::Worker, NodeRole::External].map(|it| cluster.nodes(it).len());
            let is_whole = all_run && nodes[0] + nodes[1] == cluster.size;
            let state = match cluster.state {
                "Running" if cluster.managed && !is_whole => "Alert",
                "Alert" if is_whole && world.has_ready_count(serial, cluster.size) => "Running",
                state => state,
            };
            world.clusters[serial].item.state = state;
        });
    }
}
