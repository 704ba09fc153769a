//! Tests of the comparison between a Node and its template.

use std::collections::BTreeMap;
use std::time::Duration;

use super::compare::Expected;
use crate::kubernetes::TrialNode;
use crate::model::{
    Claim, Dialect, Effect, Group, Machine, Offer, Quantity, Shape, Taint, Template,
};

static DIALECT: Dialect = Dialect {
    kind: "test",
    provider_id: "test://{id}",
    afterburn_id: "",
    afterburn_providers: None,
    claim: |provider_id| match provider_id.strip_prefix("test://") {
        Some(id) => Claim::Machine(id.into()),
        None => Claim::Nothing,
    },
    late_refusal: Duration::ZERO,
    removes_nodes: true,
    capped_hours: None,
};

fn group() -> Group {
    let mut group = Group {
        provider_id: DIALECT.provider_id.into(),
        ..Group::default()
    };
    group.node.labels.insert("pool".into(), "a".into());
    group.node.static_pods = [("cpu".into(), quantity("250m"))].into();
    group.node.resources = [("example.com/fpga".into(), quantity("1"))].into();
    group.node.taints.push(Taint {
        key: "pool".into(),
        value: "a".into(),
        effect: Effect::NoSchedule,
    });
    group
}

fn offer() -> Offer {
    Offer {
        shape: Some(Shape {
            cpus: 2,
            memory_bytes: 4 << 30,
            disk_bytes: 40 << 30,
            ..Shape::default()
        }),
        labels: [("zone".into(), "z".into())].into(),
        ..Offer::default()
    }
}

fn matching_node(template: &Template) -> TrialNode {
    let capacity: BTreeMap<_, _> = template
        .resources
        .iter()
        .map(|(name, breakdown)| (name.clone(), breakdown.capacity))
        .collect();
    let taints = ["pool=a", "davit/trial", "node.kubernetes.io/unschedulable"];

    TrialNode {
        provider_id: "test://7".into(),
        labels: template.labels.clone(),
        taints: taints.map(|taint| format!("{taint}:NoSchedule")).into(),
        allocatable: capacity.clone(),
        capacity,
        ..TrialNode::default()
    }
}

/// Changes a Node that matches its template. Returns the config key of each difference, and whether
/// it is a mismatch.
fn differences_after(change: impl Fn(&mut TrialNode)) -> Vec<(&'static str, bool)> {
    let group = group();
    let template = Template::new(&group.node, &offer(), &Default::default());
    let expected = Expected {
        group: &group,
        template: &template,
        machine: &Machine {
            id: "7".into(),
            ..Machine::default()
        },
        dialect: &DIALECT,
    };

    let mut node = matching_node(&template);
    change(&mut node);

    expected
        .differences(&node)
        .into_iter()
        .map(|difference| (difference.key, difference.is_mismatch))
        .collect()
}

fn quantity(text: &str) -> Quantity {
    text.parse().unwrap()
}

fn set_allocatable(node: &mut TrialNode, resource: &str, amount: &str) {
    node.allocatable.insert(resource.into(), quantity(amount));
}

fn set_label(node: &mut TrialNode, key: &str, value: &str) {
    node.labels.insert(key.into(), value.into());
}

fn remove_label(node: &mut TrialNode, key: &str) {
    node.labels.remove(key);
}

#[test]
fn a_node_with_more_than_its_template_matches() {
    let extra_label = differences_after(|node| set_label(node, "more", "x"));
    let extra_memory = differences_after(|node| set_allocatable(node, "memory", "5Gi"));

    assert_eq!(extra_label, []);
    assert_eq!(extra_memory, []);
}

#[test]
fn each_shortfall_names_its_key() {
    for (resource, amount, key) in [
        ("memory", "3Gi", "kubelet"),
        ("pods", "60", "kubelet.maxPods"),
        // The requests of static pods do not explain a smaller allocatable.
        ("cpu", "1900m", "kubelet"),
    ] {
        let found = differences_after(|node| set_allocatable(node, resource, amount));

        assert_eq!(found, [(key, true)], "{resource}");
    }

    for (resource, key) in [
        ("memory", "memoryOverhead"),
        ("ephemeral-storage", "diskOverhead"),
    ] {
        let found = differences_after(|node| {
            node.capacity.insert(resource.into(), quantity("3Gi"));
            set_allocatable(node, resource, "3Gi");
        });

        assert_eq!(found, [(key, true)], "{resource}");
    }
}

#[test]
fn what_a_daemon_set_would_add_is_only_noted() {
    let no_zone = differences_after(|node| remove_label(node, "zone"));
    let no_device = differences_after(|node| {
        node.allocatable.remove("example.com/fpga");
    });

    assert_eq!(no_zone, [("labels", false)]);
    assert_eq!(no_device, [("resources", false)]);
}

#[test]
fn labels_have_to_agree() {
    let missing = differences_after(|node| remove_label(node, "pool"));
    let changed = differences_after(|node| set_label(node, "zone", "y"));

    assert_eq!(missing, [("labels", true)]);
    assert_eq!(changed, [("labels", true)]);
}

#[test]
fn taints_have_to_agree() {
    let cloud_taint = "node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule";

    let missing = differences_after(|node| node.taints.clear());
    let extra = differences_after(|node| node.taints.push("own:NoExecute".into()));
    let uninitialized = differences_after(|node| node.taints.push(cloud_taint.into()));

    assert_eq!(missing, [("taints", true)]);
    assert_eq!(extra, [("taints", true)]);
    assert_eq!(uninitialized, [("join.cloudControllerManager", true)]);
}

#[test]
fn only_the_id_of_another_machine_is_a_wrong_provider_id() {
    let other_machine = differences_after(|node| node.provider_id = "test://8".into());
    let other_form = differences_after(|node| node.provider_id = "k3s://a".into());

    assert_eq!(other_machine, [("providerID", true)]);
    assert_eq!(other_form, [("providerID", false)]);
}
