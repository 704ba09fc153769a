//! Decides which VMs belong to this cluster, and describes them as machines.
//!
//! The ownership labels are VM details, which the deploy itself sets. Tags carry a copy of them.

use std::time::Duration;

use itertools::chain;
use jiff::Timestamp;

use super::api::{Vm, VmState};
use super::cloud::CloudStack;
use super::deploys::Deploy;
use crate::backend::Interner;
use crate::model::names::{self, CLUSTER_LABEL, GROUP_LABEL};
use crate::model::{Attachment, Drift, Group, GroupName, Machine, Phase, Text};

/// The detail that holds the VM's own name. Details pass from a VM to a template made of it and on to
/// that template's VMs, and this one tells the original from such copies.
pub const NAME_DETAIL: &str = "davit/name";

const PROTECTED: &str = "it has delete protection; turn that off with `updateVirtualMachine`";
const RENAMED: &str = "renamed since davit made it, so davit leaves it alone; give it its old name \
    back, delete it yourself, or remove its `davit/*` tags";

/// A new VM starts out as `Stopped`, and can take this long to show its deploy job.
const JOB_GRACE: Duration = Duration::from_secs(10);
const CLOCK_SKEW: Duration = Duration::from_secs(5 * 60);

impl CloudStack {
    /// Returns the machine, if the VM belongs to this cluster and is not deleted.
    pub fn recognise(&self, vm: &Vm, interner: &mut Interner) -> Option<Machine> {
        let group = self.group_of(vm, interner)?;
        if !vm.is_present() {
            return None;
        }

        if self.phase_of(vm) == Phase::Unfinished
            && let Some(job) = &vm.jobid
        {
            self.deploys.record_seen_job(&vm.name, job);
        }
        Some(self.describe(vm, group, interner))
    }

    /// Returns the machine for an unrecognised VM that davit created and someone has renamed. Its
    /// tags show that it is the original, because tags never pass to a copy as details do.
    pub fn recognise_renamed(&self, vm: &Vm, interner: &mut Interner) -> Option<Machine> {
        let is_tagged = vm.tags.get(CLUSTER_LABEL) == Some(&*self.cluster);
        if !is_tagged || self.is_other_cluster(vm.details.cluster.as_deref()) || !vm.is_present() {
            return None;
        }

        let group = self.current_group_name(vm.tags.get(GROUP_LABEL)?);
        let group = interner.text(group);
        Some(Machine {
            undeletable: Some(interner.text(RENAMED)),
            ..self.describe(vm, group.into(), interner)
        })
    }

    fn describe(&self, vm: &Vm, group: GroupName, interner: &mut Interner) -> Machine {
        let phase = self.phase_of(vm);
        let user_data_hash = vm.details.user_data_hash.as_deref();

        let networks = vm.nic.iter().map(|nic| &nic.networkid);
        let security_groups = vm.securitygroup.iter().map(|group| &group.id);
        let affinity_groups = vm.affinitygroup.iter().map(|group| &group.id);
        let attachments = chain!(
            Attachment::all(Drift::Network, networks),
            Attachment::all(Drift::Firewall, security_groups),
            Attachment::all(Drift::Placement, affinity_groups),
        );

        Machine {
            id: vm.id.clone(),
            name: vm.name.clone(),
            group,
            machine_type: interner.named(&vm.serviceofferingid, &vm.serviceofferingname),
            location: interner.named(&vm.zoneid, &vm.zonename),
            phase,
            created: vm.created.unwrap_or_else(|| self.clock.now()),
            image: vm.templateid.as_deref().map(|id| interner.text(id)),
            user_data_hash: user_data_hash.map(|hash| interner.text(hash)),
            attachments: (phase != Phase::Unfinished).then(|| interner.attachments(attachments)),
            replaces: vm.details.replaces.as_deref().map(Text::from),
            undeletable: vm.deleteprotection.then(|| interner.text(PROTECTED)),
            ..Machine::default()
        }
    }

