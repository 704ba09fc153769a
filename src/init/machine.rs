//! The questions about a machine: its image, networks, firewall, SSH keys and disk.

use anyhow::{Result, ensure};

use super::answers::{Answers, MachineSettings, UserData};
use super::interview::Interview;
use super::kubeadm;
use super::questions::{NONE, Question};
use crate::backend::Choices;
use crate::model::Distribution;
use crate::setup::{Example, INSTANCE_TYPE_LABEL};

const GIBIBYTE: f64 = (1u64 << 30) as f64;
/// The share of a disk that its Node reports. Partitions and the file system take the rest.
const USABLE_DISK_SHARE: f64 = 0.95;
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

impl Interview<'_> {
    pub async fn ask_about_machine(
        &mut self,
        choices: &Choices,
        answers: &mut Answers,
    ) -> Result<()> {
        self.install_kubeadm_on_stock_image(&mut answers.user_data);
        answers.image = self.ask_image(choices, &answers.user_data).await?;
        answers.machine.networks = self.ask_networks(choices).await?;
        answers.machine.ssh_keys = self.ask_ssh_keys(choices, &answers.user_data).await?;

        if let Some(example) = self.example {
            copy_labels_and_firewalls(example, &mut answers.machine);
        }

        if answers.is_hetzner() {
            answers.machine.is_spread = true;
            match self.example {
                Some(example) => copy_public_access(example, &mut answers.machine)?,
                None => answers.machine.has_managed_firewall = true,
            }
        } else {
            // These are the non-strict anti-affinity groups. A strict one is never used, because it
            // would refuse more machines than the cloud has hosts.
            if let [only] = choices.spreading_groups.as_slice() {
                answers.machine.affinity_groups.push(only.clone());
            }
            answers.machine.root_disk_gib = self.ask_root_disk().await?;
        }

        if let Some(example) = self.example
            && example.has_controller_manager()
        {
            match_controller_manager_labels(example, answers);
        }
        Ok(())
    }

    /// A stock image has no kubeadm, so a group that copies one needs commands that install it.
    fn install_kubeadm_on_stock_image(&self, user_data: &mut UserData) {
        if let UserData::Join(join) = user_data
            && join.distribution == Distribution::Kubeadm
            && self.flags.image.is_none()
            && let Some(example) = self.example
            && example.machine.is_stock_image
        {
            join.pre_commands = kubeadm::install_commands(example.node()).unwrap_or_default();
        }
    }

    async fn ask_image(&mut self, choices: &Choices, user_data: &UserData) -> Result<String> {
        let needs_custom_image = needs_custom_image(user_data);
        let is_stock = |name: &String| choices.stock_images.contains(name);

        let mut text = "Image";
        let mut images = choices.images.clone();
        if needs_custom_image {
            text = "Your own image with kubeadm, Talos or Flatcar in it";
            images.retain(|name| !is_stock(name));
        }

        let question = Question::new(text, "image")
            .with_choices(&images)
            .allowing_other_answers();
        let question = match self.example {
            // Talos is often written over a stock image, so that image's name says nothing about
            // what is on the worker's disk.
            Some(example) if needs_custom_image && example.machine.is_stock_image => question,
            Some(example) => question.with_detected(example.machine.image.as_ref()),
            None => {
                let is_stock_ubuntu =
                    |name: &&String| is_stock(name) && name.starts_with("ubuntu-");
                let newest_ubuntu = images.iter().filter(is_stock_ubuntu).max();
                question.with_default(newest_ubuntu)
            }
        };
        let image = self.asker.ask(&self.flags.image, question).await?;

        ensure!(
            !(needs_custom_image && is_stock(&image)),
            "the stock image {image} has no kubeadm, Talos or Flatcar; pass a snapshot as --image, \
             or your own user data as --user-data-file"
        );
        Ok(image)
    }

    async fn ask_networks(&mut self, choices: &Choices) -> Result<Vec<String>> {
        let flag = &self.flags.network;
        if flag.is_none()
            && let Some(example) = self.example
        {
            let networks = example.machine.networks.iter();
            return Ok(networks.map(|network| network.name.clone()).collect());
        }

        let question = Question::new("Networks of the cluster, separated by commas", "network");
        self.ask_for_any_of(flag, question, &choices.networks).await
    }

    async fn ask_ssh_keys(
        &mut self,
        choices: &Choices,
        user_data: &UserData,
    ) -> Result<Vec<String>> {
        let flag = &self.flags.ssh_key;
        let keys = &choices.ssh_keys;
        let only_key = match keys.as_slice() {
            [only] => Some(only),
            _ => None,
        };
        let mut question =
            Question::new("SSH keys, separated by commas", "ssh-key").with_default(only_key);

        if flag.is_none()
            && let Some(example) = self.example
        {
            if let Some(keys_of_worker) = &example.machine.ssh_keys {
                let existing = keys_of_worker.iter().filter(|name| keys.contains(name));
                return Ok(existing.cloned().collect());
            }
            if matches!(user_data, UserData::Talos(_)) {
                return Ok(Vec::new());
            }

            // Hetzner does not report which keys a server was created with, but hetzner-k3s and
            // kube-hetzner name the key after the cluster.
            let cluster_name = example.machine.labels.get("cluster");
            let cluster_key = cluster_name.filter(|name| keys.contains(name));
            question = question.with_detected(cluster_key.or(only_key));
        }

        self.ask_for_any_of(flag, question, keys).await
    }

    /// Asks for some of the choices, or for none. It does not ask if there is nothing to choose.
    async fn ask_for_any_of(
        &mut self,
        flag: &Option<String>,
        question: Question,
        choices: &[String],
    ) -> Result<Vec<String>> {
        if choices.is_empty() && flag.is_none() {
            return Ok(Vec::new());
        }

        let question = question.with_choices(choices.iter().map(String::as_str).chain([NONE]));
        let mut names = self.asker.ask_for_list(flag, question).await?;
        names.retain(|name| name != NONE);
        Ok(names)
    }

    /// The question has no default, because a template's own size is often too small for container
    /// images.
    async fn ask_root_disk(&mut self) -> Result<Option<u32>> {
        let text = "Size of the root disk in GiB, or none for the template's size";
        let question = Question::new(text, "root-disk")
            .with_detected(self.example.and_then(root_disk_gib))
            .expecting("a whole number, or none", |answer| {
                answer == NONE || answer.parse::<u32>().is_ok()
            });

        let answer = self.asker.ask(&self.flags.root_disk, question).await?;
        if answer == NONE {
            return Ok(None);
        }
        Ok(Some(answer.parse()?))
    }
}

