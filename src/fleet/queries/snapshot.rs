//! Describes the fleet and the cluster in the terms of the replacement planner.

use std::collections::BTreeMap;

use super::View;
use crate::fleet::nodes::Identified;
use crate::fleet::{Entry, GroupState, Key, Member, Node, Stage};
use crate::model::{Class, Options};
use crate::replace::{self, OtherNode, Snapshot};

impl<'a> View<'a> {
    pub fn snapshot(self) -> Snapshot<'a> {
        let mut nodes = BTreeMap::new();
        let mut other_nodes = Vec::new();

        for node in self.cluster.nodes() {
            let may_be_ours = match self.identify(&node.reference) {
                Identified::Entry { key, .. } => {
                    let entry = self.machines.get(key);
                    if entry.is_some_and(|entry| entry.member.is_some() || !entry.is_live()) {
                        nodes.insert(key, node);
                        continue;
                    }
                    true
                }
                Identified::Contested(_) => true,
                Identified::Unmatched | Identified::Foreign => false,
            };
            let node = node_snapshot(node);
            other_nodes.push(OtherNode { node, may_be_ours });
        }

        let groups = self
            .groups
            .iter()
            .map(|group| self.group_snapshot(group, &nodes))
            .collect();

        Snapshot {
            now: self.calendar,
            cluster: self.cluster.model(),
            rules: self.cluster.rules,
            groups,
            other_nodes,
            budget_left: self.cluster_budget_left(),
            restarts: self.replacements.restarts(),
            memory: self.replacements.memory(),
        }
    }

    pub(in crate::fleet) fn group_snapshot(
        self,
        group: &'a GroupState,
        nodes: &BTreeMap<Key, &'a Node>,
    ) -> replace::Group<'a> {
        let mut members = Vec::new();
        let mut machines = Vec::new();
        let mut billed = 0;

        for member in self.groups.members_of(group) {
            for (key, entry) in self.machines.of_member(&member.id) {
                let node = nodes.get(&key).copied();
                machines.extend(self.machine_snapshot(key, entry, members.len(), node));
            }
            billed += self.machines.counts(&member.id).billed();
            members.push(self.member_snapshot(member));
        }

        let remaining = self.remaining(group);
        let (min_size, _) = self.groups.limits_of(group);
        let flags = self.groups.default_options();
        let unneeded_time = group.spec.options.unneeded_time.or(flags.unneeded_time);

        replace::Group {
            spec: &group.spec,
            is_current: self.clouds.is_current(&group.spec.cloud),
            is_cloud_failing: self.clouds.is_failing(&group.spec.cloud),
            provision_time: group.spec.provision_time(),
            unneeded_time: unneeded_time.unwrap_or(Options::UNNEEDED_TIME),
            is_paused: self.pause_of(&group.spec.name).is_some(),
            min_size,
            live: self.live_in(group),
            billed,
            allowance: group.allowance(self.machines, self.now),
            budget_left: remaining.hourly,
            limits_left: remaining.limits,
            members,
            machines,
        }
    }

    fn member_snapshot(self, member: &'a Member) -> replace::Member<'a> {
        // The planner itself decides which locations are cut off, and may test one with a machine.
        let unavailable = self
            .groups
            .unavailability_in_cloud(member, self.clouds, self.now);
        let has_failed_order = unavailable.is_some_and(|cause| {
            cause.was_refused && matches!(cause.class, Class::Invalid | Class::Failed)
        });

        replace::Member {
            id: &member.id,
            launch_config: member.launch_config(),
            template: &member.template,
            hourly: member.whole_price(),
            unavailable: unavailable.map(|cause| cause.message),
            has_failed_order,
        }
    }

    fn machine_snapshot(
        self,
        key: Key,
        entry: &'a Entry,
        member: usize,
        node: Option<&'a Node>,
    ) -> Option<replace::Machine<'a>> {
        let stage = match entry.stage() {
            Stage::Failed => return None,
            Stage::Ordered => replace::Stage::Ordered,
            Stage::Withdrawn => replace::Stage::Withdrawn,
            Stage::Running if entry.absence().is_none() => replace::Stage::Running,
            Stage::Creating | Stage::Running => replace::Stage::Unsettled,
            Stage::Stopped => replace::Stage::Stopped,
            Stage::Deleting | Stage::Broken | Stage::Vanishing => replace::Stage::Leaving,
            Stage::Gone => replace::Stage::Gone,
        };

        let local_volume =
            node.and_then(|node| self.local_volume_on(entry, &node.spec.name, Some(node)));
        let is_patch_refused = node.is_some_and(|node| {
            self.replacements
                .is_patch_refused(&node.spec.name, self.now)
        });

        Some(replace::Machine {
            key,
            name: &entry.name,
            stage,
            member,
            facts: entry.machine(),
            replaces: entry.replaces(),
            node: node.map(node_snapshot),
            has_had_node: entry.node.sighting.is_some(),
            is_released: entry.is_released(),
            is_held: self.held_until(entry).is_some(),
            local_volume,
            read: self.replacements.read_of(key, entry, self.now),
            is_patch_refused,
        })
    }
}

fn node_snapshot(node: &Node) -> replace::Node<'_> {
    replace::Node {
        spec: &node.spec,
        state: &node.state,
        capacity: &node.capacity,
    }
}
