//! The part of `davit why node` that names a pod which fits on no other Node, and says why.

use super::{Explanation, Facts};
use crate::scheduling::{Misfit, Node, Packing, Scene};

/// `None` if all pods of the Node fit on the others.
pub fn explain(facts: Facts, node: &Node) -> Option<Explanation> {
    let cluster = facts.cluster;
    let rules = facts.templates.drain_rules;
    let others: Vec<&Node> = cluster
        .nodes
        .values()
        .map(AsRef::as_ref)
        .filter(|other| other.name != node.name)
        .collect();

    // If there is no other Node, the pods are tried on the drained one, whose taint keeps them off.
    let (first, rest) = others.split_first().unwrap_or((&node, &[]));
    let drain = rules.drain(cluster, &[node]).exhaustive();
    let pod = drain.onto(first, rest).err()?.pod;

    let alone = Packing::new(Scene::new(cluster, rules, vec![node]), vec![pod]);
    let cause = cause_for(&alone, &others);

    let text = format!("pod {} has no other Node to go to{cause}", pod.full_name());
    Some(Explanation::new("pod-fits-nowhere", text))
}

/// The end of the sentence about the one pod of this packing.
fn cause_for(packing: &Packing, others: &[&Node]) -> String {
    let mut misfits = Vec::new();
    for other in others {
        match packing.misfit_on(other) {
            Some(misfit) => misfits.push(misfit),
            None => return " once the other pods on this Node have moved".to_owned(),
        }
    }

    // The Node that comes closest to fitting the pod gives the most useful cause.
    match misfits.into_iter().max_by(Misfit::by_closeness) {
        Some(misfit) => format!(" because of {}", describe(&misfit)),
        None => String::new(),
    }
}

/// A misfit's own text is about a new Node, so existing Nodes need other words.
fn describe(misfit: &Misfit) -> String {
    match misfit {
        Misfit::Unknown(constraint) => format!("{constraint}, which davit cannot evaluate"),
        Misfit::NodeSelector(key) => format!("its node selector on {key}"),
        Misfit::Taint(taint) => format!("the taint {taint}"),
        Misfit::Resource {
            resource,
            requested,
            free,
        } => {
            format!("its request for {requested} of {resource}, of which at most {free} is free")
        }
        Misfit::HostPort(port) => format!("its host port {port}"),

        Misfit::UnboundClaim(claim) | Misfit::TerminatingClaim(claim) => {
            format!("its PersistentVolumeClaim {claim}")
        }
        Misfit::VolumeTopology(volume) => {
            format!("the node affinity of its PersistentVolume {volume}")
        }
        Misfit::VolumeLimit { driver, .. } => format!("the limit on attached volumes of {driver}"),

        Misfit::Affinity(key) => format!("its pod affinity on {key}"),
        Misfit::AntiAffinity(key) => format!("a pod anti-affinity on {key}"),
        Misfit::Spread(key) | Misfit::SpreadLabel(key) | Misfit::SpreadCountsDrainedNode(key) => {
            format!("its topology spread constraint on {key}")
        }
    }
}
