//! Clusters of the CloudStack Kubernetes Service (CKS): their nodes, their JSON, and the periodic
//! health scan that sets their state.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::deploy_params::is_host_name;
use super::error::Result;
use super::ids::Kind;
use super::kubectl::KubernetesNode;
use super::listing::{extend, time};
use super::params::Params;
use super::settings::Release;
use super::vm::{Vm, VmState};
use super::world::World;

const HEALTH_SCAN_INTERVAL: Duration = Duration::from_secs(30);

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
    /// The number of workers and external nodes, as of the last job that succeeded.
    pub size: usize,
    pub members: BTreeMap<usize, NodeRole>,
    /// The bounds of CKS's own autoscaler, when it is on.
    pub autoscaling: Option<(usize, usize)>,
    /// The Unix time, in milliseconds, that is part of the newest node's name.
    pub last_name_millis: i64,
    /// What `kubectl get nodes` shows, if a test has set it. Otherwise each running member has a
    /// Ready Node.
    pub kubernetes: Option<Vec<KubernetesNode>>,
}

impl Cluster {
    /// The VMs with this role, oldest first.
    pub fn nodes(&self, role: NodeRole) -> Vec<usize> {
        self.members
            .iter()
            .filter(|(_, member_role)| **member_role == role)
            .map(|(vm, _)| *vm)
            .collect()
    }

    fn type_name(&self) -> &'static str {
        if self.managed {
            "CloudManaged"
        } else {
            "ExternalManaged"
        }
    }
}

impl World {
    pub fn list_clusters(&self, params: &Params) -> Result<Value> {
        let scope = self.scope(params)?;
        let clusters = self.search(params, &self.clusters)?.filter(|(_, cluster)| {
            scope.shows(cluster.owner)
                && params.passes_filter("name", &cluster.name)
                && params.passes_filter("state", cluster.item.state)
        });

        self.page(params, "kubernetescluster", clusters, |(serial, _)| {
            self.cluster_json(serial)
        })
    }

    pub fn cluster_json(&self, serial: usize) -> Value {
        let entry = &self.clusters[serial];
        let cluster = &entry.item;

        let mut vms = Vec::new();
        let mut cpus = 0;
        let mut memory_mib = 0;
        for (&member, &role) in &cluster.members {
            if let Some(vm) = self.vms.get(&member) {
                vms.push(self.member_json(member, vm, role));
                cpus += vm.cpus;
                memory_mib += vm.memory_mib;
            }
        }

        let control_nodes = cluster.nodes(NodeRole::Control).len();
        let mut object = json!({
            "id": Kind::Cluster.uuid(serial),
            "name": entry.name,
            "state": cluster.state,
            "created": time(entry.created),
            "clustertype": self.since(Release::V4_20, cluster.type_name()),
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
            "cpunumber": cpus.to_string(),
            "memory": memory_mib.to_string(),
            "autoscalingenabled": cluster.autoscaling.is_some(),
            "minsize": cluster.autoscaling.map(|(min, _)| min),
            "maxsize": cluster.autoscaling.map(|(_, max)| max),
            "virtualmachines": vms,
        });

        if self.settings.release >= Release::V4_22 {
            let worker_offering = cluster.worker_offering;
            let newer = json!({
                "templatename": self.templates[cluster.template].name,
                "etcdnodes": cluster.nodes(NodeRole::Etcd).len(),
                "workerofferingid": worker_offering.map(|offering| Kind::Offering.uuid(offering)),
                "workerofferingname": worker_offering.map(|offering| &self.offerings[offering].name),
            });
            extend(&mut object, newer);
        }
        self.with_owner(entry.owner, object)
    }

    fn member_json(&self, serial: usize, vm: &Vm, role: NodeRole) -> Value {
        let mut object = self.vm_json(serial, vm, &["nics"]);
        if self.settings.release >= Release::V4_22 {
            object["isexternalnode"] = (role == NodeRole::External).into();
            object["isetcdnode"] = (role == NodeRole::Etcd).into();
        }
        object
    }

    /// Builds the VM for a new node of the cluster, without storing it.
    pub fn new_node(&mut self, serial: usize, role: NodeRole) -> Vm {
        let name = self.next_node_name(serial, role);
        let entry = &self.clusters[serial];
        let cluster = &entry.item;
        let offering = match cluster.worker_offering {
            Some(offering) if role == NodeRole::Worker => offering,
            _ => cluster.offering,
        };

        Vm {
            name,
            cluster: Some(serial),
            ..self.base_vm(cluster.zone, offering, cluster.template, entry.owner)
        }
    }

    fn next_node_name(&mut self, serial: usize, role: NodeRole) -> String {
        // Nodes that are created in the same millisecond must still get different names.
        let cluster = &mut self.clusters[serial].item;
        let stamp = self.now.as_millisecond().max(cluster.last_name_millis + 1);
        cluster.last_name_millis = stamp;

        let number = cluster.nodes(role).len() + 1;
        let prefix = self.node_prefix(&self.clusters[serial].name);
        match role {
            NodeRole::Control => format!("{prefix}-control-{stamp:x}"),
            NodeRole::Worker => format!("{prefix}-node-{stamp:x}"),
            NodeRole::Etcd => format!("{:.40}-{number}-{stamp:x}", format!("{prefix}-etcd")),
            // An external node can have any name, so it gets one that looks most like a worker's.
            NodeRole::External => format!("external-node-{stamp:x}"),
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
            prefix.retain(|character| character.is_ascii_alphanumeric() || character == '-');
            prefix.insert_str(0, "k8s-");
        }

        match self.settings.release {
            Release::V4_22 => format!("{prefix:.43}").to_lowercase(),
            _ => format!("{prefix:.40}"),
        }
    }

    /// Schedules the next periodic health scan. CloudStack scans all the time, but a scan finds
    /// something new only after a change, so the simulator runs one only then.
    pub fn schedule_health_scan(&mut self, serial: usize) {
        let interval_millis = HEALTH_SCAN_INTERVAL.as_millis() as u64;
        let millis_since_scan = self.now.as_millisecond().unsigned_abs() % interval_millis;
        let delay = HEALTH_SCAN_INTERVAL - Duration::from_millis(millis_since_scan);
        self.after(delay, move |world| world.scan_health(serial));
    }

    fn scan_health(&mut self, serial: usize) {
        let cluster = &self.clusters[serial].item;
        let all_running = cluster.members.keys().all(|member| {
            let vm = self.vms.get(member);
            vm.is_some_and(|vm| vm.state == VmState::Running)
        });
        let size = cluster.nodes(NodeRole::Worker).len() + cluster.nodes(NodeRole::External).len();
        let is_healthy = all_running && size == cluster.size;

        let state = match cluster.state {
            "Running" if cluster.managed && !is_healthy => "Alert",
            "Alert" if is_healthy && self.has_ready_count(serial, cluster.size) => "Running",
            state => state,
        };
        self.clusters[serial].item.state = state;
    }
}
