//! Turns a config into groups and members, and finds the member that each machine belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{GroupState, Groups, JoinFailures, Member, selection};
use crate::fleet::{Clouds, Layout};
use crate::model::{CloudName, Group, Machine, MemberId, Offer, Pair, names};

impl GroupState {
    /// A group under a new config. `old` is the same group under the previous one.
    fn new(spec: Arc<Group>, pairs: Vec<Pair>, old: Option<&Self>) -> Self {
        Self {
            spec,
            members: pairs.into_iter().map(|pair| pair.member).collect(),
            is_resizing: old.is_some_and(|old| old.is_resizing),
            raised_min_size: 0,
            selection: None,
            join_failures: JoinFailures::default(),
            is_published: old.is_some_and(|old| old.is_published),
        }
    }

    /// Removes this group's member for a type and location from `members`, and returns it.
    fn take_member(&self, pair: &Pair, members: &mut BTreeMap<MemberId, Member>) -> Option<Member> {
        let is_for_pair = |id: &&MemberId| {
            let member = members.get(*id);
            member.is_some_and(|member| member.spec.name == self.spec.name && member.is_for(pair))
        };

        // A reload seldom changes an id, so trying the same id first usually saves the search.
        let mut ids = std::iter::once(&pair.member).chain(&self.members);
        let id = ids.find(is_for_pair)?;
        members.remove(id)
    }
}

impl Groups {
    /// Takes a config's groups. Returns the new id of each member that stays, by its old id.
    pub fn configure(&mut self, layout: Layout, clouds: &Clouds) -> BTreeMap<MemberId, MemberId> {
        let specs = layout.groups;
        self.max_hourly_cost = layout.max_hourly_cost;
        self.order = specs.iter().map(|spec| spec.name.clone()).collect();

        let listed_ids: BTreeSet<MemberId> = specs
            .iter()
            .flat_map(|spec| &spec.pairs)
            .map(|pair| pair.member.clone())
            .collect();
        let mut old_groups = std::mem::take(&mut self.groups);
        let mut old_members = std::mem::take(&mut self.members);
        let mut new_ids = BTreeMap::new();

        for spec in specs {
            spec.provision_time_flag
                .set(self.default_options.provision_time);

            // A group that has moved to another cloud starts afresh.
            let old_group = old_groups
                .remove(&spec.name)
                .filter(|old| *clouds.current_name(&old.spec.cloud) == spec.cloud);

            let mut pairs = selection::first_pairs(&spec, old_group.as_ref(), &old_members);
            if spec.requirements.is_some() {
                pairs.retain(|pair| {
                    !listed_ids.contains(&pair.member) && !self.members.contains_key(&pair.member)
                });
            }

            for pair in &pairs {
                let mut member = Member::new(pair.member.clone(), &spec, Some(pair.clone()));
                if let Some(old_group) = &old_group
                    && let Some(old_member) = old_group.take_member(pair, &mut old_members)
                {
                    new_ids.insert(old_member.id.clone(), member.id.clone());
                    member = member.inherit_from(old_member);
                }
                member.recompute();
                self.members.insert(member.id.clone(), member);
            }

            let group = GroupState::new(spec, pairs, old_group.as_ref());
            self.groups.insert(group.spec.name.clone(), group);
        }

        self.index_stems();
        self.totals.set(None);
        new_ids
    }

    fn index_stems(&mut self) {
        self.by_stem.clear();
        for group in self.groups.values().filter(|group| !group.spec.pool) {
            for name in group.spec.names() {
                let entry = self.by_stem.entry(names::stem(name));
                entry.or_insert_with(|| group.spec.name.clone());
            }
        }
    }

    /// Finds a machine's member. If its type and location are not configured, it gets a retired
    /// member, which is added if need be. Returns `None` if its group is not configured in `cloud`.
    pub fn assign(&mut self, cloud: &CloudName, machine: &Machine) -> Option<MemberId> {
        let group = self.groups.get_mut(&machine.group)?;
        if group.spec.cloud != *cloud {
            return None;
        }

        if let Some(id) = group.spec.member_of(machine)
            && group.members.contains(&id)
        {
            return Some(id);
        }

        let mut members = group.members.iter().filter_map(|id| self.members.get(id));
        if let Some(member) = members.find(|member| member.is_retired_pair_of(machine)) {
            return Some(member.id.clone());
        }

        let member = retired_member(group, machine, &self.members);
        let id = member.id.clone();
        group.members.push(id.clone());
        self.members.insert(id.clone(), member);
        Some(id)
    }
}

/// A member for a machine's type and location, under an id that none of `members` has.
fn retired_member(
    group: &GroupState,
    machine: &Machine,
    members: &BTreeMap<MemberId, Member>,
) -> Member {
    let machine_type = &*machine.machine_type;
    let location = &*machine.location;

    let mut id = names::member_id(&machine.group, &machine_type.name, &location.name);
    while members.contains_key(id.as_str()) {
        id.push_str("-old");
    }

    let mut member = Member::new(id.into(), &group.spec, None);
    member.offer = Some(Arc::new(Offer {
        machine_type: machine_type.clone(),
        location: location.clone(),
        hourly: machine.hourly,
        ..Offer::default()
    }));
    if let Some(selection) = &group.selection {
        member.is_ruled_out = selection.rules_out(&machine_type.name);
    }

    member.recompute();
    member
}
