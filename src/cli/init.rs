//! `davit init` writes a first config, and `davit schema` prints the config's JSON Schema.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::cluster::ClusterFlags;
use super::lookup::Lookup;
use crate::config::Form;
use crate::init::{self, AnswerFlags, Destination, Draft, Sources};
use crate::prompt::prompt;
use crate::stdout::print;

#[derive(clap::Args)]
pub struct Args {
    /// The kind of file to write
    #[arg(long, value_enum, default_value = "config")]
    format: Format,
    /// The file to write, or `-` for standard output [default: davit.yaml, or values.yaml for Helm]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Overwrite the file and its schema if they exist
    #[arg(long)]
    force: bool,
    /// Ask no questions: use the default answers, and fail if a question has none
    #[arg(long, short)]
    yes: bool,
    /// The existing Node whose settings to copy [default: a worker that davit picks]
    #[arg(long, value_name = "NODE", conflicts_with = "no_cluster")]
    like: Option<String>,
    #[command(flatten)]
    lookup: Lookup,
    #[command(flatten)]
    answers: AnswerFlags,
    #[command(flatten)]
    cluster_flags: ClusterFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A config file
    Config,
    /// Values for davit's Helm chart
    Helm,
}

#[derive(clap::Args)]
pub struct SchemaArgs {
    /// Print the schema for Helm values, which have the config under the key `config`
    #[arg(long)]
    values: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let form = match args.format {
        Format::Config => Form::Config,
        Format::Helm => Form::Values,
    };
    let destination = Destination::new(form, args.output);
    if destination.exists && !args.force {
        confirm_overwrite(&destination.path, !args.yes).await?;
    }

    let connection = args.cluster_flags.connect().await?;
    let sources = Sources {
        flags: &args.answers,
        connection: connection.as_ref(),
        like: args.like.as_deref(),
        wiring: &args.lookup.wiring(),
        is_interactive: !args.yes,
    };
    let answers = init::interview(sources).await?;

    let draft = Draft::new(answers, &destination)?;
    draft.validate(|warning| eprintln!("warning: {warning}"))?;
    if destination.is_stdout() {
        return print(&draft.text);
    }

    draft.write(args.force)?;
    print(&draft.next_steps())
}

async fn confirm_overwrite(path: &Path, is_interactive: bool) -> Result<()> {
    let file = path.display();
    if is_interactive {
        let answer = prompt(&format!("{file} exists. Type yes to replace it: ")).await?;
        if answer.as_deref() == Some("yes") {
            return Ok(());
        }
    }
    bail!("{file} exists; choose another --output, or add --force")
}

pub fn print_schema(args: SchemaArgs) -> Result<()> {
    let form = if args.values {
        Form::Values
    } else {
        Form::Config
    };
    print(&init::schema_text(form))
}
