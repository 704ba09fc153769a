//! Primary IPs, both those that a user creates and those that are created along with a server.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::Id;
use super::call::{Answer, Call, Error, Reference, Reply};
use super::catalogue::Location;
use super::json::{EMPTY_LIST, Json, object, time};
use super::labels::{self, Labels};
use super::listing::{self, Identity};
use super::project::Project;
use super::quota::Quota;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    Ipv4,
    Ipv6,
}

pub struct PrimaryIp {
    pub identity: Identity,
    pub family: Family,
    pub location: &'static Location,
    pub server: Option<Id>,
    pub auto_delete: bool,
}

impl PrimaryIp {
    pub fn new(identity: Identity, family: Family, location: &'static Location) -> Self {
        Self {
            identity,
            family,
            location,
            server: None,
            auto_delete: false,
        }
    }

    /// Derives the address from the id, in a range that the internet does not route.
    fn address(&self) -> String {
        let host = self.identity.id as u32 & 0x3f_ffff;
        match self.family {
            Family::Ipv4 => Ipv4Addr::from(0x6440_0000 | host).to_string(),
            Family::Ipv6 => {
                let prefix = 0x2001_0db8_0000_0000 | u128::from(host);
                format!("{}/64", Ipv6Addr::from(prefix << 64))
            }
        }
    }

    pub fn json(&self) -> Json {
        object! {
            "id": self.identity.id,
            "name": self.identity.name,
            "labels": self.identity.labels,
            "created": time(self.identity.created),
            "type": self.family,
            "ip": self.address(),
            "location": self.location.json,
            "assignee_id": self.server,
            "assignee_type": "server",
            "auto_delete": self.auto_delete,
            "blocked": false,
            "dns_ptr": EMPTY_LIST,
            "protection": object! {"delete": false},
        }
    }

    /// The address as it appears in a server's `public_net`.
    pub fn interface_json(&self) -> Json {
        let id = self.identity.id;
        let ip = self.address();

        match self.family {
            Family::Ipv4 => {
                object! {"id": id, "ip": ip, "blocked": false, "dns_ptr": "host.example"}
            }
            Family::Ipv6 => object! {"id": id, "ip": ip, "blocked": false, "dns_ptr": EMPTY_LIST},
        }
    }
}

#[derive(Deserialize)]
struct NewPrimaryIp {
    name: String,
    #[serde(rename = "type")]
    family: Family,
    location: Option<Reference>,
    assignee_id: Option<Id>,
    auto_delete: Option<bool>,
    labels: Option<Labels>,
}

#[derive(Deserialize)]
struct Change {
    name: Option<String>,
    auto_delete: Option<bool>,
    labels: Option<Labels>,
}

impl Project {
    pub fn list_primary_ips(&self, call: &Call) -> Answer {
        let wanted = call.get("ip");
        let ips = self
            .primary_ips
            .values()
            .filter(|ip| wanted.is_none_or(|wanted| wanted == ip.address()))
            .map(|ip| (&ip.identity, ip));
        listing::list(call, "primary_ips", ips, PrimaryIp::json)
    }

    pub fn create_primary_ip(&mut self, call: &Call) -> Answer {
        let input: NewPrimaryIp = call.input()?;
        let labels = input.labels.unwrap_or_default();
        labels::check(&labels)?;
        if input.assignee_id.is_some() {
            let message = "the simulator assigns Primary IPs only when a server is created";
            return Err(Error::new(422, "unsupported_error", message));
        }

        let location = input
            .location
            .ok_or_else(|| Error::invalid("location", "location is required"))?;
        let location = Location::find(&location).ok_or_else(|| Error::not_found("location"))?;
        self.check_primary_ip_name(&input.name, None)?;
        self.check_quota(Quota::PrimaryIps, 1)?;

        let identity = self.new_identity(&input.name, labels);
        let mut ip = PrimaryIp::new(identity, input.family, location);
        ip.auto_delete = input.auto_delete.unwrap_or(false);

        let reply = object! {"primary_ip": ip.json()};
        self.primary_ips.insert(ip.identity.id, ip);
        Ok(Reply::Created(reply))
    }

