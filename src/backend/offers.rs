//! The offers that a cloud has for its groups, and its hints on which types are in stock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::{
    Class, CloudError, Group, GroupName, MemberId, Offer, Pair, Selection, Text, member_allowance,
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
        match self.selections.get(&group.name) {
            Some(selection) => &selection.pairs,
            None => &group.pairs,
        }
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

    /// Stores a group's selection. The offers of its pairs must already be in `members`.
    ///
    /// The user has not asked for any particular one of the selected types. So a type that cannot
    /// be ordered in a location where others can is left out, and is not reported as an error.
    pub fn add_selection(&mut self, group: &GroupName, mut selection: Selection) {
        let mut usable_locations = BTreeSet::new();
        for pair in &selection.pairs {
            if self.problem_of(pair).is_none() {
                usable_locations.insert(pair.location.clone());
            }
        }

        for pair in std::mem::take(&mut selection.pairs) {
            if let Some(problem) = self.problem_of(&pair)
                && problem.class == Class::Invalid
                && usable_locations.contains(&pair.location)
            {
                selection.leave_out(pair.machine_type.into(), problem.message.clone());
                self.members.remove(&pair.member);
            } else {
                selection.pairs.push(pair);
            }
        }

        self.selections.insert(group.clone(), selection);
    }

    fn problem_of(&self, pair: &Pair) -> Option<&CloudError> {
        self.members.get(&pair.member)?.problem.as_ref()
    }
}
