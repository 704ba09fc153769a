//! PersistentVolumes and their claims, and which Node holds the data of each local volume.

use std::collections::{BTreeMap, BTreeSet};

use super::labels::NAME_FIELD;
use super::{Node, NodeSelector, NodeTerm, ObjectName, Operator, Pod};
use crate::model::Text;

/// Drivers for local storage name a Node under keys of their own, such as `openebs.io/nodename`
/// and `topology.topolvm.io/node`.
const HOST_KEY_ENDINGS: [&str; 8] = [
    "hostname",
    "host",
    "node",
    "nodename",
    "node-name",
    "nodeid",
    "node-id",
    NAME_FIELD,
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub name: Text,
    /// `None` before the volume is claimed, and after it is released.
    pub claim: Option<ObjectName>,
    /// Selects the Nodes that can reach the volume. `None` means that all can.
    pub affinity: Option<NodeSelector>,
    /// It is a `local` or `hostPath` volume with a node affinity.
    pub is_on_host: bool,
    /// The CSI driver that attaches it.
    pub driver: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    /// The name of its volume, once it is bound.
    pub volume: Option<Text>,
    /// The claim belongs to one pod, and its data ends with that pod.
    pub is_ephemeral: bool,
    /// It has been deleted, and stays only for as long as a pod uses it.
    pub is_terminating: bool,
    /// Pods on several Nodes can use it at once.
    pub is_shareable: bool,
}

#[derive(Default)]
pub struct Volumes {
    volumes: BTreeMap<Text, Volume>,
    claims: BTreeMap<ObjectName, Claim>,
    /// Pairs of a host that a volume's node affinity names, and the name of that volume.
    by_host: BTreeSet<(Text, Text)>,
    /// The names of the local volumes whose node affinity selects by other labels than a host's
    /// name.
    by_other_labels: BTreeSet<Text>,
}

impl Volumes {
    /// Whether each of the pod's claims is bound to a volume that the Node can reach.
    pub fn are_reachable(&self, pod: &Pod, node: &Node) -> bool {
        pod.claim_names().all(|claim| {
            self.bound_to(&claim)
                .is_some_and(|volume| volume.is_reachable_from(node))
        })
    }

    pub fn volume_names(&self) -> impl Iterator<Item = &Text> {
        self.volumes.keys()
    }

    pub fn claim_names(&self) -> impl Iterator<Item = &ObjectName> {
        self.claims.keys()
    }

    pub fn bound_to(&self, claim: &ObjectName) -> Option<&Volume> {
        let name = self.claims.get(claim)?.volume.as_ref()?;
        self.volumes.get(name)
    }

    pub fn claim(&self, name: &ObjectName) -> Option<&Claim> {
        self.claims.get(name)
    }

    pub fn is_terminating(&self, claim: &ObjectName) -> bool {
        self.claims
            .get(claim)
            .is_some_and(|claim| claim.is_terminating)
    }

    pub fn put_claim(&mut self, name: ObjectName, claim: Claim) {
        self.claims.insert(name, claim);
    }

    pub fn remove_claim(&mut self, name: &ObjectName) {
        self.claims.remove(name);
    }

    pub fn put_volume(&mut self, volume: Volume) {
        self.remove_volume(&volume.name);

        for term in volume.terms() {
            for host in hosts_in(term) {
                self.by_host.insert((host.clone(), volume.name.clone()));
            }
            if volume.is_on_host && hosts_in(term).next().is_none() {
                self.by_other_labels.insert(volume.name.clone());
            }
        }
        self.volumes.insert(volume.name.clone(), volume);
    }

    pub fn remove_volume(&mut self, name: &str) {
        let Some(volume) = self.volumes.remove(name) else {
            return;
        };

        for host in volume.terms().flat_map(hosts_in) {
            self.by_host.remove(&(host.clone(), volume.name.clone()));
        }
        self.by_other_labels.remove(name);
    }

    /// Finds a claimed volume whose data is on the host with this name. The name alone is enough,
    /// because the Node may have been deleted by mistake.
    pub fn tied_to(&self, name: &Text, node: Option<&Node>) -> Option<&Volume> {
        // Most clusters have no local volumes, and this runs for every Node in every loop.
        if self.by_host.is_empty() && self.by_other_labels.is_empty() {
            return None;
        }

        let aliases = node
            .iter()
            .flat_map(|node| node.labels.iter())
            .filter(|(key, _)| names_a_host(key))
            .map(|(_, value)| value);
        let by_name = std::iter::once(name)
            .chain(aliases)
            .flat_map(|host| self.on_host(host));

        let by_labels = self
            .by_other_labels
            .iter()
            .filter_map(|name| self.volumes.get(name))
            .filter(|volume| node.is_some_and(|node| volume.is_reachable_from(node)));

        by_name
            .chain(by_labels)
            .find(|volume| self.has_lasting_data(volume))
    }

    /// Finds a claimed local volume that selects its Node by a label which none of these Nodes has.
    /// Its data is then on a machine whose Node has been deleted.
    pub fn find_stranded<'n>(
        &self,
        nodes: impl Iterator<Item = &'n Node> + Clone,
    ) -> Option<&Volume> {
        self.by_other_labels
            .iter()
            .filter_map(|name| self.volumes.get(name))
            .filter(|volume| self.has_lasting_data(volume))
            .find(|volume| !nodes.clone().any(|node| volume.is_reachable_from(node)))
    }

    fn on_host<'a>(&'a self, host: &Text) -> impl Iterator<Item = &'a Volume> {
        let first = (host.clone(), Text::default());
        self.by_host
            .range(first..)
            .take_while(move |(named, _)| named == host)
            .filter_map(|(_, volume)| self.volumes.get(volume))
    }

    /// A claim that davit has not seen may not be ephemeral, so its data counts as lasting.
    fn has_lasting_data(&self, volume: &Volume) -> bool {
        let Some(name) = &volume.claim else {
            return false;
        };
        self.claims
            .get(name)
            .is_none_or(|claim| !claim.is_ephemeral)
    }
}

impl Volume {
    /// Explains why the volume's machine is not deleted, and what to do.
    pub fn protection_message(&self) -> String {
        let claim = self.claim.clone().unwrap_or_default();
        format!(
            "it holds the data of PersistentVolume {}, claimed by {claim}; delete that claim, or \
             annotate the Node with davit/replace=force to discard the data",
            self.name
        )
    }

    pub fn is_reachable_from(&self, node: &Node) -> bool {
        let affinity = self.affinity.as_ref();
        affinity.is_none_or(|affinity| affinity.matches(node))
    }

    fn terms(&self) -> impl Iterator<Item = &NodeTerm> {
        self.affinity.iter().flat_map(|affinity| &affinity.0)
    }
}

fn hosts_in(term: &NodeTerm) -> impl Iterator<Item = &Text> {
    term.requirements()
        .filter(|requirement| requirement.operator == Operator::In)
        .filter(|requirement| names_a_host(&requirement.key))
        .flat_map(|requirement| &requirement.values)
}

/// Whether the value of a label with this key identifies one host.
fn names_a_host(key: &str) -> bool {
    let key = key.as_bytes();
    HOST_KEY_ENDINGS.iter().any(|ending| {
        let tail = key.get(key.len().saturating_sub(ending.len())..);
        tail.is_some_and(|tail| tail.eq_ignore_ascii_case(ending.as_bytes()))
    })
}
