//! The server types that can be bought, and a group's selection among them by its requirements.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::api::{Resource, ServerType, Stock};
use super::offer::{Catalogue, shape_of};
use super::problems::find;
use crate::model::{Candidate, Group, Selection, Text};

impl Catalogue {
    /// Returns `None` for a group that lists its types instead of giving requirements.
    pub fn select(&self, group: &Group) -> Option<Selection> {
        let requirements = group.requirements.as_ref()?;

        let mut candidates = Vec::new();
        let mut errors = Vec::new();
        for reference in &requirements.locations {
            match find("location", &self.locations, reference) {
                Ok(location) => candidates.extend(self.candidates_in(&location.name)),
                Err(error) => errors.push(error),
            }
        }

        let mut selection = requirements.select(&group.name, candidates);
        selection.errors = errors;
        Some(selection)
    }

    fn candidates_in(&self, location: &str) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for server_type in &self.server_types {
            if !locations_on_sale(server_type, self.now).any(|stock| stock.name == location) {
                continue;
            }
            // A type of an architecture that davit does not know cannot meet any requirements.
            let Ok(shape) = shape_of(server_type) else {
                continue;
            };

            candidates.push(Candidate {
                machine_type: server_type.named(),
                location: location.into(),
                shape: Some(shape),
            });
        }
        candidates
    }
}

/// Hetzner's availability hint for each type, in each location in which the type is not retired.
pub fn on_sale(types: &[ServerType], now: Timestamp) -> BTreeMap<(Text, Text), Option<bool>> {
    let mut hints = BTreeMap::new();
    for server_type in types {
        for stock in locations_on_sale(server_type, now) {
            let names = (server_type.name.as_str().into(), stock.name.as_str().into());
            hints.insert(names, stock.available);
        }
    }
    hints
}

/// The locations in which the type is not yet retired.
pub fn locations_on_sale(server_type: &ServerType, now: Timestamp) -> impl Iterator<Item = &Stock> {
    server_type.locations.iter().filter(move |stock| {
        stock
            .deprecation
            .is_none_or(|deprecation| now < deprecation.unavailable_after)
    })
}
