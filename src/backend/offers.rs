//! What a cloud has for its groups, and what it says of its stock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::{
    Class, Group, GroupName, MemberId, Offer, Pair, Selection, Text, member_allowance,
};

#[derive(Debug, Default)]
pub struct Offers {
    /// One for each pair of each group.
    pub members: BTreeMap<MemberId, Offer>,
    /// One for each group that has requirements.
    pub selections: BTreeMap<GroupName, Selection>,
}

#[derive(Debug, Default)]
pub struct Stock {
    /// [`Offer::available`] by the names of type and location.
    pub available: BTreeMap<(Text, Text), bool>,
    /// Types have come or gone since the last `resolve`.
    pub has_other_types: bool,
}

impl Offers {
    pub fn pairs_of<'a>(&'a self, group: &'a Group) -> &'a [Pair] {
        let selection = self.selections.get(&group.name);
        selection.map_or(&group.pairs, |it| &it.pairs)
    }

    /// Applies the limit on the members of all groups, as the fleet does, to every cloud's offers.
    pub fn limit_members<'a>(groups: &[Arc<Group>], clouds: impl Iterator<Item = &'a mut Self>) {
        let listed = groups.iter().map(|group| group.pairs.len()).sum();
        let selections = Vec::from_iter(clouds.flat_map(|offers| offers.selections.values_mut()));
        let matched = Vec::from_iter(selections.iter().map(|selection| selection.matched()));

        let allowance = member_allowance(listed, &matched);
        for selection in selections {
            selection.limit_to(allowance);
        }
    }

    /// Keeps a selection whose pairs have their offers. Nobody has asked for a particular one of its
    /// types, so one that cannot be ordered where others can is left out, and is no fault.
    pub fn add_selection(&mut self, group: &GroupName, mut selection: Selection) {
        let problem = |pair: &Pair| self.members.get(&pair.member)?.problem.clone();
        let sound = selection.pairs.iter().filter(|it| problem(it).is_none());
        let locations: BTreeSet<String> = sound.map(|it| it.location.clone()).collect();
        for pair in std::mem::take(&mut selection.pairs) {
            let problem = self
                .members
                .get(&pair.member)
                .and_then(|it| it.problem.clone());
            match problem.filter(|it| it.class == Class::Invalid) {
                Some(problem) if locations.contains(&pair.location) => {
                    self.members.remove(&pair.member);
                    selection.leave_out(pair.machine_type.into(), problem.message);
                }
                _ => selection.pairs.push(pair),
            }
        }
        self.selections.insert(group.clone(), selection);
    }
}
