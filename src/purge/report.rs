//! The JSON output of a purge. Scripts read it, so never rename or remove a field.

use serde::Serialize;

use super::{Item, Purge, Survey};
use crate::model::{CloudName, Text};

#[derive(Serialize)]
pub struct PurgeReport {
    cluster: Text,
    /// What the first survey found to remove.
    found: Vec<ItemReport>,
    kept: Vec<ItemReport>,
    pub removed: Vec<ItemReport>,
    pub error: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ItemReport {
    cloud: CloudName,
    group: String,
    kind: &'static str,
    name: String,
    id: Text,
    hourly_price: Option<f64>,
    /// Why the item is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

impl Purge<'_> {
    /// Starts a report. The caller adds what was removed, and any error.
    pub fn report(&self, survey: &Survey) -> PurgeReport {
        let kept = survey.kept.iter().map(|(item, reason)| ItemReport {
            reason: Some(reason.clone()),
            ..item.report()
        });

        PurgeReport {
            cluster: self.config.cluster.clone(),
            found: survey.to_remove.iter().map(Item::report).collect(),
            kept: kept.collect(),
            removed: Vec::new(),
            error: None,
        }
    }
}

impl Item {
    pub fn report(&self) -> ItemReport {
        ItemReport {
            cloud: self.cloud.clone(),
            group: self.group().to_owned(),
            kind: self.kind(),
            name: self.name().to_owned(),
            id: self.id(),
            hourly_price: self.tariff.map(|tariff| tariff.hourly),
            reason: None,
        }
    }
}
