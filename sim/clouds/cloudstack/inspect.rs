//! What a test can see without going through the API.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::cks::NodeRole;
use super::deploy::Deploy;
use super::ids::Kind;
use super::listing::drop_nulls;
use super::vm::{Vm, VmState};
use super::world::World;
use super::{CloudStack, SimMachine};

/// A data disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub id: String,
    pub name: String,
    /// The id of the VM that it is attached to.
    pub vm: Option<String>,
}

impl CloudStack {
    pub fn zone_id(&self, name: &str) -> String {
        Kind::Zone.uuid(self.world().zones.find(name))
    }

    pub fn offering_id(&self, name: &str) -> String {
        Kind::Offering.uuid(self.world().offerings.find(name))
    }

    pub fn template_id(&self, name: &str) -> String {
        Kind::Template.uuid(self.world().templates.find(name))
    }

    pub fn network_id(&self, name: &str, zone: &str) -> String {
        let world = self.world();
        Kind::Network.uuid(world.find_network(name, world.zones.find(zone)))
    }

    pub fn vpc_id(&self, name: &str) -> String {
        Kind::Vpc.uuid(self.world().vpcs.find(name))
    }

    /// The VM with all details, in any state, or `None` if it was expunged or never existed.
    pub fn vm(&self, vm: &str) -> Option<Value> {
        let world = self.world();
        let serial = world.vm_named(vm)?;
        let vm = world.vms.get(&serial)?;
        Some(without_nulls(world.vm_json(serial, vm, &["all"])))
    }

    /// The parameters of the deploy request that created the VM, named as they were sent.
    pub fn deploy_parameters(&self, vm: &str) -> Option<BTreeMap<String, String>> {
        let world = self.world();
        let vm = world.vms.get(&world.vm_named(vm)?)?;
        vm.deployed_with.as_deref().cloned()
    }

    /// The last 1,000 deploy requests, accepted or refused, oldest first.
    pub fn deploys(&self) -> Vec<Deploy> {
        self.world().deploys.iter().cloned().collect()
    }

    pub fn volumes(&self) -> Vec<Volume> {
        let world = self.world();
        let volumes = world.volumes.iter().map(|(serial, volume)| Volume {
            id: Kind::Volume.uuid(serial),
            name: volume.name.clone(),
            vm: volume.item.vm.map(|vm| Kind::Vm.uuid(vm)),
        });
        volumes.collect()
    }

    pub fn address(&self, address: &str) -> Value {
        let world = self.world();
        without_nulls(world.address_json(world.addresses.find(address)))
    }

    /// Every public address, free ones included.
    pub fn addresses(&self) -> Vec<Value> {
        let world = self.world();
        let addresses = world.addresses.iter();
        addresses
            .map(|(serial, _)| without_nulls(world.address_json(serial)))
            .collect()
    }

    pub fn cluster(&self, cluster: &str) -> Value {
        let world = self.world();
        without_nulls(world.cluster_json(world.clusters.find(cluster)))
    }

    /// The ids of the cluster's VMs with this role, oldest first.
    pub fn cluster_nodes(&self, cluster: &str, role: NodeRole) -> Vec<String> {
        let clusters = &self.world().clusters;
        let nodes = clusters[clusters.find(cluster)].item.nodes(role);
        nodes.into_iter().map(|vm| Kind::Vm.uuid(vm)).collect()
    }

    pub fn pending_jobs(&self) -> usize {
        self.world().pending_jobs.len()
    }

    /// One line for each thing that a caller can create or change, so that a test can compare the
    /// cloud before and after. Destroyed VMs are left out, because a caller who may not expunge
    /// cannot remove them.
    pub fn inventory(&self) -> BTreeSet<String> {
        let world = self.world();
        let mut lines = BTreeSet::new();

        for (serial, vm) in world.vms.iter().filter(|(_, vm)| vm.state.is_present()) {
            let Vm {
                name,
                details,
                tags,
                ..
            } = &**vm;
            let state = vm.state.name();
            lines.insert(format!("vm {serial} {name} {state} {details:?} {tags:?}"));
        }
        for (serial, volume) in world.volumes.iter() {
            let name = &volume.name;
            lines.insert(format!("volume {serial} {name} on {:?}", volume.item.vm));
        }

        for (serial, _) in world.addresses.iter() {
            let address = without_nulls(world.address_json(serial));
            lines.insert(format!("address {address}"));
        }
        for (serial, rule) in world.rules.iter() {
            let address = &world.addresses[rule.item.address].name;
            lines.insert(format!("rule {serial} {:?} on {address}", rule.item.kind));
        }

        for (serial, group) in world.instance_groups.iter() {
            lines.insert(format!("instance group {serial} {}", group.name));
        }
        for (serial, entry) in world.clusters.iter() {
            let cluster = &entry.item;
            lines.insert(format!(
                "cluster {serial} {} {} {} {:?}",
                entry.name, cluster.state, cluster.size, cluster.autoscaling
            ));
        }

        lines
    }
}

impl World {
    pub fn machines(&self) -> Vec<SimMachine> {
        let present = self.vms.iter().filter(|(_, vm)| vm.state.is_present());

        let machines = present.map(|(serial, vm)| SimMachine {
            id: Kind::Vm.uuid(*serial),
            name: vm.name.clone(),
            machine_type: self.offerings[vm.offering].name.clone(),
            location: self.zones[vm.zone].name.clone(),
            location_id: Kind::Zone.uuid(vm.zone),
            image: self.templates[vm.template].name.clone(),
            running: vm.state == VmState::Running,
            arm: self.templates[vm.template].item.arm,
            cpus: vm.cpus,
            memory_mib: vm.memory_mib.into(),
            disk_gb: vm.root_disk_gib,
            labels: vm.details.clone(),
            user_data: vm.user_data.to_vec(),
        });
        machines.collect()
    }
}

fn without_nulls(mut value: Value) -> Value {
    drop_nulls(&mut value);
    value
}
