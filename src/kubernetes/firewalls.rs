//! Gives the clouds the Nodes' public addresses, which their managed firewalls have to admit.

use async_trait::async_trait;

use super::api::Result;
use super::job::{Context, Job};
use crate::fleet::{Freshness, Kind, View};
use crate::model::Peers;

#[derive(Default)]
pub struct Firewalls {
    /// The message of the last run's error. The same error is not logged twice in a row.
    last_error: Option<String>,
}

#[async_trait]
impl Job for Firewalls {
    async fn run(&mut self, context: &Context) -> Result<()> {
        let Some(peers) = context.engine.inspect(peers) else {
            return Ok(());
        };

        let Err(error) = context.engine.admit_nodes(&peers).await else {
            self.last_error = None;
            return Ok(());
        };

        let message = error.message;
        if self.last_error.as_ref() != Some(&message) {
            tracing::warn!(
                "cannot update a managed firewall, so new Nodes may be cut off: {message}"
            );
        }
        self.last_error = Some(message);
        Ok(())
    }
}

/// Returns `None` unless every Node is known, because the firewalls would block one that is left out.
fn peers(fleet: View) -> Option<Peers> {
    let are_nodes_known = match fleet.cluster.freshness(Kind::Nodes) {
        Freshness::Current => true,
        // Without the permission to watch Nodes, davit still lists them once a minute.
        Freshness::Failed { is_denied, .. } => *is_denied && fleet.cluster.nodes().next().is_some(),
        Freshness::Unwatched | Freshness::Awaited => false,
    };

    if !fleet.is_active() || !are_nodes_known {
        return None;
    }
    Some(fleet.cluster.nodes().collect())
}
