//! The constraints that depend on other pods: affinity, anti-affinity and topology spread.

use serde_json::{Value, json};

use super::super::case::{Case, TARGET, push};
use super::super::dice::Dice;
use super::{REQUIRED, expression};

pub fn affinity(case: &mut Case, dice: &Dice) {
    scatter_neighbors(case, dice.number(0..=4), dice);
    let terms = affinity_terms(case, dice);
    case.pod["spec"]["affinity"]["podAffinity"][REQUIRED] = terms;
}

pub fn anti_affinity(case: &mut Case, dice: &Dice) {
    scatter_neighbors(case, dice.number(1..=3), dice);
    let terms = affinity_terms(case, dice);
    case.pod["spec"]["affinity"]["podAntiAffinity"][REQUIRED] = terms;
}

pub fn neighbor_anti_affinity(case: &mut Case, dice: &Dice) {
    for _ in 0..dice.number(1..=3) {
        let terms = affinity_terms(case, dice);
        let neighbor = case.add_neighbor(case.any_node(dice), dice);
        neighbor.is_terminating = dice.percent(15);

        // The affinity of a bound pod must not restrict others.
        let field = dice.pick(&[
            "podAntiAffinity",
            "podAntiAffinity",
            "podAntiAffinity",
            "podAffinity",
        ]);
        neighbor.pod["spec"]["affinity"][field][REQUIRED] = terms;
    }
}

pub fn spread(case: &mut Case, dice: &Dice) {
    // The emptiest domain decides, so most Nodes get a pod that the constraint is likely to count.
    let namespace = case.pod["metadata"]["namespace"].clone();
    let labels = case.pod["metadata"]["labels"].clone();
    for node in 0..case.nodes.len() {
        if node == TARGET || dice.percent(65) {
            let replica = case.add_neighbor(node, dice);
            replica.pod["metadata"]["namespace"] = namespace.clone();
            replica.pod["metadata"]["labels"] = labels.clone();
            replica.is_terminating = dice.percent(15);
        }
    }
    scatter_neighbors(case, dice.number(0..=2), dice);

    if dice.percent(50) {
        set_a_node_apart(case, dice);
    }

    let levels: [&[&str]; 3] = [&["host"], &["zone"], &["host", "zone"]];
    for level in dice.pick(&levels) {
        let constraint = spread_constraint(&case.key(level), dice);
        push(
            &mut case.pod["spec"]["topologySpreadConstraints"],
            constraint,
        );
    }
}

/// The two policies of a spread matter only for a Node that the pod cannot use.
fn set_a_node_apart(case: &mut Case, dice: &Dice) {
    let apart = dice.number(TARGET + 1..=case.nodes.len() - 1);
    if dice.percent(50) {
        push(
            &mut case.nodes[apart]["spec"]["taints"],
            json!({"key": "apart", "effect": "NoSchedule"}),
        );
        return;
    }

    case.pod["spec"]["nodeSelector"]["pool"] = json!("main");
    for (index, node) in case.nodes.iter_mut().enumerate() {
        if index != apart {
            node["metadata"]["labels"]["pool"] = json!("main");
        }
    }
}

fn spread_constraint(key: &str, dice: &Dice) -> Value {
    let mut constraint = selecting_pods(key, dice);
    constraint["maxSkew"] = json!(dice.pick(&[1, 1, 1, 2]));
    for policy in ["nodeAffinityPolicy", "nodeTaintsPolicy"] {
        constraint[policy] = json!(dice.pick(&[None, Some("Honor"), Some("Ignore")]));
    }

    if dice.percent(8) {
        constraint["whenUnsatisfiable"] = json!("ScheduleAnyway");
        return constraint;
    }

    constraint["whenUnsatisfiable"] = json!("DoNotSchedule");
    if dice.percent(35) {
        constraint["minDomains"] = json!(dice.number(2..=4));
    }
    constraint
}

fn scatter_neighbors(case: &mut Case, count: usize, dice: &Dice) {
    for _ in 0..count {
        let neighbor = case.add_neighbor(case.any_node(dice), dice);
        neighbor.is_terminating = dice.percent(15);
    }
}

fn affinity_terms(case: &Case, dice: &Dice) -> Value {
    let mut terms = Vec::new();
    for _ in 0..dice.pick(&[1, 1, 2]) {
        let mut term = selecting_pods(&case.key(dice.pick(&["host", "zone"])), dice);

        let has_selector = !term["labelSelector"].is_null();
        if has_selector && term["matchLabelKeys"].is_null() && dice.percent(10) {
            term["mismatchLabelKeys"] = json!(["revision"]);
        }
        if dice.percent(25) {
            term["namespaces"] = dice.pick(&[json!(["shop"]), json!(["blog", "mail"])]);
        }
        if dice.percent(30) {
            term["namespaceSelector"] = namespace_selector(dice);
        }
        terms.push(term);
    }
    json!(terms)
}

fn namespace_selector(dice: &Dice) -> Value {
    let name = "kubernetes.io/metadata.name";
    dice.pick(&[
        json!({}),
        json!({"matchLabels": {name: "shop"}}),
        json!({"matchExpressions": [expression(name, "In", &["blog", "mail"])]}),
        json!({"matchExpressions": [expression(name, "NotIn", &["mail"])]}),
        json!({"matchLabels": {"team": dice.pick(&["red", "blue"])}}),
    ])
}

/// The fields that an affinity term and a spread constraint have in common.
fn selecting_pods(topology_key: &str, dice: &Dice) -> Value {
    let mut fields = json!({"topologyKey": topology_key});
    if dice.percent(5) {
        return fields;
    }

    fields["labelSelector"] = dice.pick(&[
        json!({}),
        json!({"matchLabels": {"app": "web"}}),
        json!({"matchLabels": {"app": dice.pick(&["web", "db"])}}),
        json!({"matchExpressions": [expression("app", "In", &["web", "db"])]}),
        json!({"matchExpressions": [expression("app", "NotIn", &["db"])]}),
        json!({"matchExpressions": [expression("app", "Exists", &[])]}),
        json!({"matchExpressions": [expression("canary", "DoesNotExist", &[])]}),
    ]);
    if dice.percent(25) {
        fields["matchLabelKeys"] = json!(["revision"]);
    }
    fields
}
