//! Finishes attaching or releasing an address after a crash or an error has interrupted that.

use std::collections::{BTreeMap, BTreeSet};

use crate::backend::{Interner, Result};
use crate::clouds::cloudstack::api::{Address, Vm};
use crate::clouds::cloudstack::cloud::CloudStack;
use crate::model::{Class, CloudError, Machine, MachineId, Phase, Text};

/// The problems that the last listing showed. Each is checked again before it is fixed.
#[derive(Default)]
pub struct Repairs {
    /// The running VMs that lack an address.
    vms_without_address: Vec<MachineId>,
    /// The ids of davit's addresses that no machine uses.
    unused_addresses: Vec<Text>,
    /// Why the addresses could not be listed.
    failure: Option<CloudError>,
}

impl CloudStack {
    /// Stores what `repair_addresses` has to do. This costs a call only if a group uses addresses, and
    /// never fails the listing of the machines.
    pub async fn find_address_repairs(&self, machines: &[Machine]) {
        if !self.uses_addresses() {
            return;
        }

        let repairs = match self.allocated_addresses().await {
            Ok(listing) => self.repairs_for(machines, &listing.addresses),
            Err(error) => Repairs {
                failure: Some(error),
                ..Repairs::default()
            },
        };
        *self.addresses.repairs.lock() = repairs;
    }

    fn repairs_for(&self, machines: &[Machine], addresses: &[Address]) -> Repairs {
        let listed: BTreeSet<&MachineId> = machines.iter().map(|machine| &machine.id).collect();
        let targets = addresses
            .iter()
            .flat_map(|address| &address.virtualmachineid);
        let with_address: BTreeSet<&MachineId> = targets.collect();

        let mut repairs = Repairs::default();
        for machine in machines {
            if machine.phase == Phase::Running
                && self.address_group(&machine.group).is_some()
                && !with_address.contains(&machine.id)
            {
                repairs.vms_without_address.push(machine.id.clone());
            }
        }

        for address in addresses {
            let is_unused = match self.own_target(address) {
                Some(vm) => !listed.contains(vm),
                None => self.acquired_for(address).is_some(),
            };
            if is_unused {
                repairs.unused_addresses.push(address.id.clone());
            }
        }
        repairs
    }

    /// Makes as many of the repairs as it can, and returns the last error.
    pub async fn repair_addresses(&self) -> Result<()> {
        let mut repairs = std::mem::take(&mut *self.addresses.repairs.lock());
        let mut outcome = repairs.failure.map_or(Ok(()), Err);

        match self.tag_acquired_from_memory().await {
            Ok(tagged) => repairs.unused_addresses.extend(tagged),
            Err(error) => outcome = Err(error),
        }

        // Attaching comes before releasing, since a VM may be able to take an unused address.
        let vms = self.read_vms(&repairs.vms_without_address).await?;
        outcome = self.attach_missing_addresses(&vms).await.and(outcome);

        for id in &repairs.unused_addresses {
            outcome = self.release_if_unused(id).await.and(outcome);
        }
        outcome
    }

    async fn attach_missing_addresses(&self, vms: &BTreeMap<MachineId, Vm>) -> Result<()> {
        let mut outcome = Ok(());
        // The groups and zones in which another attempt would fail in the same way.
        let mut exhausted = BTreeSet::new();

        for vm in vms.values() {
            let Some(machine) = self.recognise(vm, &mut Interner::default()) else {
                continue;
            };
            let Some(settings) = self.settings.groups.get(&machine.group) else {
                continue;
            };

            // The task that follows a deploy attaches that VM's address itself.
            let is_deploying = self.deploys.own_job(&vm.name).is_some();
            let group_and_zone = (&settings.group.name, &vm.zoneid);
            if is_deploying || exhausted.contains(&group_and_zone) {
                continue;
            }

            if let Err(error) = self.attach_address(vm, settings).await {
                if error.class.is_shortage() || error.class == Class::Denied {
                    exhausted.insert(group_and_zone);
                }
                outcome = Err(error);
            }
        }
        outcome
    }
}
