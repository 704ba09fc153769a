//! The resource limits of the account and of each project.

use super::catalog::Owner;
use super::error::{ApiError, Result};
use super::vm::{Vm, VmState};
use super::world::World;

impl World {
    /// Checks that `vm`, which is not counted yet, fits the limits on VMs, CPUs and memory.
    pub fn check_compute_quota(&self, vm: &Vm) -> Result<()> {
        let total = |amount: fn(&Vm) -> u64| {
            let in_use: u64 = self
                .vms_of(vm.owner)
                .filter(|other| self.uses_compute_quota(other))
                .map(amount)
                .sum();
            in_use + amount(vm)
        };

        let quota = &self.settings.quota;
        check("user_vm", quota.vms, || total(|_| 1))?;
        check("cpu", quota.cpus, || total(|vm| vm.cpus.into()))?;
        check("memory", quota.memory_mib, || {
            total(|vm| vm.memory_mib.into())
        })
    }

    fn uses_compute_quota(&self, vm: &Vm) -> bool {
        match vm.state {
            VmState::Error => false,
            VmState::Stopped => !self.settings.quota_in_job,
            state => state.is_present(),
        }
    }

    /// Checks that the disks of `vm`, which is not counted yet, fit the limits on volumes and storage.
    pub fn check_storage_quota(&self, vm: &Vm, data_disk_gib: Option<u64>) -> Result<()> {
        let sizes = || {
            self.disk_sizes_gib(vm.owner)
                .chain([vm.root_disk_gib])
                .chain(data_disk_gib)
        };

        let quota = &self.settings.quota;
        check("volume", quota.volumes, || sizes().count() as u64)?;
        check("primary_storage", quota.primary_storage_gib, || {
            sizes().sum()
        })
    }

    fn disk_sizes_gib(&self, owner: Owner) -> impl Iterator<Item = u64> {
        // A destroyed VM keeps its root disk until it is expunged.
        let root_disks = self
            .vms_of(owner)
            .filter(|vm| !matches!(vm.state, VmState::Error | VmState::Expunging))
            .map(|vm| vm.root_disk_gib);
        let data_disks = self
            .volumes
            .iter()
            .filter(move |(_, volume)| volume.owner == owner)
            .map(|(_, volume)| volume.item.size_gib);

        root_disks.chain(data_disks)
    }

    pub fn check_address_quota(&self, owner: Owner) -> Result<()> {
        let Some(limit) = self.settings.quota.public_addresses else {
            return Ok(());
        };

        let held = self
            .addresses
            .iter()
            .filter(|(_, address)| address.owner == owner && address.item.allocated.is_some());
        if held.count() as u64 >= limit {
            return Err(ApiError::new(
                532,
                "Maximum number of public IP addresses for account: tenant has been exceeded.",
            ));
        }
        Ok(())
    }

    fn vms_of(&self, owner: Owner) -> impl Iterator<Item = &Vm> {
        self.vms
            .values()
            .map(|vm| &**vm)
            .filter(move |vm| vm.owner == owner)
    }
}

/// Refuses a total above the limit. Summing is slow in a large cloud, so `wanted` runs only if
/// there is a limit.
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
