//! Looks names up, for one round of `resolve`. Each list is read once, however many groups need it.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use serde::de::DeserializeOwned;

use super::api::{Cluster, Entity, Network, Offering, Template, Zone};
use super::client::{Call, Client};
use super::is_uuid;
use super::templates::Templates;
use crate::backend::{Result, invalid};
use crate::model::nearest;

type Shelf<T> = BTreeMap<String, Result<Arc<[T]>>>;

pub struct Catalog<'a> {
    client: &'a Client,
    zones: Shelf<Zone>,
    offerings: Shelf<Offering>,
    templates: Shelf<Template>,
    networks: Shelf<Network>,
    entities: Shelf<Entity>,
}

impl<'a> Catalog<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self {
            client,
            zones: Shelf::new(),
            offerings: Shelf::new(),
            templates: Shelf::new(),
            networks: Shelf::new(),
            entities: Shelf::new(),
        }
    }

    pub async fn zone(&mut self, wanted: &str) -> Result<Zone> {
        let all = Call::new("listZones");
        let zones = read(self.client, &mut self.zones, "", [all.clone()]).await?;
        let miss = match choose("zone", "", wanted, &zones) {
            Ok(zone) => return Ok(zone.clone()),
            Err(miss) => miss,
        };
        // A disabled zone is listed only when asked for.
        let one = all.with(if is_uuid(wanted) { "id" } else { "name" }, wanted);
        let zones = read(self.client, &mut self.zones, wanted, [one]).await?;
        choose("zone", "", wanted, &zones).cloned().or(Err(miss))
    }

    pub async fn offerings(&mut self, zone: &str) -> Result<Arc<[Offering]>> {
        let call = self.client.scoped("listServiceOfferings");
        let calls = [call.with("zoneid", zone)];
        read(self.client, &mut self.offerings, zone, calls).await
    }

    pub async fn templates(&mut self, zone: &str) -> Result<Templates> {
        let (client, shelf) = (self.client, &mut self.templates);
        let call = |filter: &str| {
            let call = client.scoped("listTemplates");
            call.with("templatefilter", filter).with("zoneid", zone)
        };
        let public = read(client, shelf, zone, [call("executable")]).await?;
        let calls = ["selfexecutable", "sharedexecutable"].map(call);
        let own = read(client, shelf, &format!("{zone}/own"), calls).await?;
        Ok(Templates { own, public })
    }

    pub async fn networks(&mut self, zone: &str) -> Result<Arc<[Network]>> {
        let calls = [self.client.scoped("listNetworks").with("zoneid", zone)];
        read(self.client, &mut self.networks, zone, calls).await
    }

    /// `field` of each of `wanted` among what `command` lists.
    pub async fn entities(
        &mut self,
        (command, what): (&'static str, &str),
        wanted: &[String],
        field: fn(&Entity) -> &String,
    ) -> Result<Vec<String>> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let calls = [self.client.scoped(command)];
        let all = read(self.client, &mut self.entities, command, calls).await?;
        let one = |wanted: &String| Ok(field(choose(what, "", wanted, &all)?).clone());
        wanted.iter().map(one).collect()
    }
}

async fn read<T: DeserializeOwned, const N: usize>(
    client: &Client,
    shelf: &mut Shelf<T>,
    key: &str,
    calls: [Call; N],
) -> Result<Arc<[T]>> {
    if let Some(known) = shelf.get(key) {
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
    shelf.insert(key.to_owned(), rows.clone());
    rows
}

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

/// The one of `all` with this id or whole name. `place` is for messages, such as ` in zone-1`.
pub fn choose<'a, T: Identified>(
    what: &str,
    place: &str,
    wanted: &str,
    all: &'a [T],
) -> Result<&'a T> {
    search(what, place, wanted, all.iter())?.ok_or_else(|| {
        let nearest = nearest(wanted, all.iter().map(T::name));
        invalid(format!("there is no {what} {wanted:?}{place}; {nearest}"))
    })
}

/// Case matters only between names that differ in nothing else.
pub fn search<'a, T: Identified>(
    what: &str,
    place: &str,
    wanted: &str,
    all: impl Iterator<Item = &'a T>,
) -> Result<Option<&'a T>> {
    let wanted = wanted.trim();
    let fits = |text: &str| !text.is_empty() && text.trim().eq_ignore_ascii_case(wanted);
    let matching = all.filter(|it| fits(it.id()) || fits(it.name()));
    let mut found: BTreeMap<&str, &T> = matching.map(|it| (it.id(), it)).collect();
    if found.values().any(|it| it.name() == wanted) {
        found.retain(|_, it| it.name() == wanted);
    }
    if found.len() > 1 {
        let ids = found.into_keys().join(", ");
        return Err(invalid(format!(
            "more than one {what}{place} is named {wanted:?}; use one of the ids: {ids}"
        )));
    }
    Ok(found.into_values().next())
}
