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
        Ok(
            self.submit(params, Some((Kind::Vm, serial)), move |world, job| {
                world.in_turn(serial, job, move |world, vm| match vm.state {
                    VmState::Stopped => world.boot(serial, job, VmState::Stopped),
                    VmState::Running => world.finish_with_vm(serial, job),
                    state => {
                        let text = format!("Unable to start a VM in state {}", state.name());
                        world.finish(job, Err(ApiError::internal(text)));
                    }
                });
            }),
        )
    }

    pub fn destroy_vm(&mut self, params: &Params) -> Result<Value> {
        let serial = self.required_id(params, "id", Kind::Vm)?;
        let volumes = self.ids(params, "volumeids", Kind::Volume)?;
        let expunge = params.flag("expunge") == Some(true);
        Ok(
            self.submit(params, Some((Kind::Vm, serial)), move |world, job| {
                world.in_turn(serial, job, move |world, vm| {
                    if let Err(error) = world.check_destroy(serial, vm, expunge, &volumes) {
                        return world.finish(job, Err(error));
                    }
                    let mut delay = Duration::ZERO;
                    if vm.state == VmState::Running {
                        world.set_state(serial, VmState::Stopping);
                        delay = world.settings.stop_time;
                    }
                    world.after(delay, move |world| {
                        world.end_destroy(serial, job, expunge, &volumes)
                    });
                });
            }),
        )
    }

    /// Jobs on one VM run one after another.
    fn in_turn(
        &mut self,
        serial: usize,
        job: usize,
        work: impl FnOnce(&mut Self, &Vm) + Send + 'static,
    ) {
        match self.vms.get(&serial).map(Arc::clone) {
            None => self.finish(job, Err(vanished(serial))),
            Some(vm) if vm.job.is_some() => {
                self.after(QUEUE_POLL, move |world| world.in_turn(serial, job, work));
            }
            Some(vm) => {
                self.update_vm(serial, |vm| vm.job = Some(job));
                work(self, &vm);
            }
        }
    }

    fn boot(&mut self, serial: usize, job: usize, on_failure: VmState) {
        let refusal = self.doom(job).or_else(|| self.place(serial).err());
        let total = match refusal {
            Some(_) => self.settings.failure_time,
            None => self.settings.boot_time,
        };
        self.set_state(serial, VmState::Starting);
        self.after(
            total.saturating_sub(self.settings.job_delay),
            move |world| {
                let Some(error) = refusal else {
                    world.set_state(serial, VmState::Running);
                    return world.finish_with_vm(serial, job);
                };
                if on_failure == VmState::Error {
                    world.detach_volumes(serial, |_| true);
                    world.record_failed_deploy(serial, &error);
                }
                world.set_state(serial, on_failure);
                world.finish(job, Err(error));
            },
        );
    }

    /// Whether there is a host for a stopped VM.
    pub fn place(&self, serial: usize) -> Result<()> {
        let vm = self.vms.get(&serial).ok_or_else(|| vanished(serial))?;
        if self.settings.quota_in_job {
            self.check_compute_quota(vm)?;
        }
        let crowded = vm.affinity_groups.iter().any(|group| {
            let placed = self.vms.values().filter(|it| {
                matches!(it.state, VmState::Starting | VmState::Running)
                    && it.affinity_groups.contains(group)
            });
            self.affinity_groups[*group]
                .item
                .is_some_and(|hosts| placed.count() >= hosts)
        });
        if !crowded && !self.sold_out.contains(&(vm.offering, vm.zone)) {
            return Ok(());
        }
        let id = Kind::Vm.uuid(serial);
        let plain = format!("Unable to create a deployment for VM instance {{\"uuid\":\"{id}\"}}");
        Err(match self.settings.no_capacity {
            NoCapacity::Plain => ApiError::new(533, plain),
            NoCapacity::Wrapped => {
                ApiError::internal(format!("Unable to start a VM [{id}] due to [{plain}]."))
            }
            NoCapacity::Vague => {
                ApiError::internal("Unable to start a VM due to insufficient capacity")
            }
        })
    }

    fn finish_with_vm(&mut self, serial: usize, job: usize) {
        let outcome = self
            .vms
            .get(&serial)
            .map(|vm| Outcome::Vm(serial, Arc::clone(vm)));
        self.finish(job, outcome.ok_or_else(|| vanished(serial)));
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
        let recent = self.settings.release >= Release::V4_20;
        require(
            !(recent && vm.protected),
            "Instance has delete protection enabled and cannot be deleted.",
        )?;
        if recent && vm.cluster.is_some_and(|it| self.clusters[it].item.managed) {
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
                .all(|it| self.volumes[*it].item.vm == Some(serial)),
            "The specified volume is not attached to this VM.",
        )
    }

    fn end_destroy(&mut self, serial: usize, job: usize, expunge: bool, volumes: &[usize]) {
        self.detach_volumes(serial, |volume| volumes.contains(&volume));
        if expunge {
            self.expunge(serial);
            let remains = json!({"virtualmachine": {"securitygroup": [], "nic": [], "affinitygroup": [], "tags": []}});
            return self.finish(job, Ok(Outcome::Json(remains)));
        }
        match self.vms.get(&serial).map(|vm| vm.state) {
            Some(VmState::Error) => self.set_state(serial, VmState::Expunging),
            Some(state) if state.is_present() => self.set_state(serial, VmState::Destroyed),
            _ => {}
        }
        self.finish_with_vm(serial, job);
    }
}

fn vanished(serial: usize) -> ApiError {
    ApiError::invalid(format!("Unable to find UUID for id {serial}"))
}
