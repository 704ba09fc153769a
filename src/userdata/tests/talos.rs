//! The user data that davit makes from a Talos worker.yaml.

use serde_json::json;

use super::*;

/// In the shape that `talosctl gen config` writes.
pub const WORKER: &str = "\
version: v1alpha1 # The schema.
debug: false
machine:
    type: worker
    token: abcdef.0123456789abcdef
    ca: {crt: Y3J0, key: ''}
    kubelet:
        defaultRuntimeSeccompProfileEnabled: true
        extraArgs: {max-pods: '250', rotate-server-certificates: 'true'}
    network: {}
    # nodeLabels: {}
    files: [{path: /var/a, permissions: 0o644, op: create, content: 'no'}]
    sysctls: {a.b: '1.10'}
    features:
        kubePrism: {enabled: true, port: 7445}
        hostDNS: {enabled: true}
cluster:
    secret: c3dvcmRmaXNo
    network: {serviceSubnets: [10.43.0.0/16]}
    discovery: {enabled: true}
";
const KEYS: &str = "talos: {workerFile: worker.yaml}\n";

fn group_of(keys: &str, worker: &str) -> Group {
    group_with(
        &format!("{KEYS}{keys}"),
        &[("worker.yaml", worker.as_bytes())],
    )
}

#[test]
fn the_clusters_own_settings_stay_and_the_node_is_added() {
    let before = yaml(WORKER);

    let after = yaml(text(&group_of(NODE, WORKER)));

    assert_eq!(after["cluster"], before["cluster"]);
    let machine = &after["machine"];
    for key in ["token", "ca", "features", "files", "sysctls"] {
        assert_eq!(machine[key], before["machine"][key]);
    }
    assert_eq!(machine["files"][0]["permissions"], 0o644);

    assert_eq!(machine["network"]["hostname"], NAME);
    assert_eq!(machine["nodeLabels"]["example.com/on"], "yes");
    assert_eq!(
        machine["nodeLabels"]["topology.kubernetes.io/region"],
        "fsn1"
    );

    let kubelet = &machine["kubelet"];
    assert_eq!(kubelet["defaultRuntimeSeccompProfileEnabled"], true);
    assert_eq!(
        kubelet["extraArgs"],
        json!({"rotate-server-certificates": "true"})
    );
    assert_eq!(kubelet["extraConfig"]["maxPods"], 60);
    assert_eq!(kubelet["extraConfig"]["kubeReserved"]["memory"], "512Mi");
    assert_eq!(
        kubelet["extraConfig"]["registerWithTaints"][1]["key"],
        "spot"
    );
}

#[test]
fn a_host_name_document_gets_the_name() {
    let more = "---\napiVersion: v1alpha1\nkind: HostnameConfig\nauto: stable\n---\nkind: Other\n";
    let text = text(&group_of("", &(WORKER.to_owned() + more)));
    let documents = Vec::from_iter(text.split("---\n").map(yaml));

    assert_eq!(documents[0]["machine"]["network"], json!({}));
    let expected = json!({"apiVersion": "v1alpha1", "kind": "HostnameConfig", "hostname": NAME});
    assert_eq!(documents[1..], [expected, json!({"kind": "Other"})]);
}

#[test]
fn only_a_change_of_meaning_is_drift() {
    let fingerprint = |worker: &str| {
        let group = group_of("", worker);
        group.user_data.fingerprint(&group, &offer())
    };
    let saved = "\u{feff}".to_owned() + &WORKER.replace("The schema", "").replace('\n', "\r\n");

    assert_eq!(
        fingerprint(&saved.replace("abcdef.", "zyxwvu.")),
        fingerprint(WORKER)
    );
    assert_ne!(
        fingerprint(&WORKER.replace("7445", "7446")),
        fingerprint(WORKER)
    );
}

#[test]
fn a_preview_shows_no_secret() {
    let group = group_of("", WORKER);
    let shown = group.user_data.preview(&subject(&group, &offer())).unwrap();

    assert!(shown.contains("kubePrism") && !shown.contains("0123456789abcdef"));
    assert!(!shown.contains("c3dvcmRmaXNo"));
}

#[test]
fn other_files_are_refused_without_being_quoted() {
    for (worker, expected) in [
        (
            WORKER.replace("type: worker", "type: controlplane"),
            "keys must not be in user data",
        ),
        (WORKER.replace("c3dv", "[c3dv"), "not valid YAML"),
        ("kind: Other".to_owned(), "exactly one document"),
    ] {
        let error = error_with(KEYS, &[("worker.yaml", worker.as_bytes())]);
        assert!(
            error.contains(expected) && !error.contains("c3dv"),
            "{error}"
        );
    }
}

fn documents(keys: &str, worker: &str) -> Vec<Value> {
    text(&group_of(keys, worker))
        .split("---\n")
        .map(yaml)
        .collect()
}

#[test]
fn each_setting_goes_into_the_document_that_the_file_has_for_it() {
    let head = "version: v1alpha1\nmachine: {type: worker}\n";
    let [node, kubelet] = ["KubeNodeConfig", "KubeletConfig"]
        .map(|kind| format!("---\napiVersion: v1alpha1\nkind: {kind}\n"));
    let keys = "labels: {pool: general}\nkubelet: {maxPods: 60}";

    let only_node = documents(keys, &format!("{head}{node}"));
    assert_eq!(only_node[1]["labels"]["pool"], "general");
    assert_eq!(only_node[0]["machine"].get("nodeLabels"), None);
    assert_eq!(
        only_node[0]["machine"]["kubelet"]["extraConfig"]["maxPods"],
        60
    );

    let only_kubelet = documents(keys, &format!("{head}{kubelet}"));
    assert_eq!(only_kubelet[1]["config"]["maxPods"], 60);
    assert_eq!(only_kubelet[0]["machine"].get("kubelet"), None);
    assert_eq!(only_kubelet[0]["machine"]["nodeLabels"]["pool"], "general");
}

#[test]
fn a_taint_in_a_kubelet_flag_is_kept_and_does_not_hide_the_groups() {
    let worker = WORKER.replace(
        "max-pods: '250'",
        "register-with-taints: 'own=a:NoSchedule'",
    );
    let keys = "taints: ['pool=general:NoSchedule']";

    let kubelet = documents(keys, &worker)[0]["machine"]["kubelet"].take();
    assert_eq!(kubelet["extraArgs"].get("register-with-taints"), None);
    let taints = kubelet["extraConfig"]["registerWithTaints"]
        .as_array()
        .unwrap();
    let keys = Vec::from_iter(taints.iter().map(|taint| &taint["key"]));
    assert!(
        keys.len() == 2 && keys.contains(&&json!("own")) && keys.contains(&&json!("pool")),
        "{keys:?}"
    );
}
