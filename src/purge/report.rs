//! A purge as JSON. Its form is a promise: add to it, never rename.

use serde::Serialize;

use super::{Item, Purge, Survey};
use crate::model::{CloudName, Text};

#[derive(Serialize)]
pub struct Report {
    cluster: Text,
    /// What was to be removed.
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
    /// Why it is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

impl Purge<'_> {
    pub fn report(&self, survey: &Survey) -> Report {
        let kept = survey.spared.iter().map(|(item, reason)| ItemReport {
            reason: Some(reason.clone()),
            ..item.report()
        });
        Report {
            cluster: self.config.cluster.clone(),
            found: survey.doomed.iter().map(Item::report).collect(),
            kept: kept.collect(),
            removed: Vec::new(),
            error: None,
        }
    }
}

impl Item {
    pub fn report(&self) -> ItemReport {
        let (cloud, kind, id) = self.key();
        ItemReport {
            cloud,
            group: self.group().to_owned(),
            kind,
            name: self.name().to_owned(),
            id,
            hourly_price: self.tariff.map(|tariff| tariff.hourly),
            reason: None,
        }
    }
}
