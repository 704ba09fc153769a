//! `davit types` lists the machine types that the clouds sell.

use anyhow::{bail, ensure};
use itertools::Itertools;
use wildmatch::WildMatch;

use super::lookup::Lookup;
use super::output::Output;
use super::source::ConfigSource;
use crate::catalogue::{self, Entry};
use crate::config::Purpose;
use crate::model::Quantity;
use crate::settings::Inputs;
use crate::status::printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: ConfigSource,
    /// List only the types with these names. `*` matches any text
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// List only the types of this cloud in the config
    #[arg(long, value_name = "NAME")]
    cloud: Option<String>,
    /// List only the types in these locations or zones, separated by commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    location: Vec<String>,
    /// List only the types with this architecture
    #[arg(long, value_parser = ["amd64", "arm64"])]
    arch: Option<String>,
    /// List only the types with at least this many CPUs
    #[arg(long, value_name = "COUNT")]
    min_cpu: Option<u32>,
    /// List only the types with at most this many CPUs
    #[arg(long, value_name = "COUNT")]
    max_cpu: Option<u32>,
    /// List only the types with at least this much memory, such as 8Gi
    #[arg(long, value_name = "QUANTITY")]
    min_memory: Option<Quantity>,
    /// List only the types with at most this much memory
    #[arg(long, value_name = "QUANTITY")]
    max_memory: Option<Quantity>,
    /// List only the types that cost at most this much an hour
    #[arg(long, value_name = "PRICE")]
    max_price: Option<f64>,
    /// Leave out the types that the cloud lists as sold out
    #[arg(long)]
    in_stock: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    lookup: Lookup,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let inputs = Inputs::default();
    let config = args.source.load_for(Purpose::LookingUp, &inputs)?;
    let backends = args.lookup.backends(&config)?;

    let only_cloud = args.cloud.as_deref();
    if let Some(name) = only_cloud {
        ensure!(
            config.clouds.contains_key(name),
            "the config has no cloud {name:?}; use one of: {}",
            config.clouds.keys().join(", ")
        );
    }

    let mut entries = catalogue::list(&config, &backends, only_cloud).await?;
    for location in &args.location {
        check_location(location, &entries)?;
    }
    entries.retain(|entry| args.matches(entry));

    args.output.print(&entries, |entries| {
        if entries.is_empty() {
            return "No machine type matches these filters.\n".to_owned();
        }
        let table = catalogue::table(entries);
        table.trim_start_matches('\n').to_owned()
    })
}

fn check_location(wanted: &str, entries: &[Entry]) -> anyhow::Result<()> {
    if entries.iter().any(|entry| entry.location.is(wanted)) {
        return Ok(());
    }

    let names = entries.iter().map(|entry| &*entry.location.name);
    let known = printable(&names.sorted().dedup().join(", "));
    bail!("there is no location {wanted:?}; use one of: {known}")
}

impl Args {
    fn matches(&self, entry: &Entry) -> bool {
        let has_name =
            |pattern: &String| WildMatch::new_case_insensitive(pattern).matches(&entry.name);
        let is_in = |location: &String| entry.location.is(location);
        let has_arch = match (self.arch.as_deref(), entry.arch) {
            (Some(wanted), Some(arch)) => wanted == arch,
            _ => true,
        };
        let memory = entry.memory_bytes.map(Quantity::units);

        (self.names.is_empty() || self.names.iter().any(has_name))
            && (self.location.is_empty() || self.location.iter().any(is_in))
            && has_arch
            && is_within(entry.cpus, self.min_cpu, self.max_cpu)
            && is_within(memory, self.min_memory, self.max_memory)
            && is_within(entry.hourly_price, None, self.max_price)
            && !(self.in_stock && entry.is_sold_out())
    }
}

/// An unknown value is within range only if there are no bounds.
fn is_within<T: PartialOrd>(value: Option<T>, min: Option<T>, max: Option<T>) -> bool {
    let Some(value) = value else {
        return min.is_none() && max.is_none();
    };
    min.is_none_or(|min| value >= min) && max.is_none_or(|max| value <= max)
}
