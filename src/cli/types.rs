//! `davit types`.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use itertools::Itertools;
use serde::Serialize;
use wildmatch::WildMatch;

use super::ConfigSource;
use super::lookup::Lookup;
use super::output::{Format, print_json};
use crate::backend::ListedType;
use crate::config::{Config, Purpose};
use crate::model::{CloudName, Named, Quantity, Text};
use crate::settings::Inputs;
use crate::status::words::price;
use crate::status::{Level, Table, printable};

const GIB: f64 = (1 << 30) as f64;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: ConfigSource,
    /// Only the types with such a name, in which `*` is any text
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Only this cloud of the config
    #[arg(long, value_name = "NAME")]
    cloud: Option<String>,
    /// Only these locations or zones
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    location: Vec<String>,
    #[arg(long, value_parser = ["amd64", "arm64"], help = "Only this architecture")]
    arch: Option<String>,
    /// At least this many CPUs
    #[arg(long, value_name = "COUNT")]
    min_cpu: Option<u32>,
    /// At most this many CPUs
    #[arg(long, value_name = "COUNT")]
    max_cpu: Option<u32>,
    /// At least this much memory, such as 8Gi
    #[arg(long, value_name = "QUANTITY")]
    min_memory: Option<Quantity>,
    /// At most this much memory
    #[arg(long, value_name = "QUANTITY")]
    max_memory: Option<Quantity>,
    /// At most this price an hour
    #[arg(long, value_name = "PRICE")]
    max_price: Option<f64>,
    /// Leave out what the cloud lists as sold out
    #[arg(long)]
    in_stock: bool,
    /// The form of the output
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    lookup: Lookup,
}

/// A type in one location. Its JSON form is a promise: add to it, never rename.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    cloud: CloudName,
    pub name: Text,
    #[serde(serialize_with = "name_of")]
    pub location: Named,
    /// `None`, like the sizes, where the group chooses.
    arch: Option<&'static str>,
    pub cpus: Option<u32>,
    memory_bytes: Option<u64>,
    disk_bytes: Option<u64>,
    gpus: u32,
    hourly_price: Option<f64>,
    currency: Option<String>,
    available: Option<bool>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = (args.source).load_for(Purpose::LookingUp, &Inputs::default())?;
    let mut rows = list(&config, args.cloud.as_deref(), &args.lookup).await?;
    for wanted in &args.location {
        let known = BTreeSet::from_iter(rows.iter().map(|it| &*it.location.name));
        ensure!(
            rows.iter().any(|it| it.location.is(wanted)),
            "there is no location {wanted:?}; use one of: {}",
            printable(&known.iter().join(", "))
        );
    }
    rows.retain(|row| args.admits(row));
    match args.output {
        Format::Json => print_json(&rows),
        Format::Table if rows.is_empty() => super::print("No type passes these filters.\n"),
        Format::Table => super::print(table(&rows).trim_start_matches('\n')),
    }
}

/// The cheapest first, and those with no price by their size.
pub async fn list(
    config: &Config,
    only: Option<&str>,
    lookup: &Lookup,
) -> anyhow::Result<Vec<Row>> {
    let (backends, mut rows) = (lookup.backends(config)?, Vec::new());
    ensure!(
        only.is_none_or(|name| config.clouds.contains_key(name)),
        "--cloud: the config has only {}",
        config.clouds.keys().join(", ")
    );
    let clouds = config.clouds.iter().zip(backends.values());
    for ((name, cloud), backend) in
        clouds.filter(|((name, _), _)| only.is_none_or(|it| *it == ***name))
    {
        let types = backend.types().await;
        let types = types.with_context(|| format!("cloud {name} cannot be read"))?;
        // A CloudStack offering runs whatever its template is made for.
        let has_arch = cloud.account.dialect().kind != "cloudstack";
        rows.extend(types.into_iter().map(|it: ListedType| {
            let (hourly_price, shape) = (
                cloud
                    .prices
                    .hourly(&it.machine_type, &it.location, it.hourly),
                it.shape.as_ref(),
            );
            Row {
                cloud: name.clone(),
                arch: shape.filter(|_| has_arch).map(|it| it.arch.name()),
                cpus: shape.map(|it| it.cpus),
                memory_bytes: shape.map(|it| it.memory_bytes),
                disk_bytes: shape.map(|it| it.disk_bytes).filter(|it| *it > 0),
                gpus: shape
                    .and_then(|it| it.gpu.as_ref())
                    .map_or(0, |it| it.count),
                hourly_price,
                currency: if hourly_price == it.hourly {
                    it.currency
                } else {
                    None
                },
                available: it.available,
                name: it.machine_type.name,
                location: it.location,
            }
        }));
    }
    let price = |row: &Row| row.hourly_price.unwrap_or(f64::MAX);
    let size = |row: &Row| {
        (
            row.cpus.unwrap_or(u32::MAX),
            row.memory_bytes,
            row.name.clone(),
        )
    };
    rows.sort_by(|a, b| price(a).total_cmp(&price(b)).then(size(a).cmp(&size(b))));
    Ok(rows)
}

impl Args {
    fn admits(&self, row: &Row) -> bool {
        let is_named = |it: &String| WildMatch::new_case_insensitive(it).matches(&row.name);
        let memory = row.memory_bytes.map(Quantity::units);
        (self.names.is_empty() || self.names.iter().any(is_named))
            && (self.location.is_empty() || self.location.iter().any(|it| row.location.is(it)))
            && self
                .arch
                .as_deref()
                .zip(row.arch)
                .is_none_or(|(a, b)| a == b)
            && is_within(row.cpus, self.min_cpu, self.max_cpu)
            && is_within(memory, self.min_memory, self.max_memory)
            && is_within(row.hourly_price, None, self.max_price)
            && !(self.in_stock && row.available == Some(false))
    }
}

/// What is not known passes no bound.
fn is_within<T: PartialOrd + Copy>(value: Option<T>, min: Option<T>, max: Option<T>) -> bool {
    min.is_none_or(|min| value.is_some_and(|it| it >= min))
        && max.is_none_or(|max| value.is_some_and(|it| it <= max))
}

/// Locations in which a type has one price share a line.
pub fn table<'a>(rows: impl IntoIterator<Item = &'a Row>) -> String {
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
    let lines = (rows.into_iter()).chunk_by(|it| (&it.cloud, &it.name, it.hourly_price));
    for (_, rows) in &lines {
        let rows = Vec::from_iter(rows);
        let (Some(row), dash) = (rows.first(), || "-".to_owned()) else {
            continue;
        };
        let place = |it: &&Row| match it.available {
            Some(false) => format!("{} (sold out)", it.location.name),
            _ => it.location.name.to_string(),
        };
        let cells = [
            &*row.name,
            row.arch.unwrap_or("-"),
            &row.cpus.map_or("custom".to_owned(), |it| it.to_string()),
            &(row.memory_bytes).map_or_else(dash, |it| format!("{} GiB", it as f64 / GIB)),
            &(row.disk_bytes).map_or_else(dash, |it| format!("{} GB", it / 1_000_000_000)),
            &row.gpus.to_string(),
            &price(row.hourly_price, row.currency.as_deref()),
            &row.cloud,
            &rows.iter().map(place).join(", "),
        ];
        table.add(Level::Ok, &cells);
    }
    table.text()
}

fn name_of<S: serde::Serializer>(named: &Named, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&named.name)
}
