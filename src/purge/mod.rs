//! Removes all that davit has made for a cluster or a group, straight through the backends.

mod describe;
mod report;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use futures::future::join_all;
use futures::{StreamExt, stream};
use itertools::{Itertools, chain};
use tokio::time::sleep;

use crate::backend::persist::{READ_PAUSES, WRITE_PAUSES, persist};
use crate::backend::{Backend, Result, SideResource, Unfenced, Unreadable};
use crate::config::Config;
use crate::engine::{Backends, Wiring};
use crate::model::{Class, CloudError, CloudName, Group, Machine, Tariff, Text};
pub use report::ItemReport;

const AT_ONCE: usize = 16;
/// Seconds between a round of removals and the listing that checks it, which can lag.
const ROUND_PAUSES: [u64; 6] = [1, 2, 4, 8, 15, 30];

#[derive(Default)]
pub struct Scope {
    pub group: Option<String>,
    pub adopted: bool,
}

pub struct Purge<'a> {
    config: &'a Config,
    backends: Backends,
    scope: Scope,
}

#[derive(Default)]
pub struct Survey {
    pub doomed: Vec<Item>,
    /// Each with the reason.
    spared: Vec<(Item, String)>,
    /// Rows of a listing that may be machines of ours.
    unreadable: Vec<String>,
    unlisted: Vec<(CloudName, CloudError)>,
}

pub struct Item {
    cloud: CloudName,
    backend: Arc<dyn Backend>,
    thing: Thing,
    tariff: Option<Tariff>,
}

enum Thing {
    Machine(Machine),
    /// Perhaps billed to this cluster, but not davit's to delete.
    Disowned(Machine),
    SideResource(SideResource),
}

