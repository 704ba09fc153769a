//! Which machine is whose successor.
//!
//! Only a machine that the cloud shows as bought for a replacement can be one, so no Node can claim
//! an ordinary machine. Several old machines may name the same successor, and a step may name none.

use std::collections::BTreeMap;

use super::snapshot::Host;
use super::{Group, Machine, Progress};

pub struct Links<'a> {
    by_name: BTreeMap<&'a str, &'a Machine<'a>>,
    /// By the reference in their label `davit/replaces`.
    by_old_machine: BTreeMap<&'a str, Vec<&'a Machine<'a>>>,
    /// The live machines that such a label names, by that reference.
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

            // The name of a refused order is used again.
            let known = by_name.entry(machine.name).or_insert(machine);
            if !known.is_live() {
                *known = machine;
            }
        }

        let mut old_machines = BTreeMap::new();
        for machine in group.machines.iter().filter(|machine| machine.is_live()) {
            for reference in references(machine).filter(|name| by_old_machine.contains_key(name)) {
                old_machines.insert(reference, machine);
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

    /// Every machine that was bought for this one, whether or not its Node still tells of it.
    pub fn bought_for(&self, old: &Host<'a>) -> impl Iterator<Item = &'a Machine<'a>> {
        let lists = references(old.machine).filter_map(|name| self.by_old_machine.get(name));
        lists.flatten().copied()
    }

    /// The live machine that this one was bought for.
    pub fn predecessor_of(&self, new: &Machine) -> Option<&'a Machine<'a>> {
        let reference: &str = new.replaces?;
        self.old_machines.get(reference).copied()
    }
}

/// A label holds a machine's name, or its id if the name is no label value.
fn references<'a>(machine: &Machine<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    let name: &str = machine.name;
    let id = machine.facts.map(|facts| &*facts.id);
    std::iter::once(name).chain(id)
}
