//! Chooses the member from which a successor is bought.

use std::time::Duration;

use super::roll::{Host, Need, Roll};
use super::{Wait, Workload};
use crate::fleet::Member;
use crate::model::{Billing, Quantity, Reason, Strategy};

const ARCH_LABEL: &str = "kubernetes.io/arch";
/// A roll takes another member that costs up to this much more, and otherwise waits for its own.
const SAME_PRICE: f64 = 1.05;
/// How often the pods are read of a machine that a smaller one might do for.
const LOOK_FOR_SAVINGS: Duration = Duration::from_secs(60);

impl<'a> Roll<'a, '_> {
    /// Whether its pods fit on a member that saves enough, and is open.
    pub fn is_dear(&mut self, old: &Host<'a>) -> bool {
        let members = self.view.groups.members_of(self.group);
        let is_worth_a_look = self.policy.cheaper && old.runs() && old.state.is_ready();
        let cheaper = members.filter(|it| is_worth_a_look && self.saves(old, it));
        let cheaper = Vec::from_iter(cheaper);
        !cheaper.is_empty()
            && (self.pods_of(old.node, self.reading_pause(LOOK_FOR_SAVINGS)))
                .is_some_and(|(pods, _)| cheaper.iter().any(|it| self.suits(old, it, pods)))
    }

    pub fn choose_member(
        &self,
        old: &Host,
        reason: Reason,
        pods: &Workload,
    ) -> Result<&'a Member, Wait> {
        let is_allowed = |member: &Member| match reason {
            Reason::Unready => true,
            Reason::Cheaper => self.saves(old, member),
            _ => self.costs_no_more(old, member),
        };
        let members = self.view.groups.members_of(self.group);
        let mut members =
            Vec::from_iter(members.filter(|it| is_allowed(it) && self.suits(old, it, pods)));
        // The sorts are stable, and an ordered group's members come in their order.
        members.sort_by_key(|it| !is_beside(old, it));
        if reason == Reason::Cheaper || self.group.spec.strategy == Strategy::Cheapest {
            members.sort_by(|a, b| a.by_price(b));
        }
        if reason != Reason::Cheaper {
            members.sort_by_key(|it| (is_sold_out(it), !is_beside(old, it), !is_as_large(it, old)));
        }
        let best = members.first().ok_or(Wait::NoFit)?;
        let open = members.iter().find(|it| self.room_for(it).is_ok());
        let member = open.unwrap_or(best);
        self.room_for(member).map(|()| *member)
    }

    /// It counts the orders of this review too.
    pub fn room_for(&self, member: &'a Member) -> Result<(), Wait> {
        let (view, group) = (self.view, self.group);
        let no_room = |why: &str| Err(Wait::NoRoom(why.to_owned()));
        if let Some(unavailability) = view.unavailability(member) {
            return no_room(unavailability.message);
        }
        let ordered = self.out.needs.iter().filter_map(|(_, need)| match need {
            Need::Order(member, _) => view.groups.member(member),
            Need::Read => None,
        });
        let ordered = Vec::from_iter(ordered);
        let own = ordered
            .iter()
            .filter(|it| it.spec.name == group.spec.name)
            .count() as u32;
        let counts = group.members.iter().map(|id| view.machines.counts(id));
        let held: u32 = counts.map(|it| it.live + it.uncertain + it.leaving).sum();
        if held + own >= group.spec.max_size + self.budget() {
            return no_room("the group has passed its maximum by the budget");
        }
        let spent: f64 = ordered.iter().filter_map(|it| it.hourly()).sum();
        if member.affordable(view.budget_left(group).map(|left| left - spent)) == 0 {
            return no_room("the spend cap does not buy one");
        }
        if group.allowance(view.machines, view.now) <= own {
            return Err(Wait::Joiners);
        }
        Ok(())
    }

    fn suits(&self, old: &Host, member: &Member, pods: &Workload) -> bool {
        let template = &member.template;
        let has_arch = |it: &Member| it.template.labels.get(ARCH_LABEL) == pods.arch.as_ref();
        let mut members = self.view.groups.members_of(self.group);
        let agrees = |(key, value)| template.labels.get(key).is_none_or(|it| it == value);
        let fits = |(name, wanted): (&String, &Quantity)| {
            (template.resources.get(name)).is_some_and(|it| it.allocatable() >= *wanted)
        };
        member.pair.is_some()
            && (has_arch(member) || !members.any(|it| it.pair.is_some() && has_arch(it)))
            && pods.labels.iter().all(agrees)
            && (!pods.has_volumes || is_beside(old, member))
            && (is_as_large(member, old) || pods.requests.iter().all(fits))
    }

    fn saves(&self, old: &Host, member: &'a Member) -> bool {
        let share = match old.machine.billing {
            Billing::AsListed => 1.0,
            Billing::Less(share) => f64::from(share),
            Billing::Unknown => return false,
        };
        let most = |paid: f64| paid * share * (1.0 - self.policy.min_saving);
        let prices = old.member.hourly().zip(member.hourly());
        prices.is_some_and(|(paid, price)| price <= most(paid) && price < paid * share)
            && (self.group.spec.strategy == Strategy::Cheapest || self.comes_before(member, old))
            && !is_sold_out(member)
            && self.view.unavailability(member).is_none()
    }

    fn costs_no_more(&self, old: &Host, member: &Member) -> bool {
        let prices = old.member.hourly().zip(member.hourly());
        old.member.pair.is_none()
            || member.id == old.member.id
            || prices.is_some_and(|(paid, price)| price <= paid * SAME_PRICE)
            || self.group.spec.strategy == Strategy::Ordered && self.comes_before(member, old)
    }

    fn comes_before(&self, member: &Member, old: &Host) -> bool {
        let mut earlier = self
            .group
            .members
            .iter()
            .take_while(|id| **id != old.member.id);
        earlier.any(|id| *id == member.id)
    }
}

fn is_beside(old: &Host, member: &Member) -> bool {
    (member.offer.as_ref()).is_some_and(|it| it.location.id == old.machine.location.id)
}

/// A template errs small, so a full Node's pods need not fit that of its own type.
fn is_as_large(member: &Member, old: &Host) -> bool {
    !old.member.template.resources.is_empty() && member.is_as_large_as(old.member)
}

fn is_sold_out(member: &Member) -> bool {
    (member.offer.as_ref()).is_some_and(|it| it.available == Some(false))
}
