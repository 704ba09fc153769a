//! Which VMs are ours, and how far each has come.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use itertools::chain;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::api::{Vm, VmState};
use super::cloud::CloudStack;
use crate::backend::Interner;
use crate::model::names::{self, CLUSTER_MARK, GROUP_MARK};
use crate::model::{Attachment, Drift, Group, GroupName, Machine, MachineName, Phase, Text};

/// Holds the VM's own name. Details pass from a VM to a template and on to its copies.
pub const NAME_MARK: &str = "davit/name";
pub const PROTECTED: &str = "it has delete protection; lift that with `updateVirtualMachine`";
const RENAMED: &str = "renamed since davit made it, so davit leaves it alone; give it its old name \
    back, delete it yourself, or remove its `davit/*` tags";
pub const HIDDEN_DETAILS: &str = "the cloud hides davit's VM details, so a crash just after a \
    deploy can leave a VM that davit does not recognise; ask the operator to take `davit/*` out \
    of `user.vm.denied.details`";

/// A new VM is `Stopped`, and for a moment shows no job.
const JOB_GRACE: Duration = Duration::from_secs(10);
const CLOCK_SKEW: Duration = Duration::from_secs(5 * 60);
/// Longer than CloudStack lets a job run.
const DEPLOY_MEMORY: Duration = Duration::from_secs(2 * 3600);

/// Deploys that are under way, by VM name.
#[derive(Default)]
pub struct Deploys {
    known: Mutex<BTreeMap<MachineName, Deploy>>,
    details_hidden: AtomicBool,
}

#[derive(Clone)]
pub struct Deploy {
    pub since: Instant,
    pub job: Option<Text>,
    /// This process sent it. Otherwise the job was seen on the VM, and may be anyone's.
    pub is_own: bool,
    /// The group, until the VM has been seen with marks. Till then the order vouches for it.
    pub vouches_for: Option<GroupName>,
}

impl Deploys {
    pub fn get(&self, name: &str) -> Option<Deploy> {
        self.known.lock().get(name).cloned()
    }

    /// Notes a deploy that has made a VM or, without a `job`, may have.
    pub fn sent(&self, name: &MachineName, group: &GroupName, job: Option<Text>) {
        let deploy = Deploy {
            since: Instant::now(),
            job,
            is_own: true,
            vouches_for: Some(group.clone()),
        };
        self.known.lock().insert(name.clone(), deploy);
    }

    /// The job has ended well. An order that still vouches for its VM is kept.
    pub fn settle(&self, name: &str) {
        let mut known = self.known.lock();
        match known.get_mut(name) {
            Some(deploy) if deploy.vouches_for.is_some() => deploy.job = None,
            _ => drop(known.remove(name)),
        }
    }

    pub fn forget(&self, name: &str) {
        self.known.lock().remove(name);
    }

    pub fn forget_old(&self) {
        (self.known.lock()).retain(|_, deploy| deploy.since.elapsed() < DEPLOY_MEMORY);
    }

    pub fn are_details_hidden(&self) -> bool {
        self.details_hidden.load(Ordering::Relaxed)
    }

    /// Keeps the job on an unfinished VM, since only the job will tell why it failed.
    fn saw_job(&self, name: &MachineName, job: &Text) {
        let mut known = self.known.lock();
        let deploy = known.entry(name.clone()).or_insert_with(|| Deploy {
            since: Instant::now(),
            job: None,
            is_own: false,
            vouches_for: None,
        });
        if deploy.job.is_none() {
            (deploy.job, deploy.is_own) = (Some(job.clone()), false);
        }
    }
}

impl CloudStack {
    /// The machine, if the VM is ours and not deleted.
    pub fn recognise(&self, vm: &Vm, shared: &mut Interner) -> Option<Machine> {
        let group = self.group_of(vm, shared)?;
        if !vm.is_present() {
            return None;
        }
        let phase = self.phase_of(vm);
        if let (Phase::Unfinished, Some(job)) = (phase, &vm.jobid) {
            self.deploys.saw_job(&vm.name, job);
        }
        Some(self.describe(vm, group, shared))
    }

    /// A VM that davit made and someone has renamed. Unlike details, tags never pass to a copy.
    pub fn renamed(&self, vm: &Vm, shared: &mut Interner) -> Option<Machine> {
        let is_tagged = vm.tags.get(CLUSTER_MARK) == Some(&*self.cluster);
        let is_foreign = (vm.details.cluster.as_deref()).is_some_and(|it| it != &*self.cluster);
        if !is_tagged || is_foreign || !vm.is_present() {
            return None;
        }
        let group = shared.text(self.present_name(vm.tags.get(GROUP_MARK)?));
        Some(Machine {
            undeletable: Some(shared.text(RENAMED)),
            ..self.describe(vm, group.into(), shared)
        })
    }

