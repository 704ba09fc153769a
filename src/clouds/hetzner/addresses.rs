//! The user's own Primary IPs, which servers borrow and which outlive them.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use super::api::{self, Id, PrimaryIp, Server};
use super::client::{Call, Client};
use super::limits::ADDRESS_POOL;
use crate::backend::Result;
use crate::model::{Class, CloudError};

/// The server label that holds the id of the address that the server borrowed. With it, davit
/// preserves the address even after it has been removed from the config.
pub const ADDRESS_LABEL: &str = "davit/primary-ip";

pub struct Addresses {
    client: Arc<Client>,
    /// The addresses that an order is about to use.
    claimed: Mutex<BTreeSet<Id>>,
    /// The addresses that were assigned to a server when last seen. They are tried last.
    taken: Mutex<BTreeSet<Id>>,
}

/// Keeps other orders off an address until it is dropped.
pub struct Claim<'a> {
    addresses: &'a Addresses,
    pub id: Id,
}

impl Addresses {
    pub fn new(client: Arc<Client>) -> Self {
        Self {
            client,
            claimed: Mutex::default(),
            taken: Mutex::default(),
        }
    }

    /// Returns the addresses among `references` that exist, and some others to suggest.
    ///
    /// Every server has Primary IPs of its own, so the whole list can be hundreds of pages.
    pub async fn look_up(&self, references: BTreeSet<&str>) -> Result<Vec<PrimaryIp>> {
        if references.is_empty() {
            return Ok(Vec::new());
        }

        let call = Call::new("GET /primary_ips").oldest_first();
        let first = self.client.page::<PrimaryIp>(&call, 1).await?;
        let mut found = first.items;

        for reference in references {
            if first.is_last || found.iter().any(|address| address.is(reference)) {
                continue;
            }
            if let Some(id) = api::parse_id(reference) {
                found.extend(self.read(id).await?);
                continue;
            }

            let is_address = reference.parse::<Ipv4Addr>().is_ok();
            let key = if is_address { "ip" } else { "name" };
            let page = self.client.rows(call.clone().with(key, reference)).await?;
            found.extend(page.items);
        }

        let taken = found.iter().filter(|address| address.assignee_id.is_some());
        *self.taken.lock() = taken.map(|address| address.id).collect();
        Ok(found)
    }

    /// Finds a free address, and makes sure that it will survive its server.
    pub async fn claim(&self, pool: &[Id]) -> Result<Claim<'_>> {
        let mut candidates = pool.to_vec();
        candidates.sort_by_cached_key(|id| self.taken.lock().contains(id));

        for id in candidates {
            if !self.claimed.lock().insert(id) {
                continue;
            }
            let claim = Claim {
                addresses: self,
                id,
            };

            match self.read(id).await? {
                Some(address) if address.assignee_id.is_none() && !address.blocked => {
                    self.disable_auto_delete(&address).await?;
                    return Ok(claim);
                }
                _ => claim.note_taken(),
            }
        }

        let message = format!(
            "none of the group's {} Primary IPs in this location is free; add some to `primaryIPs`",
            pool.len()
        );
        Err(CloudError::new(Class::NoAddress, message).on_limit(ADDRESS_POOL))
    }

    /// Makes sure that deleting the server does not also delete an address of the user's.
    pub async fn preserve_address_of(&self, server: &Server, pool: &[String]) -> Result<()> {
        let Some(id) = address_of(server) else {
            return Ok(());
        };
        let is_borrowed = server.labels.get(ADDRESS_LABEL) == Some(&id.to_string());
        if !is_borrowed && pool.is_empty() {
            return Ok(());
        }

        if let Some(address) = self.read(id).await?
            && (is_borrowed || pool.iter().any(|reference| address.is(reference)))
        {
            self.disable_auto_delete(&address).await?;
        }
        Ok(())
    }

    pub fn note_freed(&self, server: &Server) {
        if let Some(id) = address_of(server) {
            self.taken.lock().remove(&id);
        }
    }

    async fn disable_auto_delete(&self, address: &PrimaryIp) -> Result<()> {
        if !address.auto_delete {
            return Ok(());
        }

        let call = Call::new("PUT /primary_ips/{id}").id(address.id);
        let call = call.body(json!({"auto_delete": false}));
        let updated: api::One<PrimaryIp> = self.client.send(call).await?;

        if updated.item.auto_delete {
            let message = format!(
                "Hetzner did not turn off auto-delete for Primary IP {}",
                address.ip
            );
            return Err(CloudError::new(Class::Unknown, message));
        }
        Ok(())
    }

    async fn read(&self, id: Id) -> Result<Option<PrimaryIp>> {
        let call = Call::new("GET /primary_ips/{id}").id(id);
        self.client.one("primary ip", call).await
    }
}

fn address_of(server: &Server) -> Option<Id> {
    server.public_net.ipv4.as_ref()?.id
}

impl Claim<'_> {
    pub fn note_taken(&self) {
        self.addresses.taken.lock().insert(self.id);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.addresses.claimed.lock().remove(&self.id);
    }
}
