//! Creates a server for `POST /servers`. All checks run first, so a refused request changes nothing.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::actions::Command;
use super::call::{Answer, Call, Error, Reference, Reply};
use super::catalogue::{Location, Offer, ServerType};
use super::json::{Json, object};
use super::labels::{self, Labels};
use super::networks::{Attachment, Interface};
use super::primary_ips::Family;
use super::project::Project;
use super::quota::Quota;
use super::servers::Server;
use super::{Id, ROOT_PASSWORD};

const MAX_USER_DATA_BYTES: usize = 32_768;
const MAX_FIREWALLS_PER_SERVER: usize = 5;
const MAX_LOGGED_CREATES: usize = 1_000;

/// A well-formed create that got past authentication and the rate limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CreateAttempt {
    pub at: Timestamp,
    pub name: String,
    pub server_type: String,
    /// The location's name, or an empty string if the request left the choice to the cloud.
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

/// The body of the request.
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
    /// Each enabled address family, with the existing Primary IP that the order names for it.
    fn addresses(&self) -> impl Iterator<Item = (Family, Option<Id>)> + use<> {
        let net = self.public_net.unwrap_or_default();
        let families = [
            (Family::Ipv4, net.enable_ipv4, net.ipv4),
            (Family::Ipv6, net.enable_ipv6, net.ipv6),
        ];

        families
            .into_iter()
            .filter(|(_, enabled, _)| enabled.unwrap_or(true))
            .map(|(family, _, existing)| (family, existing))
    }

    fn firewalls(&self) -> impl Iterator<Item = Id> {
        self.firewalls
            .iter()
            .flatten()
            .map(|choice| choice.firewall)
    }

    fn check_syntax(&self) -> Result<(), Error> {
        labels::check_server_name(&self.name)?;
        if let Some(labels) = &self.labels {
            labels::check(labels)?;
        }

        let user_data = self.user_data.as_deref().unwrap_or_default();
        if user_data.len() > MAX_USER_DATA_BYTES {
            let message = "user_data is longer than 32768 bytes";
            return Err(Error::invalid("user_data", message));
        }
        Ok(())
    }
}

/// What an order resolves to when it has passed every check.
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
        self.log_attempt(&order, plan.as_ref().err());

        Ok(Reply::Created(self.build(order, plan?, call)))
    }

    /// Logs the type and the location by name, even if the request gave their ids.
    fn log_attempt(&mut self, order: &Order, refusal: Option<&Error>) {
        let server_type = match self.find_type(order) {
            Ok(index) => self.server_types[index].identity.name.clone(),
            Err(_) => order.server_type.to_string(),
        };
        let location = order
            .location
            .as_ref()
            .map(|wanted| match Location::find(wanted) {
                Some(location) => location.name().to_owned(),
                None => wanted.to_string(),
            });

        self.creates.record(CreateAttempt {
            at: self.now,
            name: order.name.clone(),
            server_type,
            location: location.unwrap_or_default(),
            refusal: refusal.map(|error| error.code),
        });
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
        self.check_references(order, location)?;

        let mut interfaces = Vec::new();
        for &network in order.networks.iter().flatten() {
            let interface =
                self.plan_interface(network, &Attachment::default(), location, &interfaces)?;
            interfaces.push(interface);
        }

        self.check_quotas(order, server_type)?;
        if offer.sold_out {
            let message = "error during placement";
            return Err(Error::new(412, "resource_unavailable", message));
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
        self.server_types
            .iter()
            .map(|server_type| &server_type.identity)
            .position(|identity| order.server_type.refers_to(identity.id, &identity.name))
            .ok_or_else(|| Error::not_found("server type"))
    }

    fn find_offer(&self, order: &Order, type_index: usize) -> Result<&Offer, Error> {
        let mut offers = self.server_types[type_index].current_offers(self.now);
        let offer = match &order.location {
            Some(wanted) => {
                let location =
                    Location::find(wanted).ok_or_else(|| Error::not_found("datacenter"))?;
                offers.find(|offer| offer.location.name() == location.name())
            }
            // An order without a location gets the first one that is not sold out.
            None => offers.min_by_key(|offer| offer.sold_out),
        };
        offer.ok_or_else(|| Error::invalid("location", "unsupported location for server type"))
    }

    /// Checks the keys, firewalls, placement group and Primary IPs that the order names.
    fn check_references(&self, order: &Order, location: &Location) -> Result<(), Error> {
        let is_known = |key: &Reference| match key {
            Reference::Id(id) => self.ssh_keys.contains_key(id),
            // Hetzner probably reads a string as a name, even if it holds an id.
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
        for (family, existing) in order.addresses() {
            if let Some(id) = existing {
                self.check_primary_ip(id, family, location)?;
            }
        }
        Ok(())
    }

    fn check_quotas(&self, order: &Order, server_type: &ServerType) -> Result<(), Error> {
        let cores = server_type.cores as usize;
        self.check_quota(Quota::Servers, 1)?;
        self.check_quota(Quota::Cores, cores)?;
        if server_type.is_dedicated() {
            self.check_quota(Quota::DedicatedCores, cores)?;
        }

        let new_addresses = order.addresses().filter(|(_, existing)| existing.is_none());
        self.check_quota(Quota::PrimaryIps, new_addresses.count())
    }

    /// Adds the server to the project, and returns the body of the reply.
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

        for (family, existing) in order.addresses() {
            let ip = Some(self.assign_primary_ip(id, existing, family, plan.location));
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
        if let Some(group) = order.placement_group
            && let Some(group) = self.placement_groups.get_mut(&group)
        {
            group.servers.insert(id);
        }

        let start = order.start_after_create.unwrap_or(true);
        let mut actions = self.queue_boot(id, plan.interfaces, start).into_iter();
        let create_action = actions.next();

        let ssh_keys = order.ssh_keys.unwrap_or_default();
        let root_password = ssh_keys.is_empty().then_some(ROOT_PASSWORD);
        let reply = object! {
            "server": self.server_json(&server),
            "action": Json::or_null(create_action),
            "next_actions": Json::list(actions),
            "root_password": root_password,
        };

        self.servers.insert(server, self.now);
        reply
    }

    /// Queues the actions that create a server, attach it to its networks and start it.
    fn queue_boot(&mut self, server: Id, interfaces: Vec<Interface>, start: bool) -> Vec<Json> {
        let mut steps = vec![(Command::Create, self.creation_time())];
        for interface in interfaces {
            steps.push((Command::Attach(interface.network), Duration::ZERO));
            self.join_network(server, interface);
        }
        if start {
            steps.push((Command::Start, self.start_time()));
        }

        // When one action fails, the later ones fail too, which leaves a stopped server.
        let mut failed = false;
        let mut actions = Vec::new();
        for (command, duration) in steps {
            let action = self.actions.add(server, command, duration, self.now);
            failed |= action.fails;
            action.fails = failed;
            actions.push(action.json(self.now));
        }
        actions
    }
}
