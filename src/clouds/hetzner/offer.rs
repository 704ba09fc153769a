//! Works out what a member gets, and how to order it, from what the project has. No I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::api::{
    Firewall, Id, Identity, Image, Location, Network, PlacementGroup, Pricing, PrimaryIp, Resource,
    ServerType,
};
use super::faults::{Faults, find};
use super::labels::node_labels;
use super::limits::{self, Draws};
use super::networks::{attachments, unreachable_endpoint};
use super::settings::{ManagedFirewall, Settings};
use crate::backend::{Result, invalid};
use crate::model::{
    self, Arch, Class, CloudError, Distribution, Named, Offer, Pair, Retirement, Shape, Text,
};

const GIBIBYTE: f64 = (1u64 << 30) as f64;
const GIGABYTE: f64 = 1e9;

/// What one `resolve` has read. A list that could not be read holds up only the groups that use it.
pub struct Catalogue {
    pub cluster: Text,
    pub now: Timestamp,
    pub server_types: Vec<ServerType>,
    pub locations: Vec<Location>,
    pub networks: Result<Arc<[Network]>>,
    pub firewalls: Result<Vec<Firewall>>,
    pub ssh_keys: Result<Vec<Identity>>,
    pub placement_groups: Result<Vec<PlacementGroup>>,
    pub primary_ips: Result<Vec<PrimaryIp>>,
    pub pricing: Result<Arc<Pricing>>,
}

/// All that an order for one member needs.
pub struct Plan {
    pub settings: Arc<Settings>,
    pub server_type: String,
    pub location: String,
    /// Of the server alone.
    pub hourly: Option<f64>,
    pub image: Id,
    pub networks: Vec<Id>,
    /// The user's own. They guard only the public interface, so a server with none has none.
    pub firewalls: Vec<Id>,
    pub has_managed_firewall: bool,
    pub ssh_keys: Vec<String>,
    pub placement_group: Option<Id>,
    /// The group's Primary IPs in this location.
    pub addresses: Vec<Id>,
    pub draws: Draws,
}

impl Catalogue {
    pub fn offer(
        &self,
        settings: &Arc<Settings>,
        pair: &Pair,
        image: Option<Result<Image>>,
    ) -> (Offer, Result<Plan>) {
        let mut faults = Faults::default();
        let server_type = faults.take(find("server type", &self.server_types, &pair.machine_type));
        let location = faults.take(find("location", &self.locations, &pair.location));
        let as_written = |text: &str| Named::new(text, text.to_lowercase());
        let mut offer = Offer {
            machine_type: server_type.map_or(as_written(&pair.machine_type), Resource::named),
            location: location.map_or(as_written(&pair.location), Resource::named),
            shape: server_type.and_then(|it| faults.take(shape_of(it))),
            attaches_later: settings.subnet.is_some(),
            ..Offer::default()
        };
        offer.labels = node_labels(&offer, settings.zone_label);
        if let (Some(server_type), Some(location)) = (server_type, location) {
            self.describe_price(&mut offer, server_type, settings);
            faults.take(self.describe_stock(&mut offer, server_type, location));
            // A group with requirements moves on to other types by itself.
            if settings.group.requirements.is_some() {
                offer.retirements.clear();
            }
        }
        let image = image.and_then(|image| faults.take(image));
        if let Some(image) = &image {
            describe_image(&mut offer, image);
            offer.warnings.extend(lack_of_kubeadm(settings, image));
        }

        let all_networks = faults.list(&self.networks, &settings.networks);
        let networks = all_networks.and_then(|all| faults.take(attachments(settings, all)));
        let networks = networks.unwrap_or_default();
        (offer.warnings).extend(unreachable_endpoint(
            settings,
            all_networks.map_or(&[], |all| all),
        ));
        let mut firewalls = faults.find_each("firewall", &self.firewalls, &settings.firewalls);
        firewalls.retain(|_| settings.is_public());
        let has_managed_firewall = faults.take(self.needs_managed_firewall(settings));
        let ssh_keys = faults.find_each("SSH key", &self.ssh_keys, &settings.ssh_keys);
        let placement = settings.placement_group.as_slice();
        let placement = faults.find_each("placement group", &self.placement_groups, placement);
        let mut plan = Plan {
            settings: Arc::clone(settings),
            server_type: offer.machine_type.name.to_string(),
            location: offer.location.name.to_string(),
            hourly: server_type.and_then(|it| it.prices.hourly(&offer.location.name)),
            image: image.map(|image| image.id).unwrap_or_default(),
            networks: networks.iter().map(|it| it.network).collect(),
            firewalls: firewalls.iter().map(|it| it.id).collect(),
            has_managed_firewall: has_managed_firewall.unwrap_or_default(),
            ssh_keys: ssh_keys.iter().map(|it| it.name.clone()).collect(),
            placement_group: placement.first().map(|it| it.id),
            addresses: Vec::new(),
            draws: Draws::default(),
        };
        if let (Some(server_type), Some(location)) = (server_type, location) {
            for attachment in &networks {
                faults.take(attachment.check_zone(all_networks.map_or(&[], |all| all), location));
            }
            let addresses = faults.take(self.pool(settings, location));
            plan.addresses = addresses.unwrap_or_default();
            plan.draws = limits::draws(&plan, server_type, location);
        }
        offer.attachments = super::attachments::of_plan(&plan);
        offer.is_exposed = settings.is_public()
            && plan.firewalls.is_empty()
            && !plan.has_managed_firewall
            && self.is_selected_by_firewall(settings) == Ok(false);
        offer.draws = plan.draws.amounts.clone();
        offer.family_limit = plan.draws.family_limit;
        offer.problem = faults.into_problem();
        let plan = offer.problem.clone().map_or(Ok(plan), Err);
        (offer, plan)
    }

