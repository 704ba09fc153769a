//! Keeps the members of a group with requirements in line with the cloud's catalogue.

use std::collections::BTreeMap;

use super::{GroupState, Groups, Member};
use crate::fleet::{Context, EventKind, Subject};
use crate::model::{
    Candidate, Class, CloudError, Group, GroupName, MemberId, Pair, Selection, Text,
    member_allowance, names,
};

impl GroupState {
    /// What is wrong with the group as a whole.
    pub fn problems(&self) -> Vec<String> {
        self.selection
            .iter()
            .flat_map(Selection::problems)
            .collect()
    }

    pub fn notices(&self) -> Vec<String> {
        self.selection.iter().flat_map(Selection::notices).collect()
    }
}

impl Groups {
    /// Cuts one cloud's new selections, so that all groups together stay within the limit on
    /// members. Adds those of other clouds that have to be cut further as a result.
    pub fn limit_members(&self, selections: &mut BTreeMap<GroupName, Selection>) {
        let mut listed = 0;
        let mut matched = Vec::new();
        for group in self.iter() {
            let latest = selections
                .get(&group.spec.name)
                .or(group.selection.as_ref());
            match latest {
                Some(selection) => matched.push(selection.matched()),
                None if group.spec.requirements.is_some() => matched.push(group.members.len()),
                None => listed += group.spec.pairs.len(),
            }
        }
        let allowance = member_allowance(listed, &matched);

        for group in self.iter() {
            if let Some(known) = &group.selection
                && known.pairs.len() > allowance
                && !selections.contains_key(&group.spec.name)
            {
                selections.insert(group.spec.name.clone(), known.clone());
            }
        }
        for selection in selections.values_mut() {
            selection.limit_to(allowance);
        }
    }

    /// No id changes here. A new member waits for the next Refresh to be published, and one that has
    /// lost its pair stays, and only shrinks, for as long as it has machines.
    ///
    /// Returns whether one that has machines has just gone missing from the catalogue.
    pub fn take_selection(
        &mut self,
        name: &str,
        mut selection: Selection,
        has_machines: impl Fn(&MemberId) -> bool,
        cx: &mut Context,
    ) -> bool {
        let Some(group) = self.groups.get_mut(name) else {
            return false;
        };
        let mut ids = Vec::new();
        for pair in std::mem::take(&mut selection.pairs) {
            let new = || Member::new(pair.member.clone(), &group.spec, None);
            let member = self.members.entry(pair.member.clone()).or_insert_with(new);
            if member.spec.name == group.spec.name {
                (member.pair, member.is_ruled_out) = (Some(pair.clone()), false);
                ids.push(pair.member.clone());
                selection.pairs.push(pair);
            } else {
                let other = &member.spec.name;
                let reason = format!("group {other} has a member of the same id; rename a group");
                selection.leave_out(Text::from(pair.machine_type), reason);
            }
        }
        let mut has_lost_one = false;
        for id in std::mem::replace(&mut group.members, ids) {
            let Some(member) = self
                .members
                .get_mut(&id)
                .filter(|_| !group.members.contains(&id))
            else {
                continue;
            };
            let offer = member.offer.clone().unwrap_or_default();
            member.is_ruled_out = selection.rules_out(&offer.machine_type.name);
            if (member.is_ruled_out || !selection.is_partial()) && member.pair.take().is_some() {
                has_lost_one |= !member.is_ruled_out && has_machines(&id);
                member.derive();
            }
            group.members.push(id);
        }
        let (problems, notices) = (group.problems(), group.notices());
        group.selection = Some(selection);
        let subject = || Subject::of_group(&group.spec);
        for problem in group.problems().iter().filter(|it| !problems.contains(it)) {
            let error = CloudError::new(Class::Invalid, problem);
            cx.tell(subject(), EventKind::Unresolved(error));
        }
        for notice in group
            .notices()
            .into_iter()
            .filter(|it| !notices.contains(it))
        {
            cx.tell(subject(), EventKind::Notice(notice));
        }
        has_lost_one
    }
}

/// The pairs that a group has until its next look-up: the configured ones, or else those of its old
/// members that meet its requirements.
pub fn first_pairs(
    spec: &Group,
    old: Option<&GroupState>,
    old_members: &BTreeMap<MemberId, Member>,
) -> Vec<Pair> {
    let Some(requirements) = &spec.requirements else {
        return spec.pairs.clone();
    };
    let pair_of = |id: &MemberId| {
        let member = old_members.get(id).filter(|it| it.pair.is_some())?;
        let offer = member.offer.as_ref()?;
        let (machine_type, location) = (&offer.machine_type.name, &offer.location.name);
        let candidate = Candidate {
            machine_type: offer.machine_type.clone(),
            location: location.clone(),
            shape: offer.shape.clone(),
        };
        (requirements.lists(&offer.location) && requirements.are_met_by(&candidate)).then(|| Pair {
            member: names::member_id(&spec.name, machine_type, location).into(),
            machine_type: machine_type.to_string(),
            location: location.to_string(),
        })
    };
    let ids = old.iter().flat_map(|it| &it.members);
    ids.filter_map(pair_of).collect()
}
