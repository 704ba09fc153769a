//! Reads VMs: the whole listing, a single VM, or in one shared poll all the VMs that tasks wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::api::{Vm, VmState};
use super::client::Call;
use super::cloud::CloudStack;
use super::is_uuid;
use super::tags::Backlog;
use crate::backend::{
    Find, Interner, Listing, Result, Row, Schedule, Unreadable, Watch, inconclusive,
};
use crate::model::{Machine, MachineId, Phase};

/// The parts of a VM that davit asks for. `stats` and `volume` cost the cloud the most, and are omitted.
pub const DETAILS: &str = "servoff,tmpl,nics,secgrp,affgrp";

/// How soon a task wants to see a VM. Tasks with the same pace share a call.
#[derive(Clone, Copy)]
pub enum Pace {
    AtOnce,
    Stopping,
}

/// A VM as a poll shows it, or `None` if it is deleted.
type PolledVm = Option<Arc<Vm>>;

#[derive(Default)]
pub struct VmWatches {
    at_once: Watch<MachineId, PolledVm>,
    stopping: Watch<MachineId, PolledVm>,
    booting: Watch<MachineId, PolledVm>,
}

/// What a listing collects from its rows, apart from the machines.
#[derive(Default)]
struct ListingState {
    interner: Interner,
    missing_tags: Backlog,
    renamed: BTreeMap<MachineId, Machine>,
    unreadable: BTreeMap<MachineId, Unreadable>,
}

impl CloudStack {
    pub fn list_vms_call(&self, details: &str) -> Call {
        let call = self.client.scoped("listVirtualMachines");
        call.with("details", details)
    }

    pub async fn list_machines(&self) -> Result<Listing> {
        let state = Mutex::new(ListingState::default());
        let call = self.list_vms_call(DETAILS).with("state", "Present");
        let read_row = |row: Row<Vm>| self.read_row(row, &mut state.lock());
        let rows = self.client.list_as(&call, read_row).await?;
        let state = state.into_inner();

        let mut ids = BTreeSet::new();
        let mut machines = Vec::new();
        for (id, machine) in rows {
            // A row appears twice if the pages shift while they are being read.
            if ids.insert(id) {
                machines.extend(machine);
            }
        }

        let mut listing = Listing {
            machines,
            disowned: state.renamed.into_values().collect(),
            unreadable: state.unreadable.into_values().collect(),
            busy: false,
        };
        self.find_address_repairs(&listing.machines).await;
        self.list_pools(&mut listing).await?;

        self.roster.reset(ids);
        self.tagging.replace_backlog(state.missing_tags);
        self.deploys.forget_old();
        Ok(listing)
    }

    /// Returns the VM's id, and its machine if it belongs to this cluster.
    fn read_row(
        &self,
        Row(row): Row<Vm>,
        state: &mut ListingState,
    ) -> (MachineId, Option<Machine>) {
        let vm = match row {
            Ok(vm) => vm,
            Err(unreadable) => {
                // The id must still reach the roster, or `vms_changed` would always find a change.
                let id = MachineId::from(unreadable.id.to_ascii_lowercase());
                state.unreadable.insert(id.clone(), unreadable);
                return (id, None);
            }
        };

        let machine = self.recognise(&vm, &mut state.interner);
        if let Some(machine) = &machine {
            state
                .missing_tags
                .add(self.missing_tags(&vm, machine), &vm.id);
        } else if let Some(renamed) = self.recognise_renamed(&vm, &mut state.interner) {
            state.renamed.insert(vm.id.clone(), renamed);
        }
        (vm.id, machine)
    }

    /// Compares the number of VMs and the newest VM with the last listing, in one small call.
    pub async fn vms_changed(&self) -> Result<bool> {
        let Some(count) = self.roster.count() else {
            return Ok(true);
        };

        // VMs are listed oldest first, so with one row a page, page number `count` holds the newest.
        let call = self.list_vms_call("min").with("state", "Present");
        let page = self.client.page::<Row<Vm>>(&call, count.max(1), 1).await?;
        let newest = page.rows.first().and_then(|Row(row)| row.as_ref().ok());
        Ok(self.roster.differs(page.count, newest.map(|vm| &vm.id)))
    }

