//! Checks that the names and member ids of different groups do not collide.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use crate::model::names::RETIRING_SUFFIX;
use crate::model::{Group, GroupName, MemberId};
use crate::settings::Place;

/// Checks a group against the `earlier` ones, and adds its members to `group_by_member`.
pub fn check(
    group: &Group,
    earlier: &[Arc<Group>],
    group_by_member: &mut BTreeMap<MemberId, GroupName>,
    at: &Place<'_>,
) {
    // A missing name has already been reported.
    if group.name.is_empty() {
        return;
    }
    if earlier.iter().any(|other| other.name == group.name) {
        at.error(format!(
            "another group is named {:?} too; rename one",
            group.name
        ));
        return;
    }

    for other in earlier {
        check_former_names(group, other, at);
        check_retiring_suffix(group, other, at);
        check_retiring_suffix(other, group, at);
    }
    add_members(group, group_by_member, at);
}

fn check_former_names(group: &Group, other: &Group, at: &Place<'_>) {
    if let Some(name) = group.names().find(|name| other.names().contains(name)) {
        at.error(format!(
            "group {:?} also claims the machines of {name:?}; correct `formerNames`",
            other.name
        ));
    }
}

/// A group that replaces machines shows the autoscaler extra node groups whose ids have this suffix.
fn check_retiring_suffix(replacing: &Group, other: &Group, at: &Place<'_>) {
    if replacing.replace.is_some() && other.name.ends_with(RETIRING_SUFFIX) {
        at.error(format!(
            "names that end in {RETIRING_SUFFIX:?} are reserved for machines that are being \
             replaced; rename group {:?}",
            other.name
        ));
    }
}

fn add_members(group: &Group, group_by_member: &mut BTreeMap<MemberId, GroupName>, at: &Place<'_>) {
    for pair in &group.pairs {
        let id = &pair.member;
        let Some(owner) = group_by_member.insert(id.clone(), group.name.clone()) else {
            continue;
        };

        if owner == group.name {
            at.error(format!(
                "two combinations of type and location get the member id {id:?}; list each type \
                 and location once"
            ));
        } else {
            at.error(format!(
                "the member id {id:?} is also used by group {owner:?}; rename one of the groups"
            ));
        }
    }
}
