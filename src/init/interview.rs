//! The order of the questions, and the questions about the cluster's name and the group's size.
//!
//! An answer comes from its flag, or else from the existing worker, or else from the user. A setting
//! that could break a node has no default, so it is never guessed.

use anyhow::{Context, Result, anyhow, ensure};
use itertools::{Itertools, chain};

use super::answers::Answers;
use super::questions::{Asker, Question};
use super::{AnswerFlags, account, summary};
use crate::backend::Backend;
use crate::catalogue::{self, Entry};
use crate::engine::Wiring;
use crate::kubernetes::{Connection, Profile};
use crate::model::{Dialect, Named, names};
use crate::setup::Example;
use crate::status::printable;

const CHEAPEST: &str = "cheapest";
const DEFAULT_MAX_SIZE: u32 = 10;
const NO_CLUSTER_REMEDY: &str = "pass --no-cluster to answer the questions yourself";
/// Cluster names that another cluster in the same cloud project is likely to have too.
const GENERIC_NAMES: [&str; 3] = ["", "default", "kubernetes"];

/// Where the answers come from.
pub struct Sources<'a> {
    pub flags: &'a AnswerFlags,
    pub connection: Option<&'a Connection>,
    /// The Node to copy. By default, davit picks a worker.
    pub like: Option<&'a str>,
    pub wiring: &'a Wiring,
    /// Whether the user may be asked.
    pub is_interactive: bool,
}

/// The part of the interview that follows once the cloud can be called.
pub struct Interview<'a> {
    pub asker: Asker,
    pub flags: &'a AnswerFlags,
    pub example: Option<&'a Example<'a>>,
}

/// Gathers all answers. The paths in them are as the user gave them.
pub async fn interview(sources: Sources<'_>) -> Result<Answers> {
    let flags = sources.flags;
    let mut asker = Asker {
        is_interactive: sources.is_interactive,
    };
    let cluster = read_cluster(sources.connection, sources.like).await?;
    let mut answers = account::ask(&mut asker, flags, cluster.as_ref()).await?;

    let config = account::config(&answers)?;
    let backends = sources.wiring.backends(&config)?;
    let mut clouds = config.clouds.values().zip(backends.values());
    let (cloud, backend) = clouds.next().context("the config has no cloud")?;
    let types = catalogue::list(&config, &sources.wiring.backends(&config)?, None).await?;

    let mut example = None;
    if let Some(cluster) = &cluster {
        let found = find_example(cluster, backend.as_ref(), cloud.account.dialect()).await?;
        summary::show(&found);
        example = Some(found);
    }

    let mut interview = Interview {
        asker,
        flags,
        example: example.as_ref(),
    };
    answers.cluster = interview.ask_cluster_name(sources.connection).await?;
    answers.locations = interview.ask_locations(&types).await?;

    let local_types = fixed_size_types(&types, &answers.locations);
    let first_location = first_location(&local_types, &answers.locations)?;
    answers.machine_types = interview.ask_machine_types(&local_types).await?;
    answers.max_size = interview.ask_max_size().await?;

    let choices = backend.choices(first_location).await;
    let choices = choices.context("the cloud cannot be read")?;
    if let Some(example) = &example {
        answers.is_arm = example.node().architecture == "arm64";
        if flags.location.is_none() {
            add_nearby_locations(&choices.nearby_locations, &types, &mut answers);
        }
    }

    answers.user_data = interview.ask_user_data().await?;
    interview.ask_about_machine(&choices, &mut answers).await?;
    interview.ask_about_node(&mut answers).await?;
    Ok(answers)
}

