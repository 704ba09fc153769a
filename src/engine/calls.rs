//! The autoscaler's calls that change something, or have to wait for a cloud.

use std::num::NonZeroU32;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Engine;
use crate::fleet::{Caller, Fleet, GroupView, Increase, NodeRef, Refusal, View};
use crate::model::{MemberId, Options};
use crate::purchase::Proposals;

/// How long IncreaseSize waits for the cloud's answer to the first create.
const VERDICT_WAIT: Duration = Duration::from_secs(2);
/// How long it waits for the rest of a burst of pods, in place of an order.
const BURST_WAIT: Duration = Duration::from_secs(3);
/// How long a call waits for a listing. The autoscaler's deadline is five seconds.
const INVENTORY_WAIT: Duration = Duration::from_secs(3);

impl Engine {
    /// Notes a call of any kind.
    pub fn hear(&self, caller: Caller) {
        if self.with_fleet(|fleet| fleet.hear(caller)) {
            self.nudge.notify_one();
        }
        self.progress.notify_waiters();
    }

    pub fn hang_up(&self, caller: Caller) {
        self.change_fleet(|fleet| fleet.hang_up(caller));
    }

    pub async fn refresh(&self, caller: Caller) -> Result<(), Refusal> {
        self.hear(caller);
        let leads = self.with_state(|state| {
            let leads = state.fleet.begin_refresh(caller);
            if leads {
                state.apply_staged();
            }
            leads
        });
        if !leads {
            return self.admit(caller).await;
        }
        self.nudge.notify_one();
        let listings = |fleet: View, _| fleet.clouds.awaited_by_refresh(fleet.now);
        self.wait(INVENTORY_WAIT, listings).await;
        self.with_fleet(Fleet::finish_refresh)
    }

    /// Comes before any call but Refresh. An autoscaler makes such calls before its first Refresh,
    /// and decides by the answers which Nodes to reopen.
    pub async fn admit(&self, caller: Caller) -> Result<(), Refusal> {
        self.hear(caller);
        self.wait(INVENTORY_WAIT, |fleet, _| fleet.awaits_listing(caller))
            .await;
        self.with_fleet(|fleet| fleet.publish_early(caller))
    }

    pub fn advertise_groups(&self) -> Vec<GroupView> {
        self.with_fleet(Fleet::advertise_all)
    }

    pub fn observe_node(&self, caller: Caller, node: &NodeRef) -> Option<GroupView> {
        self.with_fleet(|fleet| fleet.observe_node(caller, node))
    }

    pub fn note_default_options(&self, caller: Caller, options: Options) {
        self.with_fleet(|fleet| fleet.note_default_options(caller, options));
    }

    pub fn delete_nodes(&self, caller: Caller, id: &str, nodes: &[NodeRef]) -> Result<(), Refusal> {
        self.change_fleet(|fleet| fleet.delete_nodes(caller, id, nodes))
    }

    pub fn decrease(&self, id: &str, count: NonZeroU32) {
        self.change_fleet(|fleet| fleet.decrease(id, count));
    }

    /// The orders stand even if the caller goes away during the wait.
    pub async fn increase(
        &self,
        caller: Caller,
        id: &str,
        delta: NonZeroU32,
    ) -> Result<(), Refusal> {
        let order = |fleet: &mut Fleet| fleet.increase(caller, id, delta);
        match self.change_fleet(order)? {
            Increase::Ordered(Some(canary)) => {
                let verdict = |fleet: View, latest| fleet.awaits_verdict(canary, latest);
                self.wait(VERDICT_WAIT, verdict).await;
            }
            Increase::Ordered(None) => {}
            Increase::Deferred => {
                tracing::info!(
                    member = id,
                    "waiting with an order, since more pods are arriving"
                );
                let _ = timeout(BURST_WAIT, self.until_burst_ends()).await;
            }
        }
        Ok(())
    }

    /// The one of the autoscaler's options that it should order from. `None` means that any will do.
    pub async fn best_option(&self, proposals: &Proposals) -> Option<MemberId> {
        let next_due = |fleet: View| Some(fleet.first_to_order(fleet.purchases.due()?, proposals));
        if let Some(next) = self.inspect(next_due) {
            return next;
        }
        let question = self.inspect(|fleet| fleet.purchase_question(proposals))?;

        // A large burst takes some tenths of a second, in which the probes have to be answered.
        let advice = spawn_blocking(move || question.answer()).await.ok()??;
        self.with_fleet(|fleet| fleet.advise(advice, proposals))
    }

    async fn until_burst_ends(&self) {
        while let Some(rest) = self.inspect(|fleet| fleet.rest_of_burst()) {
            sleep(rest).await;
        }
    }

    /// Waits for as long as `until` names a time ahead, asking it again after each outcome.
    async fn wait(&self, longest: Duration, until: impl Fn(View, Instant) -> Option<Instant>) {
        let latest = Instant::now() + longest;
        loop {
            let progress = self.progress.notified();
            let until = {
                let (state, now) = (self.state.lock(), Instant::now());
                let fleet = state.fleet.view();
                until(View { now, ..fleet }, latest)
            };
            let Some(until) = until else {
                return;
            };
            if timeout_at(until.min(latest), progress).await.is_err() {
                return;
            }
        }
    }
}
