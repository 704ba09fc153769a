//! What the fleet learns from the cluster, and what it can say of the cluster's Nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::entry::{Entry, State};
use super::layout::Member;
use super::nodes::Identified;
use super::report::drift;
use super::{Fleet, NodeRef};
use crate::model::{Claim, Quantity, Text};
use crate::status::Drift;

/// The smallest capacities that real Nodes have reported. They outlast the Nodes and the groups.
#[derive(Default)]
pub struct Lessons(BTreeMap<Make, BTreeMap<String, Quantity>>);

/// What decides a machine's capacity. Some types leave their size to the group, so it counts too.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Make {
    cloud: Text,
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

/// How a machine compares with what its group would order now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub drift: Vec<Drift>,
    pub fallback: bool,
}

/// How far an order has come on its way into the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// A machine exists or may yet come to, and has no Node.
    Awaited,
    /// Its Node was first seen then.
    Joined(Instant),
    /// Its machine is gone or going.
    Ended,
    /// It was refused, cancelled or dropped.
    Unfilled,
}

impl Make {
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

impl Fleet {
    /// Notes a Node's capacity, if its machine is just what its member would order now.
    pub fn study(&self, node: &NodeRef, capacity: Capacity, lessons: &mut Lessons) {
        let Some(make) = self.entry_of(node).and_then(|entry| self.make_of(entry)) else {
            return;
        };
        for (resource, seen, nominal) in [
            ("memory", capacity.memory, make.memory_bytes),
            ("ephemeral-storage", capacity.disk, make.disk_bytes),
        ] {
            // More than the nominal size comes from a disk that other groups' machines may lack.
            let seen = seen.min(Quantity::units(nominal));
            if seen > Quantity::ZERO {
                let known = lessons.0.entry(make.clone()).or_default();
                let least = known.entry(resource.to_owned()).or_insert(seen);
                *least = seen.min(*least);
            }
        }
    }

    /// Bases every template on the lessons for its make, or else on the estimate.
    pub fn teach(&mut self, lessons: &Lessons) {
        let nothing = BTreeMap::new();
        for member in self.members.values_mut() {
            let lesson = Make::of(member).and_then(|make| lessons.0.get(&make));
            let lesson = lesson.unwrap_or(&nothing);
            if member.learned != *lesson {
                member.learned.clone_from(lesson);
                member.derive();
            }
        }
    }

    /// Undoes [`Fleet::set_kubernetes_version`].
    pub fn forget_kubernetes_version(&mut self, now: Instant) {
        if self.kubernetes_version.take().is_some() {
            for cloud in self.clouds.values_mut() {
                cloud.lookup.request(now);
            }
        }
    }

    /// By the name of each Node that the autoscaler has shown.
    pub fn standings(&self) -> BTreeMap<Text, Standing> {
        let standing = |(_, entry): (_, &Entry)| {
            Some((entry.node.as_ref()?.name.clone(), self.standing(entry)?))
        };
        self.store.iter().filter_map(standing).collect()
    }

    /// `None` if the Node is not on a live machine of ours, or if nothing can be told yet.
    pub fn standing_of(&self, node: &NodeRef) -> Option<Standing> {
        self.standing(self.entry_of(node)?)
    }

    pub fn fate_of(&self, machine: &str) -> Fate {
        let mut fate = Fate::Unfilled;
        for (_, entry) in self.store.with_name(machine) {
            if entry.state.is_live() || entry.state == State::Withdrawn {
                let node = entry.node.as_ref();
                return node.map_or(Fate::Awaited, |node| Fate::Joined(node.first_seen));
            }
            if entry.machine.is_some() {
                fate = Fate::Ended;
            }
        }
        fate
    }

    /// The machines that another process may have made a join token for, each with the time of its
    /// creation and its group's provision time.
    pub fn inherited_joiners(&self) -> impl Iterator<Item = (&Text, Timestamp, Duration)> {
        let members = self.members.values();
        let members = members.filter(|member| member.spec.user_data.needs_credentials());
        members.flat_map(|member| {
            self.store.of_member(&member.id).filter_map(|(_, entry)| {
                let machine = entry.machine.as_ref()?;
                let joiner = (&entry.name, machine.created, member.spec.provision_time());
                (entry.ordered.is_none() && !machine.adopted).then_some(joiner)
            })
        })
    }

    /// Whether a Node that has the name of a deleted machine's Node was on that very machine.
    pub fn was_on(&self, node: &NodeRef, cloud: &str, id: &str) -> bool {
        let mut claims_an_id = false;
        for (name, state) in &self.clouds {
            match (state.info.dialect.claim)(&node.provider_id) {
                Claim::Machine(claimed) if **name == *cloud && claimed == id => {
                    return self.entry_of(node).is_none();
                }
                claim => claims_an_id |= claim != Claim::Nothing,
            }
        }
        let is_contested = matches!(self.identify(node), Identified::Contested(_));
        !claims_an_id && !is_contested && self.entry_of(node).is_none()
    }

    /// The live machine that a Node is on.
    fn entry_of(&self, node: &NodeRef) -> Option<&Entry> {
        let Identified::Entry { key, .. } = self.identify(node) else {
            return None;
        };
        self.store.get(key).filter(|entry| entry.state.is_live())
    }

    fn make_of(&self, entry: &Entry) -> Option<Make> {
        let member = self.members.get(entry.member.as_ref()?)?;
        let (make, machine) = (Make::of(member)?, entry.machine.as_ref()?);
        // An image that is not known is no drift, but no ground to learn from either.
        let same_image = member.spec.pool || make.image.is_some() && make.image == machine.image;
        let same_type = make.machine_type == machine.machine_type.id;
        (same_image && same_type && drift(entry, member).is_empty()).then_some(make)
    }

    fn standing(&self, entry: &Entry) -> Option<Standing> {
        if !entry.state.is_live() || entry.machine.is_none() {
            return None;
        }
        let Some(member) = entry.member.as_ref().and_then(|id| self.members.get(id)) else {
            return Some(Standing::default());
        };
        let is_configured = member.pair.is_some();
        // Without an image to compare with, a drifted machine would seem to have mended.
        let has_image = member.offer.as_ref()?.image.is_some();
        let preferred = member.spec.pairs.first()?;
        (has_image || member.spec.pool || !is_configured).then(|| Standing {
            drift: drift(entry, member),
            fallback: is_configured && preferred.member != member.id,
        })
    }
}
