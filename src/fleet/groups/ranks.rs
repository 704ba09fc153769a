//! Keeps the ranking of all members, and each member's place in it.

use std::collections::BTreeMap;

use super::{Groups, Member};
use crate::fleet::{Context, EventKind, Subject};
use crate::model::{Contender, MemberId, Offer, Ranking, Strategy};

pub struct Ranks {
    contenders: Vec<Contender>,
    ranking: Ranking,
    /// Each member's tier now, and what it would be with everything in stock and no machine bought.
    tiers: BTreeMap<MemberId, (usize, usize)>,
}

impl Groups {
    /// `None` until the clouds have first been asked.
    pub fn ranking(&self) -> Option<&Ranking> {
        Some(&self.ranks.as_ref()?.ranking)
    }

    /// From zero. A member that is not ranked comes last.
    pub fn tier_of(&self, member: &Member) -> usize {
        self.tiers_of(member).0
    }

    fn tiers_of(&self, member: &Member) -> (usize, usize) {
        let tiers = self.ranks.as_ref().and_then(|it| it.tiers.get(&member.id));
        tiers.copied().unwrap_or((usize::MAX, usize::MAX))
    }

    /// The member that would have been bought in its place, if this one is a fallback.
    pub fn preferred_to(&self, member: &Member) -> Option<&Member> {
        member.pair.as_ref()?;
        let mut members = self.members_of(self.get(&member.spec.name)?);
        if member.spec.strategy == Strategy::Ordered {
            return members.next().filter(|first| first.id != member.id);
        }
        let tier = self.tiers_of(member).1;
        members.find(|other| {
            self.tiers_of(other).1 < tier && other.template.is_as_large_as(&member.template)
        })
    }

    /// `bills` has what each group's machines cost an hour, in configured order.
    pub fn rank(&mut self, bills: &[f64], cx: &mut Context) {
        let (unknown, mut contenders) = (Offer::default(), Vec::new());
        for (index, (group, bill)) in self.in_configured_order().zip(bills).enumerate() {
            for member in self.members_of(group).filter(|it| it.pair.is_some()) {
                let offer = member.offer.as_deref().unwrap_or(&unknown);
                contenders.push(Contender::new(
                    &member.id,
                    (index, &group.spec),
                    offer,
                    *bill,
                ));
            }
        }
        if (self.ranks.as_ref()).is_some_and(|it| it.contenders == contenders) {
            return;
        }
        let ranking = Ranking::of(&contenders);
        if self.ranking() != Some(&ranking) {
            cx.tell(Subject::default(), EventKind::Reranked);
        }
        let at_rest = Ranking::of(&Vec::from_iter(contenders.iter().map(Contender::at_rest)));
        let at_rest = BTreeMap::from_iter(at_rest.tiers());
        let both = |(id, tier)| Some((MemberId::clone(id), (tier, *at_rest.get(id)?)));
        self.ranks = Some(Ranks {
            tiers: ranking.tiers().filter_map(both).collect(),
            contenders,
            ranking,
        });
        self.sort_by_value();
    }

    /// The autoscaler considers members in the order of the list, and may run out of time. The
    /// minimum is also assigned in this order, so that it keeps the cheapest machines.
    fn sort_by_value(&mut self) {
        let groups = self
            .iter()
            .filter(|it| it.spec.strategy == Strategy::Cheapest);
        let sorted = groups.map(|group| {
            let mut members = Vec::from_iter(self.members_of(group));
            members.sort_by(|a, b| a.by_price(b));
            members.sort_by_cached_key(|member| self.tiers_of(member).1);
            let ids = members.into_iter().map(|it| it.id.clone());
            (group.spec.name.clone(), ids.collect())
        });
        for (name, members) in Vec::from_iter(sorted) {
            if let Some(group) = self.groups.get_mut(&name) {
                group.members = members;
            }
        }
    }
}
