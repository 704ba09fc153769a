//! The questions, in their order.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, chain};

use super::Args;
use super::questions::{Interview, NONE, Question};
use super::text::{Answers, Join, UserData};
use crate::cli::types::{self, Row};
use crate::config::{Config, Form, Purpose};
use crate::model::Named;
use crate::settings::{Inputs, Surroundings};

const TOKEN: &str = "HCLOUD_TOKEN";
const CHEAPEST: &str = "cheapest";
const USER_DATA_FILE: &str = "join.yaml";
const OWN_FILE: &str = "file";

fn words(all: &[&str]) -> Vec<String> {
    all.iter().map(|it| (*it).to_owned()).collect()
}

fn ask<'a>(text: &'a str, flag: &'a str, default: Option<&str>) -> Question<'a> {
    Question {
        text,
        flag,
        default: default.map(str::to_owned),
        ..Question::default()
    }
}

fn choose<'a>(
    text: &'a str,
    flag: &'a str,
    choices: &'a [String],
    default: Option<&str>,
) -> Question<'a> {
    let default = default.or(choices.first().map(String::as_str));
    Question {
        choices,
        ..ask(text, flag, default)
    }
}

impl Interview {
    /// Paths in the answers are as the user gave them.
    pub async fn run(&mut self, args: &Args) -> Result<Answers> {
        let mut answers = self.account(args).await?;
        let surroundings = Surroundings::of_process(Path::new(""));
        let (text, inputs) = (answers.head(), Inputs::default());
        let config = Config::parse_for(
            Purpose::LookingUp,
            Form::Config,
            &text,
            &surroundings,
            &inputs,
        );
        let config = config.map_err(super::without_places)?;
        let rows = types::list(&config, None, &args.lookup).await?;
        let first = self.sizes(args, &rows, &mut answers).await?;

        let backends = args.lookup.backends(&config)?;
        let backend = backends.values().next().context("there is no cloud")?;
        let choices = backend
            .choices(&first)
            .await
            .context("the cloud cannot be read")?;
        let usual = choices
            .images
            .iter()
            .filter(|it| it.starts_with("ubuntu-2"))
            .max();
        let image = Question {
            is_open: true,
            ..choose("Image", "image", &choices.images, usual.map(String::as_str))
        };
        answers.image = self.one(&args.image, image).await?;
        answers.network =
            (self.optional(&args.network, "Network", "network", choices.networks)).await?;
        answers.ssh_key =
            (self.optional(&args.ssh_key, "SSH key", "ssh-key", choices.ssh_keys)).await?;
        answers.user_data = self.user_data(args).await?;
        Ok(answers)
    }

    async fn account(&mut self, args: &Args) -> Result<Answers> {
        let kinds = words(&["hetzner", "cloudstack"]);
        let implied = (args.cloud_config.as_ref().map(|_| &kinds[1]))
            .or(args.token_file.as_ref().map(|_| &kinds[0]));
        let kind = args.cloud.clone().or(implied.cloned());
        let mut answers = Answers {
            kind: self
                .one(&kind, choose("Cloud", "cloud", &kinds, None))
                .await?,
            group: args.group.clone(),
            ..Answers::default()
        };
        let surroundings = Surroundings::of_process(Path::new(""));
        if !answers.is_hetzner() {
            let question = ask(
                "The file with CloudStack's URL and keys",
                "cloud-config",
                Some("cloud-config"),
            );
            answers
                .account
                .push(("configFile", self.one(&args.cloud_config, question).await?));
        } else {
            if args.token_file.is_some() || surroundings.variable(TOKEN).is_none() {
                let question = ask(
                    "The file with a read and write API token",
                    "token-file",
                    Some(TOKEN),
                );
                answers
                    .account
                    .push(("tokenFile", self.one(&args.token_file, question).await?));
            }
            // The config must lead to the cloud that was asked, also where the variable is not set.
            let endpoint = args
                .api_url
                .as_deref()
                .or(surroundings.variable("HCLOUD_ENDPOINT"));
            answers
                .account
                .extend(endpoint.map(|it| ("endpoint", it.to_owned())));
        }
        let text = "A lasting name for the cluster, unique in the cloud project";
        answers.cluster = self.one(&args.cluster, ask(text, "cluster", None)).await?;
        Ok(answers)
    }