impl Interview<'_> {
    async fn ask_cluster_name(&mut self, connection: Option<&Connection>) -> Result<String> {
        let context = connection.and_then(|connection| connection.context.clone());
        let suggestion = self
            .example
            .and_then(|example| suggest_cluster_name(example, context));

        let text = "Permanent name for the cluster, unique in the cloud project";
        let question = Question::new(text, "cluster").with_default(suggestion);
        self.asker.ask(&self.flags.cluster, question).await
    }

    async fn ask_locations(&mut self, types: &[Entry]) -> Result<Vec<String>> {
        ensure!(
            !types.is_empty(),
            "the cloud offers no machine type to this account"
        );

        let locations = types.iter().map(|entry| &entry.location.name).unique();
        let question = Question::new("Locations, separated by commas", "location")
            .with_choices(locations)
            .with_detected(self.example.map(|example| &example.machine.location.name));
        self.asker
            .ask_for_list(&self.flags.location, question)
            .await
    }

    /// Returns no types if the user wants the cheapest that fits.
    async fn ask_machine_types(&mut self, types: &[&Entry]) -> Result<Vec<String>> {
        let flag = &self.flags.machine_type;
        if self.asker.is_interactive && flag.is_none() && self.example.is_none() {
            eprint!("{}", catalogue::table(types.iter().copied()));
        }

        let names = types.iter().map(|entry| &*entry.name);
        let text = "Machine types in order of preference, separated by commas, or the cheapest";
        let question = Question::new(text, "machine-type")
            .with_choices(chain([CHEAPEST], names).unique())
            .without_menu()
            .with_default(Some(CHEAPEST))
            .with_detected(self.example.map(|_| CHEAPEST));

        let mut chosen = self.asker.ask_for_list(flag, question).await?;
        chosen.retain(|name| name != CHEAPEST);
        Ok(chosen)
    }

    async fn ask_max_size(&mut self) -> Result<String> {
        let question = Question::new("Maximum number of machines", "max-size")
            .with_default(Some(DEFAULT_MAX_SIZE))
            .expecting("a whole number", |answer| answer.parse::<u32>().is_ok());

        self.asker.ask(&self.flags.max_size, question).await
    }
}

async fn read_cluster(
    connection: Option<&Connection>,
    like: Option<&str>,
) -> Result<Option<Profile>> {
    let Some(connection) = connection else {
        ensure!(
            like.is_none(),
            "--like needs a cluster; pass --kubeconfig, or set KUBECONFIG"
        );
        return Ok(None);
    };

    eprintln!("Reading {}.", printable(&connection.describe()));
    let profile = connection
        .profile(like)
        .await
        .map_err(|error| anyhow!("{error:#}; choose another --context, or {NO_CLUSTER_REMEDY}"))?;
    Ok(Some(profile))
}

async fn find_example<'a>(
    cluster: &'a Profile,
    backend: &dyn Backend,
    dialect: &'a Dialect,
) -> Result<Example<'a>> {
    let example = Example::find(cluster, backend, dialect)
        .await
        .context("the cloud cannot be read")?;

    example.with_context(|| {
        format!(
            "cannot find the machine of Node {} with these cloud credentials; check the credentials \
             and the kubeconfig's context, choose another Node with --like, or {NO_CLUSTER_REMEDY}",
            cluster.worker.name
        )
    })
}

fn suggest_cluster_name(example: &Example, context: Option<String>) -> Option<String> {
    let machine = &example.machine;
    let cluster_uid = example.cluster.uid.as_ref();
    let candidates = [
        machine.cluster.clone(),
        machine.labels.get("cluster").cloned(),
        context,
        cluster_uid.map(|uid| format!("k8s-{uid:.8}")),
    ];

    candidates.into_iter().flatten().find(|name| {
        !GENERIC_NAMES.contains(&name.as_str()) && names::check_label_value(name).is_ok()
    })
}

/// The types that are sold in any of the locations, without those whose size the user has to set.
fn fixed_size_types<'a>(types: &'a [Entry], locations: &[String]) -> Vec<&'a Entry> {
    types
        .iter()
        .filter(|entry| locations.iter().any(|name| entry.location.is(name)))
        .filter(|entry| entry.cpus.is_some())
        .collect()
}

/// The first of the chosen locations, as the cloud names it.
fn first_location<'a>(types: &[&'a Entry], locations: &[String]) -> Result<&'a Named> {
    let first = locations.first().context("no location was chosen")?;
    let entry = types.iter().find(|entry| entry.location.is(first));
    let entry = entry.context("the first location has no machine type with a fixed size")?;
    Ok(&entry.location)
}

/// Adds each nearby location that sells all the chosen types. With more locations, a group is less
/// likely to be sold out, and pods can spread.
fn add_nearby_locations(nearby: &[String], types: &[Entry], answers: &mut Answers) {
    for location in nearby {
        let is_sold_there = |name: &String| {
            let mut entries = types.iter();
            entries.any(|entry| entry.location.is(location) && *entry.name == **name)
        };
        if answers.machine_types.iter().all(is_sold_there) {
            answers.locations.push(location.clone());
        }
    }
}
