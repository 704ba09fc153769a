//! Decides which servers are ours, and turns those into machines.
//!
//! Every server that davit reads passes through here, so ownership never depends on the API having
//! applied a label selector.

use std::sync::Arc;

use jiff::Timestamp;

use super::api::{self, Labels, Network, Pricing, Server, ServerTypeInUse};
use super::attachments;
use super::project::Project;
use super::settings::Settings;
use crate::backend::{Interner, Result};
use crate::model::names::{CLUSTER_LABEL, GROUP_LABEL, REPLACES_LABEL, USER_DATA_LABEL};
use crate::model::{Billing, Group, Machine, Named, Phase};

/// The label that the in-tree provider puts on a group's servers.
pub const ADOPTION_LABEL: &str = "hcloud/node-group";
/// The hourly price at which a server was bought, which it keeps when prices rise.
pub const PRICE_LABEL: &str = "davit/price";
/// The type that the price in [`PRICE_LABEL`] is for. A server that someone rescales to another
/// type pays the list price of that day instead.
pub const PRICED_TYPE_LABEL: &str = "davit/priced-type";
/// The end of 15 June 2026, the day of a price rise. An older server without [`PRICE_LABEL`] may
/// pay less than the list price.
const PRICE_RISE: Timestamp = Timestamp::constant(1_781_568_000, 0);
const PROTECTED: &str = "the server is protected against deletion; turn off the protection in \
                         Hetzner's console, or with `hcloud server disable-protection`";
const UNCLAIMED: &str = "labelled by the in-tree provider, and no group adopts it; if it belongs to \
                         this cluster, configure a group of that name with `hetzner.adopt`";

/// The group in a resource's ownership labels, if they are this cluster's.
pub fn owning_group<'a>(labels: &'a Labels, cluster: &str) -> Option<&'a str> {
    let owner = labels.get(CLUSTER_LABEL)?;
    let group = labels.get(GROUP_LABEL)?;
    if owner != cluster || group.is_empty() {
        return None;
    }
    Some(group)
}

pub fn ownership_labels(cluster: &str, group: &str) -> Labels {
    let labels = [(CLUSTER_LABEL, cluster), (GROUP_LABEL, group)];
    labels.map(|(key, value)| (key.into(), value.into())).into()
}

/// Turns the servers of one listing into machines, which share the values that they have in common.
pub struct Recogniser<'a> {
    project: &'a Project,
    networks: Arc<[Network]>,
    pricing: Option<Arc<Pricing>>,
    shared: Interner,
}

impl<'a> Recogniser<'a> {
    pub async fn new(project: &'a Project) -> Result<Self> {
        let mut groups = project.groups.values();
        let needs_networks = groups.any(|group| group.adopt && !group.networks.is_empty());
        let networks = if needs_networks {
            project.networks().await?
        } else {
            Arc::default()
        };
        Ok(Self::with_networks(project, networks))
    }

    pub fn with_networks(project: &'a Project, networks: Arc<[Network]>) -> Self {
        Self {
            project,
            networks,
            pricing: project.pricing.lock().clone(),
            shared: Interner::default(),
        }
    }

    /// Describes a server that has the in-tree provider's label, and that no group adopts.
    ///
    /// If every group names a network, a server outside all of them is taken to be another
    /// cluster's.
    pub fn unclaimed(&mut self, server: &Server) -> Option<Machine> {
        let group = server.labels.get(ADOPTION_LABEL)?;
        let groups = &self.project.groups;
        let could_be_ours = groups.is_empty()
            || groups
                .values()
                .any(|settings| self.is_in_first_network(server, settings));
        if !could_be_ours || self.adopting_group(server).is_some() {
            return None;
        }

        Some(Machine {
            undeletable: Some(self.shared.text(UNCLAIMED)),
            ..self.describe(server, group, true)
        })
    }

    /// Returns `None` if the server is not ours.
    pub fn machine(&mut self, server: &Server) -> Option<Machine> {
        if let Some(labelled) = owning_group(&server.labels, &self.project.cluster) {
            let group = self.project.current_name(labelled);
            return Some(self.describe(server, group, false));
        }

        let group = self.adopting_group(server)?;
        Some(self.describe(server, group, true))
    }

