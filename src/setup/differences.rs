//! Finds the ways in which a group's new nodes would differ from an existing one.

use itertools::Itertools;
use serde::Serialize;

use super::{Example, minor_version};
use crate::model::{Attachment, Distribution, Drift, Group, JoinNeeds, NodeIp, Offer, Quantity};

/// Kubernetes supports kubelets that are up to this many minor releases behind the API server.
const MAX_SKEW: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The config cannot work: for example, new nodes would not join, or their pods would fail.
    Error,
    Warning,
}

pub struct Difference {
    pub severity: Severity,
    /// The cause and the remedy.
    pub message: String,
}

impl Difference {
    fn error(message: String) -> Self {
        Self {
            severity: Severity::Error,
            message,
        }
    }

    fn warning(message: String) -> Self {
        Self {
            severity: Severity::Warning,
            message,
        }
    }
}

impl Example<'_> {
    /// Compares the example with a group. `offer` is the offer for one of the group's members.
    pub fn differences(&self, group: &Group, offer: &Offer) -> Vec<Difference> {
        let mut differences = Vec::new();
        differences.extend(self.compare_network(offer));
        differences.extend(self.compare_firewalls(offer));
        differences.extend(self.compare_static_pods(group));
        differences.extend(self.compare_reserved(group, "cpu"));
        differences.extend(self.compare_reserved(group, "memory"));

        let node_ip = group.user_data.node_ip();
        if let Some(needs) = group.user_data.join_needs() {
            differences.extend(self.compare_distribution(&needs));
            differences.extend(self.compare_release(&needs));
            differences.extend(self.compare_controller_manager(&needs));
            differences.extend(self.compare_join_addresses(&needs, node_ip));
            differences.extend(self.compare_eviction_thresholds(group));
        } else {
            differences.extend(self.compare_talos_addresses(node_ip));
        }
        differences
    }

    fn compare_network(&self, offer: &Offer) -> Option<Difference> {
        let network = self.cluster_network()?;
        let attachment = Attachment(Drift::Network, network.id.as_str().into());
        if offer.attachments.contains(&attachment) {
            return None;
        }

        let message = format!(
            "Node {} has its address in the network {:?}, but the group's machines are not in that \
             network; add it to `networks`, unless a router connects the two",
            self.node().name,
            network.name
        );

        // An isolated network that carries the default route is often routed to others, as in a VPC.
        if network.is_default {
            Some(Difference::warning(message))
        } else {
            Some(Difference::error(message))
        }
    }

    fn compare_firewalls(&self, offer: &Offer) -> Option<Difference> {
        let firewalls = &self.machine.firewalls;
        if !offer.is_exposed || firewalls.is_empty() {
            return None;
        }

        Some(Difference::warning(format!(
            "Node {} is behind a firewall ({}), but the group's machines have a public address and \
             no firewall; add it to `firewalls`, or set `managedFirewall: true`",
            self.node().name,
            firewalls.iter().map(|firewall| &firewall.name).join(", ")
        )))
    }

    fn compare_static_pods(&self, group: &Group) -> Option<Difference> {
        let requests = &self.cluster.static_pods;
        let is_allowed_for = |(resource, amount): (&String, &Quantity)| {
            resource == "pods" || group.node.static_pods.get(resource) >= Some(amount)
        };
        if requests.iter().all(is_allowed_for) {
            return None;
        }

        let amounts = requests
            .iter()
            .map(|(resource, amount)| format!("{resource}: {amount}"))
            .join(", ");
        Some(Difference::warning(format!(
            "the static pods of Node {} request more than the group allows for, so davit may order \
             a machine for a pod that does not fit on it; set `staticPods: {{{amounts}}}`",
            self.node().name
        )))
    }

    fn compare_reserved(&self, group: &Group, resource: &str) -> Option<Difference> {
        let by_group = group.node.effective_kubelet().reserved(resource);
        let by_node = self.cluster.kubelet.reserved(resource);
        if by_group >= by_node {
            return None;
        }

        Some(Difference::warning(format!(
            "the kubelet of Node {} reserves {by_node} of {resource}, but the group reserves only \
             {by_group}; copy the Node's kubeReserved and systemReserved into `kubelet`",
            self.node().name
        )))
    }

    /// The kubelet takes all thresholds in one flag, so a group that sets one loses the others.
    fn compare_eviction_thresholds(&self, group: &Group) -> Option<Difference> {
        let configured = &group.node.kubelet.eviction_hard;
        let mut lost = self.kubelet().eviction_hard;
        lost.retain(|signal, _| !configured.contains_key(signal));
        if configured.is_empty() || lost.is_empty() {
            return None;
        }

        let thresholds = lost
            .iter()
            .map(|(signal, amount)| format!("{signal}: {amount}"))
            .join(", ");
        Some(Difference::warning(format!(
            "`kubelet.evictionHard` replaces all eviction thresholds of the cluster; add those of \
             Node {}: {thresholds}",
            self.node().name
        )))
    }

    fn compare_distribution(&self, needs: &JoinNeeds) -> Option<Difference> {
        let node = self.node();
        if node.is_talos() {
            return Some(Difference::error(format!(
                "Node {} runs Talos; use `talos` in place of `join`",
                node.name
            )));
        }

        let distribution = self.cluster.distribution?;
        if distribution == needs.distribution {
            return None;
        }

        let name = distribution.name();
        Some(Difference::error(format!(
            "Node {} runs {name}; set `join.distribution: {name}`",
            node.name
        )))
    }

    fn compare_release(&self, needs: &JoinNeeds) -> Option<Difference> {
        let release = needs.release.as_ref()?;
        let control_plane_version = self.cluster.version.as_ref()?;

        let newest_supported = minor_version(control_plane_version)?;
        let oldest_supported = newest_supported.saturating_sub(MAX_SKEW);
        if (oldest_supported..=newest_supported).contains(&minor_version(release)?) {
            return None;
        }

        Some(Difference::error(format!(
            "the control plane runs {control_plane_version}, which does not support nodes that run \
             {release}; upgrade the control plane first, or set `join.release: {}`",
            self.node().kubelet_version
        )))
    }

    fn compare_controller_manager(&self, needs: &JoinNeeds) -> Option<Difference> {
        let node = &self.node().name;
        let is_expected = needs.has_controller_manager;
        let is_running = self.has_controller_manager();

        if is_expected && !is_running {
            return Some(Difference::error(format!(
                "no cloud controller manager has initialised Node {node}, and new Nodes would wait \
                 for one before they run pods; set `join.cloudControllerManager: false`"
            )));
        }
        if is_running && !is_expected {
            return Some(Difference::warning(format!(
                "a cloud controller manager has initialised Node {node}, but it would skip the \
                 group's new Nodes; set `join.cloudControllerManager: true`"
            )));
        }
        None
    }

    fn compare_join_addresses(&self, needs: &JoinNeeds, node_ip: &[NodeIp]) -> Option<Difference> {
        let node = &self.node().name;
        let remedy = self.node_ip_remedy();
        let is_k3s = needs.distribution == Distribution::K3s;
        let group_is_private = node_ip
            .iter()
            .any(|choice| !choice.is_ipv6() && choice.is_private());

        let cluster_is_public = self.uses_public_address() || (is_k3s && self.has_public_overlay());
        if group_is_private && cluster_is_public {
            return Some(Difference::error(format!(
                "Node {node} uses its public address within the cluster, so a Node with a private \
                 one would be cut off; {remedy}"
            )));
        }

        let cluster_is_private = self.private_node_ip().is_some();
        if cluster_is_private && !group_is_private && !needs.has_route {
            let message = format!(
                "Node {node} uses its private address within the cluster, but new Nodes would use \
                 their public one; {remedy}"
            );

            // A controller manager that knows the network picks the private address for the Node.
            // That does not help on k3s, where flannel picks its own.
            if needs.has_controller_manager && !is_k3s {
                return Some(Difference::warning(message));
            }
            return Some(Difference::error(message));
        }

        if self.is_dual_stack() && node_ip.len() < 2 {
            let message = format!(
                "the cluster is dual-stack, so a Node needs an address of each family; {remedy}"
            );

            // The agents of k3s and RKE2 stop if they are given an address of only one family.
            if needs.distribution != Distribution::Kubeadm && !node_ip.is_empty() {
                return Some(Difference::error(message));
            }
            return Some(Difference::warning(message));
        }
        None
    }

    fn node_ip_remedy(&self) -> String {
        match self.node_ip().as_slice() {
            [] => "remove `join.nodeIP`".to_owned(),
            [only] => format!("set `join.nodeIP: {only}`"),
            both => format!("set `join.nodeIP: [\"{}\"]`", both.iter().format("\", \"")),
        }
    }

    fn compare_talos_addresses(&self, node_ip: &[NodeIp]) -> Option<Difference> {
        let group_is_private = node_ip.iter().any(|choice| choice.is_private());
        if !group_is_private || !self.uses_public_address() {
            return None;
        }

        Some(Difference::warning(format!(
            "Node {} uses its public address within the cluster, so a Node with a private one could \
             be cut off; remove `talos.nodeIP`",
            self.node().name
        )))
    }

    fn uses_public_address(&self) -> bool {
        self.cluster_network().is_none() && self.foreign_address().is_none()
    }
}