    /// Firewalls only add to what is allowed, so a second one would open ports that the user's closes.
    fn needs_managed_firewall(&self, settings: &Settings) -> Result<bool> {
        match settings.managed_firewall {
            _ if !settings.is_public() => Ok(false),
            ManagedFirewall::Always => Ok(true),
            ManagedFirewall::ByDefault => Ok(!self.is_selected_by_firewall(settings)?),
            ManagedFirewall::Never => Ok(false),
        }
    }

    fn is_selected_by_firewall(&self, settings: &Settings) -> Result<bool> {
        let labels = settings.labels_of_servers(&self.cluster);
        let all = self.firewalls.as_ref().map_err(Clone::clone)?;
        Ok(all.iter().any(|firewall| firewall.selects(&labels)))
    }

    fn describe_price(&self, offer: &mut Offer, server_type: &ServerType, settings: &Settings) {
        let location = &offer.location.name;
        offer.hourly = server_type.prices.hourly(location);
        offer.capped_hours = server_type.prices.capped_hours(location);
        match &self.pricing {
            Ok(pricing) => {
                if settings.public_ipv4
                    && let Some(address) = pricing.ipv4_hourly(location)
                {
                    offer.hourly = offer.hourly.map(|server| server + address);
                }
                offer.currency = Some(pricing.currency.clone());
            }
            Err(error) => {
                offer.is_price_partial = settings.public_ipv4;
                (offer.warnings).push(format!("the price lacks the IPv4 charge: {error}"))
            }
        }
    }

    fn describe_stock(&self, offer: &mut Offer, of: &ServerType, at: &Location) -> Result<()> {
        let (name, place) = (&of.name, &at.name);
        let Some(stock) = of.locations.iter().find(|stock| stock.name == *place) else {
            let current = of.locations.iter().filter(|it| it.deprecation.is_none());
            let sold: Vec<&str> = current.map(|it| it.name.as_str()).collect();
            return Err(invalid(match sold.is_empty() {
                true => format!("{name} is not sold in {place}; choose another type"),
                false => format!("{name} is not sold in {place}, only in {}", sold.join(", ")),
            }));
        };
        offer.available = stock.available;
        let end = stock.deprecation.map(|it| it.unavailable_after);
        offer.retirements.extend(end.map(|on| Retirement {
            what: "type".to_owned(),
            name: name.clone(),
            on,
        }));
        match end.filter(|end| *end <= self.now) {
            Some(end) => Err(invalid(format!(
                "server type {name} was retired in {place} on {}; choose another",
                end.strftime("%F")
            ))),
            None => Ok(()),
        }
    }

    fn pool(&self, settings: &Settings, location: &Location) -> Result<Vec<Id>> {
        let mut pool = BTreeSet::new();
        for reference in &settings.primary_ips {
            let all = self.primary_ips.as_ref().map_err(Clone::clone)?;
            let address = match all.iter().find(|it| it.ip == *reference) {
                Some(address) => address,
                None => find("Primary IP", all, reference)?,
            };
            if address.family != "ipv4" {
                let message = format!("Primary IP {reference:?} is not IPv4; remove it");
                return Err(invalid(message));
            }
            pool.extend((address.location.id == location.id).then_some(address.id));
        }
        if pool.is_empty() && !settings.primary_ips.is_empty() {
            let place = &location.name;
            let message = format!("none of `primaryIPs` is in {place}; add one that is");
            return Err(CloudError::new(Class::NoAddress, message));
        }
        Ok(pool.into_iter().collect())
    }
}

pub fn arch_of(server_type: &ServerType) -> Option<Arch> {
    match server_type.architecture.as_str() {
        "x86" => Some(Arch::Amd64),
        "arm" => Some(Arch::Arm64),
        _ => None,
    }
}

pub fn shape_of(server_type: &ServerType) -> Result<Shape> {
    let arch = arch_of(server_type).ok_or_else(|| {
        let (name, arch) = (&server_type.name, &server_type.architecture);
        invalid(format!(
            "{name} has the unknown architecture {arch:?}; choose another type, or upgrade davit"
        ))
    })?;
    Ok(Shape {
        arch,
        cpus: server_type.cores,
        memory_bytes: (server_type.memory * GIBIBYTE) as u64,
        disk_bytes: (server_type.disk * GIGABYTE) as u64,
        gpu: None,
    })
}

fn lack_of_kubeadm(settings: &Settings, image: &Image) -> Option<String> {
    let needs = settings.group.user_data.join_needs()?;
    let name = image.name.as_ref()?;
    (needs.distribution == Distribution::Kubeadm && !needs.has_pre_commands).then(|| {
        format!(
            "Hetzner's image {name} has no kubeadm, so its servers cannot join; use a snapshot \
             that has it, or install it in `join.preCommands`"
        )
    })
}

fn describe_image(offer: &mut Offer, image: &Image) {
    let name = image.title().to_owned();
    (offer.retirements).extend(image.deprecation.map(|end| Retirement {
        what: "image".to_owned(),
        name: name.clone(),
        on: end.unavailable_after,
    }));
    offer.image = Some(model::Image {
        id: image.id.to_string().into(),
        name,
        gets_rebuilt: image.name.is_some(),
    });
}
