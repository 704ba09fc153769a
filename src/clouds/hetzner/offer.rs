//! Builds each member's offer, and the plan for ordering it, from what the project has. It does no
//! I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::api::{
    Firewall, Id, Identity, Image, Location, Network, PlacementGroup, Pricing, PrimaryIp, Resource,
    ServerType,
};
use super::labels::node_labels;
use super::limits::{self, LimitUsage};
use super::networks::{attachments, unreachable_endpoint};
use super::problems::{Problems, find};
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
    /// The price of the server alone, without its address.
    pub hourly: Option<f64>,
    pub image: Id,
    pub networks: Vec<Id>,
    /// The user's own firewalls. They guard only the public interface, so a private server gets
    /// none.
    pub firewalls: Vec<Id>,
    pub has_managed_firewall: bool,
    pub ssh_keys: Vec<String>,
    pub placement_group: Option<Id>,
    /// The group's Primary IPs in this location.
    pub addresses: Vec<Id>,
    pub usage: LimitUsage,
}

impl Catalogue {
    /// `image` is `None` if no image could be chosen because the type or the location is unknown.
    pub fn offer(
        &self,
        settings: &Arc<Settings>,
        pair: &Pair,
        image: Option<Result<Image>>,
    ) -> (Offer, Result<Plan>) {
        let mut problems = Problems::default();
        let server_type =
            problems.check(find("server type", &self.server_types, &pair.machine_type));
        let location = problems.check(find("location", &self.locations, &pair.location));

        let as_configured = |text: &str| Named::new(text, text.to_lowercase());
        let mut offer = Offer {
            machine_type: server_type.map_or(as_configured(&pair.machine_type), Resource::named),
            location: location.map_or(as_configured(&pair.location), Resource::named),
            shape: server_type.and_then(|server_type| problems.check(shape_of(server_type))),
            attaches_later: settings.subnet.is_some(),
            ..Offer::default()
        };
        offer.labels = node_labels(&offer, settings.zone_label);

        if let (Some(server_type), Some(location)) = (server_type, location) {
            self.describe_price(&mut offer, server_type, settings);
            problems.check(self.describe_stock(&mut offer, server_type, location));
            // A group with requirements moves on to other types by itself, so it needs no warning.
            if settings.group.requirements.is_some() {
                offer.retirements.clear();
            }
        }

        let image = image.and_then(|image| problems.check(image));
        if let Some(image) = &image {
            describe_image(&mut offer, image);
            offer
                .warnings
                .extend(missing_kubeadm_warning(settings, image));
        }

        let mut all_networks: &[Network] = &[];
        let mut networks = Vec::new();
        if let Some(listed) = problems.check_listing(&self.networks, &settings.networks) {
            all_networks = listed;
            networks = problems
                .check(attachments(settings, listed))
                .unwrap_or_default();
        }
        offer
            .warnings
            .extend(unreachable_endpoint(settings, all_networks));

        let mut plan = Plan {
            hourly: server_type.and_then(|found| found.prices.hourly(&offer.location.name)),
            image: image.map(|image| image.id).unwrap_or_default(),
            networks: networks
                .iter()
                .map(|attachment| attachment.network)
                .collect(),
            ..self.base_plan(settings, &offer, &mut problems)
        };
        if let (Some(server_type), Some(location)) = (server_type, location) {
            for attachment in &networks {
                problems.check(attachment.check_zone(all_networks, location));
            }
            let addresses = problems.check(self.address_pool(settings, location));
            plan.addresses = addresses.unwrap_or_default();
            plan.usage = limits::usage(&plan, server_type, location);
        }
        self.describe_plan(&mut offer, &plan);

        offer.problem = problems.into_error();
        let plan = match &offer.problem {
            Some(problem) => Err(problem.clone()),
            None => Ok(plan),
        };
        (offer, plan)
    }

    /// A plan with the firewalls, SSH keys and placement group, which all members of a group share.
    fn base_plan(&self, settings: &Arc<Settings>, offer: &Offer, problems: &mut Problems) -> Plan {
        let mut firewalls = problems.find_each("firewall", &self.firewalls, &settings.firewalls);
        if !settings.is_public() {
            firewalls.clear();
        }
        let has_managed_firewall = problems.check(self.needs_managed_firewall(settings));

        let ssh_keys = problems.find_each("SSH key", &self.ssh_keys, &settings.ssh_keys);
        let placement_groups = problems.find_each(
            "placement group",
            &self.placement_groups,
            settings.placement_group.as_slice(),
        );

        Plan {
            settings: Arc::clone(settings),
            server_type: offer.machine_type.name.to_string(),
            location: offer.location.name.to_string(),
            hourly: None,
            image: Id::default(),
            networks: Vec::new(),
            firewalls: firewalls.iter().map(|firewall| firewall.id).collect(),
            has_managed_firewall: has_managed_firewall.unwrap_or_default(),
            ssh_keys: ssh_keys.iter().map(|key| key.name.clone()).collect(),
            placement_group: placement_groups.first().map(|group| group.id),
            addresses: Vec::new(),
            usage: LimitUsage::default(),
        }
    }

