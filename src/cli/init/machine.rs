//! The questions about a machine: its image, networks, firewall, keys and disk.

use anyhow::{Context, Result, ensure};

use super::questions::{Interview, NONE, Question};
use super::text::{Answers, Machine, UserData};
use super::{Args, kubeadm};
use crate::backend::Choices;
use crate::model::Distribution;
use crate::setup::Example;

const GIBIBYTE: f64 = (1u64 << 30) as f64;
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const ZONE: &str = "topology.kubernetes.io/zone";

impl Interview {
    pub async fn machine(
        &mut self,
        args: &Args,
        choices: &Choices,
        example: Option<&Example<'_>>,
        answers: &mut Answers,
    ) -> Result<()> {
        self.image(args, choices, example, answers).await?;
        answers.machine.networks = self.networks(args, choices, example).await?;
        answers.machine.ssh_keys = self.ssh_keys(args, choices, example, answers).await?;

        if let Some(example) = example {
            copy_labels_and_firewalls(example, &mut answers.machine);
        }
        if answers.is_hetzner() {
            answers.machine.is_spread = true;
            guard_server(example, &mut answers.machine)?;
        } else {
            // A strict group would refuse more machines than there are hosts, so only a lenient one is taken.
            if let [only] = &choices.spreading_groups[..] {
                answers.machine.affinity_groups.push(only.clone());
            }
            answers.machine.root_disk_gib = self.root_disk(args, example).await?;
        }
        if let Some(example) = example.filter(|example| example.has_controller_manager()) {
            follow_controller_manager(example, answers);
        }
        Ok(())
    }

    async fn image(
        &mut self,
        args: &Args,
        choices: &Choices,
        example: Option<&Example<'_>>,
        answers: &mut Answers,
    ) -> Result<()> {
        let mut known = example.and_then(|example| example.machine.image.clone());
        let mut usable = choices.images.clone();
        let mut text = "Image";

        // Talos is often written over a stock image, which then says nothing of what the disk holds.
        let is_stock = example.is_some_and(|example| example.machine.is_stock_image);
        let mut needs_own_image = matches!(answers.user_data, UserData::Talos(_));
        if let UserData::Join(join) = &mut answers.user_data {
            let commands = example.and_then(|example| kubeadm::install_commands(example.node()));
            if join.distribution == Distribution::Kubeadm && is_stock && args.image.is_none() {
                join.pre_commands = commands.unwrap_or_default();
            }
            let lacks_kubeadm =
                join.distribution == Distribution::Kubeadm && join.pre_commands.is_empty();
            needs_own_image = lacks_kubeadm || join.is_ignition;
        }
        if needs_own_image {
            usable.retain(|name| !choices.stock_images.contains(name));
            known = known.filter(|_| !is_stock);
            text = "An image of yours that has the cluster's system in it";
        }

        let stock_ubuntu = usable
            .iter()
            .filter(|name| choices.stock_images.contains(name) && name.starts_with("ubuntu-"));
        let suggested = stock_ubuntu.max().filter(|_| example.is_none());
        let question = Question {
            is_open: true,
            ..Question::new(text, "image")
                .among(&usable)
                .suggesting(suggested)
                .knowing(known)
        };
        answers.image = self.one(&args.image, question).await?;

        ensure!(
            !needs_own_image || !choices.stock_images.contains(&answers.image),
            "the stock image {} has no kubeadm, Talos or Flatcar; give a snapshot as --image, or your \
             own user data as --user-data-file",
            answers.image
        );
        Ok(())
    }

    async fn networks(
        &mut self,
        args: &Args,
        choices: &Choices,
        example: Option<&Example<'_>>,
    ) -> Result<Vec<String>> {
        if let (None, Some(example)) = (&args.network, example) {
            let networks = example.machine.networks.iter();
            return Ok(networks.map(|network| network.name.clone()).collect());
        }
        self.some_or_none(
            &args.network,
            Question::new("The cluster's networks, with commas", "network"),
            &choices.networks,
        )
        .await
    }

