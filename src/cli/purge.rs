//! `davit purge`.

use std::cell::RefCell;
use std::io::{IsTerminal, Write};

use anyhow::ensure;

use super::output::{Format, print_json};
use super::{ConfigSource, print, prompt};
use crate::config::Config;
use crate::engine::Wiring;
use crate::kubernetes::list_nodes;
use crate::purge::{Item, ItemReport, Purge, Scope, Survey};
use crate::settings::Inputs;
use crate::status::printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: ConfigSource,
    /// Only what is marked for this node group, which need not be configured any more
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Also delete the servers that davit adopted and did not make
    #[arg(long)]
    include_adopted: bool,
    /// Remove without asking
    #[arg(long)]
    yes: bool,
    /// Only list, without asking
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// The form of the output. With JSON, the text goes to standard error
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.source.load(&Inputs::default())?;
    let scope = Scope {
        group: args.group.clone(),
        adopted: args.include_adopted,
    };
    let purge = Purge::new(&config, &Wiring::real(), scope)?;
    let found = purge.first_survey().await;
    let (mut report, removed) = (purge.report(&found), RefCell::new(Vec::new()));
    let outcome = remove(&args, &config, &purge, found, &removed).await;
    if args.output == Format::Json {
        report.removed = removed.take();
        report.error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        print_json(&report)?;
    }
    outcome
}

async fn remove(
    args: &Args,
    config: &Config,
    purge: &Purge<'_>,
    found: Survey,
    removed: &RefCell<Vec<ItemReport>>,
) -> anyhow::Result<()> {
    let print = |text: &str| match args.output {
        Format::Table => print(text),
        Format::Json => Ok(std::io::stderr().write_all(text.as_bytes())?),
    };
    print(&purge.describe(&found))?;
    if found.doomed.is_empty() {
        return found.check_complete();
    }
    if found.machine_count() > 0 {
        let text = match list_nodes().await {
            Ok(nodes) => {
                let nodes = nodes.into_iter().map(|it| it.reference);
                let nodes = Vec::from_iter(nodes.map(|it| (it.name, it.provider_id)));
                let warning = purge.warning_about_nodes(&found, &nodes);
                warning.unwrap_or_else(|| {
                    "None of the machines has a Node in the cluster that davit can reach."
                        .to_owned()
                })
            }
            Err(error) => format!(
                "Whether the machines have Nodes is not known: {}",
                printable(&error.message)
            ),
        };
        print(&(text + "\n"))?;
    }
    eprintln!(
        "warning: stop the autoscaler first, or it will order machines again. No node is drained."
    );
    if args.dry_run || !args.yes && !confirm(&config.cluster).await? {
        print("Dry run: nothing was removed. To remove, type the cluster's name or pass --yes.\n")?;
        return found.check_complete();
    }
    // Losing the terminal must not stop a removal halfway.
    let progress = |line: String| drop(print(&(line + "\n")));
    let note = |item: &Item| removed.borrow_mut().push(item.report());
    purge.remove(found, &progress, &note).await
}

async fn confirm(cluster: &str) -> anyhow::Result<bool> {
    let question = format!("Type the cluster's name ({cluster}) to remove all this for good: ");
    let answer = prompt(&question).await?;
    ensure!(
        answer.is_some() || std::io::stdin().is_terminal(),
        "there is no terminal to ask, so nothing was removed; pass --yes or --dry-run"
    );
    let answer = answer.unwrap_or_default();
    ensure!(
        answer.is_empty() || answer == cluster,
        "that is not the cluster's name, {cluster}, so nothing was removed"
    );
    Ok(answer == cluster)
}
