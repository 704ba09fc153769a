//! The order of the questions, and those about the account and the group.
//!
//! An answer comes from its flag, else from the cluster, and else from the person. It is never guessed.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, chain};

use super::questions::{Interview, Question};
use super::text::Answers;
use super::{Args, found};
use crate::cli::types::{self, Row};
use crate::config::{Config, Form, Purpose};
use crate::kubernetes::{Connection, Profile};
use crate::model::{Named, names};
use crate::settings::{Inputs, Surroundings};
use crate::setup::Example;
use crate::status::printable;

pub const TOKEN: &str = "HCLOUD_TOKEN";
const CLOUD_CONFIG: &str = "cloud-config";
const CHEAPEST: &str = "cheapest";
const WITHOUT_CLUSTER: &str = "pass --no-cluster to answer the questions yourself";

impl Interview {
    /// Paths in the answers are as the user gave them.
    pub async fn run(&mut self, args: &Args) -> Result<Answers> {
        let connection = args.cluster_flags.connect().await?;
        let cluster = read_cluster(connection.as_ref(), args).await?;
        let mut answers = self.account(args, cluster.as_ref()).await?;

        let config = account_config(&answers)?;
        let backends = args.lookup.backends(&config)?;
        let cloud = backends.values().zip(config.clouds.values()).next();
        let (backend, cloud) = cloud.context("there is no cloud")?;
        let rows = types::list(&config, None, &args.lookup).await?;

        let mut example = None;
        if let Some(cluster) = &cluster {
            let found = Example::find(cluster, &**backend, cloud.account.dialect()).await;
            let found = found
                .context("the cloud cannot be read")?
                .with_context(|| {
                    format!(
                        "Node {} is on no machine that these credentials show; check them and the \
                     context, choose another Node with --like, or {WITHOUT_CLUSTER}",
                        cluster.worker.name
                    )
                })?;
            found::show(&found);
            example = Some(found);
        }
        let example = example.as_ref();

        let context = connection.and_then(|connection| connection.context);
        let name = example.and_then(|example| suggested_name(example, context));
        let question = Question::new(
            "A lasting name for the cluster, unique in the cloud project",
            "cluster",
        );
        answers.cluster = self.one(&args.cluster, question.suggesting(name)).await?;

        let first = self.sizes(args, &rows, example, &mut answers).await?;
        let choices = backend
            .choices(&first)
            .await
            .context("the cloud cannot be read")?;
        if args.location.is_none() && example.is_some() {
            add_nearby_locations(&choices.nearby_locations, &rows, &mut answers);
        }
        answers.user_data = self.user_data(args, example).await?;
        self.machine(args, &choices, example, &mut answers).await?;
        self.node(args, example, &mut answers).await?;
        Ok(answers)
    }

    async fn account(&mut self, args: &Args, cluster: Option<&Profile>) -> Result<Answers> {
        let surroundings = Surroundings::of_process(Path::new(""));
        let has_token = surroundings.variable(TOKEN).is_some() || Path::new(TOKEN).exists();
        let has_cloud_config = Path::new(CLOUD_CONFIG).exists();

        let provider_id = cluster.map_or("", |cluster| &cluster.worker.provider_id);
        let signs = [
            (args.token_file.is_some(), args.cloud_config.is_some()),
            (
                provider_id.starts_with("hcloud://"),
                provider_id.contains("cloudstack"),
            ),
            (has_token, has_cloud_config),
        ];
        let decisive = signs
            .into_iter()
            .find(|(hetzner, cloudstack)| hetzner != cloudstack);
        let known =
            decisive.map(|(is_hetzner, _)| if is_hetzner { "hetzner" } else { "cloudstack" });
        let question = Question::new("Cloud", "cloud").among(["hetzner", "cloudstack"]);
        let mut answers = Answers {
            kind: self.one(&args.cloud, question.knowing(known)).await?,
            group: args.group.clone(),
            ..Answers::default()
        };

        if answers.is_hetzner() {
            let question = Question::new("The file with a read and write API token", "token-file");
            let question = question
                .suggesting(Some(TOKEN))
                .knowing(has_token.then_some(TOKEN));
            answers
                .account
                .push(("tokenFile", self.one(&args.token_file, question).await?));

            // The config must lead to the cloud that was asked, also where the variable is not set.
            if let Some(url) = args
                .api_url
                .as_deref()
                .or(surroundings.variable("HCLOUD_ENDPOINT"))
            {
                answers.account.push(("endpoint", url.to_owned()));
            }
        } else {
            let question = Question::new("The file with CloudStack's URL and keys", CLOUD_CONFIG);
            let question = question
                .suggesting(Some(CLOUD_CONFIG))
                .knowing(has_cloud_config.then_some(CLOUD_CONFIG));
            answers
                .account
                .push(("configFile", self.one(&args.cloud_config, question).await?));
        }
        Ok(answers)
    }

