//! Finds which machine is the successor of which.
//!
//! A machine can be a successor only if its label in the cloud says that it was bought for a
//! replacement, so no Node can claim an ordinary machine. Several old machines may name the same
//! successor, and a step may name none.

use std::collections::BTreeMap;

use super::snapshot::Worker;
use super::{Group, Machine, Progress};

pub struct Links<'a> {
    /// The successors, by their own name.
    by_name: BTreeMap<&'a str, &'a Machine<'a>>,
    /// The successors, by the value of their label `davit/replaces`.
    by_old_machine: BTreeMap<&'a str, Vec<&'a Machine<'a>>>,
    /// The live machines that such a label refers to, by the label's value.
    old_machines: BTreeMap<&'a str, &'a Machine<'a>>,
}

impl<'a> Links<'a> {
    pub fn of(group: &'a Group<'a>) -> Self {
        let mut by_name = BTreeMap::<&str, &Machine>::new();
        let mut by_old_machine = BTreeMap::<&str, Vec<&Machine>>::new();
        for machine in &group.machines {
            let Some(reference) = machine.replaces else {
                continue;
            };
            by_old_machine.entry(reference).or_default().push(machine);

            // The name of a refused order is used again, so a live machine wins over a dead one.
            let known = by_name.entry(machine.name).or_insert(machine);
            if !known.is_live() {
                *known = machine;
            }
        }

        let mut old_machines = BTreeMap::new();
        for machine in group.live_machines() {
            for reference in references(machine) {
                if by_old_machine.contains_key(reference) {
                    old_machines.insert(reference, machine);
                }
            }
        }
        Self {
            by_name,
            by_old_machine,
            old_machines,
        }
    }

    /// The successor that a step names, in whatever stage.
    pub fn successor_in(&self, progress: &Progress) -> Option<&'a Machine<'a>> {
        let name: &str = progress.successor.as_ref()?;
        self.by_name.get(name).copied()
    }

    pub fn live_successor_in(&self, progress: &Progress) -> Option<&'a Machine<'a>> {
        self.successor_in(progress).filter(|new| new.is_live())
    }

    /// Every machine that was bought to replace `old`, whether or not the stored step names it.
    pub fn bought_for(&self, old: &Worker<'a>) -> impl Iterator<Item = &'a Machine<'a>> {
        references(old.machine)
            .filter_map(|reference| self.by_old_machine.get(reference))
            .flatten()
            .copied()
    }

    /// The live machine that `new` was bought to replace.
    pub fn predecessor_of(&self, new: &Machine) -> Option<&'a Machine<'a>> {
        let reference: &str = new.replaces?;
        self.old_machines.get(reference).copied()
    }
}

/// The values by which a label can refer to the machine: its name, or its id if the name is not a
/// valid label value.
fn references<'a>(machine: &Machine<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    let name: &str = machine.name;
    let id = machine.facts.map(|facts| &*facts.id);
    std::iter::once(name).chain(id)
}
