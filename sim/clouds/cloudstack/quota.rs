//! Resource limits.

use super::catalog::Owner;
use super::error::{ApiError, Result};
use super::vm::{Vm, VmState};
use super::world::World;

impl World {
    /// Whether `vm`, which is not counted yet, fits the limits on VMs, CPUs and memory.
    pub fn check_compute_quota(&self, vm: &Vm) -> Result<()> {
        let counts = |it: &&Vm| {
            let halted = it.state == VmState::Stopped && self.settings.quota_in_job;
            it.state.is_present() && it.state != VmState::Error && !halted
        };
        let total = |amount: fn(&Vm) -> u64| {
            move || {
                self.vms_of(vm.owner)
                    .filter(counts)
                    .map(amount)
                    .sum::<u64>()
                    + amount(vm)
            }
        };
        let quota = &self.settings.quota;
        check("user_vm", quota.vms, total(|_| 1))?;
        check("cpu", quota.cpus, total(|vm| vm.cpus.into()))?;
        check("memory", quota.memory_mib, total(|vm| vm.memory_mib.into()))
    }

    /// A destroyed VM keeps its root disk until it is expunged.
    pub fn check_storage_quota(&self, vm: &Vm, data_disk_gib: Option<u64>) -> Result<()> {
        let disks = || {
            let with_disk = |it: &&Vm| !matches!(it.state, VmState::Error | VmState::Expunging);
            let roots = self.vms_of(vm.owner).filter(with_disk).chain([vm]);
            let data = self.volumes.iter().filter(|(_, it)| it.owner == vm.owner);
            (roots.map(|it| it.root_disk_gib))
                .chain(data.map(|(_, it)| it.item.size_gib))
                .chain(data_disk_gib)
        };
        let quota = &self.settings.quota;
        check("volume", quota.volumes, || disks().count() as u64)?;
        check("primary_storage", quota.primary_storage_gib, || {
            disks().sum()
        })
    }

    pub fn check_address_quota(&self, owner: Owner) -> Result<()> {
        let addresses = self.addresses.iter();
        let held = addresses.filter(|(_, it)| it.owner == owner && it.item.allocated.is_some());
        match self.settings.quota.public_addresses {
            Some(limit) if held.count() as u64 >= limit => Err(ApiError::new(
                532,
                "Maximum number of public IP addresses for account: tenant has been exceeded.",
            )),
            _ => Ok(()),
        }
    }

    fn vms_of(&self, owner: Owner) -> impl Iterator<Item = &Vm> {
        self.vms
            .values()
            .map(|vm| &**vm)
            .filter(move |vm| vm.owner == owner)
    }
}

fn check(resource: &str, limit: Option<u64>, wanted: impl FnOnce() -> u64) -> Result<()> {
    match limit {
        Some(limit) if wanted() > limit => Err(ApiError::new(
            535,
            format!(
                "Maximum amount of resources of Type = '{resource}' for Account Name = tenant in Domain Id = 1 is exceeded: Account Resource Limit = {limit}."
            ),
        )),
        _ => Ok(()),
    }
}
