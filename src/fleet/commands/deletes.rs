//! Checks the autoscaler's requests to delete machines. These checks are what keeps a mix-up from
//! deleting a Node that is in use.

use std::collections::BTreeSet;

use crate::fleet::machines::{Absence, CancelReason};
use crate::fleet::nodes::Identified;
use crate::fleet::{
    Caller, Clearance, Entry, EventKind, Evidence, Fleet, Key, Member, NodeRef, Refusal, Stage,
    View,
};
use crate::model::{GroupName, MemberId, Reason, Text};
use crate::replace::{Row, Step};

/// This keeps a refusal short enough for a log line and a gRPC trailer.
const MAX_REASONS: usize = 5;

/// An entry that a request has named and that may be deleted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    key: Key,
    /// The request named it by a fake Node, so nothing has been drained.
    is_fake: bool,
}

/// Why davit refuses to delete the machine of one Node.
#[derive(Debug, thiserror::Error)]
enum DeleteError {
    #[error("it exists only in the autoscaler's simulation")]
    Simulated,
    #[error("neither its name nor its providerID proves which machine it is on")]
    Contested,
    #[error("davit has not yet listed the machines in its cloud")]
    NotListed,
    #[error("its machine is not in node group {0:?}")]
    OtherMember(String),
    #[error("its group is paused; run `davit resume` to allow deletes again")]
    Paused,
    #[error("{0}")]
    Disowned(Text),
    #[error("{0}")]
    LocalVolume(String),
    #[error("{0}")]
    Undeletable(Text),
    #[error("the cloud has not yet confirmed that its machine exists")]
    Unconfirmed,
    #[error("it is the last worker, which its cluster cannot do without")]
    LastOfPool,
    #[error("this caller is not the leading autoscaler, so it may not know the machine's Node")]
    NotLeader,
    #[error("its machine runs Node {name:?} and is now listed as {provider_id:?}")]
    HasNode { name: Text, provider_id: Text },
    #[error("its machine may be running a Node under another providerID")]
    MayHaveNode,
    #[error("davit has not yet seen a whole autoscaler loop, so its machine may have a Node")]
    TooEarly,
}

#[derive(Debug, thiserror::Error)]
#[error("group {group} would fall below its minimum of {min_size}")]
struct BelowMinimum {
    group: GroupName,
    min_size: u32,
}

impl Fleet {
    /// Deletes the machines of these Nodes.
    ///
    /// If a real Node is refused, nothing is deleted, because the autoscaler then reopens them all
    /// to pods. A refused fake Node does not hold up the others.
    pub fn delete_nodes(
        &mut self,
        caller: Caller,
        id: &str,
        nodes: &[NodeRef],
    ) -> Result<(), Refusal> {
        self.admit_change(caller)?;

        // A drain keeps the id with which it began, while its machine may have moved between the
        // member and its retiring twin.
        let id: MemberId = match self.groups.published_or_twin(id) {
            Some((member, _)) => member.id.clone(),
            None => id.into(),
        };

        let mut targets = BTreeSet::new();
        let mut reasons = Vec::new();
        let mut has_refused_real_node = false;
        for node in nodes {
            if let Err(error) = self.add_target(caller, &id, node, &mut targets) {
                reasons.push(format!("Node {:?}: {error}", node.name));
                has_refused_real_node |= !node.fake;
            }
        }

        if let Err(error) = check_minimum(self.view(), &id, &targets) {
            reasons.push(error.to_string());
        } else if !has_refused_real_node {
            for target in targets {
                self.accept_delete(caller, target);
            }
        }

        if reasons.is_empty() {
            return Ok(());
        }

        let message = summarise(reasons);
        let member = self.groups.member(&id);
        let subject = member.map(Member::subject).unwrap_or_default();
        self.cx
            .emit(subject, EventKind::DeleteRefused(message.clone()));
        Err(Refusal::Unsafe(message))
    }

