//! Stops a davit that was started with another `cluster` than its Nodes' machines are labelled with.
//!
//! A reload refuses that change. After a restart, only the Nodes tell what the name was.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::time::sleep;

use super::api::Api;
use super::link::bounded;
use crate::engine::Engine;
use crate::fleet::View;

const POLL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(30);
const TRIES: usize = 5;

/// Ends only if the name has changed.
pub async fn guard(api: Arc<dyn Api>, engine: Arc<Engine>) -> anyhow::Result<()> {
    while !engine.unready_clouds().is_empty() {
        sleep(POLL).await;
    }

    let features = engine.config().kubernetes;
    let reads_nodes = features.delete_nodes || features.learn_capacity;
    if api.is_configured() && reads_nodes && engine.inspect(has_cloud_without_our_machines) {
        for _ in 0..TRIES {
            if has_kept_its_name(&*api, &engine).await? {
                break;
            }
            sleep(RETRY).await;
        }
    }
    std::future::pending().await
}

/// Under a new name, a cloud shows only the machines that are adopted, which have no name in their labels.
fn has_cloud_without_our_machines(fleet: View) -> bool {
    fleet.clouds.iter().any(|(name, _)| {
        let entries = fleet
            .machines
            .iter()
            .filter(|(_, entry)| entry.cloud == *name);
        entries
            .filter_map(|(_, entry)| entry.machine())
            .all(|machine| machine.adopted)
    })
}

/// `false` means that it could not be told.
async fn has_kept_its_name(api: &dyn Api, engine: &Engine) -> anyhow::Result<bool> {
    let Ok(mut nodes) = bounded(api.nodes()).await else {
        return Ok(false);
    };

    // Only the newest counts, since older ones may be from a rename that was meant.
    nodes.retain(|node| engine.vacancy_of(&node.reference).is_some());
    let newest = nodes.iter().max_by_key(|node| node.state.created);
    let Some(vacancy) = newest.and_then(|node| engine.vacancy_of(&node.reference)) else {
        return Ok(true);
    };
    let Ok(former) = engine.cluster_label_of(&vacancy).await else {
        return Ok(false);
    };

    let cluster = engine.config().cluster.clone();
    match former {
        Some(former) if *former != *cluster => bail!(
            "`cluster` has changed from {former:?} to {cluster:?}, which would disown Node {} and \
             every other machine; change it back, or remove those machines under the old name first",
            vacancy.name
        ),
        _ => Ok(true),
    }
}
