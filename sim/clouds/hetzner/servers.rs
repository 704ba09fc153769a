//! Servers: how they are kept, shown, listed, changed and deleted.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::Id;
use super::actions::Command;
use super::call::{Answer, Call, Error, Reply};
use super::catalogue::Location;
use super::json::{EMPTY_LIST, Json, object, time};
use super::labels::{self, Labels};
use super::listing::{self, Identity};
use super::networks::Interface;
use super::primary_ips::PrimaryIp;
use super::project::Project;
use super::resources::placement_group_json;

/// How long earlier versions of a server are kept for stale listings.
pub const MAX_LISTING_LAG: Duration = Duration::from_secs(600);
const DELETE_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerStatus {
    Initializing,
    Starting,
    Running,
    Stopping,
    Off,
    Deleting,
    Migrating,
    Rebuilding,
    Unknown,
}

impl ServerStatus {
    /// The API's name for each status, in the order of the variants.
    const NAMES: [&str; 9] = [
        "initializing",
        "starting",
        "running",
        "stopping",
        "off",
        "deleting",
        "migrating",
        "rebuilding",
        "unknown",
    ];

    fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

#[derive(Clone)]
pub struct Server {
    pub identity: Identity,
    pub status: ServerStatus,
    /// An index into the project's server types. It stays valid, because no type is ever removed.
    pub type_index: usize,
    pub location: &'static Location,
    pub image: Option<Id>,
    pub ipv4: Option<Id>,
    pub ipv6: Option<Id>,
    pub interfaces: Vec<Interface>,
    pub placement_group: Option<Id>,
    pub protected: bool,
    pub locked: bool,
    pub user_data: Bytes,
    /// The body of the request that created the server. It is empty for a server added by hand.
    pub request: Bytes,
    /// What a test wants merged into the server's JSON.
    pub patch: Option<Value>,
}

impl Server {
    pub fn new(identity: Identity, type_index: usize, location: &'static Location) -> Self {
        Self {
            identity,
            status: ServerStatus::Initializing,
            type_index,
            location,
            image: None,
            ipv4: None,
            ipv6: None,
            interfaces: Vec::new(),
            placement_group: None,
            protected: false,
            locked: false,
            user_data: Bytes::new(),
            request: Bytes::new(),
            patch: None,
        }
    }

    pub fn has_interface(&self) -> bool {
        self.ipv4.is_some() || self.ipv6.is_some() || !self.interfaces.is_empty()
    }
}

/// A server as it was before a change, kept for listings that lag.
struct Revision {
    replaced_at: Timestamp,
    id: Id,
    /// This is `None` if the change created the server.
    server: Option<Arc<Server>>,
}

#[derive(Default)]
pub struct Servers {
    by_id: BTreeMap<Id, Arc<Server>>,
    by_name: BTreeMap<String, Id>,
    /// What each recent change replaced, oldest first.
    history: VecDeque<Revision>,
}

impl Servers {
    pub fn get(&self, id: Id) -> Option<&Server> {
        self.by_id.get(&id).map(Arc::as_ref)
    }

    pub fn id_of(&self, name: &str) -> Option<Id> {
        self.by_name.get(name).copied()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Server> {
        self.by_id.values().map(Arc::as_ref)
    }

    pub fn insert(&mut self, server: Server, now: Timestamp) {
        let id = server.identity.id;
        // A server that a test adds with an age counts as old, so lagging listings show it too.
        if server.identity.created == now {
            self.remember(id, None, now);
        }

        self.by_name.insert(server.identity.name.clone(), id);
        self.by_id.insert(id, Arc::new(server));
    }

    /// Changes a server, and returns whether it exists.
    pub fn edit(&mut self, id: Id, now: Timestamp, change: impl FnOnce(&mut Server)) -> bool {
        let Some(server) = self.by_id.get_mut(&id) else {
            return false;
        };

        let before = Arc::clone(server);
        change(Arc::make_mut(server));
        if server.identity.name != before.identity.name {
            self.by_name.remove(&before.identity.name);
            self.by_name.insert(server.identity.name.clone(), id);
        }

        self.remember(id, Some(before), now);
        true
    }

    fn remove(&mut self, id: Id, now: Timestamp) -> Option<Arc<Server>> {
        let server = self.by_id.remove(&id)?;
        self.by_name.remove(&server.identity.name);
        self.remember(id, Some(Arc::clone(&server)), now);
        Some(server)
    }

    fn remember(&mut self, id: Id, server: Option<Arc<Server>>, replaced_at: Timestamp) {
        self.history.push_back(Revision {
            replaced_at,
            id,
            server,
        });
    }

    /// Forgets the revisions that are too old for any listing to show.
    pub fn prune(&mut self, now: Timestamp) {
        while let Some(oldest) = self.history.front()
            && oldest.replaced_at + MAX_LISTING_LAG < now
        {
            self.history.pop_front();
        }
    }

    /// The servers as they were at `then`, by ascending id.
    fn as_of(&self, then: Timestamp) -> Vec<&Server> {
        // The changes are undone from the newest to the oldest, so each server ends as it was then.
        let mut earlier = BTreeMap::new();
        for revision in self.history.iter().rev() {
            if revision.replaced_at <= then {
                break;
            }
            earlier.insert(revision.id, revision.server.as_deref());
        }

        let mut servers: Vec<&Server> = self
            .iter()
            .filter(|server| !earlier.contains_key(&server.identity.id))
            .collect();
        if !earlier.is_empty() {
            servers.extend(earlier.into_values().flatten());
            servers.sort_by_key(|server| server.identity.id);
        }
        servers
    }
}

#[derive(Deserialize)]
struct Change {
    name: Option<String>,
    labels: Option<Labels>,
}

impl Project {
    pub fn server_json(&self, server: &Server) -> Json {
        let server_type = &self.server_types[server.type_index];
        let image = server.image.and_then(|id| self.images.get(&id));
        let group = server
            .placement_group
            .and_then(|id| self.placement_groups.get(&id));

        let json = object! {
            "id": server.identity.id,
            "name": server.identity.name,
            "status": server.status.name(),
            "created": time(server.identity.created),
            "labels": server.identity.labels,
            "server_type": server_type.json,
            "location": server.location.json,
            "image": Json::or_null(image.map(|image| image.json())),
            "iso": (),
            "placement_group": Json::or_null(group.map(placement_group_json)),
            "backup_window": (),
            "primary_disk_size": server_type.disk_gb,
            "protection": object! {"delete": server.protected, "rebuild": server.protected},
            "locked": server.locked,
            "rescue_enabled": false,
            "public_net": self.public_net_json(server),
            "private_net": Json::list(server.interfaces.iter().map(Interface::json)),
            "load_balancers": EMPTY_LIST,
            "volumes": EMPTY_LIST,
            "included_traffic": 0,
            "ingoing_traffic": 0,
            "outgoing_traffic": 0,
        };

        match &server.patch {
            Some(patch) => json.patched(patch),
            None => json,
        }
    }

