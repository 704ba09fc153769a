//! Finishing what a crash left undone of attaching and releasing addresses.

use std::collections::BTreeSet;

use crate::backend::{Interner, Result};
use crate::clouds::cloudstack::api::Address;
use crate::clouds::cloudstack::cloud::CloudStack;
use crate::model::{Class, CloudError, Machine, MachineId, Phase, Text};

/// What the last listing showed to be amiss. Each is checked again before it is mended.
#[derive(Default)]
pub struct Repairs {
    /// Ids of running VMs that lack an address.
    bare: Vec<MachineId>,
    /// Ids of addresses that no machine has.
    idle: Vec<Text>,
    /// Why the addresses could not be listed.
    failure: Option<CloudError>,
}

impl CloudStack {
    /// Costs a call only if a group uses addresses, and never fails the listing.
    pub async fn note_address_repairs(&self, machines: &[Machine]) {
        if self.address_groups().next().is_none() {
            return;
        }
        let repairs = match self.survey(false).await {
            Ok(survey) => self.repairs_for(machines, &survey.addresses),
            Err(error) => Repairs {
                failure: Some(error),
                ..Repairs::default()
            },
        };
        *self.addresses.repairs.lock() = repairs;
    }

    fn repairs_for(&self, machines: &[Machine], addresses: &[Address]) -> Repairs {
        let listed: BTreeSet<&MachineId> = machines.iter().map(|machine| &machine.id).collect();
        let targets = addresses.iter().flat_map(|it| &it.virtualmachineid);
        let served: BTreeSet<&MachineId> = targets.collect();
        let is_bare = |machine: &&Machine| {
            let settings = self.settings.groups.get(&machine.group);
            machine.phase == Phase::Running
                && settings.is_some_and(|it| it.wants_address())
                && !served.contains(&machine.id)
        };
        let is_idle = |address: &&Address| match self.own_target(address) {
            Some(vm) => !listed.contains(vm),
            None => self.acquired_for(address).is_some(),
        };
        let (bare, idle) = (
            machines.iter().filter(is_bare),
            addresses.iter().filter(is_idle),
        );
        Repairs {
            bare: bare.map(|machine| machine.id.clone()).collect(),
            idle: idle.map(|address| address.id.clone()).collect(),
            failure: None,
        }
    }

    pub async fn repair_addresses(&self) -> Result<()> {
        let mut repairs = std::mem::take(&mut *self.addresses.repairs.lock());
        let mut outcome = repairs.failure.map_or(Ok(()), Err);
        match self.honour_unmarked().await {
            Ok(marked) => repairs.idle.extend(marked),
            Err(error) => outcome = Err(error),
        }
        let mut exhausted = BTreeSet::new();
        // Attaching comes first, as it may want an idle address.
        for vm in self.read_vms(&repairs.bare).await?.values() {
            let machine = self.recognise(vm, &mut Interner::default());
            let settings = machine.and_then(|it| self.settings.groups.get(&it.group));
            let Some(settings) = settings else { continue };
            let pool = (settings.group.name.clone(), vm.zoneid.clone());
            // A deploy that is being followed gets its address that way.
            let is_followed = self
                .deploys
                .get(&vm.name)
                .is_some_and(|it| it.is_own && it.job.is_some());
            if exhausted.contains(&pool) || is_followed {
                continue;
            }
            if let Err(error) = self.attach_address(vm, settings).await {
                if error.class.is_shortage() || error.class == Class::Denied {
                    exhausted.insert(pool);
                }
                outcome = Err(error);
            }
        }
        for id in &repairs.idle {
            outcome = self.let_go(id).await.and(outcome);
        }
        outcome
    }
}
