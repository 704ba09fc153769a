//! Primary IPs: those that users bring, and those that a create makes for its server.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::Id;
use super::call::{Answer, Call, Error, Reference, Reply};
use super::catalogue::Location;
use super::create::Quota;
use super::json::{Json, NONE, object, time};
use super::labels::{self, Labels};
use super::listing::{self, Identity};
use super::project::Project;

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

    /// From ranges that the internet does not route.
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
            "dns_ptr": NONE,
            "protection": object! {"delete": false},
        }
    }

    /// As a server's `public_net` shows it.
    pub fn interface_json(&self) -> Json {
        let (id, ip) = (self.identity.id, self.address());
        match self.family {
            Family::Ipv4 => {
                object! {"id": id, "ip": ip, "blocked": false, "dns_ptr": "host.example"}
            }
            Family::Ipv6 => object! {"id": id, "ip": ip, "blocked": false, "dns_ptr": NONE},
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
        let ips = self.primary_ips.values();
        let ips = ips.filter(|ip| wanted.is_none_or(|wanted| wanted == ip.address()));
        listing::list(
            call,
            "primary_ips",
            ips.map(|ip| (&ip.identity, ip)),
            PrimaryIp::json,
        )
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

        let mut ip = PrimaryIp::new(
            self.new_identity(&input.name, labels),
            input.family,
            location,
        );
        ip.auto_delete = input.auto_delete.unwrap_or(false);
        let reply = object! {"primary_ip": ip.json()};
        self.primary_ips.insert(ip.identity.id, ip);
        Ok(Reply::Created(reply))
    }

    pub fn update_primary_ip(&mut self, call: &Call) -> Answer {
        let change: Change = call.input()?;
        change.labels.iter().try_for_each(labels::check)?;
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
        if self
            .primary_ips
            .get(&call.id)
            .ok_or_else(not_found)?
            .server
            .is_some()
        {
            return Err(Error::new(
                422,
                "must_be_unassigned",
                "primary IP is still assigned",
            ));
        }
        self.primary_ips.remove(&call.id);
        Ok(Reply::NoContent)
    }

    fn check_primary_ip_name(&self, name: &str, own: Option<Id>) -> Result<(), Error> {
        let mut identities = self.primary_ips.values().map(|ip| &ip.identity);
        if name.is_empty() {
            Err(Error::invalid("name", "name must not be empty"))
        } else if identities.any(|other| other.name == name && Some(other.id) != own) {
            Err(Error::name_taken("primary_ip"))
        } else {
            Ok(())
        }
    }

    /// Whether a new server can take this address. The statuses are not documented.
    pub fn check_primary_ip(
        &self,
        id: Id,
        family: Family,
        location: &Location,
    ) -> Result<(), Error> {
        let ip = self.primary_ips.get(&id).ok_or_else(not_found)?;
        let (code, message) = if ip.family != family {
            (
                "primary_ip_version_mismatch",
                "primary IP has the wrong IP version",
            )
        } else if ip.location.name() != location.name() {
            (
                "primary_ip_datacenter_mismatch",
                "primary IP is in a different location",
            )
        } else if ip.server.is_some() {
            (
                "primary_ip_assigned",
                "primary IP is already assigned to a server",
            )
        } else {
            return Ok(());
        };
        Err(Error::new(422, code, message))
    }

    /// Gives `server` the address `brought`, or else a new one that goes when the server does.
    pub fn assign_primary_ip(
        &mut self,
        server: Id,
        brought: Option<Id>,
        family: Family,
        location: &'static Location,
    ) -> Id {
        if let Some(ip) = brought.and_then(|id| self.primary_ips.get_mut(&id)) {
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

    pub fn release_primary_ip(&mut self, id: Id) {
        match self.primary_ips.get_mut(&id) {
            Some(ip) if !ip.auto_delete => ip.server = None,
            _ => drop(self.primary_ips.remove(&id)),
        }
    }
}

fn not_found() -> Error {
    Error::not_found("primary_ip")
}
