//! The questions about how a machine joins, and what its Node is like.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;

use super::Args;
use super::questions::{Interview, Question};
use super::text::{Answers, Join, UserData};
use crate::model::{Distribution, NodeIp};
use crate::setup::{Example, minor_version};

const OWN_FILE: &str = "file";
const TALOS: &str = "talos";
const USER_DATA_FILE: &str = "join.yaml";
const WORKER_FILE: &str = "worker.yaml";
const PUBLIC: &str = "public";
/// The first whose kubeadm reads the config that davit writes.
const OLDEST_KUBEADM: u32 = 31;

impl Interview {
    pub async fn user_data(
        &mut self,
        args: &Args,
        example: Option<&Example<'_>>,
    ) -> Result<UserData> {
        let known = if args.user_data_file.is_some() {
            Some(OWN_FILE)
        } else if args.worker_file.is_some() {
            Some(TALOS)
        } else {
            example.map(way_to_join)
        };
        let ways = Distribution::ALL
            .map(Distribution::name)
            .into_iter()
            .chain([TALOS, OWN_FILE]);
        let question = Question::new(
            "The cluster's distribution, or a file with your own user data",
            "join",
        );
        let question = question
            .among(ways)
            .suggesting(Path::new(USER_DATA_FILE).exists().then_some(OWN_FILE));
        let way = self.one(&args.join, question.knowing(known)).await?;

        if let Some(distribution) = Distribution::ALL
            .into_iter()
            .find(|known| known.name() == way)
        {
            return Ok(UserData::Join(
                self.join(distribution, args, example).await?,
            ));
        }
        if way == TALOS {
            let question = Question::new(
                "The config that the cluster's workers were made from",
                "worker-file",
            );
            let path = self
                .one(&args.worker_file, question.suggesting(Some(WORKER_FILE)))
                .await?;
            return Ok(UserData::Talos(path));
        }

        let question = Question::new(
            "A file with user data that joins a machine",
            "user-data-file",
        );
        let path = self
            .one(
                &args.user_data_file,
                question.suggesting(Some(USER_DATA_FILE)),
            )
            .await?;
        Ok(UserData::File(path))
    }

    async fn join(
        &mut self,
        distribution: Distribution,
        args: &Args,
        example: Option<&Example<'_>>,
    ) -> Result<Join> {
        let mut join = Join::new(distribution);
        join.token_file.clone_from(&args.join_token_file);

        let question = Question::new(
            "The control plane's address, as nodes reach it",
            "join-endpoint",
        );
        let known = example.and_then(|example| example.cluster.endpoint.as_ref());
        join.endpoint = self
            .one(&args.join_endpoint, question.knowing(known))
            .await?;

        if distribution != Distribution::Kubeadm {
            let question = Question::new(
                "The servers' release, as `kubectl get nodes` shows it",
                "release",
            );
            let known = example.map(|example| &example.node().kubelet_version);
            join.release = Some(self.one(&args.release, question.knowing(known)).await?);
        }

        let question = Question::new(
            "Does the cloud's controller manager run in the cluster",
            "controller-manager",
        );
        let known = example.map(|example| {
            if example.has_controller_manager() {
                "yes"
            } else {
                "no"
            }
        });
        let answer = self
            .one(
                &args.controller_manager,
                question.among(["no", "yes"]).knowing(known),
            )
            .await?;
        join.has_controller_manager = answer == "yes";

        if let Some(node) = example.map(Example::node) {
            join.is_ignition = ["Flatcar", "CoreOS"]
                .iter()
                .any(|name| node.os_image.contains(name));
            join.has_selinux = node.agent_flag("selinux").any(|value| value == "true");
        }
        Ok(join)
    }

    /// Follows the questions about the machine, since its address depends on its networks.
    pub async fn node(
        &mut self,
        args: &Args,
        example: Option<&Example<'_>>,
        answers: &mut Answers,
    ) -> Result<()> {
        let has_choice = answers.is_hetzner() && !answers.machine.networks.is_empty();
        if let UserData::Join(join) = &mut answers.user_data {
            join.node_ip = match example {
                Some(example) if args.node_ip.is_none() => copy_node_ip(example)?,
                _ if has_choice || args.node_ip.is_some() => self.node_ip(args).await?,
                _ => Vec::new(),
            };
            if let Some(example) = example.filter(|example| example.machine.lacks_public_ipv4) {
                join.gateway = example
                    .machine
                    .networks
                    .iter()
                    .find_map(|network| network.gateway);
            }
        }

        let Some(example) = example else {
            return Ok(());
        };
        answers.startup_taints = example.startup_taints();
        answers.static_pods = example.cluster.static_pods.clone();
        // A Talos config has the kubelet's settings, and davit reads them there.
        if !matches!(answers.user_data, UserData::Talos(_)) {
            answers.kubelet = example.kubelet();
        }
        Ok(())
    }

    async fn node_ip(&mut self, args: &Args) -> Result<Vec<NodeIp>> {
        let text = "Is the INTERNAL-IP in `kubectl get nodes -o wide` private or public";
        let question = Question {
            is_open: true,
            ..Question::new(text, "node-ip")
                .among(["private", PUBLIC])
                .allowing_several()
        };

        let answers = self.several(&args.node_ip, question).await?;
        let ranges = answers
            .iter()
            .filter(|answer| *answer != PUBLIC)
            .map(|answer| answer.parse());
        ranges
            .try_collect()
            .map_err(|why: String| anyhow!(why))
            .context("--node-ip")
    }
}

fn way_to_join(example: &Example) -> &'static str {
    let node = example.node();
    let is_too_old =
        minor_version(&node.kubelet_version).is_some_and(|minor| minor < OLDEST_KUBEADM);
    match example.cluster.distribution {
        Some(Distribution::Kubeadm) if is_too_old => OWN_FILE,
        Some(distribution) => distribution.name(),
        None if node.is_talos() => TALOS,
        None => OWN_FILE,
    }
}

fn copy_node_ip(example: &Example) -> Result<Vec<NodeIp>> {
    let foreign = example.foreign_address();
    ensure!(
        foreign.is_none(),
        "Node {} has the address {}, which is in none of its machine's networks, as with a VPN; give \
         user data that sets that up as --user-data-file, or its range as --node-ip",
        example.node().name,
        foreign.iter().join("")
    );
    Ok(example.node_ip())
}
