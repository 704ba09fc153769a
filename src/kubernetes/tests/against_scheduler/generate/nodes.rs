//! Which Nodes a pod selects, and which keep it off.

use serde_json::{Value, json};

use super::super::case::{Case, TARGET, push};
use super::super::dice::Dice;
use super::{REQUIRED, expression};

const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
const EFFECTS: [&str; 4] = ["NoSchedule", "NoSchedule", "NoExecute", "PreferNoSchedule"];
const TAINT_VALUES: [&str; 2] = ["", "batch"];

pub fn taints(case: &mut Case, dice: &Dice) {
    for node in &mut case.nodes {
        for (key, chance) in [("dedicated", 80), ("spot", 20)] {
            if dice.percent(chance) {
                let taint = json!({"key": key, "value": dice.pick(&TAINT_VALUES), "effect": dice.pick(&EFFECTS)});
                push(&mut node["spec"]["taints"], taint);
            }
        }
    }

    for _ in 0..dice.number(0..=2) {
        tolerate(case, dice.pick(&["dedicated", "dedicated", "spot"]), dice);
    }
}

pub fn cordon(case: &mut Case, dice: &Dice) {
    for (index, node) in case.nodes.iter_mut().enumerate() {
        if dice.percent(25) {
            continue;
        }
        node["spec"]["unschedulable"] = json!(true);

        // The node controller adds this taint to every cordoned Node within moments. The target
        // sometimes lacks it, so that the cordon itself decides.
        if index != TARGET || dice.percent(50) {
            push(
                &mut node["spec"]["taints"],
                json!({"key": CORDON_TAINT, "effect": "NoSchedule"}),
            );
        }
    }

    if dice.percent(60) {
        tolerate(case, CORDON_TAINT, dice);
    }
}

pub fn selector(case: &mut Case, dice: &Dice) {
    let mut selector = json!({"disk": dice.pick(&["ssd", "hdd"])});
    if dice.percent(20) {
        selector[case.key("host")] = json!(case.node_name(case.any_node(dice)));
    }
    case.pod["spec"]["nodeSelector"] = selector;
}

pub fn affinity(case: &mut Case, dice: &Dice) {
    let selector = node_selector(case, dice);
    case.pod["spec"]["affinity"]["nodeAffinity"][REQUIRED] = selector;
}

/// A NodeSelector as pods and volumes have it. Some of its terms are empty.
pub fn node_selector(case: &Case, dice: &Dice) -> Value {
    let mut terms = Vec::new();
    for _ in 0..dice.number(1..=2) {
        let mut term = json!({});
        for _ in 0..dice.pick(&[0, 1, 1, 1, 2]) {
            push(&mut term["matchExpressions"], label_requirement(case, dice));
        }
        if dice.percent(25) {
            let name = case.node_name(case.any_node(dice));
            let operator = dice.pick(&["In", "NotIn"]);
            term["matchFields"] = json!([expression("metadata.name", operator, &[name.as_str()])]);
        }
        terms.push(term);
    }
    json!({"nodeSelectorTerms": terms})
}

fn label_requirement(case: &Case, dice: &Dice) -> Value {
    dice.pick(&[
        expression(&case.key("zone"), "In", &["a", "b"]),
        expression(&case.key("zone"), "NotIn", &["a", "c"]),
        expression("disk", "In", &["ssd"]),
        expression("disk", "NotIn", &["hdd"]),
        expression("disk", "Exists", &[]),
        expression("disk", "DoesNotExist", &[]),
        expression("generation", "Gt", &[dice.pick(&["2", "3"])]),
        expression("generation", "Lt", &[dice.pick(&["3", "10"])]),
    ])
}

fn tolerate(case: &mut Case, key: &str, dice: &Dice) {
    let mut toleration = dice.pick(&[
        json!({"operator": "Exists"}),
        json!({"key": key, "operator": "Exists"}),
        json!({"key": key, "operator": "Equal", "value": dice.pick(&TAINT_VALUES)}),
        json!({"key": key, "value": dice.pick(&TAINT_VALUES)}),
    ]);
    if dice.percent(50) {
        toleration["effect"] = json!(dice.pick(&EFFECTS));
    }
    push(&mut case.pod["spec"]["tolerations"], toleration);
}
