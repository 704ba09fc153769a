use super::*;
use crate::model::{Claim, Quantity, Shape};

static DIALECT: Dialect = Dialect {
    kind: "test",
    provider_id: "test://{id}",
    afterburn_id: "",
    afterburn_providers: None,
    claim: |id| (id.strip_prefix("test://")).map_or(Claim::Nothing, |it| Claim::Machine(it.into())),
    late_refusal: Duration::ZERO,
    removes_nodes: true,
    capped_hours: None,
};

/// What differs once a Node that matches its template is changed, as the key and whether it fails.
fn after(change: impl Fn(&mut TrialNode)) -> Vec<(&'static str, bool)> {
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
    let offer = Offer {
        shape: Some(Shape {
            cpus: 2,
            memory_bytes: 4 << 30,
            disk_bytes: 40 << 30,
            ..Shape::default()
        }),
        labels: [("zone".into(), "z".into())].into(),
        ..Offer::default()
    };
    let template = Template::new(&group.node, &offer, &Default::default());
    let resources = || template.resources.iter();
    let capacity = || resources().map(|(name, it)| (name.clone(), it.capacity));
    let mut node = TrialNode {
        provider_id: "test://7".into(),
        labels: template.labels.clone(),
        taints: ["pool=a", "davit/trial", "node.kubernetes.io/unschedulable"]
            .map(|it| format!("{it}:NoSchedule"))
            .into(),
        capacity: capacity().collect(),
        allocatable: capacity().collect(),
        ..TrialNode::default()
    };
    change(&mut node);
    let expected = Expected {
        group: &group,
        template: &template,
        machine: &Machine {
            id: "7".into(),
            ..Machine::default()
        },
        dialect: &DIALECT,
    };
    let found = expected.differences(&node).into_iter();
    found.map(|it| (it.key, it.is_mismatch)).collect()
}

fn quantity(text: &str) -> Quantity {
    text.parse().unwrap()
}

fn allocatable(node: &mut TrialNode, resource: &str, amount: &str) {
    node.allocatable.insert(resource.into(), quantity(amount));
}

#[test]
fn a_node_with_more_than_its_template_matches() {
    assert_eq!(
        after(|it| drop(it.labels.insert("more".into(), "x".into()))),
        []
    );
    assert_eq!(after(|it| allocatable(it, "memory", "5Gi")), []);
}

#[test]
fn each_shortfall_names_its_key() {
    assert_eq!(
        after(|it| allocatable(it, "memory", "3Gi")),
        [("kubelet", true)]
    );
    assert_eq!(
        after(|it| allocatable(it, "pods", "60")),
        [("kubelet.maxPods", true)]
    );
    // Static pods are no excuse for a smaller Node.
    assert_eq!(
        after(|it| allocatable(it, "cpu", "1900m")),
        [("kubelet", true)]
    );
    for (resource, key) in [
        ("memory", "memoryOverhead"),
        ("ephemeral-storage", "diskOverhead"),
    ] {
        let found = after(|it| {
            it.capacity.insert(resource.into(), quantity("3Gi"));
            allocatable(it, resource, "3Gi");
        });
        assert_eq!(found, [(key, true)]);
    }
}

#[test]
fn what_a_daemon_set_would_add_is_only_noted() {
    assert_eq!(
        after(|it| drop(it.labels.remove("zone"))),
        [("labels", false)]
    );
    let found = after(|it| it.allocatable.retain(|name, _| name != "example.com/fpga"));
    assert_eq!(found, [("resources", false)]);
}

#[test]
fn labels_and_taints_have_to_agree() {
    assert_eq!(
        after(|it| drop(it.labels.remove("pool"))),
        [("labels", true)]
    );
    assert_eq!(
        after(|it| drop(it.labels.insert("zone".into(), "y".into()))),
        [("labels", true)]
    );
    assert_eq!(after(|it| it.taints.clear()), [("taints", true)]);
    assert_eq!(
        after(|it| it.taints.push("own:NoExecute".into())),
        [("taints", true)]
    );
    let uninitialized = "node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule";
    let found = after(|it| it.taints.push(uninitialized.into()));
    assert_eq!(found, [("join.cloudControllerManager", true)]);
}

#[test]
fn only_the_id_of_another_machine_is_a_wrong_provider_id() {
    assert_eq!(
        after(|it| it.provider_id = "test://8".into()),
        [("providerID", true)]
    );
    assert_eq!(
        after(|it| it.provider_id = "k3s://a".into()),
        [("providerID", false)]
    );
}
