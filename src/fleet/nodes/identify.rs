//! Tells which machine a Node is on, by the id in its providerID or else by its name.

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
    /// The autoscaler made it up for an instance that has no Node.
    pub fake: bool,
}

pub enum Identified {
    Entry {
        key: Key,
        by_id: bool,
    },
    /// It may be one of these, but nothing settles it.
    Contested(Vec<Key>),
    /// It says nothing of which machine it is on.
    Unmatched,
    /// It names a machine that is not ours.
    Nobody,
}

impl NodeRef {
    /// For a Node that the autoscaler made up for a simulation: the member's id, and suffixes after
    /// dashes. Such a Node may carry a real Node's providerID.
    pub fn simulated(&self) -> Option<&str> {
        self.name.strip_prefix(SIMULATED_PREFIX)
    }

    /// The member and the machine name in a placeholder's id.
    pub fn placeholder(&self) -> Option<(&str, &str)> {
        (self.provider_id.strip_prefix(PLACEHOLDER_SCHEME)?).split_once('/')
    }
}

pub fn placeholder_id(member: &str, machine: &str) -> String {
    format!("{PLACEHOLDER_SCHEME}{member}/{machine}")
}

pub fn identify(node: &NodeRef, machines: &Machines, clouds: &Clouds, current: Loop) -> Identified {
    let found = |key, by_id| Identified::Entry { key, by_id };
    if let Some((_, name)) = node.placeholder() {
        // A failed placeholder shares its name with what is left of the order.
        let best = (machines.with_name(name)).max_by_key(|(_, it)| it.stage() == Stage::Failed);
        return best.map_or(Identified::Nobody, |(key, _)| found(key, false));
    }
    let (mut claims_an_id, mut by_id) = (false, Vec::new());
    for (name, claim) in clouds.claims(&node.provider_id) {
        claims_an_id |= claim != Claim::Nothing;
        if let Claim::Machine(id) = claim {
            by_id.extend(machines.with_id(&id).keys_where(|it| it.cloud == *name));
        }
    }
    // A fake Node's name is the id that it was listed under, in whatever form.
    let tail = node.provider_id.rsplit('/').next().unwrap_or_default();
    if node.fake && !claims_an_id {
        by_id.extend(machines.with_id(tail).map(|(key, _)| key));
    }
    if let [key] = by_id[..] {
        return found(key, true);
    }
    let mut by_name = named(machines, if node.fake { tail } else { &node.name });
    if !by_id.is_empty() {
        by_name.retain(|key| by_id.contains(key));
        return match by_name[..] {
            [key] => found(key, true),
            _ => Identified::Contested(by_id),
        };
    }
    let may_go_by_name = |entry: &Entry| {
        let has_better =
            (entry.node_in(current)).is_some_and(|it| it.by_id && *it.name != node.name);
        // While the reply to a create is lost, the Node knows the machine's id before we do.
        (!claims_an_id || entry.machine().is_none()) && (node.fake || !has_better)
    };
    match by_name[..] {
        [] if claims_an_id => Identified::Nobody,
        [] => Identified::Unmatched,
        [key] if machines.get(key).is_some_and(may_go_by_name) => found(key, false),
        _ => Identified::Contested(by_name),
    }
}

/// The machines and orders with a Node's name, which may have a domain after it. Those that are gone
/// count only if there is no other.
fn named(machines: &Machines, name: &str) -> Vec<Key> {
    let host = name.split('.').next().unwrap_or_default();
    for is_gone in [false, true] {
        for name in [name, host] {
            let keys = (machines.with_name(name)).keys_where(|it| {
                it.stage() != Stage::Failed && is_gone == (it.stage() == Stage::Gone)
            });
            if !keys.is_empty() {
                return keys;
            }
        }
    }
    Vec::new()
}
