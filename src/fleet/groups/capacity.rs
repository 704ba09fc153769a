//! Corrects the templates by the capacities that real Nodes report.

use std::collections::BTreeMap;

use super::{Groups, Member};
use crate::model::{CloudName, Machine, Quantity, Text};

/// The smallest capacities that real Nodes have reported. They outlast the Nodes and the groups.
#[derive(Default)]
pub struct ObservedCapacity(BTreeMap<Hardware, BTreeMap<String, Quantity>>);

/// What decides a machine's capacity. Some types leave their size to the group, so it counts too.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Hardware {
    cloud: CloudName,
    machine_type: Text,
    image: Option<Text>,
    memory_bytes: u64,
    disk_bytes: u64,
}

/// What a Node reports. Zero stands for a figure that it lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    pub memory: Quantity,
    pub disk: Quantity,
}

impl Hardware {
    fn of(member: &Member) -> Option<Self> {
        let offer = member.offer.as_ref()?;
        let shape = offer.shape.as_ref()?;
        Some(Self {
            cloud: member.spec.cloud.clone(),
            machine_type: offer.machine_type.id.clone(),
            image: offer.image.as_ref().map(|image| image.id.clone()),
            memory_bytes: shape.memory_bytes,
            disk_bytes: shape.disk_bytes,
        })
    }
}

impl ObservedCapacity {
    /// Notes a Node's capacity, if its machine is just what its member would order now.
    pub fn note(&mut self, member: &Member, machine: &Machine, capacity: Capacity) {
        let Some(hardware) = Hardware::of(member) else {
            return;
        };
        // An image that is not known is no drift, but no ground to learn from either.
        let same_image =
            member.spec.pool || machine.image.is_some() && hardware.image == machine.image;
        let same_type = hardware.machine_type == machine.machine_type.id;
        if !same_image || !same_type || !member.drift_of(machine).is_empty() {
            return;
        }
        for (resource, seen, nominal) in [
            ("memory", capacity.memory, hardware.memory_bytes),
            ("ephemeral-storage", capacity.disk, hardware.disk_bytes),
        ] {
            // More than the nominal size comes from a disk that other groups' machines may lack.
            let seen = seen.min(Quantity::units(nominal));
            if seen > Quantity::ZERO {
                let known = self.0.entry(hardware.clone()).or_default();
                let least = known.entry(resource.to_owned()).or_insert(seen);
                *least = seen.min(*least);
            }
        }
    }
}

impl Groups {
    /// Bases every template on what has been observed of its hardware, or else on the estimate.
    pub fn apply_observed_capacity(&mut self, observed: &ObservedCapacity) {
        for member in self.members.values_mut() {
            let known = Hardware::of(member).and_then(|it| observed.0.get(&it).cloned());
            let known = known.unwrap_or_default();
            if member.observed != known {
                member.observed = known;
                member.derive();
            }
        }
    }
}
