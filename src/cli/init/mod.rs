//! `davit init`.

mod found;
mod interview;
mod joining;
mod kubeadm;
mod machine;
mod questions;
mod text;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use serde_json::json;

use super::cluster::ClusterFlags;
use super::lookup::Lookup;
use super::{print, prompt};
use crate::config::{Config, Form, Purpose, json_schema};
use crate::settings::{Faults, Inputs, Surroundings};
use crate::status::printable;
use interview::TOKEN;
use questions::Interview;
use text::{Answers, UserData};

const SECRET: &str = "davit";

#[derive(clap::Args)]
pub struct Args {
    /// What to write
    #[arg(long, value_enum, default_value = "config")]
    format: Format,
    /// Where to write it, or `-` for standard output [default: davit.yaml, or values.yaml]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace a file that exists
    #[arg(long)]
    force: bool,
    /// Ask nothing: take the suggested answers, and fail where there is none
    #[arg(long, short)]
    yes: bool,
    /// The Node whose settings new nodes get [default: an ordinary worker]
    #[arg(long, value_name = "NODE", conflicts_with = "no_cluster")]
    like: Option<String>,
    /// hetzner or cloudstack
    #[arg(long, value_name = "KIND", help_heading = "Answers")]
    cloud: Option<String>,
    /// Hetzner: the file with the API token [default: the variable or the file HCLOUD_TOKEN]
    #[arg(long, value_name = "FILE", help_heading = "Answers")]
    token_file: Option<String>,
    /// Hetzner: another API than the public one [default: the variable HCLOUD_ENDPOINT]
    #[arg(long, value_name = "URL", help_heading = "Answers")]
    api_url: Option<String>,
    /// CloudStack: the file with its URL and keys
    #[arg(long, value_name = "FILE", help_heading = "Answers")]
    cloud_config: Option<String>,
    /// A name that no other cluster in the cloud project uses
    #[arg(long, value_name = "NAME", help_heading = "Answers")]
    cluster: Option<String>,
    /// The node group's name
    #[arg(
        long,
        value_name = "NAME",
        default_value = "general",
        help_heading = "Answers"
    )]
    group: String,
    /// Locations or zones, with commas [default: the worker's, and on Hetzner the others of its
    /// network zone]
    #[arg(long, value_name = "NAMES", help_heading = "Answers")]
    location: Option<String>,
    /// Types in order of preference, with commas, or `cheapest`
    #[arg(long, value_name = "NAMES", help_heading = "Answers")]
    machine_type: Option<String>,
    /// The most machines
    #[arg(long, value_name = "COUNT", help_heading = "Answers")]
    max_size: Option<String>,
    /// An image or template
    #[arg(long, value_name = "NAME", help_heading = "Answers")]
    image: Option<String>,
    /// Networks, with commas, or `none`
    #[arg(long, value_name = "NAMES", help_heading = "Answers")]
    network: Option<String>,
    /// SSH keys, with commas, or `none`
    #[arg(long, value_name = "NAMES", help_heading = "Answers")]
    ssh_key: Option<String>,
    /// CloudStack: the root disk, or `none` for the template's size
    #[arg(long, value_name = "GIB", help_heading = "Answers")]
    root_disk: Option<String>,
    /// Your own user data, in place of --join
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with = "join",
        help_heading = "Answers"
    )]
    user_data_file: Option<String>,
    /// k3s, rke2, kubeadm or talos, for which davit writes the user data
    #[arg(long, value_name = "DISTRIBUTION", help_heading = "Answers")]
    join: Option<String>,
    /// The control plane's address, as nodes reach it
    #[arg(long, value_name = "HOST:PORT", help_heading = "Answers")]
    join_endpoint: Option<String>,
    /// k3s and RKE2: the servers' release
    #[arg(long, value_name = "RELEASE", help_heading = "Answers")]
    release: Option<String>,
    /// A file with a lasting join token [default: davit makes a token for each machine]
    #[arg(long, value_name = "FILE", help_heading = "Answers")]
    join_token_file: Option<String>,
    /// Whether the cloud's controller manager runs in the cluster: yes or no
    #[arg(long, value_name = "ANSWER", help_heading = "Answers")]
    controller_manager: Option<String>,
    /// The address that Nodes advertise: private, public, or ranges with commas
    #[arg(long, value_name = "ADDRESS", help_heading = "Answers")]
    node_ip: Option<String>,
    /// Talos: the worker.yaml that the cluster's workers were made from
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with = "user_data_file",
        help_heading = "Answers"
    )]
    worker_file: Option<String>,
    #[command(flatten)]
    lookup: Lookup,
    #[command(flatten)]
    cluster_flags: ClusterFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A config file
    Config,
    /// Values for davit's Helm chart
    Helm,
}

pub fn schema_text(is_for_values: bool) -> String {
    let mut schema = json_schema();
    if is_for_values {
        let dialect = schema
            .as_object_mut()
            .and_then(|it| it.shift_remove("$schema"));
        schema = json!({"$schema": dialect, "properties": {"config": schema}});
    }
    format!("{schema:#}\n")
}

