//! All that the account could choose from.

use itertools::{Itertools, chain};

use super::api::{Entity, Zone};
use super::catalog::Catalog;
use super::client::Call;
use super::cloud::CloudStack;
use super::selection::fixed_shape;
use crate::backend::{Choices, ListedType, Result};
use crate::model::Named;

impl CloudStack {
    pub async fn list_types(&self) -> Result<Vec<ListedType>> {
        let (mut catalog, mut types) = (Catalog::new(&self.client), Vec::new());
        for zone in self.client.list::<Zone>(&Call::new("listZones")).await? {
            types.extend(
                catalog
                    .offerings(&zone.id)
                    .await?
                    .iter()
                    .map(|it| ListedType {
                        machine_type: Named::new(&*it.id, &*it.name),
                        location: Named::new(&*zone.id, &*zone.name),
                        shape: fixed_shape(it),
                        hourly: None,
                        currency: None,
                        available: None,
                    }),
            );
        }
        Ok(types)
    }

    /// Community templates are left out, since anyone can publish one.
    pub async fn list_choices(&self, zone: &Named) -> Result<Choices> {
        let mut catalog = Catalog::new(&self.client);
        let templates = catalog.templates(&zone.id).await?;
        let featured = templates.public.iter().filter(|it| it.isfeatured);
        let ready = chain(&*templates.own, featured).filter(|it| it.isready);
        let networks = catalog.networks(&zone.id).await?;
        let networks = networks.iter().filter(|it| !it.lacks("UserData"));
        // davit can do without key pairs and affinity groups, so a role may leave their commands out.
        let call = self.client.scoped("listSSHKeyPairs");
        let keys = match self.client.list::<Entity>(&call).await {
            Err(error) if !error.class.is_transient() => Vec::new(),
            keys => keys?,
        };
        let call = self.client.scoped("listAffinityGroups");
        let mut groups = match self.client.list::<Entity>(&call).await {
            Err(error) if !error.class.is_transient() => Vec::new(),
            groups => groups?,
        };
        groups.retain(|group| group.kind.as_deref() == Some("non-strict host anti-affinity"));
        Ok(Choices {
            nearby_locations: Vec::new(),
            spreading_groups: groups.into_iter().map(|group| group.name).collect(),
            images: ready.map(|it| it.name.clone()).unique().collect(),
            stock_images: Vec::new(),
            networks: networks.map(|it| it.name.clone()).collect(),
            ssh_keys: keys.into_iter().map(|it| it.name).collect(),
        })
    }
}
