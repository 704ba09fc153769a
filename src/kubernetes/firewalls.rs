//! Tells the clouds the Nodes' public addresses, which their managed firewalls have to admit.

use std::collections::BTreeSet;
use std::net::IpAddr;

use async_trait::async_trait;

use super::api::Result;
use super::{Context, Job};
use crate::fleet::{Kind, View};

#[derive(Default)]
pub struct Firewalls {
    /// A failure is logged once, until it changes.
    last_failure: Option<String>,
}

#[async_trait]
impl Job for Firewalls {
    async fn turn(&mut self, context: &Context) -> Result<()> {
        let Some(addresses) = context.engine.inspect(public_addresses) else {
            return Ok(());
        };

        let failure = context.engine.admit_nodes(&addresses).await.err();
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
fn public_addresses(fleet: View) -> Option<Vec<IpAddr>> {
    if !fleet.is_active() || !fleet.cluster.is_current(&[Kind::Nodes]) {
        return None;
    }

    let addresses = fleet
        .cluster
        .nodes()
        .flat_map(|node| &node.public_addresses);
    Some(Vec::from_iter(BTreeSet::from_iter(addresses.copied())))
}
