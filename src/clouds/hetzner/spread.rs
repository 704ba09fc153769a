//! The placement groups that davit makes for groups with `spread`, ten servers to each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::json;

use super::api::{self, Id, One, PlacementGroup, Server};
use super::client::{Call, Client};
use super::ownership::{marked_group, marks};
use super::refusal::Refusal;
use super::settings::PLACEMENT_GROUP_SIZE;
use crate::backend::{Result, SideResource, SideResources, Unfenced};
use crate::model::{Class, CloudError, Group, GroupName, Text};

const KIND: &str = "placement-group";
const NOUN: &str = "placement group";
/// Leaves room for a number within 63 characters.
const MAX_STEM_CHARS: usize = 58;

pub struct Spread {
    client: Arc<Client>,
    cluster: Text,
    groups: Vec<Arc<Group>>,
    /// Our placement groups. The cloud enforces their size, so a stale entry only costs a repeat.
    ledger: Mutex<BTreeMap<Id, Entry>>,
    /// Held while one is chosen, made or removed.
    turn: tokio::sync::Mutex<()>,
}

struct Entry {
    group: GroupName,
    servers: BTreeSet<Id>,
    /// Orders on their way into it.
    claims: usize,
    /// None of its servers was in the last listing.
    seems_empty: bool,
}

/// A place in a placement group, held until it is dropped.
pub struct Seat<'a> {
    spread: &'a Spread,
    pub id: Id,
}

impl Spread {
    pub fn new(client: Arc<Client>, cluster: Text, groups: Vec<Arc<Group>>) -> Self {
        Self {
            client,
            cluster,
            groups,
            ledger: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        }
    }

    /// Reads all of the project's placement groups, and brings the ledger up to date.
    pub async fn read_all(&self) -> Result<Vec<PlacementGroup>> {
        let servers = |(id, entry): (&Id, &Entry)| (*id, entry.servers.clone());
        let before: BTreeMap<_, _> = self.ledger.lock().iter().map(servers).collect();
        let call = Call::new("GET /placement_groups").oldest_first();
        let all: Vec<PlacementGroup> = self.client.all(call).await?;

        // What orders have added during the call is newer than its reply.
        let is_ours = |id: Id| all.iter().any(|it| it.id == id && self.owner(it).is_some());
        let ledger = &mut *self.ledger.lock();
        ledger.retain(|id, entry| is_ours(*id) || entry.claims > 0 || !before.contains_key(id));
        for listed in &all {
            if let Some(entry) = self.enter(ledger, listed) {
                let old = before.get(&listed.id);
                (entry.servers).retain(|server| !old.is_some_and(|old| old.contains(server)));
                entry.servers.extend(&listed.servers);
            }
        }
        Ok(all)
    }

