//! Carries out what a review of the Nodes decides, and shows it to the autoscaler.

use std::collections::BTreeMap;

use crate::fleet::machines::Entries;
use crate::fleet::replace::{Need, Successors, decide};
use crate::fleet::{Entry, Fleet, Key, Review, Stage, View, Workload};
use crate::model::{MachineName, MemberId};

impl Fleet {
    pub fn review_nodes(&mut self) -> Review {
        let view = self.view();
        if !view.is_active() || view.has_backlog() || !self.leadership.is_led_by_autoscaler() {
            return Review::default();
        }
        let nodes = view
            .cluster
            .nodes()
            .map(|node| (&node.reference, &node.state));
        let mut decided = decide(view, &Vec::from_iter(nodes));
        (self.replacements).take_review(&mut decided, &self.machines, &mut self.cx);
        for (old, need) in decided.needs {
            match need {
                Need::Order(member, name) => self.order_successor(old, &member, name),
                Need::Read => {
                    self.replacements.note_read(old, &mut self.cx);
                    self.machines.set_needs_read(old, true);
                }
            }
        }
        let is_unwanted = |entry: &Entry| {
            let mut rows = self.replacements.iter();
            entry.is_successor_order() && !rows.any(|(_, it)| it.successor() == Some(&entry.name))
        };
        for key in self.machines.unsettled().keys_where(is_unwanted) {
            self.machines.withdraw(key, &mut self.cx);
        }
        decided.review
    }

    pub fn note_workload(&mut self, node: String, workload: Workload) {
        self.replacements.note_workload(node, workload, self.cx.now);
    }

    pub fn note_refused_patch(&mut self, node: String) {
        self.replacements.note_refused_patch(node, self.cx.now);
    }

    pub fn note_review_problem(&mut self, problem: Option<String>) {
        self.replacements.set_problem(problem);
    }

    pub fn end_reviews(&mut self) {
        self.replacements.forget();
    }

    fn order_successor(&mut self, old: Key, id: &MemberId, name: MachineName) {
        let machine = self.machines.get(old).and_then(Entry::machine);
        let Some((member, machine)) = self.groups.member(id).zip(machine) else {
            return;
        };
        let (current, now) = (self.nodes.current(), self.cx.now);
        let order = Entry::successor(member, name, machine.reference(), current, now);
        let key = self.machines.insert(order);
        self.groups.note_batch(id, &[key], &self.machines, now);
        self.replacements.note_order(old);
    }

    /// Moves machines to and from the retiring members, and works out the holds. Sizes and bounds
    /// have to change together, so this belongs inside a Refresh.
    pub(super) fn publish_replacements(&mut self) {
        let is_current = self.replacements.is_current(self.cx.now);
        let rows = self.replacements.iter();
        let draining = rows.filter(|(_, row)| is_current && row.is_draining());
        self.machines
            .set_retiring(draining.map(|(key, _)| key).collect());
        self.replacements.begin_loop(successors(self.view()));
    }
}

/// While the Nodes cannot be read, as just after a start, the marks alone decide for a while.
fn successors(view: View) -> Successors {
    let (mut successors, is_current) = (
        Successors::default(),
        view.replacements.is_current(view.now),
    );
    let rows = || view.replacements.iter().filter(|_| is_current);
    let awaited =
        BTreeMap::from_iter(rows().filter_map(|(old, row)| Some((row.successor()?, old))));
    for group in view.groups.iter() {
        let Some(policy) = &group.spec.replace else {
            continue;
        };
        let longest = view
            .provision_time_of(&group.spec)
            .saturating_add(policy.drain_timeout);
        for (key, entry) in view.entries_in(group).filter(|(_, it)| it.is_live()) {
            let mut marked = view.machines.replaced_by(entry);
            let marked = marked.find(|(_, old)| old.is_live() && old.group == entry.group);
            let old = awaited.get(&entry.name).copied();
            let old = old
                .or(marked.map(|(old, _)| old))
                .and_then(|it| view.machines.get(it));
            let Some((old, (member, machine))) =
                old.zip(entry.member.as_ref().zip(entry.machine()))
            else {
                continue;
            };
            let is_held = match is_current {
                true => awaited.contains_key(&entry.name),
                false => machine.age(view.calendar) < longest,
            };
            // One that is given up on and never joins has to be removed before any healthy machine.
            let is_dud =
                is_current && !view.replacements.is_ready(key) && entry.stage() != Stage::Stopped;
            successors.held.extend(is_held.then_some(key));
            if (is_held || is_dud) && old.is_live() && !old.is_retiring {
                (successors.surplus.entry(member.clone()).or_default()).insert(key);
            }
        }
    }
    successors
}
