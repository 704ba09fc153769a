//! Finding the autoscaler, its flags and its variables in what people hand over.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

fn list(items: &[Value]) -> String {
    json!({"kind": "List", "items": items}).to_string()
}

#[test]
fn files_as_people_save_them_read_alike() {
    for manifest in [HETZNER_K3S, KUBE_HETZNER, HCLOUD_K8S, KOPS, CKS] {
        let expected = import(manifest).text;
        let windows = format!("\u{feff}{}", manifest.replace('\n', "\r\n"));

        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(import(windows).text, expected);
        assert_eq!(import(utf16).text, expected);
    }
}

#[test]
fn json_may_be_several_objects_and_escape_anything() {
    let from = json!({"configMapKeyRef": {"name": "pools", "key": "json"}});
    let mut scaler = deployment(
        &[POOL],
        json!([{"name": "HCLOUD_NETWORK", "valueFrom": from}]),
    );
    scaler["metadata"]["annotations"] = json!({"note": "ROCKET \u{7f}\u{85}"});
    let pools = json!({"kind": "ConfigMap", "metadata": {"name": "pools"}, "data": {"json": "n"}});

    let text = format!("{scaler:#}\n{pools:#}\n").replace("ROCKET", "\\ud83d\\ude80");
    assert_eq!(
        value(&import(text).text)["nodeGroups"][0]["hetzner"]["networks"],
        json!(["n"])
    );
}

#[test]
fn variables_come_from_wherever_the_kubelet_takes_them() {
    let optional = json!({"secretKeyRef": {"name": "more", "key": "absent", "optional": true}});
    let mut scaler = deployment(
        &["--nodes=0:$(HCLOUD_MAX):cx23:fsn1:pool"],
        json!([
            {"name": "HCLOUD_FIREWALL", "value": "$(HCLOUD_NETWORK)-$$(HCLOUD_NETWORK)-$(UNSET)"},
            {"name": "HCLOUD_SSH_KEY", "valueFrom": optional},
        ]),
    );
    container(&mut scaler)["envFrom"] =
        json!([{"prefix": "HCLOUD_", "secretRef": {"name": "more"}}]);
    let secret = |namespace, network| {
        json!({
            "kind": "Secret",
            "metadata": {"name": "more", "namespace": namespace},
            "data": {"NETWORK": base64(network), "IMAGE": base64("overridden"), "MAX": base64("1")},
            "stringData": {"MAX": "7"},
        })
    };
    let imported = import(list(&[
        secret("kube-system", "net\n"),
        scaler,
        secret("other", "no"),
    ]));

    let config = load(&imported.text);
    assert_eq!(spec(&config.groups[0]), "0:7:cx23:fsn1:pool");
    assert_eq!(config.groups[0].image.0["*"], ["ubuntu-24.04"]);
    assert_eq!(
        value(&imported.text)["nodeGroups"][0]["hetzner"],
        json!({"adopt": true, "networks": ["net"], "firewalls": ["net\n-$(HCLOUD_NETWORK)-$(UNSET)"]})
    );
    assert_eq!(
        origins(&imported.warnings),
        ["HCLOUD_SSH_KEY", "HCLOUD_MAX"]
    );
}

#[test]
fn a_missing_object_is_asked_for_unless_it_is_ignored_anyway() {
    let (_, alone) = HETZNER_K3S.split_once("---\n").unwrap();
    assert_eq!(
        refusal(alone, &[]),
        "HCLOUD_CLUSTER_CONFIG_FILE: configmap/cluster-autoscaler-config is not in the input; add \
         it, as with `kubectl -n kube-system get deployment/cluster-autoscaler \
         configmap/cluster-autoscaler-config -o yaml`"
    );

    let elsewhere = refusal(HETZNER_K3S.replacen("kube-system", "default", 1), &[]);
    assert!(elsewhere.contains("namespace \"default\" and the Deployment in \"kube-system\""));

    let from = "valueFrom: {secretKeyRef: {name: absent, key: k}}";
    let network = KUBE_HETZNER.replace("value: \"41\"", from);
    assert!(refusal(network, &[]).starts_with("HCLOUD_NETWORK: secret/absent is not in the input"));

    let image = KUBE_HETZNER.replace("value: \"1001\"", from);
    assert_eq!(import(image).text, import(KUBE_HETZNER).text);
}

