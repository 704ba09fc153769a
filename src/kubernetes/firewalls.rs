//! Tells the clouds the Nodes' public addresses, which their managed firewalls have to admit.

use async_trait::async_trait;

use super::api::Result;
use super::{Context, Job};
use crate::fleet::{Freshness, Kind, View};
use crate::model::Peers;

#[derive(Default)]
pub struct Firewalls {
    /// A failure is logged once, until it changes.
    last_failure: Option<String>,
}

#[async_trait]
impl Job for Firewalls {
    async fn turn(&mut self, context: &Context) -> Result<()> {
        let Some(peers) = context.engine.inspect(peers) else {
            return Ok(());
        };

        let failure = context.engine.admit_nodes(&peers).await.err();
        let failure = failure.map(|error| error.message);
        if let Some(why) = &failure
            && failure != self.last_failure
        {
            tracing::warn!("cannot update a managed firewall, so new Nodes may be cut off: {why}");
        }
        self.last_failure = failure;
        Ok(())
    }
}

/// `None` unless every Node is known, since one that is left out would be cut off.
fn peers(fleet: View) -> Option<Peers> {
    // Where it may not watch them, davit still lists them once a minute.
    let is_listed = match fleet.cluster.freshness(Kind::Nodes) {
        Freshness::Current => true,
        Freshness::Failed { is_denied, .. } => *is_denied && fleet.cluster.nodes().next().is_some(),
        Freshness::Unwatched | Freshness::Awaited => false,
    };
    (fleet.is_active() && is_listed).then(|| fleet.cluster.nodes().collect())
}
