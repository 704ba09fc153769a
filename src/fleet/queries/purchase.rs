//! Describes the fleet and the cluster in the terms of a purchase.

use std::collections::BTreeMap;

use super::View;
use crate::fleet::{Entry, GroupState, Kind, Member, Stage};
use crate::model::{MemberId, Options, Strategy};
use crate::purchase::{Allowance, Basket, Offer, Proposals, Question, Situation};
use crate::scheduling::Node;

impl<'a> View<'a> {
    /// Returns `None` if davit does not know enough about the cluster to choose a basket.
    pub fn purchase_question(self, proposals: &Proposals) -> Option<Question> {
        if !self.cluster.is_current(&Kind::FOR_PURCHASES) {
            return None;
        }

        let mut by_group = BTreeMap::<_, Vec<&Member>>::new();
        for (id, _) in &proposals.options {
            let member = self.groups.published(id)?;
            by_group.entry(&member.spec.name).or_default().push(member);
        }

        let mut offers = Vec::new();
        let mut allowances = Vec::new();
        for (name, proposed) in by_group {
            let group = self.groups.get(name)?;
            offers.extend(self.offers_of(group, allowances.len(), &proposed));
            allowances.push(self.allowance_of(group));
        }

        let situation = Situation {
            cluster: self.cluster.model(),
            rules: self.cluster.rules,
            offers,
            allowances,
            cluster_hourly: self.cluster_budget_left(),
            is_settled: self.is_settled(),
        };
        situation.question(proposals)
    }

    /// The proposed member of the basket to order first. That is the smallest, because the first
    /// machine to join fills up with whatever pods there are.
    pub fn first_to_order(self, basket: &Basket, proposals: &Proposals) -> Option<MemberId> {
        let ids = proposals.options.iter().map(|(id, _)| id);
        let members = ids
            .filter(|id| basket.contains_key(*id))
            .filter_map(|id| self.groups.member(id));
        let first = members.min_by(|one, other| one.by_price(other))?;
        Some(first.id.clone())
    }

    /// Whether every unschedulable pod has been tried on every machine that has been ordered.
    pub(in crate::fleet) fn is_settled(self) -> bool {
        let mut states = self.cluster.nodes().map(|node| &node.state);
        !self.awaits_machines()
            && !states.any(|state| state.is_joining(Options::PROVISION_TIME, self.calendar))
    }

    /// Whether some order has yet to become a Ready Node.
    pub(in crate::fleet) fn awaits_machines(self) -> bool {
        let is_coming = |entry: &Entry| {
            let is_on_its_way =
                |member: &Member| entry.is_on_its_way(member.spec.provision_time(), self.now);
            entry.stage() == Stage::Ordered || self.member_of(entry).is_some_and(is_on_its_way)
        };

        let mut states = self.cluster.nodes().map(|node| &node.state);
        self.machines.iter().any(|(_, entry)| is_coming(entry))
            || states.any(|state| state.is_starting(Options::PROVISION_TIME, self.calendar))
    }

    /// The group's members that a basket may hold. The proposed ones are in tier zero, and those that
    /// may stand in for them are in later tiers.
    fn offers_of(self, group: &'a GroupState, index: usize, proposed: &[&Member]) -> Vec<Offer> {
        let tiers = proposed.iter().map(|member| self.groups.tier_of(member));
        let proposed_tier = tiers.min().unwrap_or(0);

        let mut offers = Vec::new();
        for member in self.groups.members_of(group) {
            let (Some(offer), Some(size)) = (&member.offer, member.template.size()) else {
                continue;
            };
            if self.unavailability(member).is_some() {
                continue;
            }

            let mut tier = 0;
            if !proposed.iter().any(|other| other.id == member.id) {
                let may_stand_in = group.spec.strategy == Strategy::Cheapest
                    && offer.available != Some(false)
                    && member.template.gpu.is_none()
                    && !self.purchases.is_passed_over(&member.id);
                if !may_stand_in {
                    continue;
                }
                let tiers_behind = self.groups.tier_of(member).saturating_sub(proposed_tier);
                tier = tiers_behind.max(1);
            }

            offers.push(Offer {
                member: member.id.clone(),
                group: index,
                location: offer.location.id.clone(),
                tier,
                hourly: member.hourly(),
                size,
                node: Node::of_template(&member.template),
            });
        }
        offers
    }

    fn allowance_of(self, group: &'a GroupState) -> Allowance {
        let mut capacity = BTreeMap::new();
        for member in self.groups.members_of(group) {
            if let Some(location) = member.location()
                && let Some(size) = member.template.size()
            {
                let count = f64::from(self.machines.counts(&member.id).live);
                *capacity.entry(location.clone()).or_default() += size.capacity() * count;
            }
        }

        let remaining = self.remaining(group);
        Allowance {
            machines: self.remaining_capacity_of(group),
            hourly: remaining.hourly,
            limits: remaining.limits,
            capacity,
        }
    }
}
