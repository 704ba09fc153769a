//! Stops davit if it was started with a different `cluster` than the one in the ownership labels of
//! its Nodes' machines.
//!
//! A reload refuses that change. After a restart, only the Nodes show what the name used to be.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::time::sleep;

use super::api::Api;
use super::link::with_timeout;
use crate::engine::Engine;
use crate::fleet::{MissingMachine, Node, View};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
const MAX_ATTEMPTS: usize = 5;

enum NameCheck {
    Unchanged,
    /// The API server or the cloud did not answer.
    Inconclusive,
}

/// Returns an error if the name has changed, and otherwise never returns.
pub async fn guard(api: Arc<dyn Api>, engine: Arc<Engine>) -> anyhow::Result<()> {
    while !engine.inspect(|fleet| fleet.clouds.unready(fleet.now).is_empty()) {
        sleep(POLL_INTERVAL).await;
    }

    let features = engine.config().kubernetes;
    let reads_nodes = features.delete_nodes || features.learn_capacity;

    if api.is_configured() && reads_nodes && engine.inspect(has_cloud_without_our_machines) {
        for _ in 0..MAX_ATTEMPTS {
            match check_name(&*api, &engine).await? {
                NameCheck::Unchanged => break,
                NameCheck::Inconclusive => sleep(RETRY_INTERVAL).await,
            }
        }
    }
    std::future::pending().await
}

/// This is the sign of a new name. A cloud then lists only adopted machines, whose labels name no
/// cluster.
fn has_cloud_without_our_machines(fleet: View) -> bool {
    fleet.clouds.iter().any(|(cloud, _)| {
        fleet
            .machines
            .iter()
            .filter(|(_, entry)| entry.cloud == *cloud)
            .filter_map(|(_, entry)| entry.machine())
            .all(|machine| machine.adopted)
    })
}

/// Looks for a Node whose machine davit does not know, and reads that machine's ownership labels.
async fn check_name(api: &dyn Api, engine: &Engine) -> anyhow::Result<NameCheck> {
    let Ok(nodes) = with_timeout(api.nodes()).await else {
        return Ok(NameCheck::Inconclusive);
    };
    let Some(vacancy) = newest_vacancy(&nodes, engine) else {
        return Ok(NameCheck::Unchanged);
    };
    let Ok(former) = engine.cluster_label_of(&vacancy).await else {
        return Ok(NameCheck::Inconclusive);
    };

    let cluster = engine.config().cluster.clone();
    if let Some(former) = former
        && *former != *cluster
    {
        bail!(
            "`cluster` has changed from {former:?} to {cluster:?}, so davit would no longer \
             recognize the machine of Node {} or any other; change it back, or first delete the \
             machines under the old name",
            vacancy.name
        );
    }
    Ok(NameCheck::Unchanged)
}

/// Only the newest Node counts, because older ones may be left from an intended change of the name.
fn newest_vacancy(nodes: &[Node], engine: &Engine) -> Option<MissingMachine> {
    let missing_machine_of =
        |node: &Node| engine.inspect(|fleet| fleet.missing_machine_of(&node.reference));

    let newest = nodes
        .iter()
        .filter(|node| missing_machine_of(node).is_some())
        .max_by_key(|node| node.state.created)?;
    missing_machine_of(newest)
}
