//! The questions about how a machine joins the cluster, and about the Node that it becomes.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Result, anyhow, bail};

use super::answers::{Answers, Join, UserData};
use super::interview::Interview;
use super::questions::Question;
use crate::model::{Distribution, NodeIp};
use crate::setup::{Example, minor_version};

/// The two ways to join that are not a [`Distribution`].
const OWN_FILE: &str = "file";
const TALOS: &str = "talos";

const DEFAULT_USER_DATA_FILE: &str = "join.yaml";
const DEFAULT_WORKER_FILE: &str = "worker.yaml";
const PUBLIC: &str = "public";
/// The first minor release whose kubeadm can read the config that davit writes.
const OLDEST_KUBEADM: u32 = 31;
/// The operating systems that read Ignition in place of cloud-init.
const IGNITION_SYSTEMS: [&str; 2] = ["Flatcar", "CoreOS"];

impl Interview<'_> {
    pub async fn ask_user_data(&mut self) -> Result<UserData> {
        let method = self.ask_join_method().await?;

        let mut distributions = Distribution::ALL.into_iter();
        if let Some(distribution) = distributions.find(|known| known.name() == method) {
            let join = self.ask_join(distribution).await?;
            return Ok(UserData::Join(join));
        }

        if method == TALOS {
            let text = "Talos config that the cluster's workers were created from";
            let question =
                Question::new(text, "worker-file").with_default(Some(DEFAULT_WORKER_FILE));
            let path = self.asker.ask(&self.flags.worker_file, question).await?;
            return Ok(UserData::Talos(path));
        }

        let text = "File with user data that joins a machine to the cluster";
        let question =
            Question::new(text, "user-data-file").with_default(Some(DEFAULT_USER_DATA_FILE));
        let path = self.asker.ask(&self.flags.user_data_file, question).await?;
        Ok(UserData::File(path))
    }

    async fn ask_join_method(&mut self) -> Result<String> {
        let detected = if self.flags.user_data_file.is_some() {
            Some(OWN_FILE)
        } else if self.flags.worker_file.is_some() {
            Some(TALOS)
        } else {
            self.example.map(detect_join_method)
        };
        let has_user_data_file = Path::new(DEFAULT_USER_DATA_FILE).exists();

        let distributions = Distribution::ALL.map(Distribution::name);
        let text = "Kubernetes distribution, or a file with your own user data";
        let question = Question::new(text, "join")
            .with_choices(distributions.into_iter().chain([TALOS, OWN_FILE]))
            .with_default(has_user_data_file.then_some(OWN_FILE))
            .with_detected(detected);
        self.asker.ask(&self.flags.join, question).await
    }

    async fn ask_join(&mut self, distribution: Distribution) -> Result<Join> {
        let node = self.example.map(Example::node);
        let mut join = Join::new(distribution);
        join.token_file.clone_from(&self.flags.join_token_file);

        let endpoint = self
            .example
            .and_then(|example| example.cluster.endpoint.as_ref());
        let text = "Address at which new nodes reach the control plane";
        let question = Question::new(text, "join-endpoint").with_detected(endpoint);
        join.endpoint = self.asker.ask(&self.flags.join_endpoint, question).await?;

        if distribution != Distribution::Kubeadm {
            let text = "Release of the control plane, as `kubectl get nodes` shows it";
            let question = Question::new(text, "release")
                .with_detected(node.map(|node| &node.kubelet_version));
            join.release = Some(self.asker.ask(&self.flags.release, question).await?);
        }

        join.has_controller_manager = self.ask_controller_manager().await?;

        if let Some(node) = node {
            let os_image = &node.os_image;
            join.is_ignition = IGNITION_SYSTEMS.iter().any(|name| os_image.contains(name));
            join.has_selinux = node.agent_flag("selinux").any(|value| value == "true");
        }
        Ok(join)
    }

    async fn ask_controller_manager(&mut self) -> Result<bool> {
        let is_running = self.example.map(Example::has_controller_manager);

        let text = "Does a cloud controller manager run in the cluster";
        let question = Question::new(text, "controller-manager")
            .with_choices(["no", "yes"])
            .with_detected(is_running.map(yes_or_no));

        let flag = &self.flags.controller_manager;
        Ok(self.asker.ask(flag, question).await? == "yes")
    }

    /// This has to follow the questions about the machine, because the Node's address depends on
    /// the machine's networks.
    pub async fn ask_about_node(&mut self, answers: &mut Answers) -> Result<()> {
        let has_two_addresses = answers.is_hetzner() && !answers.machine.networks.is_empty();
        if let UserData::Join(join) = &mut answers.user_data {
            join.node_ip = self.choose_node_ip(has_two_addresses).await?;
            join.gateway = self.example.and_then(private_gateway);
        }

        let Some(example) = self.example else {
            return Ok(());
        };
        answers.startup_taints = example.startup_taints();
        answers.static_pods = example.cluster.static_pods.clone();

        // A Talos config already has the kubelet's settings, and davit reads them from there.
        if !matches!(answers.user_data, UserData::Talos(_)) {
            answers.kubelet = example.kubelet();
        }
        Ok(())
    }

    async fn choose_node_ip(&mut self, has_two_addresses: bool) -> Result<Vec<NodeIp>> {
        let flag = &self.flags.node_ip;
        if flag.is_none() {
            if let Some(example) = self.example {
                return copy_node_ip(example);
            }
            if !has_two_addresses {
                return Ok(Vec::new());
            }
        }

        let text = "Is the INTERNAL-IP in `kubectl get nodes -o wide` private or public";
        let question = Question::new(text, "node-ip")
            .with_choices(["private", PUBLIC])
            .allowing_other_answers()
            .expecting(
                "private, public, or a range such as 10.0.0.0/16",
                |answer| answer.parse::<NodeIp>().is_ok(),
            );
        let answers = self.asker.ask_for_list(flag, question).await?;

        // The public address is the one of the default route, so it needs no setting.
        answers
            .iter()
            .filter(|answer| *answer != PUBLIC)
            .map(|answer| answer.parse::<NodeIp>())
            .collect::<Result<_, _>>()
            .map_err(|error| anyhow!("--node-ip: {error}"))
    }
}

pub fn yes_or_no(answer: bool) -> &'static str {
    if answer { "yes" } else { "no" }
}

fn detect_join_method(example: &Example) -> &'static str {
    let node = example.node();
    let minor = minor_version(&node.kubelet_version);
    let is_too_old = minor.is_some_and(|minor| minor < OLDEST_KUBEADM);

    match example.cluster.distribution {
        Some(Distribution::Kubeadm) if is_too_old => OWN_FILE,
        Some(distribution) => distribution.name(),
        None if node.is_talos() => TALOS,
        None => OWN_FILE,
    }
}

fn copy_node_ip(example: &Example) -> Result<Vec<NodeIp>> {
    if let Some(address) = example.foreign_address() {
        bail!(
            "Node {} has the address {address}, which is in none of its machine's networks and may \
             come from a VPN; pass user data that sets up such an address as --user-data-file, or \
             pass the address range as --node-ip",
            example.node().name
        );
    }
    Ok(example.node_ip())
}

/// The gateway through which a machine without a public IPv4 address reaches the internet.
fn private_gateway(example: &Example) -> Option<IpAddr> {
    let machine = &example.machine;
    if !machine.lacks_public_ipv4 {
        return None;
    }
    machine.networks.iter().find_map(|network| network.gateway)
}
