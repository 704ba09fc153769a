//! How a group's nodes would differ from the cluster's own.

use itertools::Itertools;

use super::{Example, minor_version};
use crate::model::{Attachment, Distribution, Drift, Group, JoinNeeds, NodeIp, Offer, Quantity};

/// Kubernetes supports kubelets that are this many minor releases behind the API server.
const MAX_SKEW: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// Its nodes would not join, or their pods would not work.
    Error,
    Warning,
}

/// Each with the cause and the remedy.
type Differences = Vec<(Severity, String)>;

impl Example<'_> {
    /// `offer` is that of one of the group's members.
    pub fn differences(&self, group: &Group, offer: &Offer) -> Differences {
        let mut found = Vec::new();
        self.compare_attachments(offer, &mut found);
        self.compare_resources(group, &mut found);

        if let Some(needs) = group.user_data.join_needs() {
            self.compare_software(&needs, &mut found);
            self.compare_controller_manager(&needs, &mut found);
            self.compare_addresses(&needs, group.user_data.node_ip(), &mut found);
            self.compare_thresholds(group, &mut found);
        } else if group
            .user_data
            .node_ip()
            .iter()
            .any(|choice| choice.is_private())
            && self.uses_public_address()
        {
            let text = format!(
                "Node {} uses its public address within the cluster, so a Node with a private one \
                 could be cut off; remove `talos.nodeIP`",
                self.node().name
            );
            found.push((Severity::Warning, text));
        }
        found
    }

    fn compare_attachments(&self, offer: &Offer, found: &mut Differences) {
        let node = &self.node().name;

        if let Some(network) = self.cluster_network()
            && !offer
                .attachments
                .contains(&Attachment(Drift::Network, network.id.as_str().into()))
        {
            let text = format!(
                "Node {node} has its address in the network {:?}, and the group's machines are not \
                 in it; add it to `networks`, unless a router joins the two",
                network.name
            );
            // An isolated network that is the default one is often routed, as in a VPC.
            let severity = if network.is_default {
                Severity::Warning
            } else {
                Severity::Error
            };
            found.push((severity, text));
        }

        if offer.is_exposed && !self.machine.firewalls.is_empty() {
            let names = self
                .machine
                .firewalls
                .iter()
                .map(|firewall| &firewall.name)
                .join(", ");
            let text = format!(
                "Node {node} is behind a firewall ({names}), and the group's public machines are \
                 behind none; name it in `firewalls`, or set `managedFirewall: true`"
            );
            found.push((Severity::Warning, text));
        }
    }

    fn compare_resources(&self, group: &Group, found: &mut Differences) {
        let node = &self.node().name;

        let is_covered = |(resource, amount): (&String, &Quantity)| {
            resource == "pods" || group.node.static_pods.get(resource) >= Some(amount)
        };
        if !self.cluster.static_pods.iter().all(is_covered) {
            let amounts = self
                .cluster
                .static_pods
                .iter()
                .map(|(resource, amount)| format!("{resource}: {amount}"));
            let text = format!(
                "the static pods of Node {node} request more than the template leaves for them, so \
                 a machine may be bought for a pod that does not fit; set `staticPods: {{{}}}`",
                amounts.format(", ")
            );
            found.push((Severity::Warning, text));
        }

        let own = group.node.effective_kubelet();
        let theirs = &self.cluster.kubelet;
        for resource in ["cpu", "memory"] {
            if own.reserved(resource) < theirs.reserved(resource) {
                let text = format!(
                    "the kubelet of Node {node} reserves {} of {resource}, and the group's template \
                     {}; copy its kubeReserved and systemReserved into `kubelet`",
                    theirs.reserved(resource),
                    own.reserved(resource)
                );
                found.push((Severity::Warning, text));
            }
        }
    }

    /// The kubelet takes all thresholds in one flag, so setting one replaces the cluster's others.
    fn compare_thresholds(&self, group: &Group, found: &mut Differences) {
        let set = &group.node.kubelet.eviction_hard;
        let mut lost = self.kubelet().eviction_hard;
        lost.retain(|signal, _| !set.contains_key(signal));

        if !set.is_empty() && !lost.is_empty() {
            let thresholds = lost
                .iter()
                .map(|(signal, amount)| format!("{signal}: {amount}"));
            let text = format!(
                "`kubelet.evictionHard` replaces all eviction thresholds of the cluster; add those \
                 of Node {}: {}",
                self.node().name,
                thresholds.format(", ")
            );
            found.push((Severity::Warning, text));
        }
    }

    fn uses_public_address(&self) -> bool {
        self.cluster_network().is_none() && self.foreign_address().is_none()
    }

    fn compare_software(&self, needs: &JoinNeeds, found: &mut Differences) {
        let node = self.node();

        if node.is_talos() {
            let text = format!(
                "Node {} runs Talos; use `talos` in place of `join`",
                node.name
            );
            found.push((Severity::Error, text));
        } else if let Some(theirs) = self
            .cluster
            .distribution
            .filter(|theirs| *theirs != needs.distribution)
        {
            let text = format!(
                "Node {} runs {1}; set `join.distribution: {1}`",
                node.name,
                theirs.name()
            );
            found.push((Severity::Error, text));
        }

        if let Some((release, version)) = needs.release.as_ref().zip(self.cluster.version.as_ref())
            && let Some((own, theirs)) = minor_version(release).zip(minor_version(version))
            && !(theirs.saturating_sub(MAX_SKEW)..=theirs).contains(&own)
        {
            let text = format!(
                "the control plane runs {version}, which supports no node with {release}; set \
                 `join.release: {}`",
                node.kubelet_version
            );
            found.push((Severity::Error, text));
        }
    }

    fn compare_controller_manager(&self, needs: &JoinNeeds, found: &mut Differences) {
        let node = &self.node().name;

        if needs.has_controller_manager && !self.has_controller_manager() {
            let text = format!(
                "the cloud's controller manager has not initialised Node {node}, and without one \
                 new Nodes run no pods; set `join.cloudControllerManager: false`"
            );
            found.push((Severity::Error, text));
        } else if !needs.has_controller_manager && self.has_controller_manager() {
            let text = format!(
                "the cloud's controller manager has initialised Node {node}, and would leave out \
                 new Nodes; set `join.cloudControllerManager: true`"
            );
            found.push((Severity::Warning, text));
        }
    }

    fn compare_addresses(&self, needs: &JoinNeeds, node_ip: &[NodeIp], found: &mut Differences) {
        let node = &self.node().name;
        let remedy = match &self.node_ip()[..] {
            [] => "remove `join.nodeIP`".to_owned(),
            [only] => format!("set `join.nodeIP: {only}`"),
            both => format!("set `join.nodeIP: [\"{}\"]`", both.iter().format("\", \"")),
        };

        let is_private = node_ip
            .iter()
            .any(|choice| !choice.is_ipv6() && choice.is_private());
        let needs_private = self.private_node_ip().is_some();
        let is_k3s = needs.distribution == Distribution::K3s;

        if is_private && (self.uses_public_address() || is_k3s && self.has_public_overlay()) {
            let text = format!(
                "Node {node} uses its public address within the cluster, so a Node with a private \
                 one would be cut off; {remedy}"
            );
            found.push((Severity::Error, text));
        } else if !is_private && needs_private && !needs.has_route {
            // A controller manager that knows the network picks the address, but not flannel's.
            let is_helped = needs.has_controller_manager && !is_k3s;
            let severity = if is_helped {
                Severity::Warning
            } else {
                Severity::Error
            };
            let text = format!(
                "Node {node} uses its private address within the cluster, and new Nodes would use \
                 their public one; {remedy}"
            );
            found.push((severity, text));
        } else if self.is_dual_stack() && node_ip.len() < 2 {
            let stops = needs.distribution != Distribution::Kubeadm && !node_ip.is_empty();
            let severity = if stops {
                Severity::Error
            } else {
                Severity::Warning
            };
            let text = format!(
                "the cluster is dual-stack, so a Node needs an address of each family; {remedy}"
            );
            found.push((severity, text));
        }
    }
}
