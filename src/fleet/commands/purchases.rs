//! Fits the autoscaler's orders to the pending pods.

use crate::fleet::{Fleet, Member};
use crate::model::MemberId;
use crate::purchase::{Advice, Proposals};

/// Without the expander, the search for a basket runs under the fleet's lock, so it has to be short.
const MAX_PODS_WITHOUT_EXPANDER: usize = 500;

impl Fleet {
    /// Takes the expander's advice, and returns the option to order first.
    pub fn advise(&mut self, advice: Advice, proposals: &Proposals) -> Option<MemberId> {
        let first = self.view().first_to_order(&advice.basket, proposals);
        self.purchases.advise(advice);
        first
    }

    pub(super) fn begin_loop_of_purchases(&mut self) {
        if self.purchases.is_awaiting() {
            let is_joining = self.view().awaits_machines();
            let last_unschedulable = self.cluster.last_unschedulable();
            self.purchases
                .review_wait(last_unschedulable, is_joining, self.cx.calendar);
        }

        self.purchases.begin_loop(self.cx.now, self.cx.calendar);
    }

    /// How many of the machines that the autoscaler asks for are wanted. `None` means that the order
    /// should wait, because more pods are coming.
    pub(super) fn wanted_of(&mut self, id: &MemberId, asked: u32) -> Option<u32> {
        let view = self.view();
        let member = self.groups.member(id)?;
        let group = self.groups.get(&member.spec.name)?;

        let all_bounds = view.bounds_in(group);
        let bounds = all_bounds.iter().find(|bounds| bounds.id == *id)?;
        let below_minimum = bounds.min_size.saturating_sub(view.size_of(member));

        if member.spec.chooses_by_pods() && below_minimum == 0 {
            let last_unschedulable = self.cluster.last_unschedulable();
            if self.purchases.is_too_early(last_unschedulable) {
                self.purchases.defer();
                return None;
            }

            let fills_group = asked >= view.remaining_capacity_of(group);
            if let Some(advice) = self.advice_without_expander(member, asked, fills_group) {
                self.purchases.advise(advice);
            }
        }

        match self.purchases.take(id, asked, self.cx.now) {
            Some(in_basket) => Some(in_basket.max(below_minimum).min(asked)),
            None => Some(asked),
        }
    }

    /// Chooses a basket when the autoscaler has asked no expander, as it does when its best tier has
    /// a single member. Its order stands unless it could strand pods or ignore their topology spread.
    fn advice_without_expander(
        &self,
        member: &Member,
        asked: u32,
        fills_group: bool,
    ) -> Option<Advice> {
        let view = self.view();
        let pending = || self.cluster.model().pods.unschedulable();
        if pending().count() > MAX_PODS_WITHOUT_EXPANDER {
            return None;
        }

        let is_in_doubt =
            fills_group || pending().any(|pod| pod.spec().location_spread_key().is_some());
        if self.purchases.has_basket() || !is_in_doubt || !view.is_settled() {
            return None;
        }

        let proposals = Proposals {
            options: vec![(member.id.clone(), asked)],
            pods: None,
        };
        view.purchase_question(&proposals)?.answer()
    }
}
