//! Reading VMs: all of them, one, or those that are being waited for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::api::{Vm, VmState};
use super::client::Call;
use super::cloud::CloudStack;
use super::is_uuid;
use super::tags::Backlog;
use crate::backend::{Find, Interner, Listing, Result, Row, Schedule, Watch, inconclusive};
use crate::model::{Machine, MachineId, Phase};

/// Without `stats` and `volume`, which cost the cloud the most.
pub const DETAILS: &str = "servoff,tmpl,nics,secgrp,affgrp";

/// How soon a task wants to see a VM. Those that want the same share a call.
#[derive(Clone, Copy)]
pub enum Pace {
    AtOnce,
    Stopping,
}

#[derive(Default)]
pub struct Looks {
    at_once: Watch<MachineId, Option<Arc<Vm>>>,
    stopping: Watch<MachineId, Option<Arc<Vm>>>,
    booting: Watch<MachineId, Option<Arc<Vm>>>,
}

impl CloudStack {
    pub fn vms(&self, details: &str) -> Call {
        let call = self.client.scoped("listVirtualMachines");
        call.with("details", details)
    }

    pub async fn list_machines(&self) -> Result<Listing> {
        let shared = Mutex::new((Interner::default(), Backlog::default()));
        let (disowned, unreadable) = (Mutex::new(BTreeMap::new()), Mutex::new(BTreeMap::new()));
        let keep = |Row(row): Row<Vm>| {
            let vm = match row {
                Ok(vm) => vm,
                // It stays in the roster, or every probe would find a change.
                Err(odd) => {
                    let id = MachineId::from(odd.id.to_ascii_lowercase());
                    unreadable.lock().insert(id.clone(), odd);
                    return (id, None);
                }
            };
            let (interner, backlog) = &mut *shared.lock();
            let machine = self.recognise(&vm, interner);
            if let Some(machine) = &machine {
                backlog.add(self.missing_tags(&vm, machine), &vm.id);
            } else if let Some(renamed) = self.renamed(&vm, interner) {
                disowned.lock().insert(vm.id.clone(), renamed);
            }
            (vm.id, machine)
        };
        let call = self.vms(DETAILS).with("state", "Present");
        let rows = self.client.list_as(&call, keep).await?;
        // Pages that shift can show a row twice.
        let mut ids = BTreeSet::new();
        let rows = rows.into_iter().filter(|(id, _)| ids.insert(id.clone()));
        let mut listing = Listing {
            machines: rows.filter_map(|(_, machine)| machine).collect(),
            disowned: disowned.into_inner().into_values().collect(),
            unreadable: unreadable.into_inner().into_values().collect(),
            busy: false,
        };

        self.note_address_repairs(&listing.machines).await;
        self.list_pools(&mut listing).await?;
        self.roster.reset(ids);
        self.tagging.replace_backlog(shared.into_inner().1);
        self.deploys.forget_old();
        Ok(listing)
    }

    /// VMs come oldest first, so the page at the known count holds the newest.
    pub async fn vms_changed(&self) -> Result<bool> {
        let Some(count) = self.roster.count() else {
            return Ok(true);
        };
        let call = self.vms("min").with("state", "Present");
        let page = self.client.page::<Row<Vm>>(&call, count.max(1), 1).await?;
        let newest = page.rows.first().and_then(|row| row.0.as_ref().ok());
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
                let call = self.vms(DETAILS).with("name", name);
                let mut vms: Vec<Vm> = self.client.list(&call).await?;
                // Older releases match a part of the name.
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

    /// The VM as the next shared poll shows it, or `None` if it is deleted.
    pub async fn look(&self, id: &MachineId, pace: Pace) -> Result<Option<Arc<Vm>>> {
        let (watch, pause) = match pace {
            Pace::AtOnce => (&self.looks.at_once, Duration::from_millis(20)),
            Pace::Stopping => (&self.looks.stopping, Duration::from_millis(1500)),
        };
        let poll = |ids| self.poll_vms(ids);
        watch.wait(id.clone(), Schedule::Every(pause), poll).await
    }

    /// The VM once a shared poll shows something other than a boot that needs nothing of davit.
    pub async fn await_change(&self, machine: &Machine) -> Result<Option<Arc<Vm>>> {
        let age = self.clock.now().duration_since(machine.created);
        let schedule = Schedule::boot_aged(age.try_into().unwrap_or_default());
        let is_booting = |vm: &Arc<Vm>| {
            let seen = self.recognise(vm, &mut Interner::default());
            vm.state != VmState::Error
                && seen.is_some_and(|seen| {
                    seen.phase == Phase::Unfinished && self.missing_tags(vm, &seen).is_empty()
                })
        };
        let poll = |ids| async move {
            let mut vms = self.poll_vms(ids).await?;
            vms.retain(|(_, vm)| !vm.as_ref().is_some_and(is_booting));
            Ok(vms)
        };
        let booting = &self.looks.booting;
        booting.wait(machine.id.clone(), schedule, poll).await
    }

    async fn poll_vms(&self, ids: Vec<MachineId>) -> Result<Vec<(MachineId, Option<Arc<Vm>>)>> {
        let mut vms = self.read_vms(&ids).await?;
        let seen = ids.into_iter().map(|id| {
            let vm = vms.remove(&id).map(Arc::new);
            (id, vm)
        });
        Ok(seen.collect())
    }

    /// Those of `ids` that are not deleted. Each call fits one page, so absence is certain.
    pub async fn read_vms(&self, ids: &[MachineId]) -> Result<BTreeMap<MachineId, Vm>> {
        let mut found = BTreeMap::new();
        let mut batches = vec![ids];
        while let Some(batch) = batches.pop() {
            let size = self.client.page_size();
            if batch.is_empty() || batch.len() > size as usize {
                batches.extend(batch.chunks(size as usize));
                continue;
            }
            let call = self.vms(DETAILS).with_list("ids", batch);
            match self.client.page::<Vm>(&call, 1, size).await {
                Ok(page) => {
                    let present = page.rows.into_iter().filter(Vm::is_present);
                    found.extend(present.map(|vm| (vm.id.clone(), vm)));
                }
                Err(_) if self.client.page_size() < size => batches.push(batch),
                // One purged id fails the whole call.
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
