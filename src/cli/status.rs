//! `davit status` and `davit nodes`.

use std::io::{IsTerminal, stdout};
use std::time::Duration;

use super::output::{Format, Output, print_json};
use super::print;
use super::running::{Running, Whereabouts};
use crate::status::NodeList;

const WATCH_EVERY: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// List every machine and member, not only those that matter most. JSON always does
    #[arg(long)]
    machines: bool,
    #[command(flatten)]
    view: ViewArgs,
}

#[derive(clap::Args)]
pub struct ViewArgs {
    #[command(flatten)]
    output: Output,
    /// Show it anew every two seconds, until Ctrl-C
    #[arg(long, short)]
    watch: bool,
    #[command(flatten)]
    davit: Whereabouts,
}

pub async fn status(args: Args) -> anyhow::Result<()> {
    let show = |running: &Running| match args.view.output.format {
        Format::Table => print(&crate::status::text(&running.status, args.machines)),
        Format::Json => print_json(&running.document),
    };
    keep_showing(&args.view, show).await
}

pub async fn nodes(args: ViewArgs) -> anyhow::Result<()> {
    let show = |running: &Running| {
        let status = &running.status;
        if !status.fleet.active {
            eprintln!(
                "warning: {}",
                crate::status::printable(&status.verdict.headline)
            );
        }
        let list = NodeList::of(status);
        args.output.print(&list, NodeList::text)
    };
    keep_showing(&args, show).await
}

async fn keep_showing(
    args: &ViewArgs,
    show: impl Fn(&Running) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut answer = Ok(args.davit.find().await?);
    loop {
        if args.watch && stdout().is_terminal() {
            print(CLEAR_SCREEN)?;
        }
        match answer {
            Ok(running) => show(&running)?,
            // A davit that has answered once is likely to be restarting.
            Err(error) => eprintln!("{error:#}"),
        }
        if !args.watch {
            return Ok(());
        }

        tokio::time::sleep(WATCH_EVERY).await;
        answer = args.davit.find().await;
    }
}
