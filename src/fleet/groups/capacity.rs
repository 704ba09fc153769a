//! Corrects the members' templates with the capacity and reserves that real Nodes report.

use std::collections::BTreeMap;

use super::{Groups, Member};
use crate::fleet::Node;
use crate::model::{Amount, CloudName, GroupName, Machine, Observed, Quantity, Text};

const STORAGE: &str = "ephemeral-storage";
/// A lower pod limit would hardly fit a Node's DaemonSets, so davit does not believe it.
const FEWEST_PODS: u64 = 16;

/// The least that real Nodes have offered to pods. It is kept when the Nodes and groups go.
#[derive(Default)]
pub struct ObservedCapacity {
    capacities: BTreeMap<Hardware, BTreeMap<String, Quantity>>,
    /// The `capacity` in these values is empty, because reserves apply to all of a group's types.
    reserves: BTreeMap<Software, Observed>,
}

/// What decides a machine's capacity. Some types leave their size to the group, so the size counts too.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Hardware {
    cloud: CloudName,
    machine_type: Text,
    image: Option<Text>,
    memory_bytes: u64,
    disk_bytes: u64,
}

/// What decides a kubelet's reserves and pod limit.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Software {
    group: GroupName,
    image: Option<Text>,
    user_data_hash: Option<Text>,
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

impl Software {
    fn of(member: &Member, hardware: &Hardware) -> Self {
        Self {
            group: member.spec.name.clone(),
            image: hardware.image.clone(),
            user_data_hash: member.launch_config().user_data_hash.cloned(),
        }
    }
}

impl ObservedCapacity {
    /// Learns from a Node, if its machine is exactly what its member would order now.
    pub fn note(&mut self, member: &Member, machine: &Machine, node: &Node) {
        let Some(hardware) = Hardware::of(member) else {
            return;
        };

        // An unknown image does not count as drift, but davit cannot learn from it either.
        let has_known_image = machine.image.is_some() && hardware.image == machine.image;
        let same_image = member.spec.pool || has_known_image;
        let same_type = hardware.machine_type == machine.machine_type.id;
        if !same_image || !same_type || !member.drift_of(machine).is_empty() {
            return;
        }

        self.note_reserves(Software::of(member, &hardware), node);
        self.note_capacity(hardware, node);
    }

    fn note_capacity(&mut self, hardware: Hardware, node: &Node) {
        let sizes = [
            ("memory", hardware.memory_bytes),
            (STORAGE, hardware.disk_bytes),
        ];
        let known = self.capacities.entry(hardware).or_default();

        for (resource, bytes) in sizes {
            // More than the nominal size comes from a disk that other groups' machines may lack.
            let nominal = Quantity::units(bytes);
            let seen = node.capacity.get(resource).min(nominal);
            if is_plausible(seen, nominal) {
                let least = known.entry(resource.to_owned()).or_insert(seen);
                *least = seen.min(*least);
            }
        }
    }

    fn note_reserves(&mut self, software: Software, node: &Node) {
        let known = self.reserves.entry(software).or_default();

        for resource in ["cpu", "memory", STORAGE] {
            let capacity = node.capacity.get(resource);
            let allocatable = node.spec.allocatable.get(resource);
            if !is_plausible(allocatable, capacity) {
                continue;
            }

            // A disk's reserve is mostly its eviction threshold, which is a share of its size.
            let held_back = capacity.minus(allocatable);
            let seen = if resource == STORAGE {
                Amount::share(held_back, capacity)
            } else {
                Amount::Fixed(held_back)
            };
            let most = known.reserved.entry(resource.to_owned()).or_insert(seen);
            if seen.of(capacity) > most.of(capacity) {
                *most = seen;
            }
        }

        let pods = node.spec.allocatable.get("pods");
        if pods >= Quantity::units(FEWEST_PODS) {
            known.max_pods = Some(known.max_pods.map_or(pods, |least| least.min(pods)));
        }
    }

    fn of(&self, member: &Member) -> Option<Observed> {
        let hardware = Hardware::of(member)?;
        let reserves = self.reserves.get(&Software::of(member, &hardware));
        Some(Observed {
            capacity: self.capacities.get(&hardware).cloned().unwrap_or_default(),
            ..reserves.cloned().unwrap_or_default()
        })
    }
}

/// A kubelet can report anything. One that reports next to nothing must not leave its group with
/// templates that no pod fits.
fn is_plausible(part: Quantity, whole: Quantity) -> bool {
    part > Quantity::ZERO && part.plus(part) >= whole
}

impl Groups {
    /// Bases every template on what has been observed, or else on the estimate.
    pub fn apply_observed_capacity(&mut self, observed: &ObservedCapacity) {
        for member in self.members.values_mut() {
            let known = observed.of(member).unwrap_or_default();
            if member.observed != known {
                member.observed = known;
                member.recompute();
            }
        }
    }
}
