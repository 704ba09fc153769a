//! One review of all Nodes: which machines are due, and what is to be done for each.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::progress::later;
use super::{Marking, NodeState, Progress, Replacement, Review, Wait, Workload};
use crate::fleet::nodes::Identified;
use crate::fleet::{Entry, GroupState, Key, Member, NodeRef, Stage, View};
use crate::model::{GroupName, Machine, MachineName, MemberId, Options, Policy, Reason};

/// What was read of a Node's pods longer ago is no ground to buy a machine.
pub const FRESH: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Decisions {
    pub rows: BTreeMap<Key, Replacement>,
    /// By the old machine.
    pub needs: Vec<(Key, Need)>,
    pub review: Review,
    pub(super) ready: BTreeSet<Key>,
    pub(super) never_ready_repairs: BTreeMap<GroupName, Timestamp>,
    /// The Nodes whose pods matter.
    pub(super) consulted: BTreeSet<String>,
}

pub enum Need {
    Order(MemberId, MachineName),
    /// A read of the old machine, to learn whether someone has stopped it.
    Read,
}

/// A live machine with its Node.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub key: Key,
    pub entry: &'a Entry,
    pub machine: &'a Machine,
    pub member: &'a Member,
    pub node: &'a str,
    pub state: &'a NodeState,
}

/// Machines that someone has stopped, and Nodes that are still starting, are not counted.
#[derive(Clone, Copy, Default)]
pub struct Health {
    pub unready: u32,
    pub total: u32,
}

/// The review of one group.
pub struct Roll<'a, 'o> {
    pub view: View<'a>,
    pub group: &'a GroupState,
    pub policy: &'a Policy,
    pub hosts: &'o BTreeMap<Key, Host<'a>>,
    pub cluster: Health,
    pub out: &'o mut Decisions,
}

pub fn decide<'a>(view: View<'a>, nodes: &[(&'a NodeRef, &'a NodeState)]) -> Decisions {
    let (mut out, mut cluster) = (Decisions::default(), Health::default());
    let mut by_group = BTreeMap::<&GroupName, BTreeMap<Key, Host>>::new();
    for &(node, state) in nodes {
        let key = match view.identify(node) {
            Identified::Entry { key, .. } => key,
            Identified::Contested(_) => {
                out.mark(&node.name, state, Marking::default());
                continue;
            }
            Identified::Unmatched | Identified::Nobody => {
                cluster.count(state, None, view);
                continue;
            }
        };
        let entry = view.machines.get(key);
        // A replica that has just taken over knows of a replacement only from its Node.
        out.keep_if_leaving(key, state.marking.progress.as_deref(), view);
        let entry = entry.filter(|it| it.is_live());
        let Some((entry, machine)) = entry.and_then(|it| Some((it, it.machine()?))) else {
            continue;
        };
        cluster.count(state, Some(entry), view);
        let Some(member) = view.member_of(entry).filter(|it| it.spec.replace.is_some()) else {
            out.mark(&node.name, state, Marking::default());
            continue;
        };
        let node = &node.name;
        let host = Host {
            key,
            entry,
            machine,
            member,
            node,
            state,
        };
        (by_group.entry(&member.spec.name).or_default()).insert(key, host);
    }
    for (key, row) in view.replacements.iter() {
        out.keep_if_leaving(key, row.progress.as_ref(), view);
    }
    for (name, hosts) in &by_group {
        if let Some(group) = view.groups.get(name)
            && let Some(policy) = &group.spec.replace
        {
            let out = &mut out;
            Roll {
                view,
                group,
                policy,
                hosts,
                cluster,
                out,
            }
            .run();
        }
    }
    out.review.is_under_way = out.rows.values().any(|it| it.under_way().is_some());
    out
}

impl Decisions {
    fn mark(&mut self, node: &str, state: &NodeState, marking: Marking) {
        if state.marking != marking {
            self.review.markings.push((node.to_owned(), marking));
        }
    }

    /// An old machine uses the budget until it is gone, which may be after its Node.
    fn keep_if_leaving(&mut self, key: Key, progress: Option<&Progress>, view: View) {
        if let Some(progress) = progress.filter(|it| it.is_under_way())
            && let Some(entry) = view.machines.get(key)
            && !entry.is_live()
            && entry.stage() != Stage::Gone
        {
            self.add_row(key, progress.reason, Some(progress), Wait::Delete, view);
        }
    }

    /// What only this process knows is carried over from the last review.
    fn add_row(
        &mut self,
        old: Key,
        reason: Reason,
        progress: Option<&Progress>,
        wait: Wait,
        view: View,
    ) {
        let before = view.replacements.get(old);
        let same = before.filter(|it| it.reason == reason);
        let row = Replacement {
            reason,
            progress: progress.cloned(),
            wait,
            due_since: same.map_or(view.now, |it| it.due_since),
            ordered_in: before.and_then(|it| it.ordered_in.clone()),
            read_after: same.and_then(|it| it.read_after),
        };
        self.rows.insert(old, row);
    }
}

impl Health {
    /// `entry` is `None` for a Node that is on no machine of ours.
    pub fn count(&mut self, node: &NodeState, entry: Option<&Entry>, view: View) {
        let group = entry.and_then(|it| view.groups.get(&it.group));
        let patience = group.map_or(Options::PROVISION_TIME, |it| {
            view.provision_time_of(&it.spec)
        });
        let is_stopped = entry.is_some_and(|it| it.stage() == Stage::Stopped);
        if !is_stopped && !node.is_starting(patience, view.calendar) {
            self.total += 1;
            self.unready += u32::from(!node.is_ready());
        }
    }
}

