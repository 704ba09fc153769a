//! Lists the server types, images, networks and keys that a project offers, for CLI commands.

use itertools::Itertools;

use super::api::{Identity, Image, Location, Resource, ServerType};
use super::client::Call;
use super::offer::shape_of;
use super::project::Project;
use super::selection::locations_on_sale;
use crate::backend::{Choices, ListedType, Result};
use crate::model::Named;

impl Project {
    pub async fn list_types(&self) -> Result<Vec<ListedType>> {
        let types: Vec<ServerType> = self.client.all(Call::new("GET /server_types")).await?;
        let locations: Vec<Location> = self.read_list("GET /locations").await?;
        let pricing = self.read_pricing().await?;
        let now = self.clock.now();

        let mut listed = Vec::new();
        for location in &locations {
            let address_price = pricing.ipv4_hourly(&location.name).unwrap_or_default();

            for server_type in &types {
                let mut on_sale = locations_on_sale(server_type, now);
                let Some(stock) = on_sale.find(|stock| stock.name == location.name) else {
                    continue;
                };
                let Ok(shape) = shape_of(server_type) else {
                    continue;
                };

                let server_price = server_type.prices.hourly(&location.name);
                listed.push(ListedType {
                    machine_type: server_type.named(),
                    location: location.named(),
                    shape: Some(shape),
                    hourly: server_price.map(|price| price + address_price),
                    currency: Some(pricing.currency.clone()),
                    available: stock.available,
                });
            }
        }
        Ok(listed)
    }

    pub async fn list_choices(&self, location: &Named) -> Result<Choices> {
        let images = self.usable_images().await?;
        let locations: Vec<Location> = self.read_list("GET /locations").await?;
        let networks = self.networks().await?;
        let ssh_keys: Vec<Identity> = self.read_list("GET /ssh_keys").await?;

        let titles = images.iter().map(|image| image.title().to_owned());
        let stock_names = images.iter().filter_map(|image| image.name.clone());
        let mut choices = Choices {
            images: titles.unique().collect(),
            stock_images: stock_names.unique().collect(),
            ssh_keys: ssh_keys.into_iter().map(|key| key.name).collect(),
            ..Choices::default()
        };

        let Some(here) = locations.iter().find(|listed| location.is(&listed.name)) else {
            return Ok(choices);
        };
        let zone = &here.network_zone;
        for network in networks.iter() {
            if network
                .subnets
                .iter()
                .any(|subnet| subnet.network_zone == *zone)
            {
                choices.networks.push(network.name.clone());
            }
        }
        for other in &locations {
            if other.network_zone == *zone && !location.is(&other.name) {
                choices.nearby_locations.push(other.name.clone());
            }
        }
        Ok(choices)
    }

    /// The user's snapshots, and then Hetzner's own images.
    async fn usable_images(&self) -> Result<Vec<Image>> {
        let mut images = Vec::new();
        for kind in ["snapshot", "system"] {
            let call = Call::new("GET /images").oldest_first().with("type", kind);
            images.extend(self.client.all::<Image>(call).await?);
        }

        images.retain(|image| image.status == "available" && image.deprecation.is_none());
        Ok(images)
    }
}