    fn describe_plan(&self, offer: &mut Offer, plan: &Plan) {
        offer.attachments = super::attachments::of_plan(plan);
        offer.is_exposed = plan.settings.is_public()
            && plan.firewalls.is_empty()
            && !plan.has_managed_firewall
            && self.is_selected_by_firewall(&plan.settings) == Ok(false);
        offer.draws = plan.usage.amounts.clone();
        offer.family_limit = plan.usage.family_limit;
    }

    /// By default davit adds no firewall beside one of the user's. Firewalls only add to what is
    /// allowed, so a second one would open ports that the user's keeps closed.
    fn needs_managed_firewall(&self, settings: &Settings) -> Result<bool> {
        if !settings.is_public() {
            return Ok(false);
        }

        match settings.managed_firewall {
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
                offer.warnings.push(format!(
                    "the price excludes the IPv4 charge, because Hetzner's price list could not \
                     be read: {error}"
                ));
            }
        }
    }

    /// Fails if the type is not sold in the location, or is already retired there.
    fn describe_stock(
        &self,
        offer: &mut Offer,
        server_type: &ServerType,
        location: &Location,
    ) -> Result<()> {
        let mut locations = server_type.locations.iter();
        let Some(stock) = locations.find(|stock| stock.name == location.name) else {
            return Err(not_sold(server_type, location));
        };
        offer.available = stock.available;

        let Some(deprecation) = stock.deprecation else {
            return Ok(());
        };
        let end = deprecation.unavailable_after;
        offer.retirements.push(Retirement {
            what: "type".to_owned(),
            name: server_type.name.clone(),
            on: end,
        });

        if end <= self.now {
            return Err(invalid(format!(
                "server type {} was retired in {} on {}; choose another",
                server_type.name,
                location.name,
                end.strftime("%F")
            )));
        }
        Ok(())
    }

    /// The ids of the group's Primary IPs that are in this location.
    fn address_pool(&self, settings: &Settings, location: &Location) -> Result<Vec<Id>> {
        if settings.primary_ips.is_empty() {
            return Ok(Vec::new());
        }
        let all = self.primary_ips.as_ref().map_err(Clone::clone)?;

        let mut pool = BTreeSet::new();
        for reference in &settings.primary_ips {
            let address = match all.iter().find(|address| address.ip == *reference) {
                Some(address) => address,
                None => find("Primary IP", all, reference)?,
            };
            if address.family != "ipv4" {
                let message = format!("Primary IP {reference:?} is not IPv4; remove it");
                return Err(invalid(message));
            }
            if address.location.id == location.id {
                pool.insert(address.id);
            }
        }

        if pool.is_empty() {
            let message = format!(
                "none of `primaryIPs` is in {}; add a Primary IP of that location",
                location.name
            );
            return Err(CloudError::new(Class::NoAddress, message));
        }
        Ok(pool.into_iter().collect())
    }
}

fn not_sold(server_type: &ServerType, location: &Location) -> CloudError {
    let sold_in: Vec<&str> = server_type
        .locations
        .iter()
        .filter(|stock| stock.deprecation.is_none())
        .map(|stock| stock.name.as_str())
        .collect();

    let problem = format!("{} is not sold in {}", server_type.name, location.name);
    if sold_in.is_empty() {
        invalid(format!("{problem}; choose another type"))
    } else {
        invalid(format!("{problem}, only in {}", sold_in.join(", ")))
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
    let Some(arch) = arch_of(server_type) else {
        return Err(invalid(format!(
            "{} has the unknown architecture {:?}; choose another type, or upgrade davit",
            server_type.name, server_type.architecture
        )));
    };

    Ok(Shape {
        arch,
        cpus: server_type.cores,
        memory_bytes: (server_type.memory * GIBIBYTE) as u64,
        disk_bytes: (server_type.disk * GIGABYTE) as u64,
        gpu: None,
    })
}

fn missing_kubeadm_warning(settings: &Settings, image: &Image) -> Option<String> {
    let needs = settings.group.user_data.join_needs()?;
    if needs.distribution != Distribution::Kubeadm || needs.has_pre_commands {
        return None;
    }

    // Only Hetzner's own images have a name.
    let name = image.name.as_ref()?;
    Some(format!(
        "Hetzner's image {name} has no kubeadm, so its servers cannot join; use a snapshot that \
         has it, or install it in `join.preCommands`"
    ))
}

fn describe_image(offer: &mut Offer, image: &Image) {
    let name = image.title().to_owned();
    if let Some(deprecation) = image.deprecation {
        offer.retirements.push(Retirement {
            what: "image".to_owned(),
            name: name.clone(),
            on: deprecation.unavailable_after,
        });
    }

    offer.image = Some(model::Image {
        id: image.id.to_string().into(),
        name,
        gets_rebuilt: image.name.is_some(),
    });
}
