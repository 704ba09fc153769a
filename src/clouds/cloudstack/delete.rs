//! Destroying a VM. No volume is ever named, so data disks are detached and kept.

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
        let earlier = self.addresses.note_leaving(&machine.id);
        let vm = self.clear_for_destroy(machine).await;
        let vm = vm.inspect_err(|_| self.addresses.note_staying(&machine.id, earlier))?;
        if vm.is_some() {
            self.destroy_as_allowed(&machine.id, fence).await?;
        }
        self.roster.remove(&machine.id);
        self.deploys.forget(name);
        match self.free_addresses_of(machine, vm.as_deref()).await {
            Err(error) if !error.class.is_transient() => {
                tracing::warn!(machine = %name, %error, "its public address is left behind");
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// The VM, once it is certain that it may go, or `None` if it is gone.
    async fn clear_for_destroy(&self, machine: &Machine) -> Result<Option<Arc<Vm>>> {
        let Some(vm) = self.look(&machine.id, Pace::AtOnce).await? else {
            return Ok(None);
        };
        let name = &machine.name;
        let Some(seen) = self.recognise(&vm, &mut Interner::default()) else {
            return Err(invalid(format!(
                "VM {name} no longer carries this cluster's marks, so davit leaves it alone"
            )));
        };
        if let Some(reason) = seen.undeletable {
            return Err(invalid(format!("VM {name} cannot be deleted: {reason}")));
        }
        self.secure_acquisitions(&vm, &seen.group).await?;
        Ok(Some(vm))
    }

    pub fn may_expunge(&self) -> bool {
        self.allows_expunge.load(Ordering::Relaxed)
            && !self.has_refused_expunge.load(Ordering::Relaxed)
    }

    /// Expunges if the key may, since a destroyed VM keeps its disk and address for a day.
    async fn destroy_as_allowed(&self, id: &MachineId, fence: &dyn Fence) -> Result<()> {
        let expunge = self.may_expunge();
        let mut answer = self.run_destroy(id, expunge, fence).await?;
        // The slower of two destroys fails to expunge, which says nothing of the key's rights.
        let is_denied = |it: &Refusal| it.says("expung") && !it.says("failed to expunge");
        if expunge && answer.as_ref().is_err_and(is_denied) {
            self.has_refused_expunge.store(true, Ordering::Relaxed);
            answer = self.run_destroy(id, false, fence).await?;
        }
        match answer {
            Err(refusal) if refusal.class().is_transient() => Err(refusal.into()),
            // There are several ways to say that someone else was quicker.
            Err(refusal) if self.look(id, Pace::AtOnce).await?.is_some() => Err(refusal.into()),
            _ => Ok(()),
        }
    }

    /// Watches the VM, which is done in batches, and asks the job only when the VM stays.
    async fn run_destroy(
        &self,
        id: &MachineId,
        expunge: bool,
        fence: &dyn Fence,
    ) -> Result<Answer<()>> {
        let call = Call::new(DESTROY).with("id", id);
        let call = call.with_some("expunge", expunge.then_some(true));
        let job = match self.client.send_fenced(&call, fence).await? {
            Ok(accepted) => accepted.jobid,
            Err(refusal) => return Ok(Err(refusal)),
        };
        while let Some(vm) = self.look(id, Pace::Stopping).await? {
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