/// Whether the user data works only on an image that the user has built.
fn needs_custom_image(user_data: &UserData) -> bool {
    match user_data {
        UserData::File(_) => false,
        UserData::Talos(_) => true,
        UserData::Join(join) => {
            let lacks_kubeadm =
                join.distribution == Distribution::Kubeadm && join.pre_commands.is_empty();
            lacks_kubeadm || join.is_ignition
        }
    }
}

/// The size of the worker's disk as the cloud reports it, or else as estimated from the Node.
fn root_disk_gib(example: &Example) -> Option<u32> {
    if let Some(size) = example.machine.root_disk_gib {
        return Some(size);
    }

    let usable_gib = example.node().disk.as_f64() / GIBIBYTE;
    let estimate = (usable_gib / USABLE_DISK_SHARE).ceil() as u32;
    if estimate == 0 { None } else { Some(estimate) }
}

fn copy_labels_and_firewalls(example: &Example, settings: &mut MachineSettings) {
    // The labels of a control plane machine would make new workers targets of the API server's load
    // balancer.
    let copies_labels = !example.node().is_control_plane;
    if copies_labels {
        settings.labels = example.machine.labels.clone();
    }

    for firewall in &example.machine.firewalls {
        let applies_through_labels = copies_labels && firewall.follows_labels;
        if !applies_through_labels {
            settings.firewalls.push(firewall.name.clone());
        }
    }
}

/// Gives Hetzner servers the same kinds of public address as the worker. If the worker has a public
/// address and no firewall, they get davit's managed firewall.
fn copy_public_access(example: &Example, settings: &mut MachineSettings) -> Result<()> {
    let worker = &example.machine;
    if worker.lacks_public_ipv4 {
        settings.disabled_keys.push("publicIPv4");
    }
    if worker.lacks_public_ipv6 {
        settings.disabled_keys.push("publicIPv6");
    }

    let is_public = !worker.lacks_public_ipv4 || !worker.lacks_public_ipv6;
    settings.has_managed_firewall = is_public && worker.firewalls.is_empty();

    ensure!(
        !(settings.has_managed_firewall && example.node().has_public_ip_in_ip),
        "Calico uses IP-in-IP between public addresses, which every Hetzner firewall blocks, and \
         without a firewall the kubelet is open to the internet; switch Calico to VXLAN or to a \
         private network"
    );
    Ok(())
}

/// Makes the group's template expect the labels that the cluster's controller manager really sets.
fn match_controller_manager_labels(example: &Example, answers: &mut Answers) {
    let labels = &example.node().labels;
    if answers.is_hetzner() {
        if !labels.contains_key(ZONE_LABEL) {
            answers.machine.disabled_keys.push("zoneLabel");
        }
        return;
    }

    // Apache's controller manager keeps only the letters and digits of an offering's name, so any
    // other character shows that the cluster runs Leaseweb's.
    if let Some(instance_type) = labels.get(INSTANCE_TYPE_LABEL)
        && !instance_type
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric())
    {
        let setting = ("instanceTypeLabel", "leaseweb".to_owned());
        answers.account.push(setting);
    }
}