#[test]
fn one_of_several_autoscalers_is_chosen_by_name() {
    let mut second = deployment(&["--nodes=0:9:cx33:nbg1:other"], json!([]));
    second["metadata"]["name"] = json!("second");
    let controller = deployment(&["--cloud-provider=hcloud"], json!([]));

    let input = list(&[deployment(&[POOL], json!([])), controller, second]);
    assert!(refusal(&input, &[]).contains("one of \"scaler\", \"second\" with --deployment"));
    assert!(refusal(&input, &["--deployment=third"]).starts_with("--deployment: "));

    let text = try_import(&input, &["--deployment=second"]).unwrap().text;
    assert_eq!(spec(&load(&text).groups[0]), "0:9:cx33:nbg1:other");
}

#[test]
fn other_input_is_refused_with_the_cause() {
    let scaler = |args: &[&str]| deployment(args, json!([])).to_string();
    let doubling = json!({"name": "A", "value": "$(A)$(A)"});
    for (input, expected) in [
        (String::new(), "the input has no Deployment"),
        (
            "a: [".to_owned(),
            "input: line 1: this is not valid YAML or JSON",
        ),
        (
            "{\"kind\": \n\"List\"".to_owned(),
            "this is not valid YAML or JSON",
        ),
        (
            scaler(&["sh", "-c", "scaler --nodes=0:1:a:b:c"]),
            "as an item of its `command`",
        ),
        (
            scaler(&["--nodes 0:1:a:b:c"]),
            "--nodes: this is not one flag",
        ),
        (
            scaler(&[POOL, "--cloud-provider=aws"]),
            "--cloud-provider is \"aws\"",
        ),
        (CKS.replace("2:6", "<min>:<max>"), "\"<min>\" is not a size"),
        (
            HETZNER_K3S.replace("autoscaler/config.json", "c.json"),
            "does not come from a ConfigMap",
        ),
        (
            HETZNER_K3S.replace("  config.json:", "  c.json:"),
            "has no key \"config.json\"",
        ),
        (
            deployment(&[POOL, "--v=$(A)"], json!(vec![doubling; 60])).to_string(),
            "past 128 KiB",
        ),
    ] {
        let error = refusal(input, &[]);
        assert!(error.contains(expected), "{expected}\n{error}");
    }
}

#[test]
fn the_token_is_never_printed() {
    let token = json!({"name": "HCLOUD_TOKEN", "value": TOKEN});
    let imported = import(deployment(&[POOL], json!([token])).to_string());
    assert!(!imported.text.contains(TOKEN));
    assert_eq!(origins(&imported.warnings), ["HCLOUD_TOKEN"]);

    let script = json!({"name": "HCLOUD_CLOUD_INIT", "value": base64(TOKEN)});
    let input = deployment(&[POOL], json!([token, script])).to_string();
    assert!(refusal(&input, &[]).contains("--user-data-dir"));

    let imported = try_import(&input, &["--user-data-dir=data"]).unwrap();
    assert!(!imported.text.contains(TOKEN));
    assert_eq!(imported.files[0].1, TOKEN);
}

#[test]
fn files_are_private_and_replaced_only_when_asked() {
    let directory = tempfile::tempdir().unwrap();
    let data = directory.path().join("data");
    let flag = format!("--user-data-dir={}", data.display());
    let imported = try_import(KOPS, &[&flag]).unwrap();
    let write = |flags: &[&str]| parse::<ImportArgs>(flags).unwrap().write(&imported.files);
    let path = data.join("user-data-nodes-fsn1");
    let mode = || fs::metadata(&path).unwrap().permissions().mode() & 0o777;

    write(&["-"]).unwrap();
    assert_eq!(mode(), 0o600);
    assert_eq!(user_data(&load(&imported.text).groups[0]), KOPS_SCRIPT);

    fs::write(&path, "mine").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    assert!(
        write(&["-"])
            .unwrap_err()
            .to_string()
            .contains("add --force")
    );
    assert_eq!(fs::read_to_string(&path).unwrap(), "mine");

    write(&["-", "--force"]).unwrap();
    assert_eq!(mode(), 0o600);
    assert_eq!(fs::read_to_string(&path).unwrap(), KOPS_SCRIPT);
}
