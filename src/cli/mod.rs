//! The command line.

mod certificates;
mod check;
mod cluster;
mod controls;
mod drain_flags;
mod init;
mod lookup;
mod member;
mod output;
mod plan;
mod priorities;
mod purge;
mod render;
mod requests;
mod running;
mod serve;
mod source;
mod status;
mod trial;
mod types;
mod why;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::migrate;
use crate::stdout::print;
use output::Outcome;
use requests::Action;
pub use source::ConfigSource;

/// Node groups on Hetzner Cloud and Apache CloudStack for Kubernetes' cluster-autoscaler
#[derive(Parser)]
#[command(name = "davit", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a config or Helm values, for nodes like those that the cluster has
    Init(Box<init::Args>),
    /// List the clouds' machine types with their size, price and stock
    Types(types::Args),
    /// Print the config's JSON Schema, for completion in an editor
    Schema {
        /// For Helm values that have the config under `config`
        #[arg(long)]
        values: bool,
    },
    /// Serve the autoscaler's externalgrpc provider
    Serve(serve::Args),
    /// Validate a config, and look up every name in the clouds. Changes nothing
    Check(check::Args),
    /// Show what applying a config would replace, buy and cost. Changes nothing
    ///
    /// Exits with 3 if a replacement would be blocked, a machine left over or a limit exceeded.
    Plan(plan::Args),
    /// Show what a running davit is doing, and why a node is not coming
    Status(status::Args),
    /// List each node with its type, price, pods and requested share
    Nodes(status::ViewArgs),
    /// Explain why a pod is pending, or why a node stays
    #[command(subcommand)]
    Why(why::Question),
    /// Stop a group, or all, from buying, scaling down and replacing
    Pause(controls::PauseArgs),
    /// End a pause
    Resume(controls::ResumeArgs),
    /// Raise a group's minimum for a time
    Reserve(controls::ReserveArgs),
    /// Buy a new machine for a node, have the node drained, and follow the progress
    ///
    /// Exits with 3 if something blocks that.
    Replace(requests::Args),
    /// Have a node drained and its machine deleted, with no successor, and follow the progress
    ///
    /// Exits with 3 if something blocks that, such as the minimum or a pod that fits nowhere else.
    Remove(requests::Args),
    /// Print a group's user data with secrets hidden
    ///
    /// For `join` and templates the cloud is asked for the member's type, location and labels.
    /// Plain user data needs no cloud, and neither does --no-secrets.
    Render(render::Args),
    /// Order one machine, compare its Node with the template, run a test pod on it, and remove it
    Trial(trial::Args),
    /// Print the priority expander's ConfigMap with the ranking of all members
    Priorities(priorities::Args),
    /// Scale two simulated clouds from zero and back
    #[cfg(feature = "sim")]
    Demo(crate::demo::Args),
    /// Turn an in-tree autoscaler Deployment into a davit config or Helm values
    Import(migrate::ImportArgs),
    /// Remove the machines, addresses, placement groups and firewalls that davit made, after asking
    Purge(purge::Args),
    /// Keep the certificates for mutual TLS in two Secrets, as the chart does for davit alone
    Certificates(certificates::Args),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the `davit` program with the process's arguments.
pub fn main() -> ExitCode {
    let command = parse_command();
    // The work is waiting on clouds, and a second thread would double the CPU time of an RPC.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(command));
        // Dropping it would wait for a name look-up or a file read that hangs.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(outcome) => ExitCode::from(outcome as u8),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// kubectl runs a plugin under the name of its link, and the help is to show what people type.
fn parse_command() -> Command {
    let mut definition = Cli::command();
    let program = std::env::args_os().next().map(PathBuf::from);
    if program.is_some_and(|path| path.ends_with("kubectl-davit")) {
        definition = definition.bin_name("kubectl davit");
    }

    let parsed = Cli::from_arg_matches(&definition.get_matches());
    parsed.unwrap_or_else(|error| error.exit()).command
}

async fn run(command: Command) -> anyhow::Result<Outcome> {
    let result = match command {
        Command::Plan(args) => return plan::run(args).await,
        Command::Why(question) => return why::run(question).await,
        Command::Pause(args) => return controls::pause(args).await,
        Command::Resume(args) => return controls::resume(args).await,
        Command::Reserve(args) => return controls::reserve(args).await,
        Command::Replace(args) => return requests::run(Action::Replace, args).await,
        Command::Remove(args) => return requests::run(Action::Remove, args).await,
        Command::Init(args) => init::run(*args).await,
        Command::Types(args) => types::run(args).await,
        Command::Schema { values } => print(&init::schema_text(values)),
        Command::Serve(args) => serve::run(args).await,
        Command::Check(args) => check::run(args).await,
        Command::Status(args) => status::status(args).await,
        Command::Nodes(args) => status::nodes(args).await,
        Command::Render(args) => render::run(args).await,
        Command::Trial(args) => trial::run(args).await,
        Command::Priorities(args) => priorities::run(args).await,
        #[cfg(feature = "sim")]
        Command::Demo(args) => crate::demo::run(args).await,
        Command::Import(args) => migrate::import(&args),
        Command::Purge(args) => purge::run(args).await,
        Command::Certificates(args) => certificates::run(args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "davit", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    };
    result.map(|()| Outcome::Fine)
}

/// The next line of standard input, less white space. `None` is the end of the input.
async fn prompt(question: &str) -> anyhow::Result<Option<String>> {
    eprint!("{question}");
    let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?;
    if line.is_none() {
        eprintln!();
    }
    let line = line.transpose().context("cannot read the answer")?;
    Ok(line.map(|line| line.trim().to_owned()))
}
