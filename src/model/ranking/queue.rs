//! Splits members of equal precedence into tiers, without comparing every member with every other.
//!
//! A member is in the next tier unless a member of better value beats it. Among members of one size,
//! the cheapest beats everything that the others beat, except within their own groups. A member is
//! therefore compared with one member of each size and with its own group. It is only compared again
//! once the member that beat it has been ranked.

use std::collections::{BTreeMap, BTreeSet};

use super::{Contender, Resources, WIDEST_TIER};
use crate::model::{MemberId, Strategy};

pub struct Queue<'a> {
    /// Sorted with members of unknown size first, then by category, then by cost. Every position in
    /// this module is an index into this list.
    entries: Vec<Entry<'a>>,
    /// The members that may enter the next tier. An ordered group has only its next member here.
    in_line: BTreeSet<usize>,
    size_count: usize,
}

struct Entry<'a> {
    contender: &'a Contender,
    /// The same number for all members of one size.
    size_number: usize,
    next_in_ordered_group: Option<usize>,
    beaten_by: Option<usize>,
    is_ranked: bool,
}

impl<'a> Queue<'a> {
    /// The members of each group must be in the group's configured order.
    pub fn new(contenders: &[&'a Contender]) -> Self {
        let class_of = |contender: &Contender| (contender.size.is_some(), contender.category());
        let mut sorted: Vec<_> = contenders.iter().copied().enumerate().collect();
        sorted.sort_by(|(_, left), (_, right)| {
            let by_class = class_of(left).cmp(&class_of(right));
            by_class.then_with(|| left.cost().total_cmp(&right.cost()))
        });

        let mut entries = Vec::new();
        let mut positions_as_given = vec![0; contenders.len()];
        let mut size_numbers = BTreeMap::new();
        for (given_at, contender) in sorted {
            let size = contender.size.map(Resources::to_bits);
            let unused_number = size_numbers.len();
            positions_as_given[given_at] = entries.len();
            entries.push(Entry {
                contender,
                size_number: *size_numbers.entry(size).or_insert(unused_number),
                next_in_ordered_group: None,
                beaten_by: None,
                is_ranked: false,
            });
        }

        let mut in_line = BTreeSet::new();
        let mut last_of_group = BTreeMap::new();
        for position in positions_as_given {
            let contender = entries[position].contender;
            if contender.strategy == Strategy::Ordered
                && let Some(previous) = last_of_group.insert(contender.group, position)
            {
                entries[previous].next_in_ordered_group = Some(position);
            } else {
                in_line.insert(position);
            }
        }

        Self {
            entries,
            in_line,
            size_count: size_numbers.len(),
        }
    }

    /// Removes and returns the next tier, or `None` once every member is ranked.
    pub fn take_tier(&mut self) -> Option<BTreeSet<MemberId>> {
        let mut tier = BTreeSet::new();
        for position in self.unbeaten() {
            let entry = &mut self.entries[position];
            entry.is_ranked = true;
            tier.insert(entry.contender.id.clone());
            self.in_line.remove(&position);
            self.in_line.extend(entry.next_in_ordered_group);
        }
        (!tier.is_empty()).then_some(tier)
    }

    /// The positions of the members in line that no other member in line beats.
    fn unbeaten(&mut self) -> Vec<usize> {
        let mut unbeaten = Vec::new();
        let mut best_value = None;
        let mut is_size_seen = vec![false; self.size_count];
        let mut cheapest_of_each_size = Vec::new();
        let mut seen_by_group: BTreeMap<usize, Vec<usize>> = BTreeMap::new();

        for &position in &self.in_line {
            let Entry {
                contender,
                size_number,
                beaten_by,
                ..
            } = self.entries[position];

            // A member of unknown size cannot be ordered, and must not hold back the rest of its group.
            if contender.size.is_none() {
                unbeaten.push(position);
                continue;
            }

            // The entries are sorted, so once one is out of the tier's reach, all later ones are too.
            let best = *best_value.get_or_insert(contender);
            if contender.category() != best.category()
                || best.cost() * WIDEST_TIER < contender.cost()
            {
                break;
            }

            let own_group = seen_by_group.entry(contender.group).or_default();
            if beaten_by.is_none_or(|winner| self.entries[winner].is_ranked) {
                // Searching backwards finds a winner of worse value. It stays in line for longer,
                // which puts off the next comparison.
                let rivals = own_group.iter().chain(&cheapest_of_each_size).copied();
                let beats = |rival: &usize| self.entries[*rival].contender.beats(contender);
                let winner = rivals.rev().find(beats);
                self.entries[position].beaten_by = winner;
                if winner.is_none() {
                    unbeaten.push(position);
                }
            }

            own_group.push(position);
            if !is_size_seen[size_number] {
                is_size_seen[size_number] = true;
                cheapest_of_each_size.push(position);
            }
        }
        unbeaten
    }
}