    /// Returns the first location.
    async fn sizes(
        &mut self,
        args: &Args,
        rows: &[Row],
        example: Option<&Example<'_>>,
        answers: &mut Answers,
    ) -> Result<Named> {
        ensure!(
            !rows.is_empty(),
            "the cloud offers no machine type to this account"
        );
        let places = rows.iter().map(|row| &row.location.name).unique();
        let question = Question::new("Locations, with commas", "location")
            .among(places)
            .allowing_several();
        let known = example.map(|example| &example.machine.location.name);
        answers.locations = self
            .several(&args.location, question.knowing(known))
            .await?;

        let is_here = |row: &&Row| answers.locations.iter().any(|name| row.location.is(name));
        let here = || rows.iter().filter(is_here).filter(|row| row.cpus.is_some());
        let mut locations = here().map(|row| &row.location);
        let first = locations.find(|location| location.is(&answers.locations[0]));
        let first = first
            .context("the first location has no type of a fixed size")?
            .clone();

        if self.can_ask && args.machine_type.is_none() && example.is_none() {
            eprint!("{}", types::table(here()));
        }
        let names = chain([CHEAPEST], here().map(|row| &*row.name)).unique();
        let question = Question::new(
            "Types in order, with commas, or the cheapest that fits",
            "machine-type",
        );
        let question = Question {
            is_shown: true,
            ..question
                .among(names)
                .allowing_several()
                .suggesting(Some(CHEAPEST))
        };
        let question = question.knowing(example.map(|_| CHEAPEST));
        answers.machine_types = self.several(&args.machine_type, question).await?;
        answers.machine_types.retain(|name| name != CHEAPEST);
        answers.is_arm = example.is_some_and(|example| example.node().architecture == "arm64");

        let question = Question::new("The most machines", "max-size").suggesting(Some(10));
        answers.max_size = self.one(&args.max_size, question).await?;
        ensure!(
            answers.max_size.parse::<u32>().is_ok(),
            "--max-size: write a whole number"
        );
        Ok(first)
    }
}

/// More locations mean fewer stock-outs, and let pods spread. A listed type has to be sold there.
fn add_nearby_locations(nearby: &[String], rows: &[Row], answers: &mut Answers) {
    for location in nearby {
        let is_sold = |name: &String| {
            let mut there = rows.iter().filter(|row| row.location.is(location));
            there.any(|row| *row.name == **name)
        };
        if answers.machine_types.iter().all(is_sold) {
            answers.locations.push(location.clone());
        }
    }
}

async fn read_cluster(connection: Option<&Connection>, args: &Args) -> Result<Option<Profile>> {
    let Some(connection) = connection else {
        ensure!(
            args.like.is_none(),
            "--like needs a cluster; give --kubeconfig, or set KUBECONFIG"
        );
        return Ok(None);
    };

    eprintln!(
        "{}",
        printable(&format!("Reading {}.", connection.describe()))
    );
    let profile = connection.profile(args.like.as_deref()).await;
    let remedy =
        |error| anyhow::anyhow!("{error:#}; choose another --context, or {WITHOUT_CLUSTER}");
    profile.map(Some).map_err(remedy)
}

/// A config with no group, which is enough to ask the cloud.
fn account_config(answers: &Answers) -> Result<Config> {
    let surroundings = Surroundings::of_process(Path::new(""));
    let text = answers.head("unnamed");
    let config = Config::parse_for(
        Purpose::LookingUp,
        Form::Config,
        &text,
        &surroundings,
        &Inputs::default(),
    );
    config.map_err(super::without_places)
}

/// Contexts are often named `default`, which another cluster in the project may well have too.
fn suggested_name(example: &Example, context: Option<String>) -> Option<String> {
    let machine = &example.machine;
    let from_uid = example
        .cluster
        .uid
        .as_ref()
        .map(|uid| format!("k8s-{uid:.8}"));
    let candidates = [
        machine.cluster.clone(),
        machine.labels.get("cluster").cloned(),
        context,
        from_uid,
    ];

    let is_telling = |name: &String| !["", "default", "kubernetes"].contains(&name.as_str());
    let is_valid = |name: &String| names::check_label_value(name).is_ok();
    candidates
        .into_iter()
        .flatten()
        .filter(is_telling)
        .find(is_valid)
}
