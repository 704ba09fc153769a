//! `POST /servers`: every check comes first, so that a refusal changes nothing.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::actions::Command;
use super::call::{Answer, Call, Error, Reference, Reply};
use super::catalogue::{Location, Offer};
use super::json::{Json, object};
use super::labels::{self, Labels};
use super::networks::{Attachment, Interface};
use super::primary_ips::Family;
use super::project::Project;
use super::servers::Server;
use super::{Id, ROOT_PASSWORD};

const MAX_USER_DATA_BYTES: usize = 32_768;
const MAX_FIREWALLS_PER_SERVER: usize = 5;
const MAX_LOGGED_CREATES: usize = 1_000;

/// A limit of the account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quota {
    Servers,
    /// The cores of all servers.
    Cores,
    /// The cores of CCX servers.
    DedicatedCores,
    /// Both families count, so a server takes two by default.
    PrimaryIps,
}

/// A well-formed create that got past authentication and the rate limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CreateAttempt {
    pub at: Timestamp,
    pub name: String,
    pub server_type: String,
    /// Empty if the request left the choice to the cloud.
    pub location: String,
    /// The error code, if it was refused.
    pub refusal: Option<&'static str>,
}

#[derive(Default)]
pub struct CreateLog {
    pub accepted: u64,
    pub refused: u64,
    pub latest: VecDeque<CreateAttempt>,
}

impl CreateLog {
    fn record(&mut self, attempt: CreateAttempt) {
        match attempt.refusal {
            Some(_) => self.refused += 1,
            None => self.accepted += 1,
        }
        if self.latest.len() == MAX_LOGGED_CREATES {
            self.latest.pop_front();
        }
        self.latest.push_back(attempt);
    }
}

#[derive(Deserialize)]
struct Order {
    name: String,
    server_type: Reference,
    image: Reference,
    location: Option<Reference>,
    user_data: Option<String>,
    labels: Option<Labels>,
    ssh_keys: Option<Vec<Reference>>,
    networks: Option<Vec<Id>>,
    firewalls: Option<Vec<FirewallChoice>>,
    placement_group: Option<Id>,
    public_net: Option<PublicNet>,
    start_after_create: Option<bool>,
}

#[derive(Deserialize)]
struct FirewallChoice {
    firewall: Id,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct PublicNet {
    enable_ipv4: Option<bool>,
    enable_ipv6: Option<bool>,
    ipv4: Option<Id>,
    ipv6: Option<Id>,
}

impl Order {
    /// Each enabled family, with the Primary IP that the order brings for it.
    fn addresses(&self) -> impl Iterator<Item = (Family, Option<Id>)> + use<> {
        let net = self.public_net.unwrap_or_default();
        let ipv4 = (net.enable_ipv4 != Some(false)).then_some((Family::Ipv4, net.ipv4));
        let ipv6 = (net.enable_ipv6 != Some(false)).then_some((Family::Ipv6, net.ipv6));
        ipv4.into_iter().chain(ipv6)
    }

    fn firewalls(&self) -> impl Iterator<Item = Id> {
        self.firewalls
            .iter()
            .flatten()
            .map(|choice| choice.firewall)
    }

    fn check_syntax(&self) -> Result<(), Error> {
        labels::check_server_name(&self.name)?;
        self.labels.iter().try_for_each(labels::check)?;
        if self
            .user_data
            .as_ref()
            .is_some_and(|data| data.len() > MAX_USER_DATA_BYTES)
        {
            return Err(Error::invalid(
                "user_data",
                "user_data is longer than 32768 bytes",
            ));
        }
        Ok(())
    }
}

/// An order that passed every check.
struct Plan {
    type_index: usize,
    location: &'static Location,
    image: Id,
    interfaces: Vec<Interface>,
}

impl Project {
    pub fn create_server(&mut self, call: &Call) -> Answer {
        let order: Order = call.input()?;
        let plan = self.plan(&order);
        // The log gives names, however the request put it.
        let server_type = self
            .find_type(&order)
            .map(|index| &self.server_types[index].identity.name);
        let location = order.location.as_ref().map(|wanted| {
            Location::find(wanted)
                .map_or_else(|| wanted.to_string(), |found| found.name().to_owned())
        });
        let attempt = CreateAttempt {
            at: self.now,
            name: order.name.clone(),
            server_type: server_type.map_or_else(|_| order.server_type.to_string(), String::clone),
            location: location.unwrap_or_default(),
            refusal: plan.as_ref().err().map(|error| error.code),
        };
        self.creates.record(attempt);
        Ok(Reply::Created(self.build(order, plan?, call)))
    }

    fn plan(&self, order: &Order) -> Result<Plan, Error> {
        order.check_syntax()?;
        let name_is_taken = self.servers.id_of(&order.name).is_some();
        if name_is_taken && !self.settings.name_checked_last {
            return Err(Error::name_taken("server"));
        }
        let type_index = self.find_type(order)?;
        let server_type = &self.server_types[type_index];
        let offer = self.find_offer(order, type_index)?;
        let location = offer.location;
        let image = self.image_for(&order.image, server_type)?;
        self.check_companions(order, location)?;
        let mut interfaces = Vec::new();
        for &network in order.networks.iter().flatten() {
            interfaces.push(self.plan_interface(
                network,
                &Attachment::default(),
                location,
                &interfaces,
            )?);
        }

        let cores = server_type.cores as usize;
        let new_addresses = order.addresses().filter(|(_, brought)| brought.is_none());
        self.check_quota(Quota::Servers, 1)?;
        self.check_quota(Quota::Cores, cores)?;
        self.check_quota(
            Quota::DedicatedCores,
            if server_type.is_dedicated() { cores } else { 0 },
        )?;
        self.check_quota(Quota::PrimaryIps, new_addresses.count())?;
        if offer.sold_out {
            return Err(Error::new(
                412,
                "resource_unavailable",
                "error during placement",
            ));
        }
        if name_is_taken {
            return Err(Error::name_taken("server"));
        }
        Ok(Plan {
            type_index,
            location,
            image,
            interfaces,
        })
    }

