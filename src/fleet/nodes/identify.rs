//! Works out which machine a Node is on, by the id in its providerID or else by its name.

use std::collections::BTreeMap;

use super::Loop;
use crate::fleet::machines::Entries;
use crate::fleet::{Clouds, Entry, Key, Machines, Stage};
use crate::model::Claim;

const PLACEHOLDER_SCHEME: &str = "davit://";
const SIMULATED_PREFIX: &str = "template-node-for-";

/// A Node as the autoscaler describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeRef {
    pub name: String,
    pub provider_id: String,
    pub labels: BTreeMap<String, String>,
    /// The autoscaler made this Node up for an instance that has none.
    pub fake: bool,
}

pub enum Identified {
    /// The Node is on this machine. `by_id` says that its providerID showed that, and not its name.
    Entry { key: Key, by_id: bool },
    /// The Node may be on one of these machines, but nothing proves it.
    Contested(Vec<Key>),
    /// Neither the Node's providerID nor its name says which machine it is on.
    Unmatched,
    /// The Node names a machine that is not davit's.
    Foreign,
}

impl NodeRef {
    /// If the autoscaler made the Node up for a simulation, returns the rest of its name: a member's
    /// id, followed by suffixes after dashes. Such a Node may carry a real Node's providerID.
    pub fn simulated(&self) -> Option<&str> {
        self.name.strip_prefix(SIMULATED_PREFIX)
    }

    /// The member and the machine name in a placeholder's id.
    pub fn placeholder(&self) -> Option<(&str, &str)> {
        let path = self.provider_id.strip_prefix(PLACEHOLDER_SCHEME)?;
        path.split_once('/')
    }
}

pub fn placeholder_id(member: &str, machine: &str) -> String {
    format!("{PLACEHOLDER_SCHEME}{member}/{machine}")
}

pub fn identify(node: &NodeRef, machines: &Machines, clouds: &Clouds, current: Loop) -> Identified {
    if let Some((_, name)) = node.placeholder() {
        return identify_placeholder(name, machines);
    }

    let mut claims_an_id = false;
    let mut by_id = Vec::new();
    for (cloud, claim) in clouds.claims(&node.provider_id) {
        claims_an_id |= claim != Claim::Nothing;
        if let Claim::Machine(id) = claim {
            let in_cloud = |entry: &Entry| entry.cloud == *cloud;
            by_id.extend(machines.with_id(&id).keys_where(in_cloud));
        }
    }

    // A fake Node carries the id that its instance was listed under, in whatever form.
    let last_segment = node.provider_id.rsplit('/').next().unwrap_or_default();
    if node.fake && !claims_an_id {
        by_id.extend(machines.with_id(last_segment).map(|(key, _)| key));
    }
    if let [key] = by_id[..] {
        return Identified::Entry { key, by_id: true };
    }

    let name = if node.fake { last_segment } else { &node.name };
    let mut by_name = entries_named(name, machines);

    // Several machines have the id, so the name has to pick one of them.
    if !by_id.is_empty() {
        by_name.retain(|key| by_id.contains(key));
        return match by_name[..] {
            [key] => Identified::Entry { key, by_id: true },
            _ => Identified::Contested(by_id),
        };
    }

    let is_match = |entry: &Entry| is_name_enough(node, entry, claims_an_id, current);
    match by_name[..] {
        [] if claims_an_id => Identified::Foreign,
        [] => Identified::Unmatched,
        [key] if machines.get(key).is_some_and(is_match) => Identified::Entry { key, by_id: false },
        _ => Identified::Contested(by_name),
    }
}

fn identify_placeholder(name: &str, machines: &Machines) -> Identified {
    // A failed placeholder shares its name with what is left of the order, and takes precedence.
    let best = machines
        .with_name(name)
        .max_by_key(|(_, entry)| entry.stage() == Stage::Failed);

    match best {
        Some((key, _)) => Identified::Entry { key, by_id: false },
        None => Identified::Foreign,
    }
}

/// Whether a Node is on the one entry that has its name, although its providerID does not say so.
fn is_name_enough(node: &NodeRef, entry: &Entry, claims_an_id: bool, current: Loop) -> bool {
    // The providerID names another machine. An order has no id to contradict it, though: while the
    // reply to a create is lost, the Node knows the machine's id before davit does.
    if claims_an_id && entry.machine().is_some() {
        return false;
    }

    let has_other_node_by_id = entry
        .node_in(current)
        .is_some_and(|sighting| sighting.by_id && *sighting.name != node.name);
    node.fake || !has_other_node_by_id
}

/// The machines and orders with a Node's name, which may have a domain after it. Machines that are
/// gone count only if there is no other.
fn entries_named(node_name: &str, machines: &Machines) -> Vec<Key> {
    let host = node_name.split('.').next().unwrap_or_default();

    for wants_gone in [false, true] {
        for name in [node_name, host] {
            let keys = machines.with_name(name).keys_where(|entry| {
                let is_gone = entry.stage() == Stage::Gone;
                entry.stage() != Stage::Failed && is_gone == wants_gone
            });
            if !keys.is_empty() {
                return keys;
            }
        }
    }
    Vec::new()
}