    /// Decides, at the last moment, on one call that deletes all of these machines.
    pub fn clear_deletes(
        &mut self,
        machines: &[(Key, Option<Evidence>)],
        waits_for_volumes: bool,
    ) -> Clearance {
        for (key, evidence) in machines {
            let Some(entry) = self.machines.get(*key) else {
                continue;
            };

            if let Some(volume) = self.view().local_volume_of(entry) {
                let reason = CancelReason::LocalVolume(volume.protection_message());
                self.machines.cancel_delete(*key, reason, &mut self.cx);
                return Clearance::Cancelled;
            }
            if self.view().awaits_volumes(entry, evidence.is_some()) {
                return Clearance::Wait;
            }
        }

        // The evidence was read by name, so it may be about a Node on some other machine.
        let mut checked = Vec::with_capacity(machines.len());
        for (key, evidence) in machines {
            let is_relevant = |evidence: &&Evidence| may_be_on(self.view(), &evidence.node, *key);
            checked.push((*key, evidence.as_ref().filter(is_relevant)));
        }

        self.machines
            .clear_deletes(&checked, waits_for_volumes, &self.leadership, &mut self.cx)
    }

    /// Adds a Node's entry to `targets` if it may be deleted. It adds nothing, and succeeds, if
    /// there is nothing left to delete.
    fn add_target(
        &mut self,
        caller: Caller,
        id: &str,
        node: &NodeRef,
        targets: &mut BTreeSet<Target>,
    ) -> Result<(), DeleteError> {
        let Some(key) = self.entry_to_delete(id, node)? else {
            return Ok(());
        };

        self.check_delete(caller, id, node, key)?;
        if is_last_of_pool(self.view(), key, targets) {
            return Err(DeleteError::LastOfPool);
        }

        let is_fake = node.fake;
        targets.insert(Target { key, is_fake });
        Ok(())
    }

    /// The entry that a Node in a delete request stands for, or `None` if there is nothing to delete.
    fn entry_to_delete(&mut self, id: &str, node: &NodeRef) -> Result<Option<Key>, DeleteError> {
        if node.simulated().is_some() {
            return Err(DeleteError::Simulated);
        }

        let is_unlisted =
            |member: &Member| !member.is_published || !self.clouds.is_synced(&member.spec.cloud);
        let key = match self.view().identify(node) {
            Identified::Entry { key, .. } => key,
            Identified::Contested(keys) => {
                let current = self.nodes.current();
                self.machines
                    .contest(&keys, &node.name, current, &mut self.cx);
                return Err(DeleteError::Contested);
            }
            // An unknown machine counts as gone, but only once its cloud has been listed.
            _ if self.groups.member(id).is_some_and(is_unlisted) => {
                return Err(DeleteError::NotListed);
            }
            Identified::Unmatched | Identified::Foreign => return Ok(None),
        };

        let Some(entry) = self.machines.get(key) else {
            return Ok(None);
        };
        // A placeholder that has become a machine is no longer what the autoscaler meant to delete.
        if node.placeholder().is_some() && entry.machine().is_some() {
            return Ok(None);
        }
        Ok(Some(key))
    }

    /// Checks that the entry, which `node` stands for, may be deleted from member `id`.
    fn check_delete(
        &mut self,
        caller: Caller,
        id: &str,
        node: &NodeRef,
        key: Key,
    ) -> Result<(), DeleteError> {
        let other_member = || DeleteError::OtherMember(id.to_owned());
        let entry = self.machines.get(key).ok_or_else(other_member)?;
        let member = self.groups.published(id).ok_or_else(other_member)?;
        if entry.member.as_ref() != Some(&member.id) {
            return Err(other_member());
        }
        if !entry.is_live() {
            return Ok(());
        }

        let has_machine = entry.machine().is_some();
        if has_machine && self.view().may_be_paused(&entry.group) {
            return Err(DeleteError::Paused);
        }
        if let Some(Absence::Disowned(reason)) = entry.absence() {
            return Err(DeleteError::Disowned(reason.clone()));
        }
        if let Some(volume) = self.view().local_volume_of(entry) {
            return Err(DeleteError::LocalVolume(volume.protection_message()));
        }

        let undeletable = entry
            .machine()
            .and_then(|machine| machine.undeletable.clone());
        if node.fake {
            if has_machine && !self.leadership.is_leader(caller) {
                return Err(DeleteError::NotLeader);
            }
            if let Some(unmatched) = self.nodes.unmatched_like(entry, &member.spec) {
                let current = self.nodes.current();
                self.machines
                    .contest(&[key], unmatched, current, &mut self.cx);
            }
            check_has_no_node(self.view(), key)?;
        } else if !has_machine {
            return Err(DeleteError::Unconfirmed);
        }

        if let Some(reason) = undeletable {
            // Someone may have removed the protection since the machine was last read.
            self.machines.set_needs_read(key, true);
            return Err(DeleteError::Undeletable(reason));
        }
        Ok(())
    }