    fn describe(&mut self, server: &Server, group: &str, adopted: bool) -> Machine {
        let project = self.project;
        let phase = project.apparent_phase(server, adopted);
        let is_finished = phase != Phase::Unfinished;

        let settings = project.groups.get(group).map(Arc::as_ref);
        let attachments = attachments::of_server(server, settings, &project.cluster);
        let location = &server.location;
        let prices = &server.server_type.prices;
        let image = server.image.as_ref();
        let image_name = image.and_then(|image| image.name.as_ref());
        let replaces = server.labels.get(REPLACES_LABEL);
        let user_data_hash = server.labels.get(USER_DATA_LABEL);
        let is_protected = server.protection.delete;

        Machine {
            id: server.id.to_string().into(),
            name: server.name.as_str().into(),
            group: self.shared.text(group).into(),
            machine_type: self.share_type(server),
            location: self.shared.named(&location.id.to_string(), &location.name),
            phase,
            created: server.created,
            image: image.map(|image| self.shared.text(&image.id.to_string())),
            image_name: image_name.map(|name| self.shared.text(name)),
            is_image_deleted: image.is_none() && is_finished,
            attachments: is_finished.then(|| self.shared.attachments(attachments)),
            replaces: replaces.map(|name| name.as_str().into()),
            billing: billing(server),
            user_data_hash: user_data_hash.map(|hash| self.shared.text(hash)),
            hourly: self.plus_address_price(server, prices.hourly(&location.name)),
            bought_at: self.plus_address_price(server, bought_at(server)),
            capped_hours: prices.capped_hours(&location.name),
            undeletable: is_protected.then(|| self.shared.text(PROTECTED)),
            adopted,
        }
    }

    fn adopting_group(&self, server: &Server) -> Option<&'a str> {
        let labelled = server.labels.get(ADOPTION_LABEL)?;
        let name = self.project.current_name(labelled);
        let settings = self.project.groups.get(name)?;

        let cluster = server.labels.get(CLUSTER_LABEL);
        let is_foreign = cluster.is_some_and(|cluster| **cluster != *self.project.cluster);
        if !settings.adopt || is_foreign || !self.is_in_first_network(server, settings) {
            return None;
        }
        Some(&settings.group.name)
    }

    /// Whether the server is in the group's first network, or the group has none.
    ///
    /// Two clusters in one project often have groups of the same name, but rarely share a network.
    fn is_in_first_network(&self, server: &Server, settings: &Settings) -> bool {
        let Some(reference) = settings.networks.first() else {
            return true;
        };
        api::pick(&self.networks, reference).is_some_and(|network| server.is_in(network.id))
    }

    fn plus_address_price(&self, server: &Server, hourly: Option<f64>) -> Option<f64> {
        let mut hourly = hourly?;
        if server.public_net.ipv4.is_some()
            && let Some(pricing) = &self.pricing
            && let Some(address) = pricing.ipv4_hourly(&server.location.name)
        {
            hourly += address;
        }
        Some(hourly)
    }

    fn share_type(&mut self, server: &Server) -> Arc<Named> {
        let ServerTypeInUse { id, name, .. } = &server.server_type;
        self.project.type_ids.lock().insert(name.clone(), *id);
        self.shared.named(&id.to_string(), name)
    }
}

impl Project {
    /// The current name of the group that a label names. It differs after a rename.
    pub fn current_name<'a>(&'a self, labelled: &'a str) -> &'a str {
        let groups = self.groups.values().map(|settings| &*settings.group);
        Group::current_name(groups, labelled)
    }
}

fn bought_at(server: &Server) -> Option<f64> {
    let priced_type = server.labels.get(PRICED_TYPE_LABEL);
    if priced_type.is_some_and(|name| *name != *server.server_type.name) {
        return None;
    }

    let price: f64 = server.labels.get(PRICE_LABEL)?.parse().ok()?;
    (price.is_finite() && price > 0.0).then_some(price)
}

fn billing(server: &Server) -> Billing {
    let listed = server.server_type.prices.hourly(&server.location.name);
    match (bought_at(server), listed) {
        (Some(paid), Some(listed)) if paid < listed => Billing::Less((paid / listed) as f32),
        (Some(_), Some(_)) => Billing::AsListed,
        _ if server.created < PRICE_RISE => Billing::Unknown,
        _ => Billing::AsListed,
    }
}
