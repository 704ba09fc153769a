//! The autoscaler's calls, as far as they have to wait for a cloud.

use std::num::NonZeroU32;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Engine;
use crate::fleet::{Caller, Fleet, Refusal};

/// How long IncreaseSize waits for the cloud's answer to the first create.
const VERDICT_WAIT: Duration = Duration::from_secs(2);
/// How long a call waits for a listing. The autoscaler's deadline is five seconds.
const INVENTORY_WAIT: Duration = Duration::from_secs(3);

impl Engine {
    /// Notes a call of any kind.
    pub fn hear(&self, caller: Caller) {
        if self.with_fleet(|fleet, now| fleet.hear(caller, now)) {
            self.nudge.notify_one();
        }
        self.progress.notify_waiters();
    }

    pub fn hang_up(&self, caller: Caller) {
        self.change_fleet(|fleet, now| fleet.hang_up(caller, now));
    }

    pub fn is_leader(&self, caller: Caller) -> bool {
        self.with_fleet(|fleet, _| fleet.is_leader(caller))
    }

    pub async fn refresh(&self, caller: Caller) -> Result<(), Refusal> {
        self.hear(caller);
        let leads = self.with_state(|state, now| {
            let leads = state.fleet.begin_refresh(caller, now);
            if leads {
                state.apply_staged(now);
            }
            leads
        });
        if !leads {
            return self.admit(caller).await;
        }
        self.nudge.notify_one();
        self.wait(INVENTORY_WAIT, |fleet, now, _| fleet.awaits_clouds(now))
            .await;
        self.with_fleet(Fleet::finish_refresh)
    }

    /// Comes before any call but Refresh. An autoscaler makes such calls before its first Refresh,
    /// and decides by the answers which Nodes to reopen.
    pub async fn admit(&self, caller: Caller) -> Result<(), Refusal> {
        self.hear(caller);
        self.wait(INVENTORY_WAIT, |fleet, now, _| {
            fleet.awaits_view(caller, now)
        })
        .await;
        self.with_fleet(|fleet, now| fleet.prepare_view(caller, now))
    }

    /// The orders stand even if the caller goes away during the wait.
    pub async fn increase(
        &self,
        caller: Caller,
        id: &str,
        delta: NonZeroU32,
    ) -> Result<(), Refusal> {
        let order = |fleet: &mut Fleet, now| fleet.increase(caller, id, delta, now);
        if let Some(scout) = self.change_fleet(order)? {
            self.wait(VERDICT_WAIT, |fleet, _, latest| {
                fleet.awaits_verdict(scout, latest)
            })
            .await;
        }
        Ok(())
    }

    /// Waits for as long as `until` names a time ahead, asking it again after each outcome.
    async fn wait(
        &self,
        longest: Duration,
        until: impl Fn(&Fleet, Instant, Instant) -> Option<Instant>,
    ) {
        let latest = Instant::now() + longest;
        loop {
            let progress = self.progress.notified();
            let Some(until) = until(&self.state.lock().fleet, Instant::now(), latest) else {
                return;
            };
            if timeout_at(until.min(latest), progress).await.is_err() {
                return;
            }
        }
    }
}
