//! Remembers the deploys that are under way.
//!
//! Only a deploy's job can tell why the deploy failed. And on a cloud that hides VM details, this
//! record is all that shows a new VM to be davit's until the VM has been tagged.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::{GroupName, MachineName, Text};

pub const HIDDEN_DETAILS: &str = "the cloud hides davit's VM details, so a crash just after a \
    deploy can leave a VM that davit does not recognise; ask the cloud's operator to remove \
    `davit/*` from `user.vm.denied.details`";

/// How long a deploy is remembered, which is longer than CloudStack lets a job run.
const RETENTION: Duration = Duration::from_secs(2 * 3600);

#[derive(Default)]
pub struct Deploys {
    by_vm_name: Mutex<BTreeMap<MachineName, Deploy>>,
    details_hidden: AtomicBool,
}

#[derive(Clone)]
pub struct Deploy {
    pub since: Instant,
    pub job: Option<Text>,
    /// Whether this process sent the deploy. If not, the job was seen on the VM and may be anyone's.
    pub is_own: bool,
    /// The group that ordered the VM. It stands in for the ownership labels until they are seen.
    pub ordered_by: Option<GroupName>,
}

impl Deploys {
    pub fn get(&self, name: &str) -> Option<Deploy> {
        self.by_vm_name.lock().get(name).cloned()
    }

    /// The job of the VM's deploy and when it was sent, if this process sent it.
    pub fn own_job(&self, name: &str) -> Option<(Text, Instant)> {
        let deploy = self.get(name).filter(|deploy| deploy.is_own)?;
        Some((deploy.job?, deploy.since))
    }

    /// Records a deploy that was sent. Without a `job`, it is unknown whether it created a VM.
    pub fn record_sent(&self, name: &MachineName, group: &GroupName, job: Option<Text>) {
        let deploy = Deploy {
            since: Instant::now(),
            job,
            is_own: true,
            ordered_by: Some(group.clone()),
        };
        self.by_vm_name.lock().insert(name.clone(), deploy);
    }

    /// Records the job that an unfinished VM shows, unless its job is known already.
    pub fn record_seen_job(&self, name: &MachineName, job: &Text) {
        let mut deploys = self.by_vm_name.lock();
        let deploy = deploys.entry(name.clone()).or_insert_with(|| Deploy {
            since: Instant::now(),
            job: None,
            is_own: false,
            ordered_by: None,
        });

        if deploy.job.is_none() {
            deploy.job = Some(job.clone());
            deploy.is_own = false;
        }
    }

    /// Records that the job has succeeded. A deploy that still stands in for ownership labels is kept.
    pub fn record_success(&self, name: &str) {
        let mut deploys = self.by_vm_name.lock();
        if let Some(deploy) = deploys.get_mut(name)
            && deploy.ordered_by.is_some()
        {
            deploy.job = None;
        } else {
            deploys.remove(name);
        }
    }

    /// Records that the VM shows its ownership labels, so the deploy need no longer stand in for them.
    /// `could_be_its_vm` tells whether the deploy could have created the VM that has this name.
    pub fn record_labelled(&self, name: &str, could_be_its_vm: impl Fn(&Deploy) -> bool) {
        if let Some(deploy) = self.by_vm_name.lock().get_mut(name)
            && could_be_its_vm(deploy)
        {
            deploy.ordered_by = None;
        }
    }

    pub fn forget(&self, name: &str) {
        self.by_vm_name.lock().remove(name);
    }

    pub fn forget_old(&self) {
        let mut deploys = self.by_vm_name.lock();
        deploys.retain(|_, deploy| deploy.since.elapsed() < RETENTION);
    }

    /// Records that a VM which davit deployed shows no ownership labels, and warns the first time.
    pub fn record_hidden_details(&self) {
        if !self.details_hidden.swap(true, Ordering::Relaxed) {
            tracing::warn!("{HIDDEN_DETAILS}");
        }
    }

    pub fn are_details_hidden(&self) -> bool {
        self.details_hidden.load(Ordering::Relaxed)
    }
}
