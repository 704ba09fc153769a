//! All that the project could choose from.

use itertools::Itertools;

use super::api::{Identity, Image, Location, Resource, ServerType};
use super::client::Call;
use super::offer::shape_of;
use super::project::Project;
use super::selection::current;
use crate::backend::{Choices, ListedType, Result};
use crate::model::Named;

impl Project {
    pub async fn list_types(&self) -> Result<Vec<ListedType>> {
        let types: Vec<ServerType> = self.client.all(Call::new("GET /server_types")).await?;
        let locations: Vec<Location> = self.read_list("GET /locations").await?;
        let (pricing, now) = (self.read_pricing().await?, self.clock.now());
        let listed = |(location, server_type): (&Location, &ServerType)| {
            let stock = current(server_type, now).find(|it| it.name == location.name)?;
            let address = pricing.ipv4_hourly(&location.name).unwrap_or_default();
            Some(ListedType {
                machine_type: server_type.named(),
                location: location.named(),
                shape: Some(shape_of(server_type).ok()?),
                hourly: (server_type.prices.hourly(&location.name)).map(|it| it + address),
                currency: Some(pricing.currency.clone()),
                available: stock.available,
            })
        };
        Ok(locations
            .iter()
            .cartesian_product(&types)
            .filter_map(listed)
            .collect())
    }

    pub async fn list_choices(&self, location: &Named) -> Result<Choices> {
        let mut images = Vec::new();
        for kind in ["snapshot", "system"] {
            let call = Call::new("GET /images").oldest_first().with("type", kind);
            images.extend(self.client.all::<Image>(call).await?);
        }
        images.retain(|it| it.status == "available" && it.deprecation.is_none());
        let locations: Vec<Location> = self.read_list("GET /locations").await?;
        let here = locations.iter().find(|it| location.is(&it.name));
        let zone = here.map(|it| &it.network_zone);
        let networks = self.networks().await?;
        let networks = (networks.iter()).filter(|network| {
            network
                .subnets
                .iter()
                .any(|it| Some(&it.network_zone) == zone)
        });
        let keys: Vec<Identity> = self.read_list("GET /ssh_keys").await?;
        Ok(Choices {
            images: images
                .iter()
                .map(|it| it.title().to_owned())
                .unique()
                .collect(),
            stock_images: images
                .iter()
                .filter_map(|image| image.name.clone())
                .unique()
                .collect(),
            networks: networks.map(|it| it.name.clone()).collect(),
            nearby_locations: locations
                .iter()
                .filter(|other| Some(&other.network_zone) == zone && !location.is(&other.name))
                .map(|other| other.name.clone())
                .collect(),
            spreading_groups: Vec::new(),
            ssh_keys: keys.into_iter().map(|it| it.name).collect(),
        })
    }
}
