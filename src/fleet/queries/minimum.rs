//! How the members of a group share its minimum, which is spread evenly over its locations.

use super::View;
use crate::fleet::{GroupState, Member};

/// What one location has, and the most that it can be given.
#[derive(Clone, Copy)]
struct Level {
    has: u32,
    room: u32,
}

impl<'a> View<'a> {
    /// One for each of the group's members.
    pub(super) fn minimums(
        self,
        group: &'a GroupState,
        members: &[&'a Member],
        is_all_closed: bool,
    ) -> Vec<u32> {
        let mut minimums = vec![0; members.len()];
        let (min_size, _) = self.groups.limits_of(group);
        if min_size == 0 {
            return minimums;
        }
        let locations = by_location(members, group.spec.spreads_minimum(min_size));

        // The autoscaler removes nothing from a member at its minimum, not even a machine that never
        // joined. The minimum therefore goes to the machines with a Node first, other than to
        // successors that stand in for no machine yet.
        let sizes = Vec::from_iter(members.iter().map(|member| self.size_of(member)));
        let joined = members.iter().zip(&sizes);
        let joined = Vec::from_iter(joined.map(|(member, size)| member.joined.min(*size)));
        assign(min_size, &joined, &locations, &mut minimums);
        assign(min_size, &sizes, &locations, &mut minimums);

        let shortfall = self.shortfall_of(group);
        if shortfall == 0 {
            return minimums;
        }

        let left = self.remaining(group);
        let mut buyers = Vec::new();
        let mut levels = Vec::new();
        for location in &locations {
            let there = || location.iter().map(|index| members[*index]);
            let buyer = if is_all_closed {
                there().find(|member| !member.withholds_failures)
            } else {
                let open = there().filter(|member| self.unavailability(member).is_none());
                self.best_of(open.filter(|member| left.buys(member) > 0))
            };

            levels.push(Level {
                has: location.iter().map(|index| sizes[*index]).sum(),
                room: buyer.map_or(0, |member| left.buys(member).min(shortfall)),
            });
            buyers.push(buyer);
        }

        // The locations draw on one spend cap, so together they get no more than one of them could.
        let most = levels.iter().map(|level| level.room).max().unwrap_or(0);
        for (buyer, share) in buyers.into_iter().zip(fill_evenly(most, &levels)) {
            let is_buyer = |member: &&Member| buyer.is_some_and(|buyer| buyer.id == member.id);
            if let Some(index) = members.iter().position(is_buyer) {
                minimums[index] += share;
            }
        }
        minimums
    }

    /// How many machines the group lacks for its minimum, as far as that is certain.
    fn shortfall_of(self, group: &GroupState) -> u32 {
        if !self.clouds.is_in_step(&group.spec.cloud) || self.may_be_paused(&group.spec.name) {
            return 0;
        }

        let counts = group.members.iter().map(|id| self.machines.counts(id));
        let held: u32 = counts
            .map(|counts| counts.live + counts.successor_orders)
            .sum();
        let held = held + self.nodes.orphans_of(&group.spec.name);
        self.groups.limits_of(group).0.saturating_sub(held)
    }
}

/// The indexes of the members in each location. Without a spread, all locations count as one.
fn by_location(members: &[&Member], is_spread: bool) -> Vec<Vec<usize>> {
    let mut locations = Vec::<Vec<usize>>::new();

    for (index, member) in members.iter().enumerate() {
        let is_beside = |others: &&mut Vec<usize>| {
            !is_spread
                || others
                    .iter()
                    .take(1)
                    .any(|other| members[*other].location() == member.location())
        };
        match locations.iter_mut().find(is_beside) {
            Some(others) => others.push(index),
            None => locations.push(vec![index]),
        }
    }
    locations
}

/// Raises the members' minimums until they add up to `total`, each to at most its entry in `most`.
fn assign(total: u32, most: &[u32], locations: &[Vec<usize>], minimums: &mut [u32]) {
    let mut levels = Vec::new();
    for location in locations {
        let sum = |of: &[u32]| location.iter().map(|index| of[*index]).sum::<u32>();
        levels.push(Level {
            has: sum(minimums),
            room: sum(most) - sum(minimums),
        });
    }

    let unassigned = total - minimums.iter().sum::<u32>();
    for (location, mut share) in locations.iter().zip(fill_evenly(unassigned, &levels)) {
        for &index in location {
            let part = share.min(most[index] - minimums[index]);
            minimums[index] += part;
            share -= part;
        }
    }
}

/// Shares out up to `amount`, always to whoever has the least. The earlier ones win a tie.
fn fill_evenly(amount: u32, levels: &[Level]) -> Vec<u32> {
    let share_at = |height: u32, level: &Level| height.saturating_sub(level.has).min(level.room);
    let needed_for = |height| {
        levels
            .iter()
            .map(|level| share_at(height, level))
            .sum::<u32>()
    };

    let mut height = 0;
    let mut too_high = levels
        .iter()
        .map(|level| level.has + level.room)
        .max()
        .unwrap_or(0)
        + 1;
    while height + 1 < too_high {
        let middle = height.midpoint(too_high);
        if needed_for(middle) <= amount {
            height = middle;
        } else {
            too_high = middle;
        }
    }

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
    fn the_emptiest_locations_are_filled_first_and_none_beyond_its_room() {
        let fill = |amount, levels: &[(u32, u32)]| {
            let levels = levels.iter().map(|&(has, room)| Level { has, room });
            fill_evenly(amount, &Vec::from_iter(levels))
        };

        assert_eq!(fill(4, &[(0, 9), (0, 9), (0, 9)]), [2, 1, 1]);
        assert_eq!(fill(4, &[(3, 9), (0, 9), (0, 9)]), [0, 2, 2]);
        assert_eq!(fill(6, &[(0, 1), (0, 0), (2, 9)]), [1, 0, 5]);
        assert_eq!(fill(9, &[(0, 1), (0, 2)]), [1, 2]);
        assert_eq!(fill(0, &[(0, 1)]), [0]);
    }
}
