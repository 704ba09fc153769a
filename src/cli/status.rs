//! `davit status` and `davit nodes` show the status of a running davit, once or repeatedly.

use std::io::{IsTerminal, stdout};
use std::time::Duration;

use super::output::{Format, Output, print_json};
use super::running::{DavitLocator, RunningDavit};
use crate::status::{self, NodeList, printable};
use crate::stdout::print;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// List every machine and member, and not only the most important ones. JSON output always has
    /// them all
    #[arg(long)]
    machines: bool,
    #[command(flatten)]
    view: ViewArgs,
}

#[derive(clap::Args)]
pub struct ViewArgs {
    #[command(flatten)]
    output: Output,
    /// Refresh the output every two seconds, until Ctrl-C
    #[arg(long, short)]
    watch: bool,
    #[command(flatten)]
    davit: DavitLocator,
}

pub async fn status(args: Args) -> anyhow::Result<()> {
    let show = |running: &RunningDavit| match args.view.output.format {
        Format::Table => print(&status::text(&running.status, args.machines)),
        Format::Json => print_json(&running.document),
    };
    show_or_watch(&args.view, show).await
}

pub async fn nodes(args: ViewArgs) -> anyhow::Result<()> {
    let show = |running: &RunningDavit| {
        let status = &running.status;
        if !status.fleet.active {
            eprintln!("warning: {}", printable(&status.verdict.headline));
        }

        let list = NodeList::of(status);
        args.output.print(&list, NodeList::text)
    };
    show_or_watch(&args, show).await
}

async fn show_or_watch(
    args: &ViewArgs,
    show: impl Fn(&RunningDavit) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut found = Ok(args.davit.find().await?);
    loop {
        if args.watch && stdout().is_terminal() {
            print(CLEAR_SCREEN)?;
        }
        match found {
            Ok(running) => show(&running)?,
            // davit has responded before, so it is probably restarting, and the watch goes on.
            Err(error) => eprintln!("{error:#}"),
        }
        if !args.watch {
            return Ok(());
        }

        tokio::time::sleep(WATCH_INTERVAL).await;
        found = args.davit.find().await;
    }
}