    fn describe(&self, vm: &Vm, group: GroupName, shared: &mut Interner) -> Machine {
        let user_data_hash = vm.details.user_data_hash.as_deref();
        let phase = self.phase_of(vm);
        let attachments = chain!(
            Attachment::all(Drift::Network, vm.nic.iter().map(|it| &it.networkid)),
            Attachment::all(Drift::Firewall, vm.securitygroup.iter().map(|it| &it.id)),
            Attachment::all(Drift::Placement, vm.affinitygroup.iter().map(|it| &it.id)),
        );
        Machine {
            id: vm.id.clone(),
            name: vm.name.clone(),
            group,
            machine_type: shared.named(&vm.serviceofferingid, &vm.serviceofferingname),
            location: shared.named(&vm.zoneid, &vm.zonename),
            phase,
            created: vm.created.unwrap_or_else(|| self.clock.now()),
            image: vm.templateid.as_deref().map(|id| shared.text(id)),
            user_data_hash: user_data_hash.map(|it| shared.text(it)),
            attachments: (phase != Phase::Unfinished).then(|| shared.attachments(attachments)),
            replaces: vm.details.replaces.as_deref().map(Text::from),
            undeletable: vm.deleteprotection.then(|| shared.text(PROTECTED)),
            ..Machine::default()
        }
    }

    pub fn present_name<'a>(&'a self, marked: &'a str) -> &'a str {
        Group::present_name(self.settings.groups.values().map(|it| &*it.group), marked)
    }

    /// Details decide. Where they are hidden or were replaced, tags and the name together do.
    fn group_of(&self, vm: &Vm, shared: &mut Interner) -> Option<GroupName> {
        let details = &vm.details;
        let cluster = details.cluster.as_deref().or(vm.tags.get(CLUSTER_MARK));
        let is_copy = (details.name.as_ref()).is_some_and(|it| !it.eq_ignore_ascii_case(&vm.name));
        if is_copy || cluster.is_some_and(|cluster| cluster != &*self.cluster) {
            return None;
        }
        let group = details.group.as_deref().or(vm.tags.get(GROUP_MARK));
        let is_original = |group: &&str| {
            details.name.is_some()
                || vm.tags.get(CLUSTER_MARK) == cluster && is_named_for(&vm.name, group)
        };
        let marked = cluster.and(group).filter(is_original);

        let mut deploys = self.deploys.known.lock();
        let is_its_vm =
            |it: &&mut Deploy| self.is_within(vm.created, it.since.elapsed() + CLOCK_SKEW);
        let deploy = deploys.get_mut(&vm.name).filter(is_its_vm);
        let vouches_for = deploy.map(|it| &mut it.vouches_for);
        if let Some(group) = marked {
            vouches_for.map(Option::take);
            return Some(shared.text(self.present_name(group)).into());
        }
        let group = vouches_for?.clone()?;
        if !self.deploys.details_hidden.swap(true, Ordering::Relaxed) {
            tracing::warn!("{HIDDEN_DETAILS}");
        }
        Some(group)
    }

    fn phase_of(&self, vm: &Vm) -> Phase {
        // A VM that shows its details is tagged only once it has run.
        let has_run = shows_marks(vm) && vm.tags.get(CLUSTER_MARK).is_some();
        let is_awaited = vm.jobid.is_some() || self.is_within(vm.created, JOB_GRACE);
        match vm.state {
            VmState::Up => Phase::Running,
            VmState::Error => Phase::Unfinished,
            VmState::Starting if !has_run => Phase::Unfinished,
            VmState::Stopped if !has_run && is_awaited => Phase::Unfinished,
            _ => Phase::Stopped,
        }
    }

    pub fn is_within(&self, time: Option<Timestamp>, span: Duration) -> bool {
        time.is_some_and(|time| self.clock.now().duration_since(time).unsigned_abs() < span)
    }
}

pub fn shows_marks(vm: &Vm) -> bool {
    vm.details.cluster.is_some() && vm.details.group.is_some() && vm.details.name.is_some()
}

/// Whether davit could have given this name to a machine of the group.
pub fn is_named_for(name: &str, group: &str) -> bool {
    let model = names::machine_name(group, 0);
    let stem = name.rsplit_once('-').filter(|(_, end)| is_hex(end));
    let wanted = model.rsplit_once('-');
    (stem.zip(wanted)).is_some_and(|((stem, _), (wanted, _))| stem.eq_ignore_ascii_case(wanted))
}

pub fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_hexdigit())
}
