//! Lists the offerings, templates, networks and keys that the account can choose from, for the
//! commands that help to write a config.

use itertools::Itertools;

use super::api::{Entity, Zone};
use super::catalog::Catalog;
use super::client::Call;
use super::cloud::CloudStack;
use super::selection::fixed_shape;
use crate::backend::{Choices, ListedType, Result};
use crate::model::Named;

/// The type of affinity group that spreads VMs over hosts without ever refusing a deploy.
const SPREADING_TYPE: &str = "non-strict host anti-affinity";

impl CloudStack {
    pub async fn list_types(&self) -> Result<Vec<ListedType>> {
        let zones: Vec<Zone> = self.client.list(&Call::new("listZones")).await?;

        let mut catalog = Catalog::new(&self.client);
        let mut types = Vec::new();
        for zone in zones {
            let offerings = catalog.offerings(&zone.id).await?;
            types.extend(offerings.iter().map(|offering| ListedType {
                machine_type: Named::new(&*offering.id, &*offering.name),
                location: Named::new(&*zone.id, &*zone.name),
                shape: fixed_shape(offering),
                hourly: None,
                currency: None,
                available: None,
            }));
        }
        Ok(types)
    }

    pub async fn list_choices(&self, zone: &Named) -> Result<Choices> {
        let mut catalog = Catalog::new(&self.client);
        let templates = catalog.templates(&zone.id).await?;
        let networks = catalog.networks(&zone.id).await?;
        let key_pairs = self.list_if_allowed("listSSHKeyPairs").await?;
        let affinity_groups = self.list_if_allowed("listAffinityGroups").await?;

        // Community templates are left out, since anyone can publish one.
        let images = templates
            .trusted(None)
            .map(|template| template.name.clone());
        let networks = networks.iter().filter(|network| !network.lacks("UserData"));
        let spreading_groups = affinity_groups
            .into_iter()
            .filter(|group| group.kind.as_deref() == Some(SPREADING_TYPE));

        Ok(Choices {
            nearby_locations: Vec::new(),
            spreading_groups: spreading_groups.map(|group| group.name).collect(),
            images: images.unique().collect(),
            stock_images: Vec::new(),
            networks: networks.map(|network| network.name.clone()).collect(),
            ssh_keys: key_pairs.into_iter().map(|key| key.name).collect(),
        })
    }

    /// Lists something that davit can do without, so that the key's role need not allow the command.
    async fn list_if_allowed(&self, command: &'static str) -> Result<Vec<Entity>> {
        match self.client.list(&self.client.scoped(command)).await {
            Err(error) if !error.class.is_transient() => Ok(Vec::new()),
            outcome => outcome,
        }
    }
}
