//! The machine types that the configured clouds sell, as `davit types` and `davit init` list them.

use std::cmp::Ordering;

use anyhow::Context;
use itertools::Itertools;
use serde::{Serialize, Serializer};

use crate::backend::ListedType;
use crate::config::{Cloud, Config};
use crate::engine::Backends;
use crate::model::{CloudName, Named, Text};
use crate::status::words::price;
use crate::status::{Level, Table};

const GIBIBYTE: f64 = (1 << 30) as f64;
const GIGABYTE: u64 = 1_000_000_000;

/// One machine type in one location. Scripts read its JSON form, so never rename or remove a field.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    cloud: CloudName,
    pub name: Text,
    #[serde(serialize_with = "serialize_name")]
    pub location: Named,
    /// The architecture and the sizes are `None` where the group's config chooses them.
    pub arch: Option<&'static str>,
    pub cpus: Option<u32>,
    pub memory_bytes: Option<u64>,
    disk_bytes: Option<u64>,
    gpus: u32,
    pub hourly_price: Option<f64>,
    /// `None` if the config has changed the cloud's price.
    currency: Option<String>,
    pub available: Option<bool>,
}

/// Lists the types of every cloud, or of `only_cloud`. The cheapest come first, and types without a
/// price come last, by size.
pub async fn list(
    config: &Config,
    backends: &Backends,
    only_cloud: Option<&str>,
) -> anyhow::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for ((name, cloud), backend) in config.clouds.iter().zip(backends.values()) {
        if only_cloud.is_some_and(|wanted| *wanted != **name) {
            continue;
        }

        let types = backend
            .types()
            .await
            .with_context(|| format!("cloud {name} cannot be read"))?;
        for listed in types {
            entries.push(Entry::new(name, cloud, listed));
        }
    }

    entries.sort_by(by_price_then_size);
    Ok(entries)
}

impl Entry {
    fn new(cloud_name: &CloudName, cloud: &Cloud, listed: ListedType) -> Self {
        let prices = &cloud.prices;
        let hourly_price = prices.hourly(&listed.machine_type, &listed.location, listed.hourly);
        let is_list_price = hourly_price == listed.hourly;

        let shape = listed.shape.as_ref();
        let disk_bytes = shape.map(|shape| shape.disk_bytes);
        let gpu = shape.and_then(|shape| shape.gpu.as_ref());

        // A CloudStack offering has no architecture. It runs whatever its template was built for.
        let arch = if cloud.account.dialect().kind == "cloudstack" {
            None
        } else {
            shape.map(|shape| shape.arch.name())
        };

        Self {
            cloud: cloud_name.clone(),
            name: listed.machine_type.name,
            location: listed.location,
            arch,
            cpus: shape.map(|shape| shape.cpus),
            memory_bytes: shape.map(|shape| shape.memory_bytes),
            disk_bytes: disk_bytes.filter(|bytes| *bytes > 0),
            gpus: gpu.map_or(0, |gpu| gpu.count),
            hourly_price,
            currency: if is_list_price { listed.currency } else { None },
            available: listed.available,
        }
    }

    pub fn is_sold_out(&self) -> bool {
        self.available == Some(false)
    }

    fn location_text(&self) -> String {
        if self.is_sold_out() {
            format!("{} (sold out)", self.location.name)
        } else {
            self.location.name.to_string()
        }
    }
}

fn by_price_then_size(left: &Entry, right: &Entry) -> Ordering {
    let price = |entry: &Entry| entry.hourly_price.unwrap_or(f64::MAX);
    let size = |entry: &Entry| (entry.cpus.unwrap_or(u32::MAX), entry.memory_bytes);

    price(left)
        .total_cmp(&price(right))
        .then(size(left).cmp(&size(right)))
        .then(left.name.cmp(&right.name))
}

/// Formats sorted entries as a table. The locations in which a type costs the same share a line.
pub fn table<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> String {
    let header = &[
        "Type",
        "Arch",
        "CPUs",
        "Memory",
        "Disk",
        "GPUs",
        "Price/h",
        "Cloud",
        "Locations",
    ];
    let mut table = Table::new("", header);

    let lines = entries
        .into_iter()
        .chunk_by(|entry| (&entry.cloud, &entry.name, entry.hourly_price));
    for (_, line) in &lines {
        let line: Vec<&Entry> = line.collect();
        let Some(entry) = line.first() else {
            continue;
        };

        let cpus = entry.cpus.map(|count| count.to_string());
        let memory = entry
            .memory_bytes
            .map(|bytes| format!("{} GiB", bytes as f64 / GIBIBYTE));
        let disk = entry
            .disk_bytes
            .map(|bytes| format!("{} GB", bytes / GIGABYTE));
        let locations = line.iter().map(|entry| entry.location_text()).join(", ");

        let cells = [
            &*entry.name,
            entry.arch.unwrap_or("-"),
            cpus.as_deref().unwrap_or("custom"),
            memory.as_deref().unwrap_or("-"),
            disk.as_deref().unwrap_or("-"),
            &entry.gpus.to_string(),
            &price(entry.hourly_price, entry.currency.as_deref()),
            &entry.cloud,
            &locations,
        ];
        table.add(Level::Ok, &cells);
    }

    table.text()
}

fn serialize_name<S: Serializer>(named: &Named, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&named.name)
}
