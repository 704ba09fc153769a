//! Predicts the Node that a successor will become.
//!
//! A member's template underestimates resources, and has only the labels from the config and the
//! cloud. The old Node supplies what is certain to be the same on the new one. A label that someone
//! has set by hand is not certain, so it is left out.

use super::Member;
use super::snapshot::Worker;
use super::successor::is_in_same_location;
use crate::model::{Breakdown, Quantity};
use crate::scheduling::{self, HOSTNAME_LABEL, Resources};

/// No real Node can have this name.
const NAME: &str = "(successor)";

/// The cloud controller manager and CSI drivers set labels by location whose keys contain these.
const LOCATION_KEY_PARTS: [&str; 3] = ["topology.", "failure-domain.", "/location"];
const OS_LABEL: &str = "kubernetes.io/os";

pub fn node_of(member: &Member, old: &Worker) -> scheduling::Node {
    let mut labels = Vec::<(&str, &str)>::new();

    let keeps_location = is_in_same_location(old, member);
    for (key, value) in old.node.spec.labels.iter() {
        // Some topology labels name the Node itself, and so differ on the successor.
        let is_location_label = LOCATION_KEY_PARTS.iter().any(|part| key.contains(part))
            && *value != old.node.spec.name;

        if **key == *OS_LABEL || (is_location_label && keeps_location) {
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

fn allocatable(member: &Member, old: &Worker) -> Resources {
    let old_allocatable = &old.node.spec.allocatable;
    let mut amounts = Vec::<(&str, Quantity)>::new();

    // A device plugin finds the same devices on the same machine type, so extended resources stay.
    if let Some(offer) = member.launch_config.offer
        && offer.machine_type.id == old.facts.machine_type.id
    {
        for (name, amount) in old_allocatable.iter() {
            if name.contains('/') {
                amounts.push((name, *amount));
            }
        }
    }

    for (name, breakdown) in &member.template.resources {
        let old_capacity = old.node.capacity.get(name);
        let old_reserved = old_capacity.minus(old_allocatable.get(name));
        amounts.push((name, estimate(breakdown, old_capacity, old_reserved)));
    }

    amounts.into_iter().collect()
}

/// Estimates how much of one resource will be allocatable. Static pods are not subtracted, because
/// the scheduling model places them like any other pod.
fn estimate(breakdown: &Breakdown, old_capacity: Quantity, old_reserved: Quantity) -> Quantity {
    let reserved_for = |purposes: &[&str]| {
        breakdown
            .reserves
            .iter()
            .filter(|(purpose, _)| purposes.contains(purpose))
            .fold(Quantity::ZERO, |sum, (_, amount)| sum.plus(*amount))
    };

    let configured = reserved_for(&["kubeReserved", "systemReserved", "hugePages"]);
    let from_template = breakdown
        .capacity
        .minus(configured)
        .minus(reserved_for(&["evictionHard"]));
    if old_capacity > breakdown.nominal {
        return from_template;
    }

    // A type that is at least as large gets at least the old Node's capacity. Otherwise the pods of
    // a full Node would not fit the template of its own type.
    let from_old_node = old_capacity.minus(old_reserved.max(configured));
    from_template.max(from_old_node)
}