    pub async fn find_machine(&self, key: Find<'_>) -> Result<Option<Machine>> {
        let vms: Vec<Vm> = match key {
            Find::Id(id) if is_uuid(id) => {
                let id = MachineId::from(id.to_ascii_lowercase());
                self.read_vms(&[id]).await?.into_values().collect()
            }
            Find::Id(_) => Vec::new(),
            Find::Name(name) => {
                let call = self.list_vms_call(DETAILS).with("name", name);
                let mut vms: Vec<Vm> = self.client.list(&call).await?;
                // Older releases also return VMs whose name only contains the one asked for.
                vms.retain(|vm| vm.name.eq_ignore_ascii_case(name) && vm.is_present());
                vms
            }
        };

        for vm in vms {
            if let Some(machine) = self.recognise(&vm, &mut Interner::default()) {
                self.roster.add(machine.id.clone());
                return Ok(Some(machine));
            }
            if let Some(worker) = self.find_worker(&vm).await? {
                return Ok(Some(worker));
            }
        }
        Ok(None)
    }

    /// Returns the VM as the next shared poll shows it.
    pub async fn poll_vm(&self, id: &MachineId, pace: Pace) -> Result<PolledVm> {
        let (watch, pause) = match pace {
            Pace::AtOnce => (&self.watches.at_once, Duration::from_millis(20)),
            Pace::Stopping => (&self.watches.stopping, Duration::from_millis(1500)),
        };

        let poll = |ids| self.poll_vms(ids);
        watch.wait(id.clone(), Schedule::Every(pause), poll).await
    }

    /// Waits until a shared poll shows that the VM has stopped booting, or needs tags.
    pub async fn await_change(&self, machine: &Machine) -> Result<PolledVm> {
        let age = self.clock.now().duration_since(machine.created);
        let schedule = Schedule::boot_aged(age.try_into().unwrap_or_default());

        let poll = |ids| async move {
            let mut vms = self.poll_vms(ids).await?;
            vms.retain(|(_, vm)| vm.as_ref().is_none_or(|vm| self.needs_attention(vm)));
            Ok(vms)
        };
        let booting = &self.watches.booting;
        booting.wait(machine.id.clone(), schedule, poll).await
    }

    fn needs_attention(&self, vm: &Vm) -> bool {
        let Some(machine) = self.recognise(vm, &mut Interner::default()) else {
            return true;
        };

        vm.state == VmState::Error
            || machine.phase != Phase::Unfinished
            || !self.missing_tags(vm, &machine).is_empty()
    }

    async fn poll_vms(&self, ids: Vec<MachineId>) -> Result<Vec<(MachineId, PolledVm)>> {
        let mut vms = self.read_vms(&ids).await?;
        let polled = ids.into_iter().map(|id| {
            let vm = vms.remove(&id).map(Arc::new);
            (id, vm)
        });
        Ok(polled.collect())
    }

    /// Reads those of `ids` that are not deleted. Each call fits on one page, so no VM can be missed
    /// between pages, and a VM that the result lacks is certainly gone.
    pub async fn read_vms(&self, ids: &[MachineId]) -> Result<BTreeMap<MachineId, Vm>> {
        let mut found = BTreeMap::new();
        let mut batches = vec![ids];

        while let Some(batch) = batches.pop() {
            let size = self.client.page_size();
            if batch.is_empty() {
                continue;
            }
            if batch.len() > size as usize {
                batches.extend(batch.chunks(size as usize));
                continue;
            }

            let call = self.list_vms_call(DETAILS).with_list("ids", batch);
            match self.client.page::<Vm>(&call, 1, size).await {
                Ok(page) => {
                    let present = page.rows.into_iter().filter(Vm::is_present);
                    found.extend(present.map(|vm| (vm.id.clone(), vm)));
                }
                Err(_) if self.client.page_size() < size => batches.push(batch),
                // One purged id fails the whole call, so the batch is halved until that id is alone.
                Err(refusal) if refusal.is_unknown_id() => {
                    if batch.len() > 1 {
                        batches.extend(batch.chunks(batch.len().div_ceil(2)));
                    }
                }
                Err(refusal) => return Err(inconclusive(refusal)),
            }
        }
        Ok(found)
    }
}
