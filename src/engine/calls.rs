//! The autoscaler's calls that change the fleet or have to wait for a cloud.

use std::num::NonZeroU32;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Engine;
use crate::fleet::{Caller, Fleet, GroupView, Increase, NodeRef, Refusal, View};
use crate::model::{MemberId, Options};
use crate::purchase::Proposals;

/// How long IncreaseSize waits for the cloud's answer to the first create.
const FIRST_CREATE_WAIT: Duration = Duration::from_secs(2);
/// How long IncreaseSize waits for the rest of a burst of pods, when it orders nothing.
const BURST_WAIT: Duration = Duration::from_secs(3);
/// How long a call waits for a cloud to list its machines. The autoscaler's deadline is five seconds.
const LISTING_WAIT: Duration = Duration::from_secs(3);

impl Engine {
    /// Records that `caller` has made a call of any kind.
    pub fn note_call(&self, caller: Caller) {
        let is_first_call = self.with_fleet(|fleet| fleet.note_call(caller));
        if is_first_call {
            self.wake_reconciler.notify_one();
        }
        self.progress.notify_waiters();
    }

    /// Records that the connection of `caller` has closed.
    pub fn hang_up(&self, caller: Caller) {
        self.change_fleet(|fleet| fleet.hang_up(caller));
    }

    /// Begins a loop of the autoscaler. A staged config takes effect if `caller` is the leader.
    pub async fn refresh(&self, caller: Caller) -> Result<(), Refusal> {
        self.note_call(caller);
        let is_leader = self.with_state(|state| {
            let is_leader = state.fleet.begin_refresh(caller);
            if is_leader {
                state.apply_staged();
            }
            is_leader
        });
        if !is_leader {
            return self.admit(caller).await;
        }

        self.wake_reconciler.notify_one();
        let listings = |fleet: View, _| fleet.clouds.refresh_wait_deadline(fleet.now);
        self.wait_for(LISTING_WAIT, listings).await;

        self.with_fleet(Fleet::finish_refresh)
    }

    /// Waits until the fleet can answer `caller` from a fresh listing. This precedes the calls other
    /// than Refresh, because an autoscaler makes some before its first Refresh, and decides from the
    /// answers which Nodes to untaint.
    pub async fn admit(&self, caller: Caller) -> Result<(), Refusal> {
        self.note_call(caller);

        let listing = |fleet: View, _| fleet.awaits_listing(caller);
        self.wait_for(LISTING_WAIT, listing).await;

        self.with_fleet(|fleet| fleet.publish_early(caller))
    }

    /// Answers NodeGroups.
    pub fn advertise_groups(&self) -> Vec<GroupView> {
        self.with_fleet(Fleet::advertise_all)
    }

    /// Answers NodeGroupForNode, which is also how the fleet learns that a machine has joined.
    pub fn observe_node(&self, caller: Caller, node: &NodeRef) -> Option<GroupView> {
        self.with_fleet(|fleet| fleet.observe_node(caller, node))
    }

    /// Records the autoscaler's own flags, which it sends with GetOptions.
    pub fn note_default_options(&self, caller: Caller, options: Options) {
        self.with_fleet(|fleet| fleet.note_default_options(caller, options));
    }

    /// Answers DeleteNodes. The reconciler deletes the machines afterwards.
    pub fn delete_nodes(&self, caller: Caller, id: &str, nodes: &[NodeRef]) -> Result<(), Refusal> {
        self.change_fleet(|fleet| fleet.delete_nodes(caller, id, nodes))
    }

    /// Answers DecreaseTargetSize.
    pub fn decrease(&self, id: &str, count: NonZeroU32) {
        self.change_fleet(|fleet| fleet.decrease(id, count));
    }

    /// Answers IncreaseSize. The orders stand even if the caller disconnects during the wait.
    pub async fn increase(
        &self,
        caller: Caller,
        id: &str,
        delta: NonZeroU32,
    ) -> Result<(), Refusal> {
        let increase = self.change_fleet(|fleet| fleet.increase(caller, id, delta))?;

        match increase {
            Increase::Ordered(Some(canary)) => {
                let first_create = |fleet: View, deadline| fleet.awaits_verdict(canary, deadline);
                self.wait_for(FIRST_CREATE_WAIT, first_create).await;
            }
            Increase::Ordered(None) => {}
            Increase::Deferred => {
                tracing::info!(
                    member = id,
                    "delaying the scale-up, because more pending pods are still arriving"
                );
                let _ = timeout(BURST_WAIT, self.until_burst_ends()).await;
            }
        }
        Ok(())
    }

    /// Chooses the member that the autoscaler should order from. `None` means that any will do.
    pub async fn best_option(&self, proposals: &Proposals) -> Option<MemberId> {
        // A basket that is already being ordered decides the answer.
        let from_basket = self.inspect(|fleet| {
            let basket = fleet.purchases.due()?;
            Some(fleet.first_to_order(basket, proposals))
        });
        if let Some(choice) = from_basket {
            return choice;
        }

        let question = self.inspect(|fleet| fleet.purchase_question(proposals))?;

        // Packing a large burst takes some tenths of a second, and probes must be answered meanwhile.
        let answer = spawn_blocking(move || question.answer()).await.ok()?;
        let advice = answer?;

        self.with_fleet(|fleet| fleet.advise(advice, proposals))
    }

    async fn until_burst_ends(&self) {
        while let Some(remaining) = self.inspect(|fleet| fleet.rest_of_burst()) {
            sleep(remaining).await;
        }
    }

    /// Waits for something in the fleet, for `limit` at most.
    ///
    /// `awaited_until` is given the fleet and the deadline of this wait. It returns the time until
    /// which waiting is worthwhile, or `None` once there is nothing to wait for. It is asked again
    /// after each sign of progress.
    async fn wait_for(
        &self,
        limit: Duration,
        awaited_until: impl Fn(View, Instant) -> Option<Instant>,
    ) {
        let deadline = Instant::now() + limit;

        loop {
            let progress = self.progress.notified();
            let until = {
                let state = self.state.lock();
                let fleet = View {
                    now: Instant::now(),
                    ..state.fleet.view()
                };
                awaited_until(fleet, deadline)
            };

            let Some(until) = until else {
                return;
            };
            if timeout_at(until.min(deadline), progress).await.is_err() {
                return;
            }
        }
    }
}
