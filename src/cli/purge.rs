//! `davit purge` lists what davit has created in the clouds, asks, and deletes it.

use std::cell::RefCell;
use std::io::{IsTerminal, Write};

use anyhow::ensure;
use clap::builder::NonEmptyStringValueParser;

use super::output::{Format, print_json};
use super::source::ConfigSource;
use crate::config::Config;
use crate::engine::Wiring;
use crate::kubernetes::list_nodes;
use crate::prompt::prompt;
use crate::purge::{Item, ItemReport, NodeIdentity, Purge, Scope, Survey};
use crate::settings::Inputs;
use crate::status::printable;
use crate::stdout::print;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: ConfigSource,
    /// Delete only what belongs to this node group. The group need not be in the config any more
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Also delete the servers that davit adopted and did not create
    #[arg(long)]
    include_adopted: bool,
    /// Delete without asking for confirmation
    #[arg(long)]
    yes: bool,
    /// List what would be deleted, and delete nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// The output format. With json, the list and the progress go to standard error
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

impl Args {
    /// Prints text for people, where it does not get mixed up with JSON output.
    fn print_text(&self, text: &str) -> anyhow::Result<()> {
        match self.output {
            Format::Table => print(text),
            Format::Json => Ok(std::io::stderr().write_all(text.as_bytes())?),
        }
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.source.load(&Inputs::default())?;
    let scope = Scope {
        group: args.group.clone(),
        includes_adopted: args.include_adopted,
    };
    let purge = Purge::new(&config, &Wiring::real(), scope)?;

    let survey = purge.first_survey().await;
    let mut report = purge.report(&survey);
    let removed = RefCell::new(Vec::new());
    let outcome = confirm_and_remove(&args, &config, &purge, survey, &removed).await;

    if args.output == Format::Json {
        report.removed = removed.take();
        report.error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        print_json(&report)?;
    }
    outcome
}

async fn confirm_and_remove(
    args: &Args,
    config: &Config,
    purge: &Purge<'_>,
    survey: Survey,
    removed: &RefCell<Vec<ItemReport>>,
) -> anyhow::Result<()> {
    args.print_text(&purge.describe(&survey))?;
    if survey.to_remove.is_empty() {
        return survey.check_complete();
    }

    if survey.machine_count() > 0 {
        args.print_text(&(describe_nodes(purge, &survey).await + "\n"))?;
    }
    eprintln!(
        "warning: purge drains no Node, and an autoscaler that is still running will order machines \
         again."
    );

    let is_confirmed = !args.dry_run && (args.yes || confirm(&config.cluster).await?);
    if !is_confirmed {
        args.print_text(
            "Dry run: nothing was removed. To remove these, run the command without --dry-run, and \
             confirm with the cluster's name or --yes.\n",
        )?;
        return survey.check_complete();
    }

    let on_progress = |line: String| {
        // A terminal that has gone away must not stop the removal halfway.
        let _ = args.print_text(&(line + "\n"));
    };
    let on_removal = |item: &Item| removed.borrow_mut().push(item.report());
    purge.remove(survey, &on_progress, &on_removal).await
}

/// Says whether the machines that are about to be deleted have Nodes.
async fn describe_nodes(purge: &Purge<'_>, survey: &Survey) -> String {
    let nodes = match list_nodes(None).await {
        Ok(nodes) => nodes,
        Err(error) => {
            let reason = printable(&error.message);
            return format!("Cannot check whether the machines have Nodes: {reason}");
        }
    };

    let identities: Vec<_> = nodes
        .iter()
        .map(|node| NodeIdentity {
            name: &node.reference.name,
            provider_id: &node.reference.provider_id,
        })
        .collect();
    purge.describe_nodes(survey, &identities)
}

/// Returns `false` if the user gives no answer, and fails on a wrong one.
async fn confirm(cluster: &str) -> anyhow::Result<bool> {
    let question = format!("Type the cluster's name ({cluster}) to remove all this for good: ");
    let answer = prompt(&question).await?;
    ensure!(
        answer.is_some() || std::io::stdin().is_terminal(),
        "cannot ask for confirmation without a terminal, so nothing was removed; pass --yes or \
         --dry-run"
    );

    let answer = answer.unwrap_or_default();
    ensure!(
        answer.is_empty() || answer == cluster,
        "that is not the cluster's name, {cluster}, so nothing was removed"
    );
    Ok(answer == cluster)
}
