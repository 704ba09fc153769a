//! The placement groups that davit creates for node groups with `spread`. Each holds ten servers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::json;

use super::api::{self, Id, One, PlacementGroup, Server};
use super::client::{Call, Client};
use super::ownership::{ownership_labels, owning_group};
use super::refusal::Refusal;
use super::settings::PLACEMENT_GROUP_SIZE;
use crate::backend::{Result, SideResource, SideResources, Unfenced, invalid};
use crate::model::{Class, CloudError, Group, GroupName, Text};

const KIND: &str = "placement-group";
const NOUN: &str = "placement group";
/// Leaves room for a number within 63 characters.
const MAX_STEM_CHARS: usize = 58;

pub struct Spread {
    client: Arc<Client>,
    cluster: Text,
    groups: Vec<Arc<Group>>,
    /// davit's placement groups. The cloud enforces their size, so a stale entry only costs a
    /// retry.
    known: Mutex<BTreeMap<Id, Entry>>,
    /// Held while a placement group is chosen, created or removed.
    turn: tokio::sync::Mutex<()>,
}

struct Entry {
    group: GroupName,
    servers: BTreeSet<Id>,
    /// How many orders in flight have reserved a place in it.
    reservations: usize,
    /// None of its servers was in the last listing.
    seems_empty: bool,
}

/// A place in a placement group, held until it is dropped.
pub struct Reservation<'a> {
    spread: &'a Spread,
    pub id: Id,
}

impl Spread {
    pub fn new(client: Arc<Client>, cluster: Text, groups: Vec<Arc<Group>>) -> Self {
        Self {
            client,
            cluster,
            groups,
            known: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        }
    }

    /// Reads all of the project's placement groups, and brings the known ones up to date.
    pub async fn read_all(&self) -> Result<Vec<PlacementGroup>> {
        let mut servers_before = BTreeMap::new();
        for (id, entry) in self.known.lock().iter() {
            servers_before.insert(*id, entry.servers.clone());
        }

        let call = Call::new("GET /placement_groups").oldest_first();
        let all: Vec<PlacementGroup> = self.client.all(call).await?;

        // The reply replaces only what was known before the call. Whatever orders have added since
        // is newer than the reply, and stays.
        let is_listed = |id: Id| {
            all.iter()
                .any(|listed| listed.id == id && self.owner(listed).is_some())
        };
        let known = &mut *self.known.lock();
        known.retain(|id, entry| {
            is_listed(*id) || entry.reservations > 0 || !servers_before.contains_key(id)
        });

        for listed in &all {
            let Some(entry) = self.entry(known, listed) else {
                continue;
            };
            if let Some(outdated) = servers_before.get(&listed.id) {
                entry.servers.retain(|server| !outdated.contains(server));
            }
            entry.servers.extend(&listed.servers);
        }
        Ok(all)
    }

    /// Reserves a place in one of the node group's placement groups, and creates one if all are
    /// full.
    pub async fn reserve(&self, group: &GroupName) -> Result<Reservation<'_>> {
        let _turn = self.turn.lock().await;
        if let Some(reservation) = self.reserve_known(group) {
            return Ok(reservation);
        }

        let all = self.read_all().await?;
        if let Some(reservation) = self.reserve_known(group) {
            return Ok(reservation);
        }