    fn find_type(&self, order: &Order) -> Result<usize, Error> {
        let mut types = self.server_types.iter();
        let index = types.position(|t| order.server_type.is(t.identity.id, &t.identity.name));
        index.ok_or_else(|| Error::not_found("server type"))
    }

    fn find_offer(&self, order: &Order, type_index: usize) -> Result<&Offer, Error> {
        let mut offers = self.server_types[type_index].current_offers(self.now);
        let offer = match &order.location {
            Some(wanted) => {
                let location =
                    Location::find(wanted).ok_or_else(|| Error::not_found("datacenter"))?;
                offers.find(|offer| offer.location.name() == location.name())
            }
            None => offers.min_by_key(|offer| offer.sold_out),
        };
        offer.ok_or_else(|| Error::invalid("location", "unsupported location for server type"))
    }

    /// Checks the keys, firewalls, placement group and Primary IPs that the order names.
    fn check_companions(&self, order: &Order, location: &Location) -> Result<(), Error> {
        let is_known = |key: &Reference| match key {
            Reference::Id(id) => self.ssh_keys.contains_key(id),
            // An id in a string is likely read as a name.
            Reference::Text(name) => self.ssh_keys.values().any(|key| key.name == *name),
        };
        if !order.ssh_keys.iter().flatten().all(is_known) {
            return Err(Error::not_found("SSH key"));
        }
        if !order.firewalls().all(|id| self.firewalls.contains_key(&id)) {
            return Err(Error::not_found("firewall"));
        }
        if order.firewalls().count() > MAX_FIREWALLS_PER_SERVER {
            return Err(Error::limit(
                "firewalls_per_server",
                "firewalls per server limit reached",
            ));
        }
        if let Some(group) = order.placement_group {
            self.check_placement_group(group)?;
        }
        for (family, brought) in order.addresses() {
            if let Some(id) = brought {
                self.check_primary_ip(id, family, location)?;
            }
        }
        Ok(())
    }

    pub fn check_quota(&self, quota: Quota, more: usize) -> Result<(), Error> {
        let Some(&limit) = self.settings.quotas.get(&quota).filter(|_| more > 0) else {
            return Ok(());
        };
        let cores = |dedicated_only: bool| {
            let types = self
                .servers
                .iter()
                .map(|server| &self.server_types[server.type_index]);
            let counted = types.filter(|t| !dedicated_only || t.is_dedicated());
            counted.map(|t| t.cores as usize).sum()
        };
        let (used, name, message) = match quota {
            Quota::Servers => (
                self.servers.iter().len(),
                "server_limit",
                "server limit reached",
            ),
            Quota::Cores => (cores(false), "core_limit", "core limit exceeded"),
            Quota::DedicatedCores => (
                cores(true),
                "dedicated_core_limit",
                "dedicated core limit exceeded",
            ),
            Quota::PrimaryIps => (
                self.primary_ips.len(),
                "primary_ip_limit",
                "Primary IP limit exceeded",
            ),
        };
        if used + more > limit {
            Err(Error::limit(name, message))
        } else {
            Ok(())
        }
    }

    fn build(&mut self, mut order: Order, plan: Plan, call: &Call) -> Json {
        let identity = self.new_identity(&order.name, order.labels.take().unwrap_or_default());
        let id = identity.id;
        let mut server = Server {
            image: Some(plan.image),
            placement_group: order.placement_group,
            user_data: order.user_data.take().unwrap_or_default().into(),
            request: call.body.to_vec().into(),
            ..Server::new(identity, plan.type_index, plan.location)
        };
        for (family, brought) in order.addresses() {
            let ip = Some(self.assign_primary_ip(id, brought, family, plan.location));
            match family {
                Family::Ipv4 => server.ipv4 = ip,
                Family::Ipv6 => server.ipv6 = ip,
            }
        }
        for firewall in order.firewalls() {
            if let Some(firewall) = self.firewalls.get_mut(&firewall) {
                firewall.servers.insert(id);
            }
        }
        if let Some(group) = order
            .placement_group
            .and_then(|id| self.placement_groups.get_mut(&id))
        {
            group.servers.insert(id);
        }

        let mut steps = vec![(Command::Create, self.creation_time())];
        for interface in plan.interfaces {
            steps.push((Command::Attach(interface.network), Duration::ZERO));
            self.join_network(id, interface);
        }
        if order.start_after_create != Some(false) {
            steps.push((Command::Start, self.start_time()));
        }
        // A step that fails takes the later ones with it, and leaves a stopped server.
        let mut failed = false;
        let mut actions = steps.into_iter().map(|(command, takes)| {
            let action = self.actions.add(id, command, takes, self.now);
            failed |= action.fails;
            action.fails = failed;
            action.json(self.now)
        });
        let (action, next_actions) = (Json::or_null(actions.next()), Json::list(actions));

        let has_key = order.ssh_keys.is_some_and(|keys| !keys.is_empty());
        let reply = object! {
            "server": self.server_json(&server),
            "action": action,
            "next_actions": next_actions,
            "root_password": (!has_key).then_some(ROOT_PASSWORD),
        };
        self.servers.insert(server, self.now);
        reply
    }
}
