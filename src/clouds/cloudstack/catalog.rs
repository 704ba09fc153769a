//! Looks up the zones, offerings, templates and networks that the config names.
//!
//! A catalog lives for one round of `resolve`. It reads each list once, however many groups need it.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use serde::de::DeserializeOwned;

use super::api::{Cluster, Entity, Network, Offering, Template, Zone};
use super::client::{Call, Client};
use super::templates::Templates;
use crate::backend::{Result, invalid};
use crate::model::nearest;

pub struct Catalog<'a> {
    client: &'a Client,
    zones: Cache<Zone>,
    offerings: Cache<Offering>,
    templates: Cache<Template>,
    networks: Cache<Network>,
    entities: Cache<Entity>,
}

impl<'a> Catalog<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self {
            client,
            zones: Cache::default(),
            offerings: Cache::default(),
            templates: Cache::default(),
            networks: Cache::default(),
            entities: Cache::default(),
        }
    }

    pub async fn zone(&mut self, wanted: &str) -> Result<Zone> {
        let list_all = Call::new("listZones");
        let zones = self.zones.read(self.client, "", [list_all]).await?;
        let not_found = match choose("zone", "", wanted, &zones) {
            Ok(zone) => return Ok(zone.clone()),
            Err(error) => error,
        };

        // CloudStack lists a disabled zone only when it is asked for that very zone.
        let list_one = Call::new("listZones").with_id_or_name(wanted);
        let zones = self.zones.read(self.client, wanted, [list_one]).await?;
        choose("zone", "", wanted, &zones)
            .cloned()
            .or(Err(not_found))
    }

    pub async fn offerings(&mut self, zone: &str) -> Result<Arc<[Offering]>> {
        let call = self.client.scoped("listServiceOfferings");
        let call = call.with("zoneid", zone);
        self.offerings.read(self.client, zone, [call]).await
    }

    pub async fn templates(&mut self, zone: &str) -> Result<Templates> {
        let client = self.client;
        let list_call = |filter: &str| {
            let call = client.scoped("listTemplates");
            call.with("templatefilter", filter).with("zoneid", zone)
        };

        let calls = [list_call("executable")];
        let public = self.templates.read(client, zone, calls).await?;

        let calls = [list_call("selfexecutable"), list_call("sharedexecutable")];
        let key = format!("{zone}/own");
        let own = self.templates.read(client, &key, calls).await?;

        Ok(Templates { own, public })
    }

    pub async fn networks(&mut self, zone: &str) -> Result<Arc<[Network]>> {
        let call = self.client.scoped("listNetworks").with("zoneid", zone);
        self.networks.read(self.client, zone, [call]).await
    }

    pub async fn key_pair_names(&mut self, wanted: &[String]) -> Result<Vec<String>> {
        let found = self.entities("listSSHKeyPairs", "key pair", wanted).await?;
        Ok(found.into_iter().map(|key_pair| key_pair.name).collect())
    }

    pub async fn affinity_group_ids(&mut self, wanted: &[String]) -> Result<Vec<String>> {
        let found = self
            .entities("listAffinityGroups", "affinity group", wanted)
            .await?;
        Ok(found.into_iter().map(|group| group.id).collect())
    }

    pub async fn security_group_ids(&mut self, wanted: &[String]) -> Result<Vec<String>> {
        let found = self
            .entities("listSecurityGroups", "security group", wanted)
            .await?;
        Ok(found.into_iter().map(|group| group.id).collect())
    }

    /// Finds each of `wanted` among the rows that `command` lists.
    async fn entities(
        &mut self,
        command: &'static str,
        kind: &str,
        wanted: &[String],
    ) -> Result<Vec<Entity>> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }

        let call = self.client.scoped(command);
        let all = self.entities.read(self.client, command, [call]).await?;
        wanted
            .iter()
            .map(|name| choose(kind, "", name, &all).cloned())
            .collect()
    }
}

/// The listings that have been read, including those that failed.
#[derive(Default)]
struct Cache<T>(BTreeMap<String, Result<Arc<[T]>>>);

impl<T: DeserializeOwned> Cache<T> {
    /// Returns the rows of all `calls` together, and sends the calls only if `key` is new.
    async fn read<const N: usize>(
        &mut self,
        client: &Client,
        key: &str,
        calls: [Call; N],
    ) -> Result<Arc<[T]>> {
        if let Some(known) = self.0.get(key) {
            return known.clone();
        }

        let read_all = async {
            let mut rows = Vec::new();
            for call in calls {
                rows.extend(client.list_readable::<T>(&call).await?);
            }
            Ok(Arc::from(rows))
        };
        let rows = read_all.await;

        self.0.insert(key.to_owned(), rows.clone());
        rows
    }
}

/// A resource that the config can refer to by id or by name.
pub trait Identified {
    fn id(&self) -> &str;
    fn name(&self) -> &str;
}

macro_rules! identified {
    ($($kind:ty),*) => {$(
        impl Identified for $kind {
            fn id(&self) -> &str {
                &self.id
            }

            fn name(&self) -> &str {
                &self.name
            }
        }
    )*};
}

identified!(Entity, Network, Offering, Template, Zone, Cluster);

/// Like [`search`], but fails with the nearest names if nothing matches.
pub fn choose<'a, T: Identified>(
    kind: &str,
    place: &str,
    wanted: &str,
    all: &'a [T],
) -> Result<&'a T> {
    search(kind, place, wanted, all.iter())?.ok_or_else(|| {
        let nearest = nearest(wanted, all.iter().map(T::name));
        invalid(format!("there is no {kind} {wanted:?}{place}; {nearest}"))
    })
}

/// Finds the resource with this id or whole name, and fails if the name is ambiguous. Case matters
/// only between names that differ in nothing else.
///
/// `kind` and `place` are for messages, such as `network` and ` in zone "zone-1"`.
pub fn search<'a, T: Identified>(
    kind: &str,
    place: &str,
    wanted: &str,
    all: impl Iterator<Item = &'a T>,
) -> Result<Option<&'a T>> {
    let wanted = wanted.trim();
    let is_wanted = |text: &str| !text.is_empty() && text.trim().eq_ignore_ascii_case(wanted);

    let mut found: BTreeMap<&str, &T> = all
        .filter(|resource| is_wanted(resource.id()) || is_wanted(resource.name()))
        .map(|resource| (resource.id(), resource))
        .collect();
    if found.values().any(|resource| resource.name() == wanted) {
        found.retain(|_, resource| resource.name() == wanted);
    }

    if found.len() > 1 {
        let ids = found.into_keys().join(", ");
        return Err(invalid(format!(
            "more than one {kind}{place} is named {wanted:?}; use one of the ids: {ids}"
        )));
    }
    Ok(found.into_values().next())
}
