//! Private networks, their addresses, and attaching a server to one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use ipnet::Ipv4Net;
use serde::Deserialize;

use super::Id;
use super::actions::Command;
use super::call::{Answer, Call, Error};
use super::catalogue::Location;
use super::json::{EMPTY_LIST, Json, object, time};
use super::listing::Identity;
use super::project::Project;

const MAX_NETWORKS_PER_SERVER: usize = 3;
const ATTACH_TIME: Duration = Duration::from_secs(4);

pub struct Subnet {
    range: Ipv4Net,
    zone: String,
    taken: BTreeSet<Ipv4Addr>,
    /// No address below this one is free. Searches start here, so that filling a large subnet takes
    /// linear time.
    search_from: Ipv4Addr,
}

impl Subnet {
    pub fn new(range: Ipv4Net, zone: &str) -> Self {
        Self {
            range,
            zone: zone.to_owned(),
            taken: BTreeSet::new(),
            search_from: range.network(),
        }
    }

    fn is_free(&self, ip: Ipv4Addr, gateway: Ipv4Addr) -> bool {
        let is_host = self.range.network() < ip && ip < self.range.broadcast();
        is_host && ip != gateway && !self.taken.contains(&ip)
    }

    fn first_free(&self, gateway: Ipv4Addr) -> Option<Ipv4Addr> {
        (self.search_from..self.range.broadcast()).find(|&ip| self.is_free(ip, gateway))
    }
}

/// A server's addresses in one network.
#[derive(Clone)]
pub struct Interface {
    pub network: Id,
    pub ip: Ipv4Addr,
    pub aliases: Vec<Ipv4Addr>,
}

impl Interface {
    fn addresses(&self) -> impl Iterator<Item = &Ipv4Addr> {
        self.aliases.iter().chain([&self.ip])
    }

    pub fn json(&self) -> Json {
        let [a, b, c, d] = self.ip.octets();
        object! {
            "network": self.network,
            "ip": self.ip,
            "alias_ips": self.aliases,
            "mac_address": format!("86:00:{a:02x}:{b:02x}:{c:02x}:{d:02x}"),
        }
    }
}

pub struct Network {
    pub identity: Identity,
    range: Ipv4Net,
    subnets: Vec<Subnet>,
    /// The interfaces by server. An interface holds its addresses from the moment of the request,
    /// although the server shows it only when the attach action has finished.
    members: BTreeMap<Id, Interface>,
}

/// The body of an `attach_to_network` request. The default leaves every choice to the cloud.
#[derive(Default, Deserialize)]
pub struct Attachment {
    network: Id,
    ip: Option<Ipv4Addr>,
    ip_range: Option<String>,
    alias_ips: Option<Vec<Ipv4Addr>>,
}

impl Network {
    pub fn new(identity: Identity, range: Ipv4Net, subnets: Vec<Subnet>) -> Self {
        Self {
            identity,
            range,
            subnets,
            members: BTreeMap::new(),
        }
    }

    fn gateway(&self) -> Ipv4Addr {
        self.range.hosts().next().unwrap_or(self.range.network())
    }

    /// Chooses the addresses that an attachment would get, without reserving them.
    pub fn choose_addresses(
        &self,
        location: &Location,
        attachment: &Attachment,
    ) -> Result<Interface, Error> {
        let gateway = self.gateway();
        let subnets = self.usable_subnets(location, attachment)?;

        let aliases = attachment.alias_ips.clone().unwrap_or_default();
        let is_free = |&ip: &Ipv4Addr| subnets.iter().any(|subnet| subnet.is_free(ip, gateway));
        if !attachment.ip.iter().chain(&aliases).all(is_free) {
            return Err(Error::new(422, "ip_not_available", "IP not available"));
        }

        // If the request names no address, Hetzner takes one from the last subnet.
        let ip = attachment.ip.or_else(|| {
            let mut last_to_first = subnets.iter().rev();
            last_to_first.find_map(|subnet| subnet.first_free(gateway))
        });
        let Some(ip) = ip else {
            let message = "no subnet or IP available";
            return Err(Error::new(422, "no_subnet_available", message));
        };

        Ok(Interface {
            network: self.identity.id,
            ip,
            aliases,
        })
    }