    pub async fn claim(&self, group: &GroupName) -> Result<Seat<'_>> {
        let _turn = self.turn.lock().await;
        if let Some(seat) = self.free_seat(group) {
            return Ok(seat);
        }
        let all = self.read_all().await?;
        if let Some(seat) = self.free_seat(group) {
            return Ok(seat);
        }
        self.make(group, &all).await?;
        self.free_seat(group)
            .ok_or_else(|| CloudError::new(Class::Throttled, "the new placement group has no room"))
    }

    fn free_seat(&self, group: &GroupName) -> Option<Seat<'_>> {
        let mut ledger = self.ledger.lock();
        let (id, entry) = ledger.iter_mut().find(|(_, entry)| {
            entry.group == *group && entry.servers.len() + entry.claims < PLACEMENT_GROUP_SIZE
        })?;
        entry.claims += 1;
        Some(Seat {
            spread: self,
            id: *id,
        })
    }

    /// Takes the first free name, so that a repeat after a lost reply cannot make a second one.
    async fn make(&self, group: &str, all: &[PlacementGroup]) -> Result<()> {
        let stem = format!("{}-{group}", self.cluster);
        let mut names = (1..).map(|number| format!("{stem:.MAX_STEM_CHARS$}-{number}"));
        let name = names.find(|name| all.iter().all(|other| other.name != *name));
        let body = json!({"name": name, "type": "spread", "labels": marks(&self.cluster, group)});
        let call = Call::new("POST /placement_groups").body(body);
        match self.client.send::<One<PlacementGroup>>(call).await {
            Ok(made) => {
                self.enter(&mut self.ledger.lock(), &made.item);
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
            && let Some(entry) = self.enter(&mut self.ledger.lock(), placement_group)
        {
            entry.servers.insert(server.id);
        }
    }

    pub fn note_listing(&self, is_listed: impl Fn(Id) -> bool) {
        for entry in self.ledger.lock().values_mut() {
            entry.seems_empty = !entry.servers.iter().any(|id| is_listed(*id));
        }
    }

    /// Removes the placement group that a deleted server leaves empty. `tidy` makes up for a failure.
    pub async fn vacate(&self, server: Id) {
        let emptied = self.ledger.lock().iter_mut().find_map(|(id, entry)| {
            (entry.servers.remove(&server) && entry.servers.is_empty()).then_some(*id)
        });
        if let Some(id) = emptied
            && let Err(error) = self.remove_if_empty(id).await
        {
            tracing::debug!(id, %error, "an empty placement group stays for now");
        }
    }

    /// Returns whether it is gone.
    async fn remove_if_empty(&self, id: Id) -> Result<bool> {
        let _turn = self.turn.lock().await;
        if self.ledger.lock().get(&id).is_some_and(|it| it.claims > 0) {
            return Ok(false);
        }
        let call = |operation| Call::new(operation).id(id);
        let current = self.client.one(NOUN, call("GET /placement_groups/{id}"));
        let current: Option<PlacementGroup> = current.await?;
        if let Some(current) = current {
            if self.owner(&current).is_none() || !current.servers.is_empty() {
                let ledger = &mut *self.ledger.lock();
                ledger.remove(&id);
                self.enter(ledger, &current);
                return Ok(false);
            }
            let deleted = self
                .client
                .exchange(call("DELETE /placement_groups/{id}"), &Unfenced);
            match deleted.await {
                Err(refusal) if !refusal.is_absence_of(NOUN) => return Err(refusal.into()),
                _ => {}
            }
        }
        self.ledger.lock().remove(&id);
        Ok(true)
    }

    fn owner<'a>(&'a self, placement_group: &'a PlacementGroup) -> Option<&'a str> {
        let marked = marked_group(&placement_group.labels, &self.cluster)?;
        Some(Group::present_name(
            self.groups.iter().map(|it| &**it),
            marked,
        ))
    }

    /// The entry of a placement group, if it is ours. A new one starts with the servers shown.
    fn enter<'a>(
        &self,
        ledger: &'a mut BTreeMap<Id, Entry>,
        shown: &PlacementGroup,
    ) -> Option<&'a mut Entry> {
        let group = self.owner(shown)?;
        Some(ledger.entry(shown.id).or_insert_with(|| Entry {
            group: group.into(),
            servers: shown.servers.iter().copied().collect(),
            claims: 0,
            seems_empty: false,
        }))
    }
}

impl Seat<'_> {
    pub fn taken_by(&self, server: Id) {
        if let Some(entry) = self.spread.ledger.lock().get_mut(&self.id) {
            entry.servers.insert(server);
            entry.seems_empty = false;
        }
    }

    /// If the ledger was wrong about this placement group, a repeat of the order reads it afresh.
    pub fn refused(&self, refusal: Refusal) -> Refusal {
        if refusal.error.class != Class::PlacementGroupFull && !refusal.is_absence_of(NOUN) {
            return refusal;
        }
        self.spread.ledger.lock().remove(&self.id);
        CloudError::new(Class::Throttled, refusal.error.message).into()
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        if let Some(entry) = self.spread.ledger.lock().get_mut(&self.id) {
            entry.claims = entry.claims.saturating_sub(1);
        }
    }
}

#[async_trait]
impl SideResources for Spread {
    async fn tidy(&self) -> Result<()> {
        let suspect = |(id, entry): (&Id, &Entry)| {
            (entry.claims == 0 && (entry.seems_empty || entry.servers.is_empty())).then_some(*id)
        };
        let suspects: Vec<Id> = self.ledger.lock().iter().filter_map(suspect).collect();
        for id in suspects {
            self.remove_if_empty(id).await?;
        }
        Ok(())
    }

    async fn list(&self) -> Result<Vec<SideResource>> {
        let resource = |listed: &PlacementGroup| {
            Some(SideResource {
                kind: KIND,
                id: listed.id.to_string().into(),
                name: listed.name.clone(),
                group: self.owner(listed)?.into(),
                in_use: !listed.servers.is_empty(),
                is_kept: false,
                hourly: Some(0.0),
            })
        };
        let all = self.read_all().await?;
        Ok(all.iter().filter_map(resource).collect())
    }

    async fn release(&self, resource: &SideResource) -> Result<()> {
        if resource.kind == KIND
            && let Some(id) = api::parse_id(&resource.id)
            && self.remove_if_empty(id).await?
        {
            return Ok(());
        }
        let message = format!("{} {} is in use, or not ours", resource.kind, resource.name);
        Err(CloudError::new(Class::Invalid, message))
    }
}