    /// Hetzner does not tell which keys a server was made with.
    async fn ssh_keys(
        &mut self,
        args: &Args,
        choices: &Choices,
        example: Option<&Example<'_>>,
        answers: &Answers,
    ) -> Result<Vec<String>> {
        let keys = &choices.ssh_keys;
        let mut question = Question::new("SSH keys, with commas", "ssh-key");

        if let (None, Some(example)) = (&args.ssh_key, example) {
            if let Some(own) = &example.machine.ssh_keys {
                return Ok(own
                    .iter()
                    .filter(|name| keys.contains(name))
                    .cloned()
                    .collect());
            }
            if matches!(answers.user_data, UserData::Talos(_)) {
                return Ok(Vec::new());
            }

            // hetzner-k3s and kube-hetzner name the key after the cluster.
            let of_cluster = example
                .machine
                .labels
                .get("cluster")
                .filter(|name| keys.contains(name));
            question = question.knowing(of_cluster.or(keys.first().filter(|_| keys.len() == 1)));
        }
        let only = keys.first().filter(|_| keys.len() == 1);
        self.some_or_none(&args.ssh_key, question.suggesting(only), keys)
            .await
    }

    async fn some_or_none(
        &mut self,
        given: &Option<String>,
        question: Question,
        choices: &[String],
    ) -> Result<Vec<String>> {
        if choices.is_empty() && given.is_none() {
            return Ok(Vec::new());
        }

        let question = question.among(choices.iter().map(String::as_str).chain([NONE]));
        let mut names = self.several(given, question.allowing_several()).await?;
        names.retain(|name| name != NONE);
        Ok(names)
    }

    /// A template's own size is often too small for container images.
    async fn root_disk(
        &mut self,
        args: &Args,
        example: Option<&Example<'_>>,
    ) -> Result<Option<u32>> {
        let known = example.and_then(|example| {
            // Partitions and the file system take about a twentieth.
            let from_node = (example.node().disk.as_f64() / GIBIBYTE / 0.95).ceil() as u32;
            example
                .machine
                .root_disk_gib
                .or((from_node > 0).then_some(from_node))
        });
        let question = Question::new(
            "The root disk in GiB, or none for the template's size",
            "root-disk",
        );

        let answer = self.one(&args.root_disk, question.knowing(known)).await?;
        if answer == NONE {
            return Ok(None);
        }
        answer
            .parse()
            .map(Some)
            .context("--root-disk: write a whole number, or none")
    }
}

/// The labels of a control plane's machine would make a worker a target of the API's load balancer.
fn copy_labels_and_firewalls(example: &Example, machine: &mut Machine) {
    let copies_labels = !example.node().is_control_plane;
    if copies_labels {
        machine.labels = example.machine.labels.clone();
    }

    for firewall in &example.machine.firewalls {
        if !(copies_labels && firewall.follows_labels) {
            machine.firewalls.push(firewall.name.clone());
        }
    }
}

/// Gives a Hetzner server the worker's public addresses, and a firewall if it has any.
fn guard_server(example: Option<&Example>, machine: &mut Machine) -> Result<()> {
    let Some(example) = example else {
        machine.has_managed_firewall = true;
        return Ok(());
    };

    let theirs = &example.machine;
    if theirs.lacks_public_ipv4 {
        machine.switched_off.push("publicIPv4");
    }
    if theirs.lacks_public_ipv6 {
        machine.switched_off.push("publicIPv6");
    }

    let is_public = !theirs.lacks_public_ipv4 || !theirs.lacks_public_ipv6;
    machine.has_managed_firewall = is_public && theirs.firewalls.is_empty();
    ensure!(
        !(machine.has_managed_firewall && example.node().has_public_ip_in_ip),
        "Calico uses IP-in-IP between public addresses, which no Hetzner firewall lets through, and \
         without one the kubelet is open to the internet; switch Calico to VXLAN or to a private network"
    );
    Ok(())
}

/// Has the template expect the labels that the cluster's controller manager writes.
fn follow_controller_manager(example: &Example, answers: &mut Answers) {
    let labels = &example.node().labels;
    if answers.is_hetzner() {
        if !labels.contains_key(ZONE) {
            answers.machine.switched_off.push("zoneLabel");
        }
        return;
    }

    // Apache's keeps only the letters and digits of an offering's name.
    let is_punctuated = |value: &String| {
        !value
            .chars()
            .all(|character| character.is_ascii_alphanumeric())
    };
    if labels.get(INSTANCE_TYPE).is_some_and(is_punctuated) {
        answers
            .account
            .push(("instanceTypeLabel", "leaseweb".to_owned()));
    }
}
