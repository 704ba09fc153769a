//! Looks up the names of all groups together, so that the calls do not grow with their number.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::api::{self, Id, Image, One, Pricing, Resource, Server, ServerType, ServerTypeInUse};
use super::client::Call;
use super::images::Images;
use super::offer::{self, Catalogue};
use super::project::Project;
use super::selection::on_sale;
use super::settings::Settings;
use crate::backend::{Offers, Result, Row, Stock};
use crate::model::Pair;

impl Project {
    pub async fn resolve_groups(&self, cluster_version: Option<&str>) -> Result<Offers> {
        let catalogue = self.read_catalogue().await?;
        let mut images = Images::new(&self.client, catalogue.now);
        let mut offers = Offers::default();
        let mut plans = BTreeMap::new();

        for settings in self.groups.values() {
            let group = &settings.group;
            let version = group.kubernetes_version.as_deref().or(cluster_version);
            let selection = catalogue.select(group);
            let pairs = match &selection {
                Some(selection) => &selection.pairs,
                None => &group.pairs,
            };

            for pair in pairs {
                let image = choose_image(&mut images, &catalogue, settings, pair, version).await;
                let (offer, plan) = catalogue.offer(settings, pair, image);
                offers.members.insert(pair.member.clone(), offer);
                plans.insert(pair.member.clone(), plan.map(Arc::new));
            }

            if let Some(selection) = selection {
                offers.add_selection(&group.name, selection);
            }
        }

        let on_sale = on_sale(&catalogue.server_types, catalogue.now);
        *self.on_sale.lock() = on_sale.into_keys().collect();
        self.plans.replace(plans);
        Ok(offers)
    }

    pub async fn read_stock(&self) -> Result<Stock> {
        let server_types = self.client.all(Call::new("GET /server_types")).await?;
        let on_sale = on_sale(&server_types, self.clock.now());
        let has_other_types = !on_sale.keys().eq(&*self.on_sale.lock());

        let mut available = BTreeMap::new();
        for (names, hint) in on_sale {
            if let Some(is_available) = hint {
                available.insert(names, is_available);
            }
        }
        Ok(Stock {
            available,
            has_other_types,
        })
    }

    async fn read_catalogue(&self) -> Result<Catalogue> {
        // One call goes first, so that the others know the budget and a bad token costs just one.
        let call = Call::new("GET /server_types");
        let mut server_types = self.client.all(call).await?;

        let any_group = |test: fn(&Settings) -> bool| self.groups.values().any(|group| test(group));
        let needs_networks = any_group(|group| !group.networks.is_empty());
        let needs_firewalls = any_group(Settings::is_public);
        let needs_ssh_keys = any_group(|group| !group.ssh_keys.is_empty());
        let needs_placement = any_group(|group| group.spread || group.placement_group.is_some());
        let addresses = self
            .groups
            .values()
            .flat_map(|group| &group.primary_ips)
            .map(String::as_str)
            .collect();

        let (locations, networks, firewalls, ssh_keys, placement_groups, primary_ips, pricing) = tokio::join!(
            biased;
            self.read_list("GET /locations"),
            only_if(needs_networks, self.refresh_networks()),
            only_if(needs_firewalls, self.firewalls.read_all()),
            only_if(needs_ssh_keys, self.read_list("GET /ssh_keys")),
            only_if(needs_placement, self.spread.read_all()),
            self.addresses.look_up(addresses),
            self.read_pricing(),
        );

        self.add_retired_types(&mut server_types).await?;

        Ok(Catalogue {
            cluster: self.cluster.clone(),
            now: self.clock.now(),
            server_types,
            locations: locations?,
            networks,
            firewalls,
            ssh_keys,
            placement_groups,
            primary_ips,
            pricing,
        })
    }

    pub async fn read_list<T: DeserializeOwned>(&self, operation: &'static str) -> Result<Vec<T>> {
        let call = Call::new(operation).oldest_first();
        self.client.all(call).await
    }

    /// Reads the price list. Orders do not depend on it, so a failure falls back on the last one
    /// read.
    pub async fn read_pricing(&self) -> Result<Arc<Pricing>> {
        let call = Call::new("GET /pricing");
        let reply = self.client.send::<One<Pricing>>(call).await;

        let mut known = self.pricing.lock();
        match reply {
            Ok(reply) => {
                let pricing = Arc::new(reply.item);
                *known = Some(Arc::clone(&pricing));
                Ok(pricing)
            }
            Err(refusal) => known.clone().ok_or(refusal.error),
        }
    }

    /// Reads the configured types that the listing lacks by their ids.
    ///
    /// Hetzner does not list a retired type, but the servers that have it still need a template.
    async fn add_retired_types(&self, types: &mut Vec<ServerType>) -> Result<()> {
        let listed = types.iter().map(|listed| (listed.name.clone(), listed.id));
        self.type_ids.lock().extend(listed);

        let missing: BTreeSet<String> = self
            .groups
            .values()
            .flat_map(|settings| &settings.group.pairs)
            .filter(|pair| api::pick(types, &pair.machine_type).is_none())
            .map(|pair| pair.machine_type.to_lowercase())
            .collect();

        let id_of = |name: &String| api::parse_id(name).or(self.type_ids.lock().get(name).copied());
        let has_listed_servers = self.owned.roster.count().is_some();
        if !has_listed_servers && missing.iter().any(|name| id_of(name).is_none()) {
            self.learn_types_from_oldest_servers().await?;
        }

        let ids: Vec<Id> = missing.iter().filter_map(id_of).collect();
        for id in ids {
            let call = Call::new("GET /server_types/{id}").id(id);
            types.extend(self.client.one("server type", call).await?);
        }
        Ok(())
    }

    /// Learns type ids from one page of servers, because the first full listing has not ended yet.
    async fn learn_types_from_oldest_servers(&self) -> Result<()> {
        for scope in self.scopes() {
            let call = scope.call().oldest_first();
            let servers = self.client.page::<Row<Server>>(&call, 1).await?.items;
            for server in servers.into_iter().filter_map(|row| row.0.ok()) {
                let ServerTypeInUse { name, id, .. } = server.server_type;
                self.type_ids.lock().insert(name, id);
            }
        }
        Ok(())
    }
}

/// Returns `None` if the type or the location is unknown, which the offer reports by itself.
async fn choose_image(
    images: &mut Images<'_>,
    catalogue: &Catalogue,
    settings: &Settings,
    pair: &Pair,
    version: Option<&str>,
) -> Option<Result<Image>> {
    let server_type = api::pick(&catalogue.server_types, &pair.machine_type)?;
    let location = api::pick(&catalogue.locations, &pair.location)?;
    let arch = offer::arch_of(server_type)?;

    let choice = &settings.group.image;
    match choice.references(Some(arch), &location.named(), version) {
        Ok(references) => Some(images.choose(&references, server_type).await),
        Err(error) => Some(Err(error)),
    }
}

async fn only_if<T: Default>(wanted: bool, read: impl Future<Output = Result<T>>) -> Result<T> {
    if wanted { read.await } else { Ok(T::default()) }
}
