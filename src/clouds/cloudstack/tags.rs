//! Tags VMs, which takes a call of its own because a deploy cannot set tags.
//!
//! Tags are mainly for people and for billing. They also serve as the ownership labels of a VM whose
//! details are hidden or have been removed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;

use super::api::Vm;
use super::client::Call;
use super::cloud::CloudStack;
use super::ownership::has_ownership_details;
use crate::backend::{Result, Schedule, Watch};
use crate::model::names::{CLUSTER_LABEL, GROUP_LABEL};
use crate::model::{Machine, MachineId, Phase};

/// One bad VM fails its whole batch, so batches are kept to a moderate size.
const BATCH_SIZE: usize = 200;
/// How long a VM waits for others to share its call.
const GATHER_TIME: Duration = Duration::from_millis(100);

pub type TagSet = BTreeMap<String, String>;

#[derive(Default)]
pub struct Tagging {
    /// The tags that were missing in the last listing.
    backlog: Mutex<Backlog>,
    sending: Watch<(TagSet, MachineId), ()>,
}

/// The ids of VMs, by the tags that they lack.
#[derive(Default)]
pub struct Backlog(BTreeMap<TagSet, BTreeSet<MachineId>>);

impl Tagging {
    pub fn replace_backlog(&self, backlog: Backlog) {
        *self.backlog.lock() = backlog;
    }
}

impl Backlog {
    pub fn add(&mut self, tags: TagSet, id: &MachineId) {
        if !tags.is_empty() {
            self.0.entry(tags).or_default().insert(id.clone());
        }
    }

    fn into_calls(self) -> Vec<Call> {
        let mut calls = Vec::new();
        for (tags, ids) in self.0 {
            for batch in Vec::from_iter(ids).chunks(BATCH_SIZE) {
                let pairs = tags
                    .iter()
                    .map(|(key, value)| (key.as_str(), value.as_str()));
                calls.push(tag_call("createTags", "UserVm", batch).with_tags(pairs));
            }
        }
        calls
    }
}

pub fn tag_call(command: &'static str, resource_type: &str, ids: &[impl AsRef<str>]) -> Call {
    let call = Call::new(command).with("resourcetype", resource_type);
    call.with_list("resourceids", ids)
}

impl CloudStack {
    pub fn tags_for(&self, group: &str) -> TagSet {
        let mut tags = match self.settings.groups.get(group) {
            Some(settings) if !settings.group.pool => settings.section.tags.clone(),
            _ => TagSet::new(),
        };
        tags.insert(CLUSTER_LABEL.to_owned(), self.cluster.to_string());
        tags.insert(GROUP_LABEL.to_owned(), group.to_owned());
        tags
    }

    /// The tags that the VM should get now.
    pub fn missing_tags(&self, vm: &Vm, machine: &Machine) -> TagSet {
        // A VM is tagged only once it has run, so its tags record that it has. A VM without
        // ownership details cannot wait, since nothing else shows that it is davit's.
        if machine.phase == Phase::Unfinished && has_ownership_details(vm) {
            return TagSet::new();
        }

        // An existing key keeps its value, because sending it again would fail the whole batch.
        let mut tags = self.tags_for(&machine.group);
        tags.retain(|key, _| vm.tags.get(key).is_none());
        tags
    }

    /// Tags the VM in a batch with other VMs. If that fails, `repair_tags` tries again later.
    pub async fn tag(&self, id: &MachineId, tags: TagSet) {
        if tags.is_empty() {
            return;
        }

        let send = |keys: Vec<(TagSet, MachineId)>| async move {
            let mut backlog = Backlog::default();
            for (tags, id) in &keys {
                backlog.add(tags.clone(), id);
            }
            for call in backlog.into_calls() {
                self.client.run(&call).await??;
            }
            Ok(keys.into_iter().map(|key| (key, ())).collect())
        };

        let key = (tags, id.clone());
        let schedule = Schedule::Every(GATHER_TIME);
        if let Err(error) = self.tagging.sending.wait(key, schedule, send).await {
            tracing::debug!(vm = %id, %error, "cannot tag the VM; will retry after the next listing");
        }
    }

    pub async fn repair_tags(&self) -> Result<()> {
        let backlog = std::mem::take(&mut *self.tagging.backlog.lock());

        let mut outcome = Ok(());
        for call in backlog.into_calls() {
            match self.client.run(&call).await? {
                // The listing is out of date, and the next one shows what is still missing.
                Err(refusal) if refusal.says("already on") || refusal.says("unable to find") => {}
                Err(refusal) if refusal.class().is_transient() => return Err(refusal.into()),
                Err(refusal) => outcome = Err(refusal.into()),
                Ok(()) => {}
            }
        }
        outcome
    }
}