    /// The name that a group has now, given the name in an ownership label, which may be a former one.
    pub fn current_group_name<'a>(&'a self, labelled: &'a str) -> &'a str {
        let groups = self.settings.groups.values();
        Group::current_name(groups.map(|settings| &*settings.group), labelled)
    }

    fn is_other_cluster(&self, cluster: Option<&str>) -> bool {
        cluster.is_some_and(|cluster| cluster != &*self.cluster)
    }

    fn group_of(&self, vm: &Vm, interner: &mut Interner) -> Option<GroupName> {
        let cluster = vm.details.cluster.as_deref().or(vm.tags.get(CLUSTER_LABEL));
        if is_copy(vm) || self.is_other_cluster(cluster) {
            return None;
        }

        let could_be_its_vm =
            |deploy: &Deploy| self.is_within(vm.created, deploy.since.elapsed() + CLOCK_SKEW);
        if let Some(cluster) = cluster
            && let Some(group) = labelled_group(vm, cluster)
        {
            self.deploys.record_labelled(&vm.name, could_be_its_vm);
            return Some(interner.text(self.current_group_name(group)).into());
        }

        // A VM without ownership labels is still davit's if davit has just deployed it.
        let deploy = self.deploys.get(&vm.name).filter(could_be_its_vm)?;
        let group = deploy.ordered_by?;
        self.deploys.record_hidden_details();
        Some(group)
    }

    fn phase_of(&self, vm: &Vm) -> Phase {
        // davit tags a VM that shows its details only once that VM has run.
        let has_run = has_ownership_details(vm) && vm.tags.get(CLUSTER_LABEL).is_some();
        let may_be_deploying = vm.jobid.is_some() || self.is_within(vm.created, JOB_GRACE);

        match vm.state {
            VmState::Up => Phase::Running,
            VmState::Error => Phase::Unfinished,
            VmState::Starting if !has_run => Phase::Unfinished,
            VmState::Stopped if !has_run && may_be_deploying => Phase::Unfinished,
            _ => Phase::Stopped,
        }
    }

    /// Whether `time` is known and less than `span` away from now, in either direction.
    pub fn is_within(&self, time: Option<Timestamp>, span: Duration) -> bool {
        time.is_some_and(|time| self.clock.now().duration_since(time).unsigned_abs() < span)
    }
}

/// Whether the VM's details were written for a VM of another name.
fn is_copy(vm: &Vm) -> bool {
    let original = vm.details.name.as_ref();
    original.is_some_and(|name| !name.eq_ignore_ascii_case(&vm.name))
}

/// The group in the VM's ownership labels. The details are enough. If they are hidden or have been
/// replaced, the tags count, but only for a VM whose name davit could have chosen.
fn labelled_group<'a>(vm: &'a Vm, cluster: &str) -> Option<&'a str> {
    let group = vm.details.group.as_deref().or(vm.tags.get(GROUP_LABEL))?;
    if vm.details.name.is_some() {
        return Some(group);
    }

    let is_tagged = vm.tags.get(CLUSTER_LABEL) == Some(cluster);
    if is_tagged && is_named_for(&vm.name, group) {
        return Some(group);
    }
    None
}

pub fn has_ownership_details(vm: &Vm) -> bool {
    vm.details.cluster.is_some() && vm.details.group.is_some() && vm.details.name.is_some()
}

/// Whether davit could have given this name to a machine of the group.
pub fn is_named_for(name: &str, group: &str) -> bool {
    let Some((stem, suffix)) = name.rsplit_once('-') else {
        return false;
    };

    let example = names::machine_name(group, 0);
    let Some((expected_stem, _)) = example.rsplit_once('-') else {
        return false;
    };
    is_hex(suffix) && stem.eq_ignore_ascii_case(expected_stem)
}

pub fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_hexdigit())
}
