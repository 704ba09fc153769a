//! Lists the clouds, and decides what a purge removes and what it keeps.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::bail;
use futures::future::join_all;
use itertools::Itertools;

use super::Purge;
use super::item::{Item, Resource};
use crate::backend::persist::{READ_PAUSES, persist};
use crate::backend::{Result, Unreadable};
use crate::config::Cloud;
use crate::model::{CloudError, CloudName, Group, Machine, Tariff};

#[derive(Default)]
pub struct Survey {
    pub to_remove: Vec<Item>,
    /// The items that stay, each with the reason.
    pub(super) kept: Vec<(Item, String)>,
    /// Messages about rows of a listing that could not be read, and may be this cluster's machines.
    pub(super) unreadable: Vec<String>,
    pub(super) failed_listings: Vec<(CloudName, CloudError)>,
}

/// What one cloud holds.
#[derive(Default)]
struct Inventory {
    items: Vec<Item>,
    unreadable: Vec<Unreadable>,
}

impl Survey {
    /// Fails if a cloud could not be listed, because anything may remain in it.
    pub fn check_complete(&self) -> anyhow::Result<()> {
        if self.failed_listings.is_empty() {
            return Ok(());
        }

        let errors = self
            .failed_listings
            .iter()
            .map(|(cloud, error)| format!("cloud {cloud}: {error}"))
            .join("; ");
        bail!("machines may remain, because a listing failed: {errors}")
    }

    pub fn machine_count(&self) -> usize {
        self.to_remove.iter().filter_map(Item::machine).count()
    }
}

impl Purge<'_> {
    /// Finds out what there is to remove, and what it costs. This changes nothing.
    pub async fn first_survey(&self) -> Survey {
        // Resolving only loads the prices. Its errors are ignored, because a group that no longer
        // resolves must still be purged.
        let backends = self.backends.values();
        join_all(backends.map(|backend| persist(&[], || backend.resolve(None)))).await;

        self.survey().await
    }

    pub(super) async fn survey(&self) -> Survey {
        let clouds = &self.config.clouds;
        let inventories = join_all(clouds.iter().map(|(name, cloud)| self.list(name, cloud))).await;

        let mut survey = Survey::default();
        let mut items = Vec::new();
        for ((name, cloud), inventory) in clouds.iter().zip(inventories) {
            let inventory = match inventory {
                Ok(inventory) => inventory,
                Err(error) => {
                    survey.failed_listings.push((name.clone(), error));
                    continue;
                }
            };

            for item in inventory.items {
                items.push((cloud.account.endpoint(), item));
            }
            for row in inventory.unreadable {
                survey.unreadable.push(format!("In cloud {name}, {row}."));
            }
        }

        // Two clouds in the config can be the same project, so only the first copy of an item counts.
        // One cloud may disown a machine that the other has adopted, so disowned copies go last.
        items.sort_by_key(|(_, item)| matches!(item.resource, Resource::Disowned(_)));
        let mut seen = BTreeSet::new();
        for (endpoint, item) in items {
            if !self.is_in_scope(&item) || !seen.insert((endpoint, item.kind(), item.id())) {
                continue;
            }

            match self.reason_to_keep(&item) {
                Some(reason) => survey.kept.push((item, reason)),
                None => survey.to_remove.push(item),
            }
        }
        survey
    }

    async fn list(&self, name: &CloudName, cloud: &Cloud) -> Result<Inventory> {
        let Some(backend) = self.backends.get(name) else {
            return Ok(Inventory::default());
        };
        let listing = persist(READ_PAUSES, || backend.list()).await?;
        let unclaimed = persist(READ_PAUSES, || backend.unclaimed()).await?;
        let side_resources = persist(READ_PAUSES, || backend.list_side_resources()).await?;

        let item = |resource, tariff| Item {
            cloud: name.clone(),
            backend: Arc::clone(backend),
            resource,
            tariff,
        };

        let mut items = Vec::new();
        for machine in listing.machines {
            let tariff = self.tariff_of(&machine, name, cloud);
            items.push(item(Resource::Machine(machine), tariff));
        }
        for resource in side_resources {
            let tariff = resource.hourly.map(|hourly| Tariff {
                hourly: hourly * cloud.prices.factor,
                capped_hours: cloud.account.dialect().capped_hours,
            });
            items.push(item(Resource::Side(resource), tariff));
        }
        for machine in listing.disowned.into_iter().chain(unclaimed) {
            items.push(item(Resource::Disowned(machine), None));
        }

        Ok(Inventory {
            items,
            unreadable: listing.unreadable,
        })
    }

    /// Uses the prices of the machine's group, or those of the cloud if the group is not configured.
    fn tariff_of(&self, machine: &Machine, name: &CloudName, cloud: &Cloud) -> Option<Tariff> {
        let mut groups = self.config.groups.iter();
        let group = groups.find(|group| group.name == machine.group && group.cloud == *name);

        let prices = group.map_or(&cloud.prices, |group| &group.prices);
        prices.tariff_of_machine(machine)
    }

    /// An item is in a group's scope also if it is labelled with one of the group's former names.
    fn is_in_scope(&self, item: &Item) -> bool {
        let Some(wanted) = &self.scope.group else {
            return true;
        };

        let groups = self.config.groups.iter().map(|group| &**group);
        wanted == item.group() || wanted == Group::current_name(groups, item.group())
    }

    fn reason_to_keep(&self, item: &Item) -> Option<String> {
        if let Resource::Disowned(machine) = &item.resource {
            let reason = machine.undeletable.as_deref().unwrap_or_default();
            return Some(format!("{:?} is {reason}", machine.name));
        }

        let machine = item.machine()?;
        if !machine.adopted {
            return None;
        }

        let mut groups = self.config.groups.iter();
        if groups.any(|group| group.pool && group.name == machine.group) {
            return Some(
                "workers of a CKS cluster, which are deleted with that cluster".to_owned(),
            );
        }
        if !self.scope.includes_adopted {
            return Some(
                "adopted, not created by davit; --include-adopted removes them".to_owned(),
            );
        }
        None
    }
}