pub async fn run(args: Args) -> Result<()> {
    let (form, usual, schema_name) = match args.format {
        Format::Config => (Form::Config, "davit.yaml", "davit.schema.json"),
        Format::Helm => (Form::Values, "values.yaml", "davit-values.schema.json"),
    };
    let path = args.output.as_deref().unwrap_or(Path::new(usual));
    let (is_printed, name) = (path == Path::new("-"), path.display());
    let directory = path.parent().unwrap_or(Path::new(""));
    let replaces = !is_printed && path.symlink_metadata().is_ok();
    if replaces && !args.force {
        let answer = match args.yes {
            true => None,
            false => prompt(&format!("{name} exists. Type yes to replace it: ")).await?,
        };
        let is_allowed = answer.is_some_and(|it| it == "yes");
        ensure!(
            is_allowed,
            "{name} exists; choose another --output, or add --force"
        );
    }

    let mut answers = Interview { can_ask: !args.yes }.run(&args).await?;
    let sources = relocate_files(&mut answers, form, directory)?;
    let body = match form {
        Form::Config => answers.config(),
        Form::Values => answers.values(SECRET),
    };
    let text = format!("# yaml-language-server: $schema={schema_name}\n{body}");
    let (surroundings, inputs) = (Surroundings::of_process(directory), Inputs::default());
    let config = Config::parse_for(Purpose::WithoutSecrets, form, &text, &surroundings, &inputs);
    for warning in config.map_err(without_places)?.warnings {
        let text = printable(&warning.to_string());
        ensure!(
            !warning.path.ends_with("join.endpoint"),
            "{text}; nothing was written"
        );
        eprintln!("warning: {text}");
    }
    if is_printed {
        return print(&text);
    }
    let mut options = fs::File::options();
    let file = options
        .write(true)
        .create_new(!replaces)
        .truncate(true)
        .open(path);
    (file.and_then(|mut it| it.write_all(text.as_bytes())))
        .with_context(|| format!("cannot write {name}"))?;
    let schema = directory.join(schema_name);
    if args.force || schema.symlink_metadata().is_err() {
        fs::write(&schema, schema_text(form == Form::Values))
            .with_context(|| format!("cannot write {}", schema.display()))?;
    }
    print(&next_steps(path, form, &answers, &sources))
}

/// Makes each path fit the place from which it will be read, and returns them as they were given.
fn relocate_files(answers: &mut Answers, form: Form, directory: &Path) -> Result<Vec<String>> {
    let account = answers
        .account
        .iter_mut()
        .filter(|(key, _)| key.ends_with("File"));
    let mut paths = account.map(|(_, path)| path).collect_vec();
    match &mut answers.user_data {
        UserData::File(path) | UserData::Talos(path) => paths.push(path),
        UserData::Join(join) => paths.extend(&mut join.token_file),
    }
    let sources = paths.iter().map(|it| it.to_string()).collect();
    for path in paths {
        let moved = match form {
            // A Secret's key is the name of the file that it was made from.
            Form::Values => Path::new(path).file_name().unwrap_or_default().into(),
            Form::Config if directory == Path::new("") => continue,
            Form::Config => std::path::absolute(&path)?,
        };
        *path = moved.to_string_lossy().into_owned();
    }
    Ok(sources)
}

fn next_steps(path: &Path, form: Form, answers: &Answers, sources: &[String]) -> String {
    let name = shell_word(&path.to_string_lossy());
    let mut lines = vec![format!(
        "\nWrote {name}, and a schema for your editor beside it. Next:\n"
    )];
    for path in sources.iter().filter(|path| !Path::new(path).exists()) {
        if path != TOKEN {
            lines.push(format!("  # first save the file {}", printable(path)));
        } else if form == Form::Values {
            lines.push(format!("  (umask 077; printenv {TOKEN} > {TOKEN})"));
        }
    }

    if form == Form::Config {
        lines.push(format!("  davit check --config {name}"));
        lines.push(format!("  davit trial {} --config {name}", answers.group));
    } else {
        let keys = sources
            .iter()
            .map(|it| format!("--from-file={}", shell_word(it)))
            .collect_vec();
        let are_beside = sources
            .iter()
            .all(|it| Path::new(it).parent() == path.parent());
        let flag = if are_beside { "" } else { " --no-secrets" };
        lines.push(format!("  davit check --values {name}{flag}"));
        if are_beside {
            lines.push(format!("  davit trial {} --values {name}", answers.group));
        }
        lines.push("  kubectl create namespace davit".to_owned());
        lines.push(format!(
            "  kubectl -n davit create secret generic {SECRET} {}",
            keys.join(" ")
        ));
        lines.push(format!(
            "  helm install davit charts/davit -n davit -f {name} --set image.repository=IMAGE"
        ));
    }
    lines.join("\n") + "\n"
}

fn shell_word(text: &str) -> String {
    match text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
    {
        true => text.to_owned(),
        false => format!("'{}'", printable(text).replace('\'', r"'\''")),
    }
}

/// The user has seen no file yet, so its lines would mean nothing.
fn without_places(faults: Faults) -> anyhow::Error {
    let lines = faults
        .list
        .iter()
        .map(|it| format!("{}: {}", it.path, it.message));
    let lines = lines.map(|line| printable(&line)).join("\n  ");
    anyhow!("these answers make no valid config, so nothing was written:\n  {lines}")
}