impl Host<'_> {
    pub fn progress(&self) -> Option<&Progress> {
        self.state.marking.progress.as_deref()
    }

    pub fn under_way(&self) -> Option<&Progress> {
        self.progress().filter(|it| it.is_under_way())
    }

    pub fn runs(&self) -> bool {
        self.entry.stage() == Stage::Running && self.entry.absence().is_none()
    }
}

impl<'a> Roll<'a, '_> {
    fn run(&mut self) {
        let (hosts, mut due) = (self.hosts, Vec::new());
        let successors = hosts
            .values()
            .filter_map(|it| it.under_way()?.successor.as_ref());
        let successors = BTreeSet::from_iter(successors);
        for host in hosts.values() {
            let is_ready = self.takes_pods(host, self.predecessor_of(host));
            self.out.ready.extend(is_ready.then_some(host.key));
        }
        for old in hosts.values() {
            if let Some(progress) = old.under_way() {
                if progress.reason == Reason::Unready && old.state.was_never_ready() {
                    let group = self.group.spec.name.clone();
                    (self.out.never_ready_repairs).insert(group, progress.began);
                }
                let (next, wait) = self.advance(old, progress);
                self.conclude(old, progress.reason, next, wait);
            } else if !self.is_cloud_current() {
                self.keep_as_it_was(old);
            } else if let Some(reason) = (!successors.contains(&old.entry.name))
                .then(|| {
                    self.reason_of(old)
                        .or_else(|| self.is_dear(old).then_some(Reason::Cheaper))
                })
                .flatten()
            {
                due.push((reason, old));
            } else {
                self.leave_alone(old);
            }
        }
        due.sort_by_key(|(reason, old)| (*reason, old.state.is_ready(), old.machine.created));
        let mut load = self.load();
        for (reason, old) in due {
            match self.start(old, reason, &mut load) {
                Ok(progress) => self.conclude(old, reason, Some(progress), Wait::Record),
                Err(wait) => self.conclude(old, reason, old.progress().cloned(), wait),
            }
        }
    }

    /// Whether `new` is Ready, and has no taint that both the group and `old` lack.
    pub fn takes_pods(&self, new: &Host, old: Option<&Host>) -> bool {
        let own = &self.group.spec.node.taints;
        let inherited = old.map_or(&[][..], |it| &it.state.taints);
        new.state.takes_pods(|key| {
            own.iter().any(|it| it.key == key) || inherited.iter().any(|it| it == key)
        })
    }

    fn predecessor_of(&self, new: &Host) -> Option<&Host<'a>> {
        let mut marked = self.view.machines.replaced_by(new.entry);
        marked.find_map(|(key, _)| self.hosts.get(&key))
    }

    /// Until then, nothing can be said of drift or of a missing machine.
    pub fn is_cloud_current(&self) -> bool {
        self.view.clouds.is_current(&self.group.spec.cloud)
    }

    /// Any reason but the price, which depends on the Node's pods.
    pub fn reason_of(&self, old: &Host) -> Option<Reason> {
        let (now, state) = (self.view.calendar, old.state);
        let is_starting = state.is_starting(self.provision_time(), now);
        let unready = state.unready_since.zip(self.policy.unready_for);
        let is_dead = unready.is_some_and(|(since, limit)| later(since, limit) <= now);
        if !old.runs() {
            None
        } else if is_dead && !is_starting {
            Some(Reason::Unready)
        } else if state.is_requested {
            Some(Reason::Requested)
        } else {
            old.member.make().outdates(old.machine, now)
        }
    }

    pub fn provision_time(&self) -> Duration {
        self.view.provision_time_of(&self.group.spec)
    }

    /// The Node's pods as last read. It has them read again once that is `max_age` ago.
    pub fn pods_of(&mut self, node: &str, max_age: Duration) -> Option<(&'a Workload, bool)> {
        let known = self.view.replacements.workloads.get(node);
        let age = known.map(|(_, read)| self.view.now - *read);
        let unread = &mut self.out.review.unread;
        if age.is_none_or(|age| age >= max_age) && unread.last().is_none_or(|it| it != node) {
            unread.push(node.to_owned());
        }
        self.out.consulted.insert(node.to_owned());
        known.map(|(workload, _)| (workload, age.is_some_and(|age| age < FRESH)))
    }

    /// Keeps the reads of a large group's pods to one a second.
    pub fn reading_pause(&self, least: Duration) -> Duration {
        least.max(Duration::from_secs(self.hosts.len() as u64))
    }

    fn conclude(&mut self, old: &Host, reason: Reason, next: Option<Progress>, wait: Wait) {
        let is_outdated = matches!(reason, Reason::Requested | Reason::Drifted | Reason::Age);
        (self.out).mark(old.node, old.state, Marking::new(next, is_outdated));
        (self.out).add_row(old.key, reason, old.progress(), wait, self.view);
    }

    fn keep_as_it_was(&mut self, old: &Host) {
        if let Some(row) = self.view.replacements.get(old.key) {
            self.conclude(old, row.reason, old.progress().cloned(), Wait::Cloud);
        }
    }

    /// A saving comes and goes with stock and pods, so its setbacks are remembered for a day more.
    fn leave_alone(&mut self, old: &Host) {
        let is_recent =
            |it: &&Progress| !it.has_lasted(Duration::from_hours(48), self.view.calendar);
        let kept = old
            .progress()
            .filter(|it| it.reason == Reason::Cheaper && self.policy.cheaper);
        let marking = Marking::new(kept.filter(is_recent).cloned(), false);
        self.out.mark(old.node, old.state, marking);
    }
}