    pub fn update_primary_ip(&mut self, call: &Call) -> Answer {
        let change: Change = call.input()?;
        if let Some(labels) = &change.labels {
            labels::check(labels)?;
        }
        if let Some(name) = &change.name {
            self.check_primary_ip_name(name, Some(call.id))?;
        }

        let ip = self.primary_ips.get_mut(&call.id).ok_or_else(not_found)?;
        if let Some(name) = change.name {
            ip.identity.name = name;
        }
        if let Some(labels) = change.labels {
            ip.identity.labels = labels;
        }
        ip.auto_delete = change.auto_delete.unwrap_or(ip.auto_delete);

        Ok(Reply::Ok(object! {"primary_ip": ip.json()}))
    }

    pub fn delete_primary_ip(&mut self, call: &Call) -> Answer {
        let ip = self.primary_ips.get(&call.id).ok_or_else(not_found)?;
        if ip.server.is_some() {
            let message = "primary IP is still assigned";
            return Err(Error::new(422, "must_be_unassigned", message));
        }

        self.primary_ips.remove(&call.id);
        Ok(Reply::NoContent)
    }

    /// Checks the name of a new address, or the new name of the address `renamed`.
    fn check_primary_ip_name(&self, name: &str, renamed: Option<Id>) -> Result<(), Error> {
        if name.is_empty() {
            return Err(Error::invalid("name", "name must not be empty"));
        }

        let mut identities = self.primary_ips.values().map(|ip| &ip.identity);
        if identities.any(|other| other.name == name && Some(other.id) != renamed) {
            return Err(Error::name_taken("primary_ip"));
        }
        Ok(())
    }

    /// Checks that a new server can take this address. Hetzner does not document the HTTP statuses
    /// of these errors.
    pub fn check_primary_ip(
        &self,
        id: Id,
        family: Family,
        location: &Location,
    ) -> Result<(), Error> {
        let ip = self.primary_ips.get(&id).ok_or_else(not_found)?;

        if ip.family != family {
            let message = "primary IP has the wrong IP version";
            return Err(Error::new(422, "primary_ip_version_mismatch", message));
        }
        if ip.location.name() != location.name() {
            let message = "primary IP is in a different location";
            return Err(Error::new(422, "primary_ip_datacenter_mismatch", message));
        }
        if ip.server.is_some() {
            let message = "primary IP is already assigned to a server";
            return Err(Error::new(422, "primary_ip_assigned", message));
        }
        Ok(())
    }

    /// Gives `server` the `existing` address, or else a new one that is deleted with the server.
    pub fn assign_primary_ip(
        &mut self,
        server: Id,
        existing: Option<Id>,
        family: Family,
        location: &'static Location,
    ) -> Id {
        if let Some(ip) = existing.and_then(|id| self.primary_ips.get_mut(&id)) {
            ip.server = Some(server);
            return ip.identity.id;
        }

        let mut ip = PrimaryIp::new(self.new_identity("", Labels::new()), family, location);
        let id = ip.identity.id;
        ip.identity.name = format!("primary_ip-{id}");
        ip.server = Some(server);
        ip.auto_delete = true;
        self.primary_ips.insert(id, ip);
        id
    }

    /// Unassigns the address of a deleted server, or deletes it if it is set to `auto_delete`.
    pub fn release_primary_ip(&mut self, id: Id) {
        let Some(ip) = self.primary_ips.get_mut(&id) else {
            return;
        };

        if ip.auto_delete {
            self.primary_ips.remove(&id);
        } else {
            ip.server = None;
        }
    }
}

fn not_found() -> Error {
    Error::not_found("primary_ip")
}
