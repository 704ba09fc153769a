//! The server types that can be bought, for groups that have requirements. No I/O.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::api::{Resource, ServerType, Stock};
use super::faults::find;
use super::offer::{Catalogue, shape_of};
use crate::model::{Candidate, Group, Selection, Text};

impl Catalogue {
    /// `None` if the group names its types.
    pub fn select(&self, group: &Group) -> Option<Selection> {
        let requirements = group.requirements.as_ref()?;
        let (mut candidates, mut faults) = (Vec::new(), Vec::new());
        for reference in &requirements.locations {
            let location = match find("location", &self.locations, reference) {
                Ok(location) => location.name.as_str(),
                Err(fault) => {
                    faults.push(fault);
                    continue;
                }
            };
            for server_type in &self.server_types {
                // A type of an architecture that davit does not know cannot meet any requirements.
                if current(server_type, self.now).any(|it| it.name == location)
                    && let Ok(shape) = shape_of(server_type)
                {
                    candidates.push(Candidate {
                        machine_type: server_type.named(),
                        location: location.into(),
                        shape: Some(shape),
                    });
                }
            }
        }
        let selection = requirements.select(&group.name, candidates);
        Some(Selection {
            faults,
            ..selection
        })
    }
}

/// The hint on stock, by the names of each type and each location in which it is not retired.
pub fn on_sale(types: &[ServerType], now: Timestamp) -> BTreeMap<(Text, Text), Option<bool>> {
    let mut hints = BTreeMap::new();
    for server_type in types {
        for stock in current(server_type, now) {
            let names = (server_type.name.as_str().into(), stock.name.as_str().into());
            hints.insert(names, stock.available);
        }
    }
    hints
}

pub fn current(server_type: &ServerType, now: Timestamp) -> impl Iterator<Item = &Stock> {
    let locations = server_type.locations.iter();
    locations.filter(move |it| it.deprecation.is_none_or(|end| now < end.unavailable_after))
}
