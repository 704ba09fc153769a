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
use super::json::{Json, NONE, object, time};
use super::listing::Identity;
use super::project::Project;

const MAX_NETWORKS_PER_SERVER: usize = 3;
const ATTACH_TIME: Duration = Duration::from_secs(4);

pub struct Subnet {
    range: Ipv4Net,
    zone: String,
    taken: BTreeSet<Ipv4Addr>,
    /// No address below this is free, which keeps filling a large subnet linear.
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

/// A server's place in a network.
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
    /// By server. A place is held from the request on, before the server shows it.
    members: BTreeMap<Id, Interface>,
}

/// What a request asks of a network.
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

    /// Finds the addresses that `wish` would get, and takes none.
    pub fn find_room(&self, location: &Location, wish: &Attachment) -> Result<Interface, Error> {
        let gateway = self.gateway();
        let mut subnets: Vec<&Subnet> = self.subnets.iter().collect();
        if let Some(range) = &wish.ip_range {
            let range: Ipv4Net = range
                .parse()
                .map_err(|_| Error::invalid("ip_range", "not a valid range"))?;
            subnets.retain(|subnet| subnet.range == range);
            if subnets.is_empty() {
                return Err(Error::new(422, "service_error", "subnet not found"));
            }
        }
        subnets.retain(|subnet| subnet.zone == location.zone);
        let aliases = wish.alias_ips.clone().unwrap_or_default();
        let is_free = |&ip: &Ipv4Addr| subnets.iter().any(|subnet| subnet.is_free(ip, gateway));
        if !wish.ip.iter().chain(&aliases).all(is_free) {
            return Err(Error::new(422, "ip_not_available", "IP not available"));
        }
        // Left to itself, the cloud takes the last subnet.
        let any = || {
            subnets
                .iter()
                .rev()
                .find_map(|subnet| subnet.first_free(gateway))
        };
        let full = || Error::new(422, "no_subnet_available", "no subnet or IP available");
        Ok(Interface {
            network: self.identity.id,
            ip: wish.ip.or_else(any).ok_or_else(full)?,
            aliases,
        })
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
        let interface = self.members.remove(&server);
        for ip in interface.iter().flat_map(Interface::addresses) {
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
            "routes": NONE,
            "servers": self.members.keys().collect::<Vec<_>>(),
            "load_balancers": NONE,
            "labels": self.identity.labels,
            "protection": object! {"delete": false},
            "created": time(self.identity.created),
            "expose_routes_to_vswitch": false,
        }
    }
}

impl Project {
    /// The interface that a server would get beside those that it `has`.
    pub fn plan_interface(
        &self,
        id: Id,
        wish: &Attachment,
        location: &Location,
        has: &[Interface],
    ) -> Result<Interface, Error> {
        let network = self
            .networks
            .get(&id)
            .ok_or_else(|| Error::not_found("network"))?;
        if has.iter().any(|interface| interface.network == id) {
            return Err(Error::new(
                422,
                "server_already_attached",
                "server is already attached to the network",
            ));
        }
        if has.len() >= MAX_NETWORKS_PER_SERVER {
            return Err(Error::limit(
                "networks_per_server",
                "networks per server limit reached",
            ));
        }
        let mut others = has
            .iter()
            .filter_map(|interface| self.networks.get(&interface.network));
        if others.any(|other| {
            other.range.contains(&network.range) || network.range.contains(&other.range)
        }) {
            return Err(Error::new(
                422,
                "networks_overlap",
                "network overlaps with one of the server's networks",
            ));
        }
        if network.members.len() >= self.settings.network_limit {
            // The code and the limit's name are not documented.
            return Err(Error::limit(
                "resources_per_network",
                "resources per network limit reached",
            ));
        }
        network.find_room(location, wish)
    }

    pub fn attach_to_network(&mut self, call: &Call) -> Answer {
        let wish: Attachment = call.input()?;
        let server = self.unlocked_server(call.id)?;
        let interface =
            self.plan_interface(wish.network, &wish, server.location, &server.interfaces)?;
        // Only power actions are known to queue.
        if self.actions.is_busy(call.id, self.now) {
            return Err(Error::locked());
        }
        self.join_network(call.id, interface);
        self.queue_action(call.id, Command::Attach(wish.network), ATTACH_TIME)
    }

    pub fn join_network(&mut self, server: Id, interface: Interface) {
        if let Some(network) = self.networks.get_mut(&interface.network) {
            network.join(server, interface);
        }
    }
}