        self.create(group, &all).await?;
        self.reserve_known(group).ok_or_else(|| {
            CloudError::new(
                Class::Throttled,
                "the placement group that davit just created is already full",
            )
        })
    }

    fn reserve_known(&self, group: &GroupName) -> Option<Reservation<'_>> {
        let mut known = self.known.lock();
        let (id, entry) = known.iter_mut().find(|(_, entry)| {
            entry.group == *group && entry.servers.len() + entry.reservations < PLACEMENT_GROUP_SIZE
        })?;
        entry.reservations += 1;
        Some(Reservation {
            spread: self,
            id: *id,
        })
    }

    /// Creates a placement group under the first free name, so that a retry after a lost reply
    /// cannot create a second one.
    async fn create(&self, group: &str, all: &[PlacementGroup]) -> Result<()> {
        let stem = format!("{}-{group}", self.cluster);
        let mut names = (1..).map(|number| format!("{stem:.MAX_STEM_CHARS$}-{number}"));
        let name = names.find(|name| all.iter().all(|other| other.name != *name));

        let labels = ownership_labels(&self.cluster, group);
        let body = json!({"name": name, "type": "spread", "labels": labels});
        let call = Call::new("POST /placement_groups").body(body);
        match self.client.send::<One<PlacementGroup>>(call).await {
            Ok(created) => {
                self.entry(&mut self.known.lock(), &created.item);
                Ok(())
            }
            Err(refusal) if refusal.code == "uniqueness_error" => {
                Err(CloudError::new(Class::Throttled, refusal.error.message))
            }
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// Learns of a placement group of ours from a server that is in it.
    pub fn note_server(&self, server: &Server) {
        if let Some(placement_group) = &server.placement_group
            && let Some(entry) = self.entry(&mut self.known.lock(), placement_group)
        {
            entry.servers.insert(server.id);
        }
    }

    pub fn note_listing(&self, is_listed: impl Fn(Id) -> bool) {
        for entry in self.known.lock().values_mut() {
            entry.seems_empty = !entry.servers.iter().any(|id| is_listed(*id));
        }
    }

    /// Removes the placement group that a deleted server leaves empty. If that fails, `tidy`
    /// retries.
    pub async fn vacate(&self, server: Id) {
        if let Some(id) = self.forget_server(server)
            && let Err(error) = self.remove_if_empty(id).await
        {
            tracing::debug!(id, %error, "cannot delete an empty placement group; davit will retry");
        }
    }

    /// Returns the placement group whose last server this was.
    fn forget_server(&self, server: Id) -> Option<Id> {
        for (id, entry) in self.known.lock().iter_mut() {
            if entry.servers.remove(&server) && entry.servers.is_empty() {
                return Some(*id);
            }
        }
        None
    }

    /// Deletes a placement group if it is ours and empty. Returns whether it is gone.
    async fn remove_if_empty(&self, id: Id) -> Result<bool> {
        let _turn = self.turn.lock().await;
        let is_reserved = self
            .known
            .lock()
            .get(&id)
            .is_some_and(|entry| entry.reservations > 0);
        if is_reserved {
            return Ok(false);
        }

        let call = Call::new("GET /placement_groups/{id}").id(id);
        if let Some(current) = self.client.one::<PlacementGroup>(NOUN, call).await? {
            if self.owner(&current).is_none() || !current.servers.is_empty() {
                let known = &mut *self.known.lock();
                known.remove(&id);
                self.entry(known, &current);
                return Ok(false);
            }

            let call = Call::new("DELETE /placement_groups/{id}").id(id);
            if let Err(refusal) = self.client.exchange(call, &Unfenced).await
                && !refusal.is_absence_of(NOUN)
            {
                return Err(refusal.into());
            }
        }

        self.known.lock().remove(&id);
        Ok(true)
    }

    fn owner<'a>(&'a self, placement_group: &'a PlacementGroup) -> Option<&'a str> {
        let labelled = owning_group(&placement_group.labels, &self.cluster)?;
        let groups = self.groups.iter().map(Arc::as_ref);
        Some(Group::current_name(groups, labelled))
    }

    /// The entry of a placement group, if it is ours. A new entry starts with the servers shown.
    fn entry<'a>(
        &self,
        known: &'a mut BTreeMap<Id, Entry>,
        shown: &PlacementGroup,
    ) -> Option<&'a mut Entry> {
        let group = self.owner(shown)?;
        Some(known.entry(shown.id).or_insert_with(|| Entry {
            group: group.into(),
            servers: shown.servers.iter().copied().collect(),
            reservations: 0,
            seems_empty: false,
        }))
    }
}

impl Reservation<'_> {
    pub fn note_taken_by(&self, server: Id) {
        if let Some(entry) = self.spread.known.lock().get_mut(&self.id) {
            entry.servers.insert(server);
            entry.seems_empty = false;
        }
    }

    /// Forgets a placement group that turned out to be full or missing, and makes the refusal
    /// transient. The retry of the order then reads the placement groups again.
    pub fn note_refused(&self, refusal: Refusal) -> Refusal {
        if refusal.error.class != Class::PlacementGroupFull && !refusal.is_absence_of(NOUN) {
            return refusal;
        }
        self.spread.known.lock().remove(&self.id);
        CloudError::new(Class::Throttled, refusal.error.message).into()
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if let Some(entry) = self.spread.known.lock().get_mut(&self.id) {
            entry.reservations = entry.reservations.saturating_sub(1);
        }
    }
}

#[async_trait]
impl SideResources for Spread {
    async fn tidy(&self) -> Result<()> {
        let mut unused = Vec::new();
        for (id, entry) in self.known.lock().iter() {
            if entry.reservations == 0 && (entry.seems_empty || entry.servers.is_empty()) {
                unused.push(*id);
            }
        }

        for id in unused {
            self.remove_if_empty(id).await?;
        }
        Ok(())
    }

    async fn list(&self) -> Result<Vec<SideResource>> {
        let mut resources = Vec::new();
        for listed in self.read_all().await? {
            if let Some(group) = self.owner(&listed) {
                resources.push(SideResource {
                    kind: KIND,
                    id: listed.id.to_string().into(),
                    name: listed.name.clone(),
                    group: group.into(),
                    in_use: !listed.servers.is_empty(),
                    is_kept: false,
                    hourly: Some(0.0),
                });
            }
        }
        Ok(resources)
    }

    async fn release(&self, resource: &SideResource) -> Result<()> {
        if resource.kind == KIND
            && let Some(id) = api::parse_id(&resource.id)
            && self.remove_if_empty(id).await?
        {
            return Ok(());
        }

        Err(invalid(format!(
            "{} {} was not deleted, because it is in use or davit does not own it",
            resource.kind, resource.name
        )))
    }
}