    /// Returns the first location.
    async fn sizes(&mut self, args: &Args, rows: &[Row], answers: &mut Answers) -> Result<Named> {
        let places = rows
            .iter()
            .map(|it| it.location.name.to_string())
            .unique()
            .collect_vec();
        ensure!(
            !places.is_empty(),
            "the cloud offers no machine type to this account"
        );
        let question = Question {
            is_list: true,
            ..choose("Locations, with commas", "location", &places, None)
        };
        answers.locations = self.several(&args.location, question).await?;

        let is_here = |row: &&Row| answers.locations.iter().any(|it| row.location.is(it));
        let here = || rows.iter().filter(is_here).filter(|row| row.cpus.is_some());
        if self.can_ask && args.machine_type.is_none() {
            eprint!("{}", types::table(here()));
        }
        let text = "Types in order, with commas, or the cheapest that fits";
        let names = chain([CHEAPEST], here().map(|row| &*row.name)).map(str::to_owned);
        let names = names.unique().collect_vec();
        let question = Question {
            is_list: true,
            is_shown: true,
            ..choose(text, "machine-type", &names, None)
        };
        let first = here()
            .map(|row| &row.location)
            .find(|it| it.is(&answers.locations[0]));
        let first = first
            .context("the first location has no type of a fixed size")?
            .clone();
        answers.machine_types = self.several(&args.machine_type, question).await?;
        answers.machine_types.retain(|it| it != CHEAPEST);
        let question = ask("The most machines", "max-size", Some("10"));
        let max_size = self.one(&args.max_size, question).await?;
        ensure!(
            max_size.parse::<u32>().is_ok(),
            "--max-size: write a whole number"
        );
        answers.max_size = max_size;
        Ok(first)
    }

    async fn optional(
        &mut self,
        given: &Option<String>,
        text: &str,
        flag: &str,
        mut choices: Vec<String>,
    ) -> Result<Option<String>> {
        if choices.is_empty() && given.is_none() {
            return Ok(None);
        }
        choices.push(NONE.to_owned());
        let answer = self.one(given, choose(text, flag, &choices, None)).await?;
        Ok((answer != NONE).then_some(answer))
    }

    async fn user_data(&mut self, args: &Args) -> Result<UserData> {
        let ways = words(&["k3s", "rke2", "kubeadm", OWN_FILE]);
        let given =
            (args.join.clone()).or(args.user_data_file.as_ref().map(|_| OWN_FILE.to_owned()));
        let usual = Path::new(USER_DATA_FILE).exists().then_some(OWN_FILE);
        let text = "The cluster's distribution, or a file with your own user data";
        let distribution = self.one(&given, choose(text, "join", &ways, usual)).await?;
        if distribution == OWN_FILE {
            let question = ask("That file", "user-data-file", Some(USER_DATA_FILE));
            return Ok(UserData::File(
                self.one(&args.user_data_file, question).await?,
            ));
        }
        let question = ask(
            "The control plane's address, as nodes reach it",
            "join-endpoint",
            None,
        );
        let mut join = Join {
            endpoint: self.one(&args.join_endpoint, question).await?,
            ..Join::default()
        };
        if distribution != "kubeadm" {
            let example = if distribution == "k3s" {
                "k3s1"
            } else {
                "rke2r1"
            };
            let text = format!("The servers' release, such as v1.34.1+{example}");
            join.release = Some(self.one(&args.release, ask(&text, "release", None)).await?);
            let question = ask(
                "The file with the agent token",
                "join-token-file",
                Some("join-token"),
            );
            join.token_file = Some(self.one(&args.join_token_file, question).await?);
        }
        let (text, answers) = (
            "Does the cloud's controller manager run in it",
            words(&["no", "yes"]),
        );
        let question = choose(text, "controller-manager", &answers, None);
        join.has_controller_manager = self.one(&args.controller_manager, question).await? == "yes";
        Ok(UserData::Join(Join {
            distribution,
            ..join
        }))
    }
}
