//! Tags, for people and billing, and as the marks of last resort. A deploy cannot set them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;

use super::api::Vm;
use super::client::Call;
use super::cloud::CloudStack;
use super::ownership::shows_marks;
use crate::backend::{Result, Schedule, Watch};
use crate::model::names::{CLUSTER_MARK, GROUP_MARK};
use crate::model::{Machine, MachineId, Phase};

/// One bad VM fails its whole batch, so batches stay moderate.
const BATCH_SIZE: usize = 200;
const GATHER_TIME: Duration = Duration::from_millis(100);

pub type TagSet = BTreeMap<String, String>;

#[derive(Default)]
pub struct Tagging {
    /// What the last listing showed to be missing.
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
                let pairs = tags.iter().map(|(k, v)| (k.as_str(), v.as_str()));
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
        let settings = self.settings.groups.get(group).filter(|it| !it.group.pool);
        let mut tags = settings.map_or_else(TagSet::new, |it| it.section.tags.clone());
        tags.insert(CLUSTER_MARK.to_owned(), self.cluster.to_string());
        tags.insert(GROUP_MARK.to_owned(), group.to_owned());
        tags
    }

    /// Tags wait until the VM has run, and so record that it has, unless nothing else marks it.
    /// A key that is there keeps its value, as sending it again would fail the batch.
    pub fn missing_tags(&self, vm: &Vm, machine: &Machine) -> TagSet {
        if machine.phase == Phase::Unfinished && shows_marks(vm) {
            return TagSet::new();
        }
        let mut tags = self.tags_for(&machine.group);
        tags.retain(|key, _| vm.tags.get(key).is_none());
        tags
    }

    /// Sends the tags together with other VMs', and leaves any failure to `repair_tags`.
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
        let sending = &self.tagging.sending;
        if let Err(error) = sending
            .wait((tags, id.clone()), Schedule::Every(GATHER_TIME), send)
            .await
        {
            tracing::debug!(vm = %id, %error, "tags are left for the next listing");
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
