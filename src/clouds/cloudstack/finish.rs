//! Follows a deploy until its VM runs or has failed.
//!
//! The deploy job starts the VM even if davit dies, so davit never starts a VM itself. A VM counts
//! as failed only if it is in `Error`, if its own deploy job has failed, or if it gets no address.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep_until;

use super::api::{Vm, VmState};
use super::client::JobState;
use super::cloud::CloudStack;
use super::inventory::Pace;
use super::refusal::Refusal;
use crate::backend::{Interner, Result, inconclusive};
use crate::model::{Class, CloudError, Machine, Phase, Text};

const DEPLOY: &str = "deployVirtualMachine";
/// When a new job is probed, in milliseconds after the deploy.
const PROBE_TIMES: [u64; 4] = [500, 1200, 2200, 3500];

/// The ids of an offering and a zone.
type ProbeKey = (Text, Text);

/// The offerings and zones for which a new deploy job is being probed. One probe for each is enough
/// to find out whether it is out of stock.
#[derive(Default)]
pub struct JobProbes {
    running: Mutex<BTreeSet<ProbeKey>>,
}

/// Keeps other tasks from probing the same offering and zone until it is dropped.
struct ProbeGuard<'a> {
    probes: &'a JobProbes,
    key: ProbeKey,
}

/// What probing a deploy job has shown about its VM.
enum ProbeOutcome {
    Booting,
    Unknown,
}

impl JobProbes {
    /// Returns `None` if another task is probing the machine's offering and zone.
    fn start(&self, machine: &Machine) -> Option<ProbeGuard<'_>> {
        let key = (machine.machine_type.id.clone(), machine.location.id.clone());
        if !self.running.lock().insert(key.clone()) {
            return None;
        }
        Some(ProbeGuard { probes: self, key })
    }
}

impl Drop for ProbeGuard<'_> {
    fn drop(&mut self) {
        self.probes.running.lock().remove(&self.key);
    }
}

impl CloudStack {
    pub async fn finish_deploy(&self, machine: &Machine) -> Result<Machine> {
        if machine.adopted {
            return Ok(machine.clone());
        }

        let outcome = self.boot_and_attach(machine).await;
        if let Err(error) = &outcome
            && error.class.is_final()
        {
            // The order that replaces this one needs the address before this VM is destroyed.
            self.addresses.unreserve(&machine.name);
            if error.class == Class::Gone {
                self.deploys.forget(&machine.name);
            }
        }
        outcome
    }

    async fn boot_and_attach(&self, machine: &Machine) -> Result<Machine> {
        let (vm, machine) = self.await_boot(machine).await?;
        if machine.phase == Phase::Running {
            self.attach_new_address(&vm, &machine).await?;
        }

        self.deploys.record_success(&machine.name);
        Ok(machine)
    }

    async fn await_boot(&self, machine: &Machine) -> Result<(Arc<Vm>, Machine)> {
        let deleted = || {
            let message = format!("VM {} was deleted before it ran", machine.name);
            CloudError::new(Class::Gone, message)
        };

        let mut polled = match self.probe_job(machine).await? {
            ProbeOutcome::Booting => self.await_change(machine).await?,
            ProbeOutcome::Unknown => self.poll_vm(&machine.id, Pace::AtOnce).await?,
        };
        loop {
            let vm = polled.ok_or_else(deleted)?;
            let current = self.recognise(&vm, &mut Interner::default());
            let current = current.ok_or_else(deleted)?;
            if vm.state == VmState::Error {
                return Err(self.cause_of_error(machine, &vm).await);
            }

            let is_done = match current.phase {
                Phase::Unfinished => false,
                // A VM is also stopped between two attempts of its deploy job to start it.
                Phase::Stopped => !self.is_own_job_pending(machine).await?,
                _ => true,
            };
            if is_done || current.phase == Phase::Unfinished {
                self.tag(&vm.id, self.missing_tags(&vm, &current)).await;
            }
            if is_done {
                return Ok((vm, current));
            }

            polled = self.await_change(machine).await?;
        }
    }

    /// Polls a new deploy job a few times, to catch a shortage before the rest of a batch is sent.
    async fn probe_job(&self, machine: &Machine) -> Result<ProbeOutcome> {
        let Some((job, sent_at)) = self.deploys.own_job(&machine.name) else {
            return Ok(ProbeOutcome::Unknown);
        };
        let Some(_guard) = self.probes.start(machine) else {
            return Ok(ProbeOutcome::Booting);
        };

        let mut outcome = ProbeOutcome::Unknown;
        for delay in PROBE_TIMES.map(Duration::from_millis) {
            if sent_at.elapsed() > delay {
                continue;
            }

            sleep_until(sent_at + delay).await;
            match self.client.job(DEPLOY, &job).await {
                Ok(JobState::Failed(refusal)) if refusal.class().is_shortage() => {
                    return Err(self.failed_job_error(machine, refusal));
                }
                Ok(JobState::Pending) | Err(_) => outcome = ProbeOutcome::Booting,
                // A job also fails when someone deletes its VM, which only a poll of the VM shows.
                Ok(_) => return Ok(ProbeOutcome::Unknown),
            }
        }
        Ok(outcome)
    }

    /// Whether the deploy job that this process started is still running. Fails if the job has failed.
    async fn is_own_job_pending(&self, machine: &Machine) -> Result<bool> {
        let Some((job, _)) = self.deploys.own_job(&machine.name) else {
            return Ok(false);
        };

        match self.client.job(DEPLOY, &job).await {
            Ok(JobState::Pending) => Ok(true),
            Ok(JobState::Succeeded) => Ok(false),
            Ok(JobState::Failed(refusal)) => Err(self.failed_job_error(machine, refusal)),
            Err(refusal) if refusal.is_unknown_id() => Ok(false),
            Err(refusal) => Err(inconclusive(refusal)),
        }
    }

    /// Finds out why the VM is in `Error`.
    async fn cause_of_error(&self, machine: &Machine, vm: &Vm) -> CloudError {
        if let Some(deploy) = self.deploys.get(&machine.name)
            && let Some(job) = deploy.job
        {
            // The VM shows the failure a moment before the job does, so this waits for the job.
            match self.client.await_job(DEPLOY, &job).await {
                Ok(Err(refusal)) => return self.failed_job_error(machine, refusal),
                Err(refusal) if !refusal.is_unknown_job() => return inconclusive(refusal),
                _ => {}
            }
        }

        if vm.nic.is_empty() {
            let message = format!(
                "CloudStack gave VM {} no address, which happens when its network is full; free \
                 some addresses there, and note that a destroyed VM keeps its address until it is \
                 expunged",
                machine.name
            );
            return self.name_full_network(machine, CloudError::new(Class::NetworkFull, message));
        }

        let message = format!(
            "the deploy of VM {} failed; see CloudStack's events for the cause",
            machine.name
        );
        CloudError::new(Class::Failed, message)
    }

    /// A failed deploy job is final, even if its error code would otherwise mean a retry.
    fn failed_job_error(&self, machine: &Machine, refusal: Refusal) -> CloudError {
        let mut error = CloudError::from(refusal);
        if !error.class.is_final() {
            error.class = Class::Failed;
        }
        self.name_full_network(machine, error)
    }

    fn name_full_network(&self, machine: &Machine, error: CloudError) -> CloudError {
        match self.plan_of(machine) {
            Some(plan) => plan.name_full_network(error),
            None => error,
        }
    }
}
