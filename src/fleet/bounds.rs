//! How the members of a group share its minimum and maximum.

use tokio::time::Instant;

use super::Fleet;
use super::entry::Entry;
use super::layout::{GroupState, Member};
use crate::model::Text;

/// A member as the autoscaler sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupView {
    pub id: Text,
    pub min_size: u32,
    pub max_size: u32,
}

impl Fleet {
    /// Every published member.
    pub fn node_groups(&mut self, now: Instant) -> Vec<GroupView> {
        let groups = self.order.iter().filter_map(|name| self.groups.get(name));
        let mut views: Vec<GroupView> = groups.flat_map(|group| self.views(group, now)).collect();
        views.retain(|view| self.promise(view));
        views
    }

    pub(super) fn node_group(&mut self, id: &str, now: Instant) -> Option<GroupView> {
        let group = self.groups.get(&self.published(id)?.spec.name)?;
        let view = self
            .views(group, now)
            .into_iter()
            .find(|view| *view.id == *id)?;
        self.promise(&view).then_some(view)
    }

    /// Notes a maximum as reported, if the member is published at all.
    fn promise(&mut self, view: &GroupView) -> bool {
        let member = self
            .members
            .get_mut(&view.id)
            .filter(|member| member.published);
        member
            .map(|member| member.promised_max = member.promised_max.max(view.max_size))
            .is_some()
    }

    /// One view for each member, in order.
    pub(super) fn views(&self, group: &GroupState, now: Instant) -> Vec<GroupView> {
        let room = self.room_in(group, now);
        let closed: Vec<_> = self
            .members_of(group)
            .map(|m| self.closed(m, now))
            .collect();
        let first_open = closed.iter().position(Option::is_none);
        // A failed order would make the autoscaler write off the machines that a member awaits.
        let may_fail = |member: &Member| !member.withholds_failures;
        let fills_shortfall = first_open.or(self.members_of(group).position(may_fail));
        let (min_size, _) = self.limits_of(group);
        let mut unassigned = min_size.min(self.live_in(group));
        // The autoscaler removes nothing from a member at its minimum, not even a machine that never
        // joined. The minimum therefore goes to the machines with a Node first.
        let joined = |member: &Member| member.joined.min(self.store.counts(&member.id).live);
        let mut for_joined = unassigned.min(self.members_of(group).map(joined).sum());
        unassigned -= for_joined;
        let mut views = Vec::with_capacity(closed.len());
        for (index, (member, closed)) in self.members_of(group).zip(closed).enumerate() {
            let size = self.store.counts(&member.id).live;
            let first_share = joined(member).min(for_joined);
            let second_share = (size - first_share).min(unassigned);
            (for_joined, unassigned) = (for_joined - first_share, unassigned - second_share);
            let mut min_size = first_share + second_share;
            if Some(index) == fills_shortfall {
                min_size += self.shortfall_of(group);
            }
            // With nowhere else to go, a refused member keeps its room, so that the autoscaler
            // reports a failure and not a full group.
            let has_room = closed
                .is_none_or(|closed| closed.refused && first_open.is_none() && may_fail(member));
            views.push(GroupView {
                id: member.id.clone(),
                min_size,
                max_size: min_size.max(size + if has_room { room } else { 0 }),
            });
        }
        views
    }

    /// How many machines the group lacks for its minimum, as far as that is certain.
    fn shortfall_of(&self, group: &GroupState) -> u32 {
        let held = self.live_in(group) + self.strangers.orphans_of(&group.spec.name);
        let cloud = self.clouds.get(&group.spec.cloud);
        match cloud.is_some_and(|cloud| cloud.is_listed_after(self.duty.activated_at)) {
            true => self.limits_of(group).0.saturating_sub(held),
            false => 0,
        }
    }

    /// Works out once in each loop what would take too long for each of its calls.
    pub(super) fn review_members(&mut self, now: Instant) {
        let current_loop = self.duty.current_loop;
        let has_node =
            |entry: &Entry| entry.state.is_live() && entry.node_in(current_loop).is_some();
        let review = |member: &Member| {
            let mut joined = 0;
            if member.spec.min_size > 0 {
                let entries = self.store.of_member(&member.id);
                joined = entries.map(|(_, entry)| u32::from(has_node(entry))).sum();
            }
            let withholds = member.withholds_failures && self.awaits_machines(&member.id, now);
            (joined, withholds)
        };
        let reviews: Vec<_> = self.members.values().map(review).collect();
        for (member, review) in self.members.values_mut().zip(reviews) {
            (member.joined, member.withholds_failures) = review;
        }
        for name in self.clouds.keys().cloned().collect::<Vec<_>>() {
            self.review_project(&name);
        }
    }

    /// The minimum and the maximum.
    pub(super) fn limits_of(&self, group: &GroupState) -> (u32, u32) {
        let of_cloud = self
            .members_of(group)
            .next()
            .and_then(|member| member.offer.as_ref()?.bounds);
        of_cloud.unwrap_or((group.spec.min_size, group.spec.max_size))
    }

    pub(super) fn live_in(&self, group: &GroupState) -> u32 {
        group
            .members
            .iter()
            .map(|id| self.store.counts(id).live)
            .sum()
    }

    /// How many more machines the group may order.
    pub(super) fn room_in(&self, group: &GroupState, now: Instant) -> u32 {
        let counts = group.members.iter().map(|id| self.store.counts(id));
        let held: u32 = counts.map(|counts| counts.live + counts.uncertain).sum();
        let held = held + self.strangers.orphans_of(&group.spec.name);
        let room = self.limits_of(group).1.saturating_sub(held);
        room.min(
            group
                .joins
                .allowance(&self.store, group.spec.provision_time(), now),
        )
    }
}
