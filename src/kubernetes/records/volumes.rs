//! Converts PersistentVolumes, their claims, and each Node's limit on attached volumes into records.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::CSINode;
use kube::ResourceExt;

use super::selectors::node_selector;
use crate::fleet::Record;
use crate::kubernetes::stream::Watched;
use crate::model::Text;
use crate::scheduling::{
    Claim, NodeSelector, NodeTerm, ObjectName, Requirement, Selector, Volume, VolumeLimits,
};

/// The scheduler reads these labels of a volume like a node affinity.
const ZONE_LABELS: [&str; 4] = [
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];
/// Kubernetes sets it on a claim once both sides of the binding are written.
const BOUND_ANNOTATION: &str = "pv.kubernetes.io/bind-completed";

impl Watched for PersistentVolume {
    fn into_record(self) -> Record {
        let name = self.name_any().into();
        let zones = zones_of(&self);
        let spec = self.spec.unwrap_or_default();

        // A volume keeps its claimRef after the claim has been deleted.
        let phase = self.status.and_then(|status| status.phase);
        let is_released = matches!(phase.as_deref(), Some("Released" | "Failed"));
        let claim = match spec.claim_ref {
            Some(claim) if !is_released => {
                let namespace = claim.namespace.unwrap_or_default();
                Some(ObjectName::new(namespace, claim.name.unwrap_or_default()))
            }
            _ => None,
        };

        let required = spec.node_affinity.and_then(|affinity| affinity.required);
        let is_on_host = required.is_some() && (spec.local.is_some() || spec.host_path.is_some());

        Record::Volume(Volume {
            name,
            claim,
            affinity: within(zones, required.map(node_selector)),
            driver: spec.csi.map(|source| source.driver.into()),
            is_on_host,
        })
    }
}

impl Watched for PersistentVolumeClaim {
    fn into_record(self) -> Record {
        let mut owners = self.owner_references().iter();
        let is_ephemeral =
            owners.any(|owner| owner.controller == Some(true) && owner.kind == "Pod");
        let is_bound = self.annotations().contains_key(BOUND_ANNOTATION);
        let is_terminating = self.metadata.deletion_timestamp.is_some();

        let spec = self.spec.unwrap_or_default();
        let mut modes = spec.access_modes.iter().flatten();
        let is_shareable = modes.any(|mode| mode == "ReadWriteMany" || mode == "ReadOnlyMany");
        let volume = if is_bound { spec.volume_name } else { None };

        Record::Claim(Claim {
            volume: volume.map(Text::from),
            is_ephemeral,
            is_terminating,
            is_shareable,
        })
    }
}

impl Watched for CSINode {
    fn into_record(self) -> Record {
        let mut limits = Vec::new();
        for driver in self.spec.drivers {
            if let Some(count) = driver.allocatable.and_then(|allocatable| allocatable.count) {
                limits.push((driver.name.into(), count.try_into().unwrap_or(0)));
            }
        }
        Record::VolumeLimits(VolumeLimits(limits))
    }
}

fn zones_of(volume: &PersistentVolume) -> Vec<Requirement> {
    let mut requirements = Vec::new();
    for key in ZONE_LABELS {
        if let Some(zones) = volume.labels().get(key) {
            requirements.push(Requirement::one_of(key, zones.split("__")));
        }
    }
    requirements
}

/// Narrows a volume's node affinity to its zones.
fn within(zones: Vec<Requirement>, affinity: Option<NodeSelector>) -> Option<NodeSelector> {
    if zones.is_empty() {
        return affinity;
    }

    let Some(mut affinity) = affinity else {
        let term = NodeTerm {
            labels: Selector(zones),
            ..NodeTerm::default()
        };
        return Some(NodeSelector(vec![term]));
    };

    // An empty term matches no Node, and must not begin to match by gaining the zones.
    affinity.0.retain(|term| *term != NodeTerm::default());
    for term in &mut affinity.0 {
        term.labels.0.extend(zones.iter().cloned());
    }
    Some(affinity)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduling::Node;

    #[test]
    fn a_zone_label_does_not_make_an_empty_term_match() {
        let node = Node {
            labels: [("zone", "a")].into_iter().collect(),
            ..Node::default()
        };
        let zones = vec![Requirement::one_of("zone", ["a"])];
        let empty_term = NodeSelector(vec![NodeTerm::default()]);

        assert!(within(zones.clone(), None).unwrap().matches(&node));
        assert!(!within(zones, Some(empty_term)).unwrap().matches(&node));
    }
}
