//! Following a deploy to its end.
//!
//! The deploy job starts the VM whether or not davit lives, so davit never starts one itself. A VM
//! is failed only in `Error`, when its own deploy job has failed, or for want of an address.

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
/// When a fresh job is asked about, in milliseconds after the deploy.
const EARLY_LOOKS: [u64; 4] = [500, 1200, 2200, 3500];

/// The offerings and zones of which a fresh job is being watched closely. One tells for all.
#[derive(Default)]
pub struct Probes(Mutex<BTreeSet<(Text, Text)>>);

/// What the first looks at a deploy job have shown of its VM.
enum Early {
    Booting,
    Unknown,
}

struct Probe<'a>(&'a Probes, (Text, Text));

impl Probes {
    fn start(&self, machine: &Machine) -> Option<Probe<'_>> {
        let key = (machine.machine_type.id.clone(), machine.location.id.clone());
        let is_first = self.0.lock().insert(key.clone());
        is_first.then(|| Probe(self, key))
    }
}

impl Drop for Probe<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl CloudStack {
    pub async fn see_through(&self, machine: &Machine) -> Result<Machine> {
        if machine.adopted {
            return Ok(machine.clone());
        }
        let outcome = self.complete(machine).await;
        if let Err(error) = &outcome
            && error.class.is_verdict()
        {
            // The order that replaces this one comes before the VM is destroyed.
            self.addresses.unreserve(&machine.name);
            if error.class == Class::Gone {
                self.deploys.forget(&machine.name);
            }
        }
        outcome
    }

    async fn complete(&self, machine: &Machine) -> Result<Machine> {
        let (vm, machine) = self.await_boot(machine).await?;
        if machine.phase == Phase::Running {
            self.attach_new_address(&vm, &machine).await?;
        }
        self.deploys.settle(&machine.name);
        Ok(machine)
    }

    async fn await_boot(&self, machine: &Machine) -> Result<(Arc<Vm>, Machine)> {
        let mut next = match self.look_early(machine).await? {
            Early::Booting => self.await_change(machine).await?,
            Early::Unknown => self.look(&machine.id, Pace::AtOnce).await?,
        };
        loop {
            let seen =
                next.and_then(|vm| Some((self.recognise(&vm, &mut Interner::default())?, vm)));
            let Some((seen, vm)) = seen else {
                let message = format!("VM {} was deleted before it ran", machine.name);
                return Err(CloudError::new(Class::Gone, message));
            };
            if vm.state == VmState::Error {
                return Err(self.cause_of_error(machine, &vm).await);
            }
            let has_settled = match seen.phase {
                Phase::Unfinished => false,
                Phase::Stopped => !self.is_own_job_pending(machine).await?,
                _ => true,
            };
            if has_settled || seen.phase == Phase::Unfinished {
                self.tag(&vm.id, self.missing_tags(&vm, &seen)).await;
            }
            if has_settled {
                return Ok((vm, seen));
            }
            next = self.await_change(machine).await?;
        }
    }

    /// Catches a stock-out before the rest of a batch is sent.
    async fn look_early(&self, machine: &Machine) -> Result<Early> {
        let deploy = self.deploys.get(&machine.name).filter(|it| it.is_own);
        let Some((since, job)) = deploy.and_then(|it| Some((it.since, it.job?))) else {
            return Ok(Early::Unknown);
        };
        let Some(_probe) = self.probes.start(machine) else {
            return Ok(Early::Booting);
        };
        let mut found = Early::Unknown;
        for after in EARLY_LOOKS.map(Duration::from_millis) {
            if since.elapsed() > after {
                continue;
            }
            sleep_until(since + after).await;
            match self.client.job(DEPLOY, &job).await {
                // A job also fails when its VM is deleted under it, which only the VM can tell.
                Ok(JobState::Failed(refusal)) if refusal.class().is_shortage() => {
                    return Err(self.verdict(machine, refusal));
                }
                Ok(JobState::Pending) | Err(_) => found = Early::Booting,
                Ok(_) => return Ok(Early::Unknown),
            }
        }
        Ok(found)
    }

    /// Tells a VM between two attempts to start from one that was stopped. Fails if the job has.
    async fn is_own_job_pending(&self, machine: &Machine) -> Result<bool> {
        let deploy = self.deploys.get(&machine.name).filter(|it| it.is_own);
        let Some(job) = deploy.and_then(|deploy| deploy.job) else {
            return Ok(false);
        };
        match self.client.job(DEPLOY, &job).await {
            Ok(JobState::Pending) => Ok(true),
            Ok(JobState::Succeeded) => Ok(false),
            Ok(JobState::Failed(refusal)) => Err(self.verdict(machine, refusal)),
            Err(refusal) if refusal.is_unknown_id() => Ok(false),
            Err(refusal) => Err(inconclusive(refusal)),
        }
    }

    async fn cause_of_error(&self, machine: &Machine, vm: &Vm) -> CloudError {
        if let Some(job) = self.deploys.get(&machine.name).and_then(|it| it.job) {
            // The VM shows the failure a moment before the job does.
            match self.client.await_job(DEPLOY, &job).await {
                Ok(Err(refusal)) => return self.verdict(machine, refusal),
                Err(refusal) if !refusal.is_unknown_job() => return inconclusive(refusal),
                _ => {}
            }
        }
        if vm.nic.is_empty() {
            let message = format!(
                "CloudStack gave VM {} no address, as happens when its network is full; make room \
                 there, and note that destroyed VMs keep theirs until they are expunged",
                machine.name
            );
            return self.blame(machine, CloudError::new(Class::NetworkFull, message));
        }
        let message = format!(
            "the deploy of VM {} failed; CloudStack's events tell why",
            machine.name
        );
        CloudError::new(Class::Failed, message)
    }

    /// A failed deploy job is final, whatever its code.
    fn verdict(&self, machine: &Machine, refusal: Refusal) -> CloudError {
        let mut error = CloudError::from(refusal);
        if !error.class.is_verdict() {
            error.class = Class::Failed;
        }
        self.blame(machine, error)
    }

    fn blame(&self, machine: &Machine, error: CloudError) -> CloudError {
        match self.plan_of(machine) {
            Some(plan) => plan.blame(error),
            None => error,
        }
    }
}
