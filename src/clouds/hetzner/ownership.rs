//! Decides which servers are ours, and turns those into machines.
//!
//! Every server that is read passes through here, whatever selector it was asked for with.

use std::sync::Arc;

use jiff::Timestamp;

use super::api::{self, Labels, Network, Pricing, Server};
use super::attachments;
use super::project::Project;
use super::settings::Settings;
use crate::backend::{Interner, Result};
use crate::model::names::{CLUSTER_MARK, GROUP_MARK, REPLACES_MARK, USER_DATA_MARK};
use crate::model::{Billing, Group, Machine, Named, Phase};

/// How the in-tree provider marks a group's servers.
pub const ADOPTION_LABEL: &str = "hcloud/node-group";
/// The hourly price at which a server was bought, which it keeps when prices rise.
pub const PRICE_MARK: &str = "davit/price";
/// The type that this price is for. A server that someone rescales pays the price of that day.
pub const PRICED_TYPE_MARK: &str = "davit/priced-type";
/// The end of 15 June 2026, the day of the last rise before servers were marked with their price.
const PRICE_RISE: Timestamp = Timestamp::constant(1_781_568_000, 0);
const PROTECTED: &str = "the server is protected against deletion; turn that off in Hetzner's \
                         console, or with `hcloud server disable-protection`";
const UNCLAIMED: &str = "labelled by the in-tree provider, and no group adopts it; if it is this \
                         cluster's, configure a group of that name with `hetzner.adopt`";

/// The group that these labels mark something for, if it is in this cluster.
pub fn marked_group<'a>(labels: &'a Labels, cluster: &str) -> Option<&'a str> {
    labels.get(CLUSTER_MARK).filter(|mark| *mark == cluster)?;
    let group = labels.get(GROUP_MARK).filter(|group| !group.is_empty());
    group.map(String::as_str)
}

pub fn marks(cluster: &str, group: &str) -> Labels {
    let marks = [(CLUSTER_MARK, cluster), (GROUP_MARK, group)];
    marks.map(|(key, value)| (key.into(), value.into())).into()
}

/// Reads the servers of one listing. Machines share each value that they have in common.
pub struct Sieve<'a> {
    project: &'a Project,
    networks: Arc<[Network]>,
    pricing: Option<Arc<Pricing>>,
    shared: Interner,
}

impl<'a> Sieve<'a> {
    pub async fn new(project: &'a Project) -> Result<Self> {
        let mut groups = project.groups.values();
        let needs_networks = groups.any(|group| group.adopt && !group.networks.is_empty());
        let networks = match needs_networks {
            true => project.networks().await?,
            false => Arc::default(),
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

    /// A server with the in-tree provider's label that no group adopts. Where all groups name a
    /// network, one outside those is taken for another cluster's.
    pub fn unclaimed(&mut self, server: &Server) -> Option<Machine> {
        let group = server.labels.get(ADOPTION_LABEL)?;
        let groups = &self.project.groups;
        let is_near = groups.is_empty() || groups.values().any(|it| self.is_inside(server, it));
        if !is_near || self.adopting_group(server).is_some() {
            return None;
        }
        Some(Machine {
            undeletable: Some(self.shared.text(UNCLAIMED)),
            ..self.describe(server, group, true)
        })
    }

    /// `None` if the server is not ours.
    pub fn machine(&mut self, server: &Server) -> Option<Machine> {
        let marked = marked_group(&server.labels, &self.project.cluster);
        let marked = marked.map(|it| self.project.present_name(it));
        let group = marked.or_else(|| self.adopting_group(server))?;
        Some(self.describe(server, group, marked.is_none()))
    }

    fn describe(&mut self, server: &Server, group: &str, adopted: bool) -> Machine {
        let user_data_hash = server.labels.get(USER_DATA_MARK);
        let (location, is_protected) = (&server.location, server.protection.delete);
        let (project, image) = (self.project, server.image.as_ref());
        let phase = project.apparent_phase(server, adopted);
        let settings = project.groups.get(group).map(Arc::as_ref);
        let attachments = attachments::of_server(server, settings, &project.cluster);
        Machine {
            id: server.id.to_string().into(),
            name: server.name.as_str().into(),
            group: self.shared.text(group).into(),
            machine_type: self.share_type(server),
            location: self.shared.named(&location.id.to_string(), &location.name),
            phase,
            created: server.created,
            image: image.map(|it| self.shared.text(&it.id.to_string())),
            image_name: image.and_then(|it| Some(self.shared.text(it.name.as_ref()?))),
            is_image_deleted: image.is_none() && phase != Phase::Unfinished,
            attachments: (phase != Phase::Unfinished).then(|| self.shared.attachments(attachments)),
            replaces: server
                .labels
                .get(REPLACES_MARK)
                .map(|it| it.as_str().into()),
            billing: billing(server),
            user_data_hash: user_data_hash.map(|hash| self.shared.text(hash)),
            hourly: self.with_address(server, server.server_type.prices.hourly(&location.name)),
            bought_at: self.with_address(server, bought_at(server)),
            capped_hours: server.server_type.prices.capped_hours(&location.name),
            undeletable: is_protected.then(|| self.shared.text(PROTECTED)),
            adopted,
        }
    }

    fn adopting_group(&self, server: &Server) -> Option<&'a str> {
        let name = self
            .project
            .present_name(server.labels.get(ADOPTION_LABEL)?);
        let settings = self.project.groups.get(name).filter(|group| group.adopt)?;
        let cluster = server.labels.get(CLUSTER_MARK);
        let is_unclaimed = cluster.is_none_or(|cluster| **cluster == *self.project.cluster);
        (is_unclaimed && self.is_inside(server, settings)).then_some(&settings.group.name)
    }

    /// Two clusters in one project often have groups of the same name, but not one network.
    fn is_inside(&self, server: &Server, group: &Settings) -> bool {
        group.networks.first().is_none_or(|network| {
            api::pick(&self.networks, network).is_some_and(|network| server.is_in(network.id))
        })
    }

    fn with_address(&self, server: &Server, hourly: Option<f64>) -> Option<f64> {
        let location = &server.location.name;
        let pricing = server.public_net.ipv4.as_ref().and(self.pricing.as_ref());
        let address = pricing.and_then(|pricing| pricing.ipv4_hourly(location));
        Some(hourly? + address.unwrap_or(0.0))
    }

    fn share_type(&mut self, server: &Server) -> Arc<Named> {
        let (id, name) = (server.server_type.id, &server.server_type.name);
        self.project.type_ids.lock().insert(name.clone(), id);
        self.shared.named(&id.to_string(), name)
    }
}

impl Project {
    pub fn present_name<'a>(&'a self, marked: &'a str) -> &'a str {
        Group::present_name(self.groups.values().map(|it| &*it.group), marked)
    }
}

fn bought_at(server: &Server) -> Option<f64> {
    let priced_type = server.labels.get(PRICED_TYPE_MARK);
    if priced_type.is_some_and(|name| *name != *server.server_type.name) {
        return None;
    }

    let price: f64 = server.labels.get(PRICE_MARK)?.parse().ok()?;
    (price.is_finite() && price > 0.0).then_some(price)
}

fn billing(server: &Server) -> Billing {
    let listed = server.server_type.prices.hourly(&server.location.name);
    match bought_at(server).zip(listed) {
        Some((bought_at, listed)) if bought_at < listed => {
            Billing::Less((bought_at / listed) as f32)
        }
        None if server.created < PRICE_RISE => Billing::Unknown,
        _ => Billing::AsListed,
    }
}
