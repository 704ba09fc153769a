//! Answers questions about the cluster's Nodes, and about the machines that are to become one.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::View;
use crate::fleet::nodes::Identified;
use crate::fleet::{Entry, Node, NodeRef, ObservedCapacity, Stage};
use crate::model::{Claim, CloudName, Drift, Group, MachineId, MachineName, Phase};

/// How a machine compares with what its group would order now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DriftStatus {
    pub drift: Vec<Drift>,
    pub fallback: bool,
}

/// How far an order has come on its way into the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OrderProgress {
    /// The machine exists or may yet be created, and has no Node.
    Awaited,
    /// The machine's Node was first seen at that time.
    Joined(Instant),
    /// The machine is gone or being deleted.
    Ended,
    /// The order was refused, cancelled or dropped.
    Unfilled,
}

/// A machine that another process may have made a join token for.
pub struct InheritedMachine {
    pub name: MachineName,
    pub created: Timestamp,
    pub provision_time: Duration,
}

/// The machine that a Node would be on, and that the fleet does not have.
pub struct MissingMachine {
    pub cloud: CloudName,
    pub name: String,
    pub id: Option<String>,
}

impl<'a> View<'a> {
    pub fn observe_capacity(self, node: &Node, observed: &mut ObservedCapacity) {
        if let Some(entry) = self.entry_of(&node.reference)
            && let Some(member) = self.member_of(entry)
            && let Some(machine) = entry.machine()
        {
            observed.note(member, machine, node);
        }
    }

    /// The group of the live machine that a Node is on.
    pub fn group_of(self, node: &NodeRef) -> Option<&'a Group> {
        let entry = self.entry_of(node)?;
        let member = self.member_of(entry)?;
        Some(&member.spec)
    }

    /// Returns `None` if the Node is not on one of davit's live machines, or if davit cannot tell yet.
    pub fn drift_status_of(self, node: &NodeRef) -> Option<DriftStatus> {
        let entry = self.entry_of(node)?;
        let machine = entry.machine()?;
        let Some(member) = self.member_of(entry) else {
            return Some(DriftStatus::default());
        };

        // Without an image to compare with, a drifted machine would seem to be up to date.
        let offer = member.offer.as_ref()?;
        let needs_image = member.pair.is_some() && !member.spec.pool;
        if needs_image && offer.image.is_none() {
            return None;
        }

        Some(DriftStatus {
            drift: member.drift_of(machine),
            fallback: self.groups.preferred_to(member).is_some(),
        })
    }

    pub fn progress_of_order(self, machine: &str) -> OrderProgress {
        let mut fate = OrderProgress::Unfilled;
        for (_, entry) in self.machines.with_name(machine) {
            if entry.is_live() || entry.stage() == Stage::Withdrawn {
                let node = entry.node.sighting.as_ref();
                return node.map_or(OrderProgress::Awaited, |node| {
                    OrderProgress::Joined(node.first_seen)
                });
            }
            if entry.machine().is_some() {
                fate = OrderProgress::Ended;
            }
        }
        fate
    }

    pub fn inherited_machines(self) -> Vec<InheritedMachine> {
        let mut joiners = Vec::new();
        for member in self.groups.members() {
            if member.spec.user_data.needs_credentials().is_none() {
                continue;
            }

            for (_, entry) in self.machines.of_member(&member.id) {
                if let Some(machine) = entry.machine()
                    && entry.ordered.is_none()
                    && !machine.adopted
                {
                    joiners.push(InheritedMachine {
                        name: entry.name.clone(),
                        created: machine.created,
                        provision_time: member.spec.provision_time(),
                    });
                }
            }
        }
        joiners
    }

    /// Whether a Node that has the name of a deleted machine's Node was on that very machine.
    pub fn was_on(self, node: &NodeRef, cloud: &CloudName, id: &MachineId) -> bool {
        let mut claims_an_id = false;
        for (name, claim) in self.clouds.claims(&node.provider_id) {
            if name == cloud && claim == Claim::Machine(id.to_string()) {
                return self.entry_of(node).is_none();
            }
            claims_an_id |= claim != Claim::Nothing;
        }

        let is_contested = matches!(self.identify(node), Identified::Contested(_));
        !claims_an_id && !is_contested && self.entry_of(node).is_none()
    }

    /// If a Node is named like a machine of a configured group but is on none, the machine that it
    /// would be on.
    pub fn missing_machine_of(self, node: &NodeRef) -> Option<MissingMachine> {
        let cloud = &self.groups.named_in(&node.name)?.spec.cloud;

        let mut claims = self.clouds.claims(&node.provider_id);
        let (_, claim) = claims.find(|(name, _)| *name == cloud)?;
        let id = match claim {
            Claim::Machine(id) => Some(id),
            Claim::Nothing => None,
            Claim::Foreign => return None,
        };

        let may_have_machine = match self.identify(node) {
            Identified::Entry { key, .. } => self.machines.stage(key) != Some(Stage::Gone),
            Identified::Contested(_) => true,
            Identified::Unmatched | Identified::Foreign => false,
        };
        if may_have_machine || self.clouds.is_another_project(cloud) {
            return None;
        }

        let host = node.name.split('.').next()?;
        Some(MissingMachine {
            cloud: cloud.clone(),
            name: host.to_owned(),
            id,
        })
    }

    /// The names of the machines that are in no pool, and have a Node or are about to.
    pub fn machines_outside_pools(self) -> Vec<MachineName> {
        let mut names = Vec::new();
        for group in self.groups.iter().filter(|group| !group.spec.pool) {
            for (_, entry) in self.entries_in(group) {
                let may_join = match entry.machine() {
                    Some(machine) => machine.phase != Phase::Stopped,
                    None => !entry.is_unsent(),
                };
                if entry.is_live() && may_join {
                    names.push(entry.name.clone());
                }
            }
        }
        names
    }

    /// The live machine that a Node is on.
    fn entry_of(self, node: &NodeRef) -> Option<&'a Entry> {
        let Identified::Entry { key, .. } = self.identify(node) else {
            return None;
        };
        self.machines.get(key).filter(|entry| entry.is_live())
    }
}
