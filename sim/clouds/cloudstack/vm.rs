//! Virtual machines as they are stored. Every change goes through this file.

use std::net::Ipv4Addr;
use std::sync::Arc;

use jiff::Timestamp;

use super::catalog::Owner;
use super::params::Pairs;
use super::world::World;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VmState {
    #[default]
    Stopped,
    Starting,
    Running,
    Stopping,
    Migrating,
    Restoring,
    Shutdown,
    Unknown,
    Error,
    Destroyed,
    Expunging,
    /// Any state that a later release may add.
    Other(&'static str),
}

impl VmState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stopped => "Stopped",
            Self::Starting => "Starting",
            Self::Running => "Running",
            Self::Stopping => "Stopping",
            Self::Migrating => "Migrating",
            Self::Restoring => "Restoring",
            Self::Shutdown => "Shutdown",
            Self::Unknown => "Unknown",
            Self::Error => "Error",
            Self::Destroyed => "Destroyed",
            Self::Expunging => "Expunging",
            Self::Other(name) => name,
        }
    }

    pub(super) fn is_present(self) -> bool {
        !matches!(self, Self::Destroyed | Self::Expunging)
    }

    /// Whether CloudStack expunges a VM that stays in this state.
    pub(super) fn awaits_expunge(self) -> bool {
        self == Self::Error || !self.is_present()
    }
}

#[derive(Clone, Default)]
pub(super) struct Vm {
    pub name: String,
    pub display_name: Option<String>,
    pub state: VmState,
    pub created: Timestamp,
    pub owner: Owner,
    pub zone: usize,
    pub offering: usize,
    pub template: usize,
    pub cpus: u32,
    pub cpu_mhz: u32,
    pub memory_mib: u32,
    pub root_disk_gib: u64,
    /// The network and the address of each NIC. The first NIC is the default one.
    pub nics: Vec<(usize, Ipv4Addr)>,
    pub details: Pairs,
    pub tags: Pairs,
    pub key_pairs: Vec<usize>,
    pub affinity_groups: Vec<usize>,
    pub security_groups: Vec<usize>,
    pub instance_group: Option<usize>,
    pub protected: bool,
    pub snapshotting: bool,
    pub cluster: Option<usize>,
    /// The job that is working on the VM.
    pub job: Option<usize>,
    pub user_data: Arc<[u8]>,
    pub deployed_with: Option<Arc<Pairs>>,
}

impl Vm {
    pub fn address_in(&self, network: usize) -> Option<Ipv4Addr> {
        self.nics
            .iter()
            .find(|(nic_network, _)| *nic_network == network)
            .map(|(_, address)| *address)
    }
}

pub(super) struct DataVolume {
    pub size_gib: u64,
    pub vm: Option<usize>,
}

impl World {
    /// A VM with no name yet, and with everything that follows from its offering and template.
    pub fn base_vm(&self, zone: usize, offering: usize, template: usize, owner: Owner) -> Vm {
        let size = &self.offerings[offering].item;
        let image = &self.templates[template].item;

        Vm {
            created: self.now,
            owner,
            zone,
            offering,
            template,
            cpus: size.cpus.unwrap_or(2),
            cpu_mhz: size.cpu_mhz.unwrap_or(2000),
            memory_mib: size.memory_mib.unwrap_or(4096),
            root_disk_gib: size.root_disk_gib.unwrap_or(image.size_gib),
            details: image.details.clone(),
            ..Vm::default()
        }
    }

    /// Adds the VM with a NIC in each of the networks, and returns its serial number.
    pub fn store_vm(&mut self, mut vm: Vm, networks: &[usize]) -> usize {
        let serial = self.vms_created;
        self.vms_created += 1;

        for &network in networks {
            let address = self.networks[network].item.lease();
            vm.nics.push((network, address));
            self.host_names
                .insert((network, vm.name.to_lowercase(), serial));
        }

        self.remember(serial);
        self.vms.insert(serial, Arc::new(vm));
        serial
    }

    pub fn is_name_taken(&self, network: usize, name: &str) -> bool {
        let name = name.to_lowercase();
        let range = (network, name.clone(), 0)..(network, name, usize::MAX);
        self.host_names.range(range).next().is_some()
    }

    /// Changes the VM, or does nothing if it is gone.
    pub fn update_vm(&mut self, serial: usize, change: impl FnOnce(&mut Vm)) {
        self.remember(serial);
        if let Some(vm) = self.vms.get_mut(&serial) {
            change(Arc::make_mut(vm));
        }
    }

    pub fn set_state(&mut self, serial: usize, state: VmState) {
        self.update_vm(serial, |vm| vm.state = state);
        if let Some(cluster) = self.vms.get(&serial).and_then(|vm| vm.cluster) {
            self.schedule_health_scan(cluster);
        }
        if state.awaits_expunge() {
            self.schedule_expunge(serial);
        }
    }

    pub fn schedule_expunge(&mut self, serial: usize) {
        self.after(self.settings.expunge_delay, move |world| {
            let state = world.vms.get(&serial).map(|vm| vm.state);
            if state.is_some_and(VmState::awaits_expunge) {
                world.expunge(serial);
            }
        });
    }

    /// Removes the VM for good. Only this frees its name, its addresses and any static NAT to it.
    pub fn expunge(&mut self, serial: usize) {
        self.remember(serial);
        let Some(vm) = self.vms.remove(&serial) else {
            return;
        };

        for &(network, address) in &vm.nics {
            self.networks[network].item.returned.insert(address);
            self.host_names
                .remove(&(network, vm.name.to_lowercase(), serial));
        }
        self.detach_volumes(serial, |_| false);
        self.drop_static_nat_to(serial);

        if let Some(cluster) = vm.cluster {
            self.clusters[cluster].item.members.remove(&serial);
            self.schedule_health_scan(cluster);
        }
    }

    /// Detaches the VM's data volumes, and deletes those for whose serial number `delete` is true.
    pub fn detach_volumes(&mut self, vm: usize, delete: impl Fn(usize) -> bool) {
        for (serial, volume) in self.volumes.entries.iter_mut().enumerate() {
            if volume.item.vm == Some(vm) {
                volume.item.vm = None;
                volume.removed = delete(serial);
            }
        }
    }

    /// Records the VM as it is before a change, so that a lagging listing can show it.
    fn remember(&mut self, serial: usize) {
        if !self.settings.listing_lag.is_zero() {
            let before = self.vms.get(&serial).cloned();
            self.history.push_back((self.now, serial, before));
        }
    }
}