type Key = (CloudName, &'static str, Text);

impl<'a> Purge<'a> {
    pub fn new(config: &'a Config, wiring: &Wiring, scope: Scope) -> anyhow::Result<Self> {
        Ok(Self {
            config,
            backends: wiring.backends(config)?,
            scope,
        })
    }

    /// Changes nothing.
    pub async fn first_survey(&self) -> Survey {
        // Only for the prices: a group that no longer resolves must still be purged.
        let backends = self.backends.values();
        join_all(backends.map(|backend| persist(&[], || backend.resolve(None)))).await;
        self.survey().await
    }

    async fn survey(&self) -> Survey {
        let listings = self.backends.keys().map(|cloud| self.list(cloud));
        let mut survey = Survey::default();
        let mut items = Vec::new();
        for ((name, cloud), listing) in self.config.clouds.iter().zip(join_all(listings).await) {
            match listing {
                Ok((listed, unreadable)) => {
                    items.extend(listed.into_iter().map(|it| (cloud.account.endpoint(), it)));
                    let tell = |row| format!("In cloud {name}, {row}.");
                    survey.unreadable.extend(unreadable.iter().map(tell));
                }
                Err(error) => survey.unlisted.push((name.clone(), error)),
            }
        }
        // Two configured clouds can be one project, and one may disown what the other has adopted.
        items.sort_by_key(|(_, item)| matches!(item.thing, Thing::Disowned(_)));
        let mut seen = BTreeSet::new();
        for (endpoint, item) in items {
            let present =
                |name| Group::present_name(self.config.groups.iter().map(|it| &**it), name);
            let is_wanted = (self.scope.group.as_deref())
                .is_none_or(|it| it == item.group() || it == present(item.group()));
            let (_, kind, id) = item.key();
            if !is_wanted || !seen.insert((endpoint, kind, id)) {
                continue;
            }
            match self.reason_to_spare(&item) {
                Some(reason) => survey.spared.push((item, reason)),
                None => survey.doomed.push(item),
            }
        }
        survey
    }

    async fn list(&self, name: &CloudName) -> Result<(Vec<Item>, Vec<Unreadable>)> {
        let found = self.backends.get(name).zip(self.config.clouds.get(name));
        let Some((backend, cloud)) = found else {
            return Ok(Default::default());
        };
        let listing = persist(READ_PAUSES, || backend.list()).await?;
        let unclaimed = persist(READ_PAUSES, || backend.unclaimed()).await?;
        let resources = persist(READ_PAUSES, || backend.list_side_resources()).await?;
        let machines = listing.machines.into_iter().map(|machine| {
            let mut groups = self.config.groups.iter();
            let group = groups.find(|it| it.name == machine.group && it.cloud == *name);
            let prices = group.map_or(&cloud.prices, |group| &group.prices);
            let tariff = prices.tariff_of_machine(&machine);
            (Thing::Machine(machine), tariff)
        });
        let resources = resources.into_iter().map(|resource| {
            let tariff = resource.hourly.map(|hourly| Tariff {
                hourly: hourly * cloud.prices.factor,
                capped_hours: cloud.account.dialect().capped_hours,
            });
            (Thing::SideResource(resource), tariff)
        });
        let disowned = listing.disowned.into_iter().chain(unclaimed);
        let disowned = disowned.map(|machine| (Thing::Disowned(machine), None));
        let items = chain!(machines, resources, disowned).map(|(thing, tariff)| Item {
            cloud: name.clone(),
            backend: Arc::clone(backend),
            thing,
            tariff,
        });
        Ok((items.collect(), listing.unreadable))
    }

    fn reason_to_spare(&self, item: &Item) -> Option<String> {
        if let Thing::Disowned(machine) = &item.thing {
            let reason = machine.undeletable.as_deref().unwrap_or_default();
            return Some(format!("{:?} is {reason}", machine.name));
        }
        let machine = item.machine().filter(|machine| machine.adopted)?;
        let mut pools = self.config.groups.iter().filter(|group| group.pool);
        if pools.any(|pool| pool.name == machine.group) {
            Some("workers of a CKS cluster, which go with that cluster".to_owned())
        } else if !self.scope.adopted {
            Some("adopted, not made by davit; --include-adopted removes them".to_owned())
        } else {
            None
        }
    }

    /// Removes what was found, and lists again until nothing is left. Fails if anything may be.
    pub async fn remove(
        &self,
        mut found: Survey,
        say: &dyn Fn(String),
        on_removal: &dyn Fn(&Item),
    ) -> anyhow::Result<()> {
        let mut refusals = BTreeMap::new();
        for pause in ROUND_PAUSES {
            let open = (found.doomed.iter()).filter(|item| !refusals.contains_key(&item.key()));
            let (machines, resources): (Vec<_>, Vec<_>) =
                open.partition(|it| it.machine().is_some());
            let (done, total) = (Cell::new(0), machines.len() + resources.len());
            if total == 0 {
                break;
            }
            let tell = |text: String| {
                done.set(done.get() + 1);
                say(format!("[{}/{total}] {text}", done.get()));
            };
            // An address or a placement group is free only once its machines are gone.
            for batch in [machines, resources] {
                let removals = stream::iter(batch).map(|item| async move {
                    (item, persist(WRITE_PAUSES, || item.remove()).await)
                });
                let mut removals = removals.buffer_unordered(AT_ONCE);
                while let Some((item, result)) = removals.next().await {
                    match result {
                        Err(error) if error.class != Class::Gone => {
                            tell(format!("cannot remove {item}: {error}"));
                            refusals.insert(item.key(), error);
                        }
                        _ => {
                            on_removal(item);
                            tell(format!("removed {item}"));
                        }
                    }
                }
            }
            sleep(Duration::from_secs(pause)).await;
            let earlier = std::mem::replace(&mut found, self.survey().await);
            if found.machine_count() < earlier.machine_count() {
                // What was refused as being in use may be free now.
                refusals.retain(|(_, kind, _), _| *kind == MACHINE);
            }
        }
        for item in &found.doomed {
            say(match refusals.get(&item.key()) {
                Some(error) => format!("still there: {item}: {error}"),
                None => format!("still there: {item}: is it in use, or an autoscaler running?"),
            });
        }
        found.check_complete()?;
        let left = found.doomed.len();
        ensure!(
            left == 0,
            "{left} could not be removed; mend the causes above and run this again"
        );
        say("Nothing is left to remove.".to_owned());
        Ok(())
    }
}

impl Survey {
    /// A cloud that could not be listed may hold anything.
    pub fn check_complete(&self) -> anyhow::Result<()> {
        let failures = self.unlisted.iter();
        let failures = failures
            .map(|(cloud, error)| format!("cloud {cloud}: {error}"))
            .join("; ");
        ensure!(
            failures.is_empty(),
            "machines may remain, since a listing failed: {failures}"
        );
        Ok(())
    }

    pub fn machine_count(&self) -> usize {
        self.doomed.iter().filter_map(Item::machine).count()
    }
}

const MACHINE: &str = "machine";

impl Item {
    fn key(&self) -> Key {
        match &self.thing {
            Thing::Machine(machine) | Thing::Disowned(machine) => {
                (self.cloud.clone(), MACHINE, machine.id.text())
            }
            Thing::SideResource(resource) => {
                (self.cloud.clone(), resource.kind, resource.id.clone())
            }
        }
    }

    fn group(&self) -> &str {
        match &self.thing {
            Thing::Machine(machine) | Thing::Disowned(machine) => &machine.group,
            Thing::SideResource(resource) => &resource.group,
        }
    }

    fn machine(&self) -> Option<&Machine> {
        match &self.thing {
            Thing::Machine(machine) => Some(machine),
            Thing::Disowned(_) | Thing::SideResource(_) => None,
        }
    }

    async fn remove(&self) -> Result<()> {
        match &self.thing {
            Thing::Machine(machine) | Thing::Disowned(machine) => match &machine.undeletable {
                Some(reason) => Err(CloudError::new(Class::Invalid, reason)),
                None => self.backend.delete(machine, &Unfenced).await,
            },
            Thing::SideResource(resource) => self.backend.release(resource).await,
        }
    }
}
