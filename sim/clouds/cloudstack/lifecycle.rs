//! The jobs that start and destroy VMs.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::error::{ApiError, Result, require};
use super::ids::Kind;
use super::jobs::Outcome;
use super::params::Params;
use super::settings::{NoCapacity, Release};
use super::vm::{Vm, VmState};
use super::world::World;

const QUEUE_POLL: Duration = Duration::from_millis(500);

impl World {
    pub fn run_deploy(&mut self, serial: usize, job: usize, start: bool) {
        let delay = self.settings.job_delay.min(self.settings.boot_time);
        self.after(delay, move |world| {
            if start {
                world.boot(serial, job, VmState::Error);
            } else {
                world.finish_with_vm(serial, job);
            }
        });
    }

    pub fn start_vm(&mut self, params: &Params) -> Result<Value> {
        let serial = self.required_id(params, "id", Kind::Vm)?;

        let reply = self.submit(params, Some((Kind::Vm, serial)), move |world, job| {
            world.run_when_idle(serial, job, move |world, vm| match vm.state {
                VmState::Stopped => world.boot(serial, job, VmState::Stopped),
                VmState::Running => world.finish_with_vm(serial, job),
                state => {
                    let text = format!("Unable to start a VM in state {}", state.name());
                    world.finish(job, Err(ApiError::internal(text)));
                }
            });
        });
        Ok(reply)
    }

    pub fn destroy_vm(&mut self, params: &Params) -> Result<Value> {
        let serial = self.required_id(params, "id", Kind::Vm)?;
        let volumes = self.ids(params, "volumeids", Kind::Volume)?;
        let expunge = params.flag("expunge") == Some(true);

        let reply = self.submit(params, Some((Kind::Vm, serial)), move |world, job| {
            world.run_when_idle(serial, job, move |world, vm| {
                if let Err(error) = world.check_destroy(serial, vm, expunge, &volumes) {
                    world.finish(job, Err(error));
                    return;
                }

                let mut delay = Duration::ZERO;
                if vm.state == VmState::Running {
                    world.set_state(serial, VmState::Stopping);
                    delay = world.settings.stop_time;
                }
                world.after(delay, move |world| {
                    world.end_destroy(serial, job, expunge, &volumes);
                });
            });
        });
        Ok(reply)
    }

    /// Runs `work` as soon as no other job is working on the VM, since CloudStack queues a VM's jobs.
    fn run_when_idle(
        &mut self,
        serial: usize,
        job: usize,
        work: impl FnOnce(&mut Self, &Vm) + Send + 'static,
    ) {
        match self.vms.get(&serial).map(Arc::clone) {
            None => self.finish(job, Err(vm_not_found(serial))),
            Some(vm) if vm.job.is_some() => {
                self.after(QUEUE_POLL, move |world| {
                    world.run_when_idle(serial, job, work)
                });
            }
            Some(vm) => {
                self.update_vm(serial, |vm| vm.job = Some(job));
                work(self, &vm);
            }
        }
    }

    /// Starts the VM. If that fails, the VM ends in the state `on_failure`, which is `Error` for a
    /// deploy and `Stopped` for a start.
    fn boot(&mut self, serial: usize, job: usize, on_failure: VmState) {
        let failure = self
            .injected_failure(job)
            .or_else(|| self.place(serial).err());
        self.set_state(serial, VmState::Starting);

        // Both times count from the request, and the job's delay has already passed.
        let total = match failure {
            Some(_) => self.settings.failure_time,
            None => self.settings.boot_time,
        };
        let remaining = total.saturating_sub(self.settings.job_delay);

        self.after(remaining, move |world| {
            let Some(error) = failure else {
                world.set_state(serial, VmState::Running);
                world.finish_with_vm(serial, job);
                return;
            };

            if on_failure == VmState::Error {
                world.detach_volumes(serial, |_| true);
                world.record_failed_deploy(serial, &error);
            }
            world.set_state(serial, on_failure);
            world.finish(job, Err(error));
        });
    }

