//! Keeps the members of a group with requirements in line with the cloud's catalogue.

use std::collections::BTreeMap;

use super::{GroupState, Groups, Member};
use crate::fleet::{Context, EventKind, Notice, Subject};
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

    /// Stores a selection, and reports the problems and notices that the last one did not have.
    fn set_selection(&mut self, selection: Selection, cx: &mut Context) {
        let old_problems = self.problems();
        let old_notices = self.notices();
        self.selection = Some(selection);

        for problem in self.problems() {
            if !old_problems.contains(&problem) {
                let error = CloudError::new(Class::Invalid, problem);
                cx.emit(Subject::of_group(&self.spec), EventKind::Unresolved(error));
            }
        }

        for text in self.notices() {
            if !old_notices.contains(&text) {
                let notice = Notice::Catalogue(text);
                cx.emit(Subject::of_group(&self.spec), EventKind::Notice(notice));
            }
        }
    }
}

impl Groups {
    /// Cuts one cloud's new selections, so that all groups together stay within the limit on
    /// members. If a selection of another cloud has to be cut as a result, it is added to `selections`.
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

    /// Gives a group the members of a new selection. Returns whether a member that has machines has
    /// just gone missing from the catalogue.
    ///
    /// No id changes here. A new member waits for the next Refresh to be published. A member that
    /// is no longer selected is retired: it stays for as long as it has machines, and only shrinks.
    pub fn apply_selection(
        &mut self,
        name: &str,
        mut selection: Selection,
        has_machines: impl Fn(&MemberId) -> bool,
        cx: &mut Context,
    ) -> bool {
        let Some(group) = self.groups.get_mut(name) else {
            return false;
        };

        let mut selected_ids = Vec::new();
        for pair in std::mem::take(&mut selection.pairs) {
            let new_member = || Member::new(pair.member.clone(), &group.spec, None);
            let member = self
                .members
                .entry(pair.member.clone())
                .or_insert_with(new_member);
            if member.spec.name != group.spec.name {
                let other = &member.spec.name;
                let reason = format!("group {other} has a member of the same id; rename a group");
                selection.leave_out(Text::from(pair.machine_type), reason);
                continue;
            }

            member.pair = Some(pair.clone());
            member.is_ruled_out = false;
            selected_ids.push(pair.member.clone());
            selection.pairs.push(pair);
        }

        let old_ids = std::mem::replace(&mut group.members, selected_ids);
        let mut has_lost_one = false;
        for id in old_ids {
            if group.members.contains(&id) {
                continue;
            }
            let Some(member) = self.members.get_mut(&id) else {
                continue;
            };

            let offer = member.offer.clone().unwrap_or_default();
            member.is_ruled_out = selection.rules_out(&offer.machine_type.name);

            // A type that is missing from a partial catalogue may still be on sale.
            let is_dropped = member.is_ruled_out || !selection.is_partial();
            if is_dropped && member.pair.is_some() {
                member.pair = None;
                member.recompute();
                has_lost_one |= !member.is_ruled_out && has_machines(&id);
            }
            group.members.push(id);
        }

        group.set_selection(selection, cx);
        has_lost_one
    }
}

/// The pairs that a group has until its next look-up: the configured ones, or else those of its old
/// members that meet its requirements.
pub fn first_pairs(
    spec: &Group,
    old_group: Option<&GroupState>,
    old_members: &BTreeMap<MemberId, Member>,
) -> Vec<Pair> {
    let Some(requirements) = &spec.requirements else {
        return spec.pairs.clone();
    };
    let Some(old_group) = old_group else {
        return Vec::new();
    };

    let mut pairs = Vec::new();
    for id in &old_group.members {
        let member = old_members.get(id).filter(|member| member.pair.is_some());
        let Some(offer) = member.and_then(|member| member.offer.as_ref()) else {
            continue;
        };

        let machine_type = &offer.machine_type.name;
        let location = &offer.location.name;
        let candidate = Candidate {
            machine_type: offer.machine_type.clone(),
            location: location.clone(),
            shape: offer.shape.clone(),
        };

        if requirements.lists(&offer.location) && requirements.are_met_by(&candidate) {
            pairs.push(Pair {
                member: names::member_id(&spec.name, machine_type, location).into(),
                machine_type: machine_type.to_string(),
                location: location.to_string(),
            });
        }
    }
    pairs
}
