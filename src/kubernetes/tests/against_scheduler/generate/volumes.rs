//! Bound claims, where their volumes can be reached, and how many of them a Node attaches.

use serde_json::{Value, json};

use super::super::case::{Case, Claim, TARGET, items, name_of, push};
use super::super::dice::Dice;
use super::nodes::node_selector;

const DRIVER: &str = "disks.example.com";
const ZONE: &str = "topology.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";
const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";

pub fn affinity(case: &mut Case, dice: &Dice) {
    let mut claim = mount_claim(&mut case.pod);
    claim.volume["spec"]["nodeAffinity"]["required"] = node_selector(case, dice);
    case.claims.push(claim);
}

pub fn zone(case: &mut Case, dice: &Dice) {
    for node in &mut case.nodes {
        if dice.percent(90) {
            node["metadata"]["labels"][ZONE] = json!(dice.pick(&["a", "b"]));
            node["metadata"]["labels"][REGION] = json!("a");
        }
    }

    let mut claim = mount_claim(&mut case.pod);
    let key = dice.pick(&[ZONE, ZONE, ZONE, REGION, BETA_ZONE]);
    claim.volume["metadata"]["labels"][key] = json!(dice.pick(&["a", "b", "a__b", "a__c"]));
    if dice.percent(35) {
        claim.volume["spec"]["nodeAffinity"]["required"] = node_selector(case, dice);
    }
    case.claims.push(claim);
}

pub fn limit(case: &mut Case, dice: &Dice) {
    let driver =
        json!({"name": DRIVER, "nodeID": "1", "allocatable": {"count": dice.number(1..=3)}});
    let metadata = json!({"name": case.node_name(TARGET)});
    case.csi_node = Some(json!({"metadata": metadata, "spec": {"drivers": [driver]}}));

    for _ in 0..dice.number(1..=2) {
        let claim = mount_any(&mut case.pod, dice);
        case.claims.push(claim);
    }

    let namespace = case.pod["metadata"]["namespace"].clone();
    for node in [TARGET, case.any_node(dice)] {
        let neighbor = &mut case.add_neighbor(node, dice).pod;
        neighbor["metadata"]["namespace"] = namespace.clone();
        let mut claim = mount_any(neighbor, dice);

        // A volume that two pods share counts once, and one whose claim is terminating still counts.
        let is_lasting = claim.owner.is_none();
        if is_lasting && dice.percent(25) {
            mount_existing(&mut case.pod, name_of(&claim.claim));
        } else if is_lasting {
            claim.is_terminating = dice.percent(30);
        }
        case.claims.push(claim);
    }
}

pub fn ephemeral(case: &mut Case, dice: &Dice) {
    let mut claim = mount_ephemeral(&mut case.pod);
    claim.volume["spec"]["nodeAffinity"]["required"] = node_selector(case, dice);
    case.claims.push(claim);
}

pub fn terminating_claim(case: &mut Case, dice: &Dice) {
    let mut claim = mount_claim(&mut case.pod);
    claim.is_terminating = dice.percent(50);
    case.claims.push(claim);
}

fn mount_any(pod: &mut Value, dice: &Dice) -> Claim {
    let mut claim = if dice.percent(30) {
        mount_ephemeral(pod)
    } else {
        mount_claim(pod)
    };
    if dice.percent(15) {
        claim.volume["spec"]["csi"]["driver"] = json!("unlimited.example.com");
    }
    claim
}

fn mount_claim(pod: &mut Value) -> Claim {
    let claim = bound_claim(pod, &next_volume_name(pod));
    mount_existing(pod, name_of(&claim.claim));
    claim
}

fn mount_existing(pod: &mut Value, claim: &str) {
    let volume =
        json!({"name": next_volume_name(pod), "persistentVolumeClaim": {"claimName": claim}});
    push(&mut pod["spec"]["volumes"], volume);
}

fn mount_ephemeral(pod: &mut Value) -> Claim {
    let name = next_volume_name(pod);
    let volume =
        json!({"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec()}}});
    push(&mut pod["spec"]["volumes"], volume);

    let mut claim = bound_claim(pod, &name);
    claim.owner = Some(name_of(pod).to_owned());
    claim
}

fn next_volume_name(pod: &Value) -> String {
    format!("volume{}", items(&pod["spec"]["volumes"]).len())
}

/// It has the name that Kubernetes gives to the claim of a generic ephemeral volume.
fn bound_claim(pod: &Value, volume_name: &str) -> Claim {
    let name = format!("{}-{volume_name}", name_of(pod));
    let namespace = &pod["metadata"]["namespace"];

    let mut spec = claim_spec();
    spec["volumeName"] = json!(name);
    let bound = json!({"pv.kubernetes.io/bind-completed": "yes"});
    let claim = json!({
        "metadata": {"name": name, "namespace": namespace, "annotations": bound},
        "spec": spec,
    });

    let volume = json!({
        "metadata": {"name": name},
        "spec": {
            "accessModes": ["ReadWriteMany"],
            "capacity": {"storage": "1Gi"},
            "claimRef": {"name": name, "namespace": namespace},
            "csi": {"driver": DRIVER, "volumeHandle": name},
        },
    });
    Claim {
        claim,
        volume,
        owner: None,
        is_terminating: false,
    }
}

fn claim_spec() -> Value {
    json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}})
}