    /// Checks that there is a host for a stopped VM.
    pub fn place(&self, serial: usize) -> Result<()> {
        let vm = self.vms.get(&serial).ok_or_else(|| vm_not_found(serial))?;
        if self.settings.quota_in_job {
            self.check_compute_quota(vm)?;
        }

        let has_full_group = vm
            .affinity_groups
            .iter()
            .any(|&group| self.is_affinity_group_full(group));
        if has_full_group || self.sold_out.contains(&(vm.offering, vm.zone)) {
            return Err(self.no_capacity_error(serial));
        }
        Ok(())
    }

    fn is_affinity_group_full(&self, group: usize) -> bool {
        let Some(hosts) = self.affinity_groups[group].item else {
            return false;
        };

        let placed = self.vms.values().filter(|vm| {
            matches!(vm.state, VmState::Starting | VmState::Running)
                && vm.affinity_groups.contains(&group)
        });
        placed.count() >= hosts
    }

    fn no_capacity_error(&self, serial: usize) -> ApiError {
        let id = Kind::Vm.uuid(serial);
        let plain = format!("Unable to create a deployment for VM instance {{\"uuid\":\"{id}\"}}");

        match self.settings.no_capacity {
            NoCapacity::Plain => ApiError::new(533, plain),
            NoCapacity::Wrapped => {
                ApiError::internal(format!("Unable to start a VM [{id}] due to [{plain}]."))
            }
            NoCapacity::Vague => {
                ApiError::internal("Unable to start a VM due to insufficient capacity")
            }
        }
    }

    fn finish_with_vm(&mut self, serial: usize, job: usize) {
        let outcome = self
            .vms
            .get(&serial)
            .map(|vm| Outcome::Vm(serial, Arc::clone(vm)));
        self.finish(job, outcome.ok_or_else(|| vm_not_found(serial)));
    }

    fn check_destroy(
        &self,
        serial: usize,
        vm: &Vm,
        expunge: bool,
        volumes: &[usize],
    ) -> Result<()> {
        if expunge && !self.settings.may_expunge {
            return Err(ApiError::internal(
                "Parameter expunge can be passed by Admin only. Or when the allow.user.expunge.recover.vm key is set.",
            ));
        }

        let since_4_20 = self.settings.release >= Release::V4_20;
        require(
            !(since_4_20 && vm.protected),
            "Instance has delete protection enabled and cannot be deleted.",
        )?;
        let is_cks_node = vm
            .cluster
            .is_some_and(|cluster| self.clusters[cluster].item.managed);
        if since_4_20 && is_cks_node {
            return Err(ApiError::internal(
                "Instance is a part of a Kubernetes cluster. Please use the scale Kubernetes cluster API to remove it.",
            ));
        }

        if vm.snapshotting {
            return Err(ApiError::internal(
                "There is/are unbacked up snapshot(s) on ROOT volume, vm destroy is not permitted, please try again later.",
            ));
        }
        require(
            volumes
                .iter()
                .all(|&volume| self.volumes[volume].item.vm == Some(serial)),
            "The specified volume is not attached to this VM.",
        )
    }

    fn end_destroy(&mut self, serial: usize, job: usize, expunge: bool, volumes: &[usize]) {
        self.detach_volumes(serial, |volume| volumes.contains(&volume));

        if expunge {
            self.expunge(serial);
            let remains = json!({"virtualmachine": {"securitygroup": [], "nic": [], "affinitygroup": [], "tags": []}});
            self.finish(job, Ok(Outcome::Json(remains)));
            return;
        }

        match self.vms.get(&serial).map(|vm| vm.state) {
            Some(VmState::Error) => self.set_state(serial, VmState::Expunging),
            Some(state) if state.is_present() => self.set_state(serial, VmState::Destroyed),
            _ => {}
        }
        self.finish_with_vm(serial, job);
    }
}

fn vm_not_found(serial: usize) -> ApiError {
    ApiError::invalid(format!("Unable to find UUID for id {serial}"))
}
