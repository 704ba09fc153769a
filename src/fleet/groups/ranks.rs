//! Keeps the ranking of all members, and each member's place in it.

use std::collections::BTreeMap;

use super::{GroupState, Groups, Member};
use crate::fleet::{Context, EventKind, Subject};
use crate::model::{Contender, MemberId, Offer, Ranking, Strategy};

pub struct Ranks {
    /// What the ranking was computed from.
    contenders: Vec<Contender>,
    ranking: Ranking,
    tiers: BTreeMap<MemberId, Tiers>,
}

/// A member's place in the ranking. The best tier is zero.
#[derive(Clone, Copy)]
struct Tiers {
    current: usize,
    /// The tier that the member would have with everything in stock and no machine bought.
    baseline: usize,
}

impl Tiers {
    const UNRANKED: Self = Self {
        current: usize::MAX,
        baseline: usize::MAX,
    };
}

impl Ranks {
    fn new(contenders: Vec<Contender>) -> Self {
        let ranking = Ranking::of(&contenders);

        let baseline_contenders: Vec<_> = contenders.iter().map(Contender::baseline).collect();
        let baseline_ranking = Ranking::of(&baseline_contenders);
        let baseline_tiers: BTreeMap<_, _> = baseline_ranking.tiers().collect();

        let mut tiers = BTreeMap::new();
        for (id, current) in ranking.tiers() {
            if let Some(&baseline) = baseline_tiers.get(id) {
                tiers.insert(id.clone(), Tiers { current, baseline });
            }
        }

        Self {
            contenders,
            ranking,
            tiers,
        }
    }
}

impl Groups {
    /// Returns `None` until every cloud has answered its first look-up, or has failed to.
    pub fn ranking(&self) -> Option<&Ranking> {
        Some(&self.ranks.as_ref()?.ranking)
    }

    /// The member's tier, counted from zero. A member that is not ranked comes last.
    pub fn tier_of(&self, member: &Member) -> usize {
        self.tiers_of(member).current
    }

    fn tiers_of(&self, member: &Member) -> Tiers {
        let ranks = self.ranks.as_ref();
        let tiers = ranks.and_then(|ranks| ranks.tiers.get(&member.id));
        tiers.copied().unwrap_or(Tiers::UNRANKED)
    }

    /// If the member is a fallback, the member that would have been bought in its place.
    pub fn preferred_to(&self, member: &Member) -> Option<&Member> {
        // A retired member, which has no pair, is not a fallback.
        member.pair.as_ref()?;

        let group = self.get(&member.spec.name)?;
        let mut members = self.members_of(group);
        if member.spec.strategy == Strategy::Ordered {
            return members.next().filter(|first| first.id != member.id);
        }

        let tier = self.tiers_of(member).baseline;
        members.find(|other| {
            self.tiers_of(other).baseline < tier && other.template.is_as_large_as(&member.template)
        })
    }

    /// Brings the ranking up to date. `bills` has each group's hourly spend, in configured order.
    pub fn rank(&mut self, bills: &[f64], cx: &mut Context) {
        let contenders = self.contenders(bills);
        if let Some(ranks) = &self.ranks
            && ranks.contenders == contenders
        {
            return;
        }

        let ranks = Ranks::new(contenders);
        if self.ranking() != Some(&ranks.ranking) {
            cx.emit(Subject::default(), EventKind::Reranked);
        }
        self.ranks = Some(ranks);
        self.sort_by_value();
    }

    fn contenders(&self, bills: &[f64]) -> Vec<Contender> {
        let unknown_offer = Offer::default();

        let mut contenders = Vec::new();
        for (index, (group, bill)) in self.in_configured_order().zip(bills).enumerate() {
            for member in self.members_of(group) {
                if member.pair.is_some() {
                    let offer = member.offer.as_deref().unwrap_or(&unknown_offer);
                    let contender = Contender::new(&member.id, (index, &group.spec), offer, *bill);
                    contenders.push(contender);
                }
            }
        }
        contenders
    }

    /// Puts the best members of each `cheapest` group first.
    ///
    /// The autoscaler considers members in the order of the list, and may run out of time. The
    /// minimum is also assigned in this order, so that it keeps the cheapest machines.
    fn sort_by_value(&mut self) {
        let sorted: Vec<_> = self
            .iter()
            .filter(|group| group.spec.strategy == Strategy::Cheapest)
            .map(|group| (group.spec.name.clone(), self.ids_by_value(group)))
            .collect();

        for (name, ids) in sorted {
            if let Some(group) = self.groups.get_mut(&name) {
                group.members = ids;
            }
        }
    }

    /// The group's members by tier, and within a tier by price.
    fn ids_by_value(&self, group: &GroupState) -> Vec<MemberId> {
        let mut members: Vec<_> = self.members_of(group).collect();
        members.sort_by(|one, other| one.by_price(other));
        members.sort_by_cached_key(|member| self.tiers_of(member).baseline);
        members.iter().map(|member| member.id.clone()).collect()
    }
}