    fn public_net_json(&self, server: &Server) -> Json {
        let address = |id: Option<Id>| {
            let ip = id.and_then(|id| self.primary_ips.get(&id));
            Json::or_null(ip.map(PrimaryIp::interface_json))
        };
        let firewalls = self
            .firewalls
            .values()
            .filter(|firewall| firewall.applies_to(&server.identity))
            .map(|firewall| object! {"id": firewall.identity.id, "status": "applied"});

        object! {
            "ipv4": address(server.ipv4),
            "ipv6": address(server.ipv6),
            "floating_ips": EMPTY_LIST,
            "firewalls": Json::list(firewalls),
        }
    }

    pub fn get_server(&self, call: &Call) -> Answer {
        let server = self.servers.get(call.id);
        listing::one("server", server.map(|server| self.server_json(server)))
    }

    pub fn list_servers(&mut self, call: &Call) -> Answer {
        call.check_choice("status", &ServerStatus::NAMES)?;

        let is_later_page = call.numbers("page")?.last().is_some_and(|&page| page > 1);
        if is_later_page {
            for id in std::mem::take(&mut self.settings.removals_between_pages) {
                self.remove_server(id);
            }
        }

        let any_status = call.get("status").is_none();
        let servers = self
            .servers
            .as_of(self.now - self.settings.listing_lag)
            .into_iter()
            .filter(|server| any_status || call.passes_filter("status", server.status.name()))
            .map(|server| (&server.identity, server));
        listing::list(call, "servers", servers, |server| self.server_json(server))
    }

    pub fn unlocked_server(&self, id: Id) -> Result<&Server, Error> {
        match self.servers.get(id) {
            None => Err(Error::not_found("server")),
            Some(server) if server.locked => Err(Error::locked()),
            Some(server) => Ok(server),
        }
    }

    pub fn update_server(&mut self, call: &Call) -> Answer {
        let change: Change = call.input()?;
        self.unlocked_server(call.id)?;

        if let Some(labels) = &change.labels {
            labels::check(labels)?;
        }
        if let Some(name) = &change.name {
            labels::check_server_name(name)?;
            if self.servers.id_of(name).is_some_and(|id| id != call.id) {
                return Err(Error::name_taken("server"));
            }
        }

        self.servers.edit(call.id, self.now, |server| {
            if let Some(name) = change.name {
                server.identity.name = name;
            }
            if let Some(labels) = change.labels {
                server.identity.labels = labels;
            }
        });
        self.get_server(call)
    }

    pub fn delete_server(&mut self, call: &Call) -> Answer {
        if self.unlocked_server(call.id)?.protected {
            return Err(Error::new(423, "protected", "server is delete protected"));
        }

        let action = self
            .actions
            .add(call.id, Command::Delete, DELETE_TIME, self.now);
        let reply = object! {"action": action.json(self.now)};
        if !action.fails {
            self.remove_server(call.id);
        }
        Ok(Reply::Ok(reply))
    }

    /// Removes the server and frees what it held. Returns whether it existed.
    pub fn remove_server(&mut self, id: Id) -> bool {
        let Some(server) = self.servers.remove(id, self.now) else {
            return false;
        };

        for ip in server.ipv4.into_iter().chain(server.ipv6) {
            self.release_primary_ip(ip);
        }
        for network in self.networks.values_mut() {
            network.leave(id);
        }
        for firewall in self.firewalls.values_mut() {
            firewall.servers.remove(&id);
        }
        for group in self.placement_groups.values_mut() {
            group.servers.remove(&id);
        }
        true
    }
}
