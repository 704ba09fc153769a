//! Shares out a group's minimum among its members, spread evenly over its locations.

use super::{Remaining, View};
use crate::fleet::{GroupState, Member};

/// What one location has, and the most that it can be given.
#[derive(Clone, Copy)]
struct Level {
    has: u32,
    capacity: u32,
}

impl<'a> View<'a> {
    /// The minimum of each of the group's `members`, in the same order.
    pub(super) fn minimums(
        self,
        group: &'a GroupState,
        members: &[&'a Member],
        is_all_unavailable: bool,
    ) -> Vec<u32> {
        let mut minimums = vec![0; members.len()];
        let (min_size, _) = self.groups.limits_of(group);
        if min_size == 0 {
            return minimums;
        }

        let locations = by_location(members, group.spec.spreads_minimum(min_size));
        let sizes: Vec<u32> = members.iter().map(|member| self.size_of(member)).collect();
        let joined: Vec<u32> = members
            .iter()
            .zip(&sizes)
            .map(|(member, size)| member.joined.min(*size))
            .collect();

        // The autoscaler removes nothing from a member at its minimum, not even a machine that never
        // joined. The minimum therefore goes first to the machines with a Node, except for
        // successors that have not yet taken the place of an old machine.
        assign(min_size, &joined, &locations, &mut minimums);
        assign(min_size, &sizes, &locations, &mut minimums);

        let shortfall = self.shortfall_of(group);
        if shortfall == 0 {
            return minimums;
        }

        // In each location, one member buys that location's share of the missing machines.
        let remaining = self.remaining(group);
        let mut buyers = Vec::new();
        let mut levels = Vec::new();
        for location in &locations {
            let candidates = location.iter().map(|index| members[*index]);
            let buyer = self.buyer_among(candidates, remaining, is_all_unavailable);

            levels.push(Level {
                has: location.iter().map(|index| sizes[*index]).sum(),
                capacity: buyer.map_or(0, |member| remaining.buys(member).min(shortfall)),
            });
            buyers.push(buyer);
        }

        // The locations draw on one spend cap, so together they get no more than one of them could.
        let total = levels.iter().map(|level| level.capacity).max().unwrap_or(0);
        for (buyer, share) in buyers.into_iter().zip(fill_evenly(total, &levels)) {
            if let Some(buyer) = buyer
                && let Some(index) = members.iter().position(|member| member.id == buyer.id)
            {
                minimums[index] += share;
            }
        }
        minimums
    }

    /// The member that is to make up for a shortfall. If the whole group is unavailable, one member
    /// still reports the shortfall, so that the autoscaler reports the failure.
    fn buyer_among(
        self,
        mut members: impl Iterator<Item = &'a Member>,
        remaining: Remaining,
        is_all_unavailable: bool,
    ) -> Option<&'a Member> {
        if is_all_unavailable {
            return members.find(|member| !member.withholds_failures);
        }
        self.best_of(members.filter(|member| self.can_buy(member, remaining)))
    }

    /// How many machines the group lacks for its minimum, as far as that is certain.
    fn shortfall_of(self, group: &GroupState) -> u32 {
        if !self.clouds.is_synced(&group.spec.cloud) || self.may_be_paused(&group.spec.name) {
            return 0;
        }

        let counts = group.members.iter().map(|id| self.machines.counts(id));
        let machines: u32 = counts
            .map(|counts| counts.live + counts.successor_orders)
            .sum();
        let orphans = self.nodes.orphans_of(&group.spec.name);

        let (min_size, _) = self.groups.limits_of(group);
        min_size.saturating_sub(machines + orphans)
    }
}

/// The indexes of the members in each location. Without a spread, all locations count as one.
fn by_location(members: &[&Member], is_spread: bool) -> Vec<Vec<usize>> {
    let mut locations = Vec::<Vec<usize>>::new();

    for (index, member) in members.iter().enumerate() {
        let is_beside =
            |other: &usize| !is_spread || members[*other].location() == member.location();
        let same_location = locations
            .iter_mut()
            .find(|others| others.first().is_some_and(is_beside));

        match same_location {
            Some(others) => others.push(index),
            None => locations.push(vec![index]),
        }
    }
    locations
}

/// Raises the members' minimums until they add up to `total`, each to at most its entry in `caps`.
fn assign(total: u32, caps: &[u32], locations: &[Vec<usize>], minimums: &mut [u32]) {
    let mut levels = Vec::new();
    for location in locations {
        let sum = |of: &[u32]| location.iter().map(|index| of[*index]).sum::<u32>();
        levels.push(Level {
            has: sum(minimums),
            capacity: sum(caps) - sum(minimums),
        });
    }

    let unassigned = total - minimums.iter().sum::<u32>();
    for (location, mut share) in locations.iter().zip(fill_evenly(unassigned, &levels)) {
        for &index in location {
            let part = share.min(caps[index] - minimums[index]);
            minimums[index] += part;
            share -= part;
        }
    }
}

/// Shares out up to `amount`, always to the level that has the least. The earlier ones win a tie.
fn fill_evenly(amount: u32, levels: &[Level]) -> Vec<u32> {
    let share_at =
        |height: u32, level: &Level| height.saturating_sub(level.has).min(level.capacity);
    let needed_for = |height| -> u32 { levels.iter().map(|level| share_at(height, level)).sum() };

    // A binary search finds the greatest height to which `amount` can fill every level.
    let highest = levels.iter().map(|level| level.has + level.capacity).max();
    let mut height = 0;
    let mut too_high = highest.unwrap_or(0) + 1;
    while height + 1 < too_high {
        let middle = height.midpoint(too_high);
        if needed_for(middle) <= amount {
            height = middle;
        } else {
            too_high = middle;
        }
    }

    // What is left over raises the earliest levels by one more.
    let mut left = amount - needed_for(height);
    let mut shares = Vec::new();
    for level in levels {
        let share = share_at(height, level);
        let extra = (share_at(height + 1, level) - share).min(left);
        left -= extra;
        shares.push(share + extra);
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_emptiest_locations_are_filled_first_and_none_beyond_its_capacity() {
        let fill = |amount, levels: &[(u32, u32)]| {
            let levels = levels
                .iter()
                .map(|&(has, capacity)| Level { has, capacity });
            fill_evenly(amount, &Vec::from_iter(levels))
        };

        assert_eq!(fill(4, &[(0, 9), (0, 9), (0, 9)]), [2, 1, 1]);
        assert_eq!(fill(4, &[(3, 9), (0, 9), (0, 9)]), [0, 2, 2]);
        assert_eq!(fill(6, &[(0, 1), (0, 0), (2, 9)]), [1, 0, 5]);
        assert_eq!(fill(9, &[(0, 1), (0, 2)]), [1, 2]);
        assert_eq!(fill(0, &[(0, 1)]), [0]);
    }
}
