//! The Node that a successor is expected to become.
//!
//! A member's template errs small, and knows only the labels of the config and the cloud. The old
//! Node fills in what is certain to be the same. A label that someone has set by hand is not.

use super::Member;
use super::snapshot::Host;
use super::successor::is_beside;
use crate::model::{Breakdown, Quantity};
use crate::scheduling::{self, HOSTNAME_LABEL, Resources};

/// No real Node can have this name.
const NAME: &str = "(successor)";
/// The controller manager and the CSI drivers set labels with these words, by location.
const LOCATION_WORDS: [&str; 3] = ["topology.", "failure-domain.", "/location"];
const OS_LABEL: &str = "kubernetes.io/os";

pub fn node_of(member: &Member, old: &Host) -> scheduling::Node {
    let mut labels = Vec::<(&str, &str)>::new();
    for (key, value) in old.node.spec.labels.iter() {
        let is_of_location = LOCATION_WORDS.iter().any(|word| key.contains(word));
        let names_old_node = *value == old.node.spec.name;
        if **key == *OS_LABEL || is_of_location && is_beside(old, member) && !names_old_node {
            labels.push((key, value));
        }
    }
    for (key, value) in &member.template.labels {
        labels.push((key, value));
    }
    labels.push((HOSTNAME_LABEL, NAME));

    scheduling::Node {
        name: NAME.into(),
        labels: labels.into_iter().collect(),
        taints: member.template.taints.clone(),
        allocatable: allocatable(member, old),
    }
}

fn allocatable(member: &Member, old: &Host) -> Resources {
    let mut amounts = Vec::<(&str, Quantity)>::new();

    // A device plugin finds the same devices on the same type.
    let offer = member.make.offer;
    if offer.is_some_and(|offer| offer.machine_type.id == old.facts.machine_type.id) {
        let devices = old
            .node
            .spec
            .allocatable
            .iter()
            .filter(|(name, _)| name.contains('/'));
        amounts.extend(devices.map(|(name, amount)| (&**name, *amount)));
    }

    for (name, breakdown) in &member.template.resources {
        let old_capacity = old.node.capacity.get(name);
        let old_reserve = old_capacity.minus(old.node.spec.allocatable.get(name));
        amounts.push((name, estimate(breakdown, old_capacity, old_reserve)));
    }
    amounts.into_iter().collect()
}

/// Static pods are not taken off, since they are placed like any other pod.
fn estimate(breakdown: &Breakdown, old_capacity: Quantity, old_reserve: Quantity) -> Quantity {
    let reserved_for = |reasons: &[&str]| {
        let reserves = breakdown
            .reserves
            .iter()
            .filter(|(reason, _)| reasons.contains(reason));
        reserves.fold(Quantity::ZERO, |sum, (_, amount)| sum.plus(*amount))
    };
    let configured = reserved_for(&["kubeReserved", "systemReserved", "hugePages"]);
    let by_template = breakdown
        .capacity
        .minus(configured)
        .minus(reserved_for(&["evictionHard"]));

    // A full Node's pods would not fit the template of its own type.
    if old_capacity <= breakdown.nominal {
        return by_template.max(old_capacity.minus(old_reserve.max(configured)));
    }
    by_template
}