    fn accept_delete(&mut self, caller: Caller, Target { key, is_fake }: Target) {
        let Some(entry) = self.machines.get(key) else {
            return;
        };
        if entry.machine().is_none() {
            self.machines.withdraw(key, &mut self.cx);
            return;
        }

        let awaits_node = entry.ordered.is_some() && entry.node.sighting.is_none();
        if is_fake && awaits_node && entry.stage() == Stage::Running {
            self.cx.emit(entry.subject(), EventKind::NeverJoined);
            self.groups.note_never_joined(&entry.group, &mut self.cx);
            self.machines.forget_order(key);
        }

        let drained = !is_fake;
        self.machines
            .request_delete(key, caller, drained, &mut self.cx);
    }
}

fn may_be_on(view: View, node: &NodeRef, key: Key) -> bool {
    match view.identify(node) {
        Identified::Entry { key: found, .. } => found == key,
        Identified::Contested(keys) => keys.contains(&key),
        Identified::Unmatched | Identified::Foreign => false,
    }
}

/// The autoscaler deletes an unregistered instance without a drain, so davit has to be sure that
/// the machine has no Node.
fn check_has_no_node(view: View, key: Key) -> Result<(), DeleteError> {
    let Some(entry) = view.machines.get(key) else {
        return Ok(());
    };

    let current = view.nodes.current();
    if let Some(node) = entry.node_in(current) {
        return Err(DeleteError::HasNode {
            name: node.name.clone(),
            provider_id: node.provider_id.clone(),
        });
    }
    if entry.is_contested_in(current) {
        return Err(DeleteError::MayHaveNode);
    }
    if entry.machine().is_some() && !view.nodes.has_seen_whole_loop(entry) {
        return Err(DeleteError::TooEarly);
    }
    Ok(())
}

/// Whether deleting this machine along with `targets` would empty a pool. The cloud does not allow
/// that, and the attempt would hold up the pool's other changes.
fn is_last_of_pool(view: View, key: Key, targets: &BTreeSet<Target>) -> bool {
    let is_worker = |entry: &Entry| entry.is_live() && entry.machine().is_some();
    let is_target = |key| {
        targets.contains(&Target { key, is_fake: true })
            || targets.contains(&Target {
                key,
                is_fake: false,
            })
    };

    let Some(entry) = view.machines.get(key).filter(|entry| is_worker(entry)) else {
        return false;
    };
    let Some(pool) = view.member_of(entry).filter(|member| member.spec.pool) else {
        return false;
    };

    let another_stays = view
        .machines
        .of_member(&pool.id)
        .any(|(other, entry)| other != key && is_worker(entry) && !is_target(other));
    !another_stays
}

/// Checks that the group keeps its minimum. Only the targets with a real Node count against it.
fn check_minimum(view: View, id: &str, targets: &BTreeSet<Target>) -> Result<(), BelowMinimum> {
    let member = view.groups.member(id);
    let Some(group) = member.and_then(|member| view.groups.get(&member.spec.name)) else {
        return Ok(());
    };

    let (min_size, _) = view.groups.limits_of(group);
    let spare = view.live_in(group).saturating_sub(min_size) as usize;
    let leaving = targets
        .iter()
        .filter(|target| !target.is_fake && serves_minimum(view, target.key))
        .count();

    if leaving > spare {
        let group = group.spec.name.clone();
        return Err(BelowMinimum { group, min_size });
    }
    Ok(())
}

/// A machine that is being drained for a repair does nothing for the minimum, and its successor may
/// need its place under the maximum.
fn serves_minimum(view: View, key: Key) -> bool {
    let Some(entry) = view.machines.get(key) else {
        return false;
    };

    let progress = view.replacements.get(key).and_then(Row::under_way);
    let is_draining_for_repair = progress.is_some_and(|progress| {
        progress.step == Step::Draining && progress.reason == Reason::Unready
    });
    let is_dead = entry.is_retiring && is_draining_for_repair;
    entry.is_live() && !is_dead
}

fn summarise(mut reasons: Vec<String>) -> String {
    if reasons.len() > MAX_REASONS {
        let more = reasons.len() - MAX_REASONS;
        reasons.truncate(MAX_REASONS);
        reasons.push(format!("and {more} more"));
    }
    reasons.join("; ")
}