    /// The subnets in the location's network zone. If the attachment names one, only that one counts.
    fn usable_subnets(
        &self,
        location: &Location,
        attachment: &Attachment,
    ) -> Result<Vec<&Subnet>, Error> {
        let mut subnets: Vec<&Subnet> = self.subnets.iter().collect();

        if let Some(range) = &attachment.ip_range {
            let range: Ipv4Net = range
                .parse()
                .map_err(|_| Error::invalid("ip_range", "not a valid range"))?;
            subnets.retain(|subnet| subnet.range == range);
            if subnets.is_empty() {
                return Err(Error::new(422, "service_error", "subnet not found"));
            }
        }

        subnets.retain(|subnet| subnet.zone == location.zone);
        Ok(subnets)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.range.contains(&other.range) || other.range.contains(&self.range)
    }

    pub fn join(&mut self, server: Id, interface: Interface) {
        let gateway = self.gateway();
        for subnet in &mut self.subnets {
            let inside = interface
                .addresses()
                .filter(|&ip| subnet.range.contains(ip));
            subnet.taken.extend(inside);
            subnet.search_from = subnet
                .first_free(gateway)
                .unwrap_or(subnet.range.broadcast());
        }
        self.members.insert(server, interface);
    }

    pub fn leave(&mut self, server: Id) {
        let Some(interface) = self.members.remove(&server) else {
            return;
        };

        for ip in interface.addresses() {
            for subnet in &mut self.subnets {
                if subnet.taken.remove(ip) {
                    subnet.search_from = subnet.search_from.min(*ip);
                }
            }
        }
    }

    pub fn interface(&self, server: Id) -> Option<&Interface> {
        self.members.get(&server)
    }

    pub fn json(&self) -> Json {
        let subnets = self.subnets.iter().map(|subnet| {
            object! {
                "type": "cloud",
                "ip_range": subnet.range.to_string(),
                "network_zone": subnet.zone,
                "gateway": self.gateway(),
                "vswitch_id": (),
            }
        });

        object! {
            "id": self.identity.id,
            "name": self.identity.name,
            "ip_range": self.range.to_string(),
            "subnets": Json::list(subnets),
            "routes": EMPTY_LIST,
            "servers": self.members.keys().collect::<Vec<_>>(),
            "load_balancers": EMPTY_LIST,
            "labels": self.identity.labels,
            "protection": object! {"delete": false},
            "created": time(self.identity.created),
            "expose_routes_to_vswitch": false,
        }
    }
}

impl Project {
    /// Checks that a server with the `existing` interfaces may join the network `id`, and returns
    /// the interface that it would get.
    pub fn plan_interface(
        &self,
        id: Id,
        attachment: &Attachment,
        location: &Location,
        existing: &[Interface],
    ) -> Result<Interface, Error> {
        let Some(network) = self.networks.get(&id) else {
            return Err(Error::not_found("network"));
        };

        if existing.iter().any(|interface| interface.network == id) {
            let message = "server is already attached to the network";
            return Err(Error::new(422, "server_already_attached", message));
        }
        if existing.len() >= MAX_NETWORKS_PER_SERVER {
            let message = "networks per server limit reached";
            return Err(Error::limit("networks_per_server", message));
        }

        let overlaps = existing
            .iter()
            .filter_map(|interface| self.networks.get(&interface.network))
            .any(|other| other.overlaps(network));
        if overlaps {
            let message = "network overlaps with one of the server's networks";
            return Err(Error::new(422, "networks_overlap", message));
        }

        if network.members.len() >= self.settings.network_limit {
            // Hetzner documents neither the error code nor the name of this limit.
            let message = "resources per network limit reached";
            return Err(Error::limit("resources_per_network", message));
        }

        network.choose_addresses(location, attachment)
    }

    pub fn attach_to_network(&mut self, call: &Call) -> Answer {
        let attachment: Attachment = call.input()?;
        let network = attachment.network;
        let server = self.unlocked_server(call.id)?;
        let interface =
            self.plan_interface(network, &attachment, server.location, &server.interfaces)?;

        // Only power actions are known to wait for a busy server, so an attach is refused.
        if self.actions.is_busy(call.id, self.now) {
            return Err(Error::locked());
        }

        self.join_network(call.id, interface);
        self.queue_action(call.id, Command::Attach(network), ATTACH_TIME)
    }

    pub fn join_network(&mut self, server: Id, interface: Interface) {
        if let Some(network) = self.networks.get_mut(&interface.network) {
            network.join(server, interface);
        }
    }
}
