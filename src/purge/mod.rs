//! Removes everything that davit has created for a cluster or a group. It calls the backends
//! directly, so it needs no running davit.

mod describe;
mod item;
mod report;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::ensure;
use futures::{StreamExt, stream};
use tokio::time::sleep;

use crate::backend::persist::{WRITE_PAUSES, persist};
use crate::config::Config;
use crate::engine::{Backends, Wiring};
use crate::model::{Class, CloudError};
pub use describe::NodeIdentity;
pub use item::Item;
use item::ItemKey;
pub use report::ItemReport;
pub use survey::Survey;

const CONCURRENT_REMOVALS: usize = 16;
/// The seconds to wait after each round of removals, because the listing that checks it can lag.
const ROUND_PAUSES: [u64; 6] = [1, 2, 4, 8, 15, 30];

#[derive(Default)]
pub struct Scope {
    /// `None` stands for the whole cluster.
    pub group: Option<String>,
    pub includes_adopted: bool,
}

pub struct Purge<'a> {
    config: &'a Config,
    backends: Backends,
    scope: Scope,
}

/// The items that could not be removed, each with the error.
type Failures = BTreeMap<ItemKey, CloudError>;

impl<'a> Purge<'a> {
    pub fn new(config: &'a Config, wiring: &Wiring, scope: Scope) -> anyhow::Result<Self> {
        Ok(Self {
            config,
            backends: wiring.backends(config)?,
            scope,
        })
    }

    /// Removes what the survey has found, and lists the clouds again until nothing is left. Fails if
    /// anything may remain.
    pub async fn remove(
        &self,
        mut survey: Survey,
        on_progress: &dyn Fn(String),
        on_removal: &dyn Fn(&Item),
    ) -> anyhow::Result<()> {
        let mut failures = Failures::new();
        for pause in ROUND_PAUSES {
            let pending: Vec<&Item> = survey
                .to_remove
                .iter()
                .filter(|item| !failures.contains_key(&item.key()))
                .collect();
            if pending.is_empty() {
                break;
            }
            remove_items(pending, &mut failures, on_progress, on_removal).await;

            sleep(Duration::from_secs(pause)).await;
            let machines_before = survey.machine_count();
            survey = self.survey().await;

            // A side resource that was in use may be free now that machines have gone, so it gets
            // another try.
            if survey.machine_count() < machines_before {
                failures.retain(|key, _| key.is_machine());
            }
        }

        for item in &survey.to_remove {
            let reason = match failures.get(&item.key()) {
                Some(error) => error.to_string(),
                None => "is it in use, or is an autoscaler running?".to_owned(),
            };
            on_progress(format!("still there: {item}: {reason}"));
        }

        survey.check_complete()?;
        ensure!(
            survey.to_remove.is_empty(),
            "{} could not be removed; fix the causes above and run this again",
            survey.to_remove.len()
        );
        on_progress("Nothing is left to remove.".to_owned());
        Ok(())
    }
}

/// One round of removals.
async fn remove_items(
    items: Vec<&Item>,
    failures: &mut Failures,
    on_progress: &dyn Fn(String),
    on_removal: &dyn Fn(&Item),
) {
    let total = items.len();
    let mut done = 0;

    // The machines go first, because an address or a placement group is in use until they are gone.
    let (machines, side_resources): (Vec<_>, Vec<_>) =
        items.into_iter().partition(|item| item.machine().is_some());
    for batch in [machines, side_resources] {
        let mut removals = stream::iter(batch)
            .map(|item| async move { (item, persist(WRITE_PAUSES, || item.remove()).await) })
            .buffer_unordered(CONCURRENT_REMOVALS);

        while let Some((item, result)) = removals.next().await {
            done += 1;
            match result {
                Err(error) if error.class != Class::Gone => {
                    on_progress(format!("[{done}/{total}] cannot remove {item}: {error}"));
                    failures.insert(item.key(), error);
                }
                _ => {
                    on_removal(item);
                    on_progress(format!("[{done}/{total}] removed {item}"));
                }
            }
        }
    }
}
