//! The command line. Each module here parses the flags of a command, calls the code that does the
//! work, and prints the result.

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

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::migrate;
use crate::stdout::print;
use output::Outcome;
use requests::Action;

/// Node groups on Hetzner Cloud and Apache CloudStack for Kubernetes' cluster-autoscaler
#[derive(Parser)]
#[command(name = "davit", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a config or Helm values for nodes like the cluster's existing workers
    Init(Box<init::Args>),
    /// List the clouds' machine types with their size, price and stock
    Types(types::Args),
    /// Print the config's JSON Schema, for completion in an editor
    Schema(init::SchemaArgs),
    /// Run the service that cluster-autoscaler calls as its externalgrpc provider
    Serve(serve::Args),
    /// Validate a config, and check it against the clouds and the cluster. Changes nothing
    Check(check::Args),
    /// Show which machines a config would replace or order, and what they would cost. Changes nothing
    ///
    /// Exits with 3 if a replacement would be blocked, a machine would be left without a group, or a
    /// limit would be exceeded.
    Plan(plan::Args),
    /// Show what a running davit is doing, and what is holding up new nodes
    Status(status::Args),
    /// List each node with its type, price and pods, and the share of it that they request
    Nodes(status::ViewArgs),
    /// Explain why a pod is pending, or why a node is not removed
    #[command(subcommand)]
    Why(why::Question),
    /// Pause scale-up, scale-down and replacement in one group or in all groups
    Pause(controls::PauseArgs),
    /// End the pause of one group or of all groups
    Resume(controls::ResumeArgs),
    /// Raise a group's minimum size for a limited time
    Reserve(controls::ReserveArgs),
    /// Replace a node: order a new machine, have the node drained, and follow the progress
    ///
    /// Exits with 3 if the replacement is blocked, or is not done within --timeout.
    Replace(requests::Args),
    /// Remove a node without replacing it: have it drained, delete its machine, and follow the
    /// progress
    ///
    /// Exits with 3 if the removal is blocked, for example by the group's minimum size or by a pod
    /// that fits on no other node, or is not done within --timeout.
    Remove(requests::Args),
    /// Print a group's user data, with secrets hidden
    ///
    /// For `join` and for templates, davit looks up the member's type, location and labels in the
    /// cloud. It calls no cloud for plain user data, or with --no-secrets.
    Render(render::Args),
    /// Test a group: order one machine, compare its Node with the group's template, run a pod on it,
    /// and remove it
    Trial(trial::Args),
    /// Print a ConfigMap for the autoscaler's priority expander that ranks the members of all groups
    Priorities(priorities::Args),
    /// Watch davit scale up from zero and back down on two simulated clouds
    #[cfg(feature = "sim")]
    Demo(crate::demo::Args),
    /// Convert the Deployment of an autoscaler with an in-tree provider to a config or Helm values
    Import(migrate::ImportArgs),
    /// Delete the machines, addresses, placement groups and firewalls that davit created. Asks first
    Purge(purge::Args),
    /// Keep the certificates for mutual TLS in two Secrets. The Helm chart runs this command
    Certificates(certificates::Args),
    /// Print a completion script for a shell
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
}

/// Runs the `davit` program with the process's arguments.
pub fn main() -> ExitCode {
    match run_to_completion(parse_command()) {
        Ok(outcome) => ExitCode::from(outcome as u8),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn parse_command() -> Command {
    let mut definition = Cli::command();

    // kubectl runs its plugin as `kubectl-davit`, but the help should show what people type.
    let program = std::env::args_os().next().map(PathBuf::from);
    if program.is_some_and(|path| path.ends_with("kubectl-davit")) {
        definition = definition.bin_name("kubectl davit");
    }

    let parsed = Cli::from_arg_matches(&definition.get_matches());
    parsed.unwrap_or_else(|error| error.exit()).command
}

fn run_to_completion(command: Command) -> anyhow::Result<Outcome> {
    // davit mostly waits for clouds, and a second thread would double the CPU time of an RPC.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(run(command));

    // Dropping the runtime would wait for any DNS look-up or file read that hangs.
    runtime.shutdown_background();
    result
}

async fn run(command: Command) -> anyhow::Result<Outcome> {
    match command {
        // These commands choose their exit code.
        Command::Plan(args) => return plan::run(args).await,
        Command::Why(question) => return why::run(question).await,
        Command::Pause(args) => return controls::pause(args).await,
        Command::Resume(args) => return controls::resume(args).await,
        Command::Reserve(args) => return controls::reserve(args).await,
        Command::Replace(args) => return requests::run(Action::Replace, args).await,
        Command::Remove(args) => return requests::run(Action::Remove, args).await,

        // These commands either succeed or fail.
        Command::Init(args) => init::run(*args).await?,
        Command::Types(args) => types::run(args).await?,
        Command::Schema(args) => init::print_schema(args)?,
        Command::Serve(args) => serve::run(args).await?,
        Command::Check(args) => check::run(args).await?,
        Command::Status(args) => status::status(args).await?,
        Command::Nodes(args) => status::nodes(args).await?,
        Command::Render(args) => render::run(args).await?,
        Command::Trial(args) => trial::run(args).await?,
        Command::Priorities(args) => priorities::run(args).await?,
        #[cfg(feature = "sim")]
        Command::Demo(args) => crate::demo::run(args).await?,
        Command::Import(args) => migrate::import(&args)?,
        Command::Purge(args) => purge::run(args).await?,
        Command::Certificates(args) => certificates::run(args).await?,
        Command::Completions { shell } => print_completions(shell)?,
    }
    Ok(Outcome::Fine)
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "davit", &mut script);
    print(&String::from_utf8_lossy(&script))
}
