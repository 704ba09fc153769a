//! Lets a test disturb a running cloud, as operators, other users and failures do.

use std::collections::BTreeMap;

use super::CloudStack;
use super::error::ApiError;
use super::ids::Kind;
use super::settings::Settings;
use super::vm::{Vm, VmState};
use super::world::World;

impl CloudStack {
    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.world().settings);
    }

    /// From now on only these keys are accepted.
    pub fn rotate_keys(&self, api_key: &str, secret_key: &str) {
        let world = &mut *self.world();
        world.api_key = api_key.into();
        world.secret_key = secret_key.into();
    }

    pub fn set_sold_out(&self, offering: &str, zone: &str, sold_out: bool) {
        let world = &mut *self.world();
        let pair = (world.offerings.find(offering), world.zones.find(zone));
        if sold_out {
            world.sold_out.insert(pair);
        } else {
            world.sold_out.remove(&pair);
        }
    }

    /// Fails the next `count` jobs of `command`. A deploy leaves its VM in `Error`, and any other
    /// job changes nothing.
    pub fn fail_jobs(&self, command: &str, count: u32, code: u16, text: &str) {
        let failure = (count, ApiError::new(code, text));
        self.world().job_failures.insert(command.into(), failure);
    }

    pub fn set_zone_disabled(&self, zone: &str, disabled: bool) {
        let zones = &mut self.world().zones;
        let zone = zones.find(zone);
        zones[zone].item.disabled = disabled;
    }

    /// Removes a template. VMs that use it keep running.
    pub fn remove_template(&self, template: &str) {
        let templates = &mut self.world().templates;
        let template = templates.find(template);
        templates[template].removed = true;
    }

    /// Expunges the VM at once, whatever protects it.
    pub fn remove_vm(&self, vm: &str) {
        let world = &mut *self.world();
        world.expunge(world.find_vm(vm));
    }

    /// Expunges the VM just before `listVirtualMachines` next serves a page after the first.
    pub fn remove_vm_between_pages(&self, vm: &str) {
        let world = &mut *self.world();
        let vm = world.find_vm(vm);
        world.removals_between_pages.push_back(vm);
    }

    pub fn stop_vm(&self, vm: &str) {
        self.set_vm_state(vm, VmState::Stopped);
    }

    pub fn set_vm_state(&self, vm: &str, state: VmState) {
        let world = &mut *self.world();
        world.set_state(world.find_vm(vm), state);
    }

    /// Sets the VM's delete protection, which 4.17 does not have.
    pub fn protect_vm(&self, vm: &str, protected: bool) {
        self.edit_vm(vm, |vm| vm.protected = protected);
    }

    /// Gives the VM an unfinished snapshot of its root disk, which blocks a destroy.
    pub fn set_snapshotting(&self, vm: &str, snapshotting: bool) {
        self.edit_vm(vm, |vm| vm.snapshotting = snapshotting);
    }

    pub fn rename_vm(&self, vm: &str, name: &str) {
        self.edit_vm(vm, |vm| vm.name = name.to_owned());
    }

    pub fn edit_details(&self, vm: &str, edit: impl FnOnce(&mut BTreeMap<String, String>)) {
        self.edit_vm(vm, |vm| edit(&mut vm.details));
    }

    pub fn edit_vm_tags(&self, vm: &str, edit: impl FnOnce(&mut BTreeMap<String, String>)) {
        self.edit_vm(vm, |vm| edit(&mut vm.tags));
    }

    /// Sets the state, which lasts until a job or a change to a member leads to a health scan.
    pub fn set_cluster_state(&self, cluster: &str, state: &'static str) {
        let clusters = &mut self.world().clusters;
        let cluster = clusters.find(cluster);
        clusters[cluster].item.state = state;
    }

    /// Sets the recorded size without adding or removing VMs, as an operator would in the database.
    pub fn set_cluster_size(&self, cluster: &str, size: usize) {
        let world = &mut *self.world();
        let cluster = world.clusters.find(cluster);
        world.clusters[cluster].item.size = size;
        world.schedule_health_scan(cluster);
    }

    /// Turns CKS's own autoscaler on, with a minimum and a maximum, or off.
    pub fn set_cluster_autoscaling(&self, cluster: &str, bounds: Option<(usize, usize)>) {
        let clusters = &mut self.world().clusters;
        let cluster = clusters.find(cluster);
        clusters[cluster].item.autoscaling = bounds;
    }

    /// Associates a free address to an isolated network, as its owner would by hand.
    pub fn allocate_address(&self, address: &str, network: &str) {
        let world = &mut *self.world();
        let address = world.addresses.find(address);
        let network = world.find_network(network, world.addresses[address].item.zone);
        world.allocate(address, world.networks[network].owner);
        world.addresses[address].item.network = Some(network);
    }

    fn edit_vm(&self, vm: &str, edit: impl FnOnce(&mut Vm)) {
        let world = &mut *self.world();
        world.update_vm(world.find_vm(vm), edit);
    }
}

impl World {
    /// Finds a VM by its id, or else the newest VM with this name.
    pub fn vm_named(&self, name_or_id: &str) -> Option<usize> {
        if let Some(serial) = Kind::Vm.serial(name_or_id) {
            return Some(serial);
        }

        let (serial, _) = self.vms.iter().rfind(|(_, vm)| vm.name == name_or_id)?;
        Some(*serial)
    }

    #[track_caller]
    pub fn find_vm(&self, name_or_id: &str) -> usize {
        match self.vm_named(name_or_id) {
            Some(serial) => serial,
            None => panic!("the simulator has no VM {name_or_id:?}"),
        }
    }
}
