//! The chart holds `config` against davit's schema.

use serde_json::json;

use crate::helm::{template, yaml};
use crate::refusals::assert_refused;

/// Values with a config of one group that has these keys: as a map, and as text.
fn both_forms(keys: &str) -> [String; 2] {
    let config = format!(
        "{{version: 1, x-own: 1, clouds: {{main: {{hetzner: {{}}}}}}, nodeGroups: [{{name: a, {keys}}}]}}"
    );
    [
        format!("config: {config}"),
        json!({"config": config}).to_string(),
    ]
}

#[test]
#[ignore = "needs helm"]
fn unknown_keys_and_wrong_types_are_refused_in_both_forms() {
    for (keys, expected) in [
        ("maxSzie: 1", "nodeGroups[0].maxSzie: unknown key"),
        ("hetzner: {network: a}", "hetzner.network: unknown key"),
        ("maxSize: many", "maxSize: write a whole number"),
        ("maxSize: 1.5", "maxSize: write a whole number"),
        ("maxSize: -1", "maxSize: write a whole number"),
        ("strategy: best", "strategy: write one of"),
        ("holdPaidHour: 2", "write true or false"),
        ("labels: [a]", "labels: write a map"),
        ("join: 3", "join: write a map"),
        ("taints: [{value: a}]", "add `key`"),
    ] {
        for values in both_forms(keys) {
            assert_refused(&values, expected);
        }
    }
}

#[test]
#[ignore = "needs helm"]
fn all_that_davit_takes_is_taken() {
    let keys = "maxSize: '3', minSize: null, holdPaidHour: 'Yes', strategy: ORDERED, image: 12345, \
                location: fsn1, taints: ['a=b:NoSchedule'], labels: {gpu: 'true'}, \
                kubelet: {kubeReserved: {cpu: 0.5}}, replace: {budget: 2}, hetzner: {networks: a}";
    for values in both_forms(keys) {
        template(&values).success();
    }
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap();
    let paths = examples.map(|it| it.unwrap().path());
    let files = paths.map(|it| {
        if it.is_dir() {
            it.join("config.yaml")
        } else {
            it
        }
    });
    let configs = Vec::from_iter(files.map(|it| std::fs::read_to_string(it).unwrap()));
    assert!(configs.len() > 3);
    for text in configs {
        template(&json!({"config": text}).to_string()).success();
        let mut as_map = json!({"config": yaml(&text)});
        as_map["config"]["clouds"] = json!({"main": {"hetzner": {}}});
        template(&as_map.to_string()).success();
    }
}

#[test]
#[ignore = "needs helm"]
fn a_duration_of_zero_needs_no_quotes() {
    for keys in [
        "replace: {drifted: true, minAge: 0}",
        "autoscaler: {scaleDownUnneededTime: 0}",
    ] {
        for values in both_forms(keys) {
            template(&values).success();
        }
    }
}

#[test]
#[ignore = "needs helm"]
fn what_helm_would_change_must_be_quoted_in_a_map() {
    for (keys, text) in [
        ("labels: {a: X}", "1.10"),
        ("labels: {a: X}", "010"),
        ("labels: {a: X}", "1.0"),
        ("labels: {a: X}", "yes"),
        ("hetzner: {serverLabels: {a: X}}", "010"),
        ("taints: [{key: a, value: X, effect: NoSchedule}]", "on"),
        ("join: {files: [{path: /a, content: b, mode: X}]}", "0400"),
        ("image: X", "no"),
    ] {
        let [as_map, as_text] = both_forms(&keys.replace('X', text));
        assert_refused(&as_map, "quote it");
        assert!(template(&as_text).success().contains(text));
        let [quoted, _] = both_forms(&keys.replace('X', &format!("'{text}'")));
        assert!(template(&quoted).success().contains(&format!("\"{text}\"")));
    }
}
