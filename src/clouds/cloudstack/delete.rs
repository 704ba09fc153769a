//! Destroys a VM and frees its public address.
//!
//! The call never names a volume, so CloudStack detaches the VM's data disks and keeps them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::api::Vm;
use super::client::{Answer, Call, JobState};
use super::cloud::CloudStack;
use super::inventory::Pace;
use super::refusal::Refusal;
use crate::backend::{Fence, Interner, Result, inconclusive, invalid};
use crate::model::{Machine, MachineId};

const DESTROY: &str = "destroyVirtualMachine";
pub const CANNOT_EXPUNGE: &str = "the account may not expunge, so each deleted VM holds its disk and \
    its address until the cloud expunges it, which is after a day by default; ask the operator to set \
    allow.user.expunge.recover.vm and to allow expungeVirtualMachine for the role";

impl CloudStack {
    pub async fn destroy(&self, machine: &Machine, fence: &dyn Fence) -> Result<()> {
        let name = &machine.name;
        if machine.adopted {
            return Err(invalid(format!(
                "VM {name} is a CKS worker, which only its cluster can remove"
            )));
        }

        let previous = self.addresses.record_delete(&machine.id);
        let vm = self.check_deletable(machine).await;
        let vm = vm.inspect_err(|_| self.addresses.undo_record_delete(&machine.id, previous))?;
        if vm.is_some() {
            self.destroy_as_allowed(&machine.id, fence).await?;
        }

        self.roster.remove(&machine.id);
        self.deploys.forget(name);

        match self.free_addresses_of(machine, vm.as_deref()).await {
            Err(error) if !error.class.is_transient() => {
                tracing::warn!(machine = %name, %error, "the VM is deleted, but davit cannot release its public address; release it in CloudStack");
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Returns the VM if it is safe to destroy, or `None` if it is gone already.
    async fn check_deletable(&self, machine: &Machine) -> Result<Option<Arc<Vm>>> {
        let Some(vm) = self.poll_vm(&machine.id, Pace::AtOnce).await? else {
            return Ok(None);
        };

        let name = &machine.name;
        let Some(current) = self.recognise(&vm, &mut Interner::default()) else {
            return Err(invalid(format!(
                "VM {name} no longer carries this cluster's ownership labels, so davit does not delete it"
            )));
        };
        if let Some(reason) = current.undeletable {
            return Err(invalid(format!("VM {name} cannot be deleted: {reason}")));
        }

        self.resolve_intents_before_delete(&vm, &current.group)
            .await?;
        Ok(Some(vm))
    }

    pub fn may_expunge(&self) -> bool {
        self.allows_expunge.load(Ordering::Relaxed)
            && !self.has_refused_expunge.load(Ordering::Relaxed)
    }

    /// Expunges the VM if the key is allowed to, since a destroyed VM keeps its disk and address for a day.
    async fn destroy_as_allowed(&self, id: &MachineId, fence: &dyn Fence) -> Result<()> {
        let expunge = self.may_expunge();
        let mut answer = self.run_destroy(id, expunge, fence).await?;
        if expunge && answer.as_ref().is_err_and(is_expunge_denied) {
            self.has_refused_expunge.store(true, Ordering::Relaxed);
            answer = self.run_destroy(id, false, fence).await?;
        }

        match answer {
            Err(refusal) if refusal.class().is_transient() => Err(refusal.into()),
            // CloudStack has several errors for a VM that someone else has just destroyed, so a
            // refusal counts only if the VM is still there.
            Err(refusal) if self.poll_vm(id, Pace::AtOnce).await?.is_some() => Err(refusal.into()),
            _ => Ok(()),
        }
    }

    /// Sends the destroy and waits for it. Polls of VMs are shared and polls of jobs are not, so this
    /// watches the VM, and reads the job only if the VM stays without one.
    async fn run_destroy(
        &self,
        id: &MachineId,
        expunge: bool,
        fence: &dyn Fence,
    ) -> Result<Answer<()>> {
        let mut call = Call::new(DESTROY).with("id", id);
        if expunge {
            call = call.with("expunge", true);
        }

        let job = match self.client.send_fenced(&call, fence).await? {
            Ok(accepted) => accepted.jobid,
            Err(refusal) => return Ok(Err(refusal)),
        };

        while let Some(vm) = self.poll_vm(id, Pace::Stopping).await? {
            if vm.jobid.is_some() {
                continue;
            }
            match self.client.job(DESTROY, &job).await.map_err(inconclusive)? {
                JobState::Pending => {}
                JobState::Succeeded => break,
                JobState::Failed(refusal) => return Ok(Err(refusal)),
            }
        }
        Ok(Ok(()))
    }
}

fn is_expunge_denied(refusal: &Refusal) -> bool {
    // The slower of two concurrent destroys "fails to expunge", even if the key is allowed to.
    refusal.says("expung") && !refusal.says("failed to expunge")
}
