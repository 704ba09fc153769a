//! Helm values, and the Secret beside them.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::*;

const AS_HELM: [&str; 2] = ["--format=helm", "--secret-file=secret.yaml"];

pub fn release(manifest: &str) -> Imported {
    try_import(manifest, &AS_HELM).unwrap()
}

/// The folder that the chart mounts: the keys of the new Secret, and of those that were there.
fn mounted(release: &Imported) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("token"), TOKEN).unwrap();
    fs::write(directory.path().join("cloud-config"), CLOUD_CONFIG).unwrap();

    for (_, secret) in &release.files {
        for (key, data) in value(secret)["data"].as_object().unwrap() {
            let bytes = STANDARD.decode(data.as_str().unwrap()).unwrap();
            fs::write(directory.path().join(key), bytes).unwrap();
        }
    }
    directory
}

fn assert_same_groups(config: &Config, manifest: &str) {
    let facts = |config: &Config| -> Vec<_> {
        let groups = config.groups.iter();
        groups
            .map(|group| {
                (
                    spec(group),
                    user_data(group),
                    group.node.clone(),
                    group.image.clone(),
                )
            })
            .collect()
    };
    assert_eq!(facts(config), facts(&load(&import(manifest).text)));
}

#[test]
fn user_data_goes_into_the_secret_and_the_token_stays_a_reference() {
    for (manifest, namespace) in [
        (HETZNER_K3S, "kube-system"),
        (KUBE_HETZNER, "kube-system"),
        (HCLOUD_K8S, "scaling"),
        (KOPS, "kube-system"),
    ] {
        let release = release(manifest);
        let values = value(&release.text);

        let secret = value(&release.files[0].1);
        assert_eq!(
            values["credentials"],
            json!({"existingSecret": "hcloud", "extraSecrets": ["davit-imported"]})
        );
        assert_eq!(
            values["config"]["clouds"]["main"]["hetzner"]["tokenFile"],
            "token"
        );
        assert_eq!(
            secret["metadata"],
            json!({"name": "davit-imported", "namespace": namespace})
        );

        let data = secret["data"].as_object().unwrap();
        assert!(data.keys().all(|key| key.starts_with("user-data-")));
        assert!(!release.text.contains("userData:") && !release.text.contains("join-secret"));
        assert_eq!(values["autoscaler"]["extraArgs"]["namespace"], namespace);

        let config = load_in(mounted(&release).path(), &values["config"].to_string());
        assert_same_groups(&config, manifest);
    }
}

#[test]
fn inline_secrets_go_into_the_secret() {
    let proxy = "http://user:hunter2@127.0.0.1:9";
    let env = json!([
        {"name": "HCLOUD_TOKEN", "value": TOKEN},
        {"name": "HTTPS_PROXY", "value": proxy},
        {"name": "no_proxy", "value": ".svc"},
        {"name": "OTHER", "value": "hunter2"},
    ]);

    let release = release(&deployment(&[POOL], env).to_string());
    assert!(!release.text.contains(TOKEN) && !release.text.contains("hunter2"));
    assert_eq!(origins(&release.warnings), ["OTHER"]);

    let values = value(&release.text);
    let secret = value(&release.files[0].1);
    assert_eq!(
        values["credentials"],
        json!({"existingSecret": "davit-imported"})
    );
    assert_eq!(
        values["config"]["clouds"]["main"]["hetzner"]["tokenFile"],
        "HCLOUD_TOKEN"
    );
    assert_eq!(secret["data"]["HCLOUD_TOKEN"], base64(TOKEN));
    assert_eq!(secret["data"]["HTTPS_PROXY"], base64(proxy));

    let from = json!({"secretKeyRef": {"name": "davit-imported", "key": "HTTPS_PROXY"}});
    let env =
        json!([{"name": "HTTPS_PROXY", "valueFrom": from}, {"name": "no_proxy", "value": ".svc"}]);
    assert_eq!(
        (&values["extraEnv"], &values["autoscaler"]["extraEnv"]),
        (&env, &env)
    );
}

#[test]
fn the_secret_needs_a_file() {
    assert!(refusal(KOPS, &["--format=helm"]).contains("add --secret-file"));
    assert!(refusal(KOPS, &["--format=helm", "--secret-file=-"]).contains("never printed"));
    assert!(refusal(KOPS, &["--secret-file=s.yaml"]).contains("add --format helm"));
}

#[test]
fn other_flags_carry_over_in_every_spelling() {
    let args = [
        "./cluster-autoscaler",
        POOL,
        "-v4",
        "--scale_down_unneeded_time",
        "5m",
        "--expendable-pods-priority-cutoff",
        "-10",
        "--balance-similar-node-groups",
        "--startup-taint=a",
        "--startup-taint=b",
        "--scale-down-enabled",
        "false",
        "--user-agent=$(HCLOUD_TOKEN)",
        "--node-group-auto-discovery=x",
        "--address=127.0.0.1:8085",
        "--leader-elect=false",
        "--kubeconfig=/admin/conf",
    ];
    let mut scaler = deployment(&args, json!([{"name": "HCLOUD_TOKEN", "value": TOKEN}]));
    let mounts = json!([{"name": "admin", "mountPath": "/admin", "readOnly": true}]);
    let volumes = json!([{"name": "admin", "secret": {"secretName": "admin", "defaultMode": 288}}]);
    container(&mut scaler)["volumeMounts"] = mounts.clone();
    scaler["spec"]["template"]["spec"]["volumes"] = volumes.clone();
    // The autoscaler's lease is in kube-system wherever it runs, unless a flag moves it.
    scaler["metadata"]["namespace"] = json!("scaling");
    let release = release(&scaler.to_string());

    let values = value(&release.text);
    assert_eq!(values["extraVolumes"], volumes);
    assert_eq!(
        values["autoscaler"],
        json!({
            "leaseName": "cluster-autoscaler",
            "extraVolumeMounts": mounts,
            "extraArgs": {
                "v": "4",
                "scale-down-unneeded-time": "5m",
                "expendable-pods-priority-cutoff": "-10",
                "balance-similar-node-groups": "true",
                "startup-taint": ["a", "b"],
                "scale-down-enabled": "true",
                "user-agent": "$(HCLOUD_TOKEN)",
                "leader-elect": "false",
                "kubeconfig": "/admin/conf",
                "namespace": "kube-system",
            },
        })
    );
    assert_eq!(
        origins(&release.warnings),
        [
            "--scale-down-enabled",
            "--node-group-auto-discovery",
            "--address",
            "--leader-elect"
        ]
    );
}

#[test]
fn the_move_changes_neither_minimums_nor_priorities() {
    let autoscaler = |manifest| value(&release(manifest).text)["autoscaler"].clone();
    let enforces =
        |manifest| autoscaler(manifest)["extraArgs"]["enforce-node-group-min-size"].clone();
    assert_eq!(
        (enforces(HETZNER_K3S), enforces(KOPS)),
        (json!("true"), json!("false"))
    );
    assert_eq!(autoscaler(KOPS)["priorityConfigMap"], false);
    assert_eq!(autoscaler(HETZNER_K3S)["priorityConfigMap"], Value::Null);
    assert_eq!(autoscaler(HCLOUD_K8S)["leaseName"], "lab-scaler");
}

#[test]
fn the_pod_runs_where_it_ran() {
    let kops = value(&release(KOPS).text);
    assert_eq!(
        (&kops["hostNetwork"], &kops["replicas"]),
        (&json!(true), &json!(2))
    );

    let wish =
        json!({"matchExpressions": [{"key": "generation", "operator": "In", "values": ["2"]}]});
    let wishes = json!([{"weight": 1, "preference": wish}]);
    assert_eq!(
        kops["affinity"],
        json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wishes}})
    );
    assert_eq!(
        value(&release(HETZNER_K3S).text)["tolerations"],
        json!([{"key": "CriticalAddonsOnly", "value": "true", "effect": "NoExecute", "tolerationSeconds": 300}])
    );
    assert_eq!(
        value(&release(HCLOUD_K8S).text)["nodeSelector"],
        json!({"node-role.kubernetes.io/control-plane": ""})
    );

    let stopped = KOPS.replace("replicas: 2", "replicas: 0");
    assert_eq!(value(&release(&stopped).text)["replicas"], Value::Null);
}

#[test]
fn cks_keeps_its_file_where_it_is() {
    let release = try_import(CKS, &["--format=helm"]).unwrap();
    let values = value(&release.text);
    assert_eq!(release.files, []);
    assert_eq!(
        values["credentials"],
        json!({"existingSecret": "cloudstack-secret"})
    );

    let config = load_in(mounted(&release).path(), &values["config"].to_string());
    assert_eq!(&*config.groups[0].name, CKS_ID);

    let on_host = CKS.replace(
        "secret: {secretName: cloudstack-secret}",
        "hostPath: {path: /etc/cs}",
    );
    let values = value(&try_import(on_host, &["--format=helm"]).unwrap().text);
    assert_eq!(values["extraVolumes"][0]["hostPath"]["path"], "/etc/cs");
    assert_eq!(values["extraVolumeMounts"][0]["mountPath"], "/config");

    let account = &values["config"]["clouds"]["main"]["cloudstack"];
    assert_eq!(account["configFile"], "/config/cloud-config");
}

pub fn render(release: &Imported, name: &str, namespace: &str) -> Vec<Value> {
    let values = tempfile::NamedTempFile::new().unwrap();
    fs::write(&values, &release.text).unwrap();

    let output = Command::new("helm")
        .args([
            "template",
            name,
            concat!(env!("CARGO_MANIFEST_DIR"), "/charts/davit"),
        ])
        .args([
            "--kube-version=1.34.1",
            "--namespace",
            namespace,
            "--values",
        ])
        .arg(values.path())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );

    serde_saphyr::from_multiple(&String::from_utf8(output.stdout).unwrap()).unwrap()
}

#[test]
#[ignore = "needs helm"]
fn the_chart_renders_the_values() {
    for (manifest, namespace, lease) in [
        (HETZNER_K3S, "kube-system", "cluster-autoscaler"),
        (KUBE_HETZNER, "kube-system", "cluster-autoscaler"),
        (HCLOUD_K8S, "scaling", "lab-scaler"),
        (KOPS, "kube-system", "cluster-autoscaler"),
        (CKS, "kube-system", "cluster-autoscaler"),
    ] {
        let release = release(manifest);
        let directory = mounted(&release);
        let objects = render(&release, "davit", namespace);
        let text = objects
            .iter()
            .find_map(|object| object["data"]["davit.yaml"].as_str());
        let config = load_in(directory.path(), text.unwrap());
        if manifest == CKS {
            assert_eq!(&*config.groups[0].name, CKS_ID);
        } else {
            assert_same_groups(&config, manifest);
        }
        let deployment = objects.iter().find(|object| object["kind"] == "Deployment");
        let pod = &deployment.unwrap()["spec"]["template"]["spec"];
        let args = pod["containers"][1]["args"].as_array().unwrap();

        for flag in [
            "--cloud-provider=externalgrpc".to_owned(),
            format!("--namespace={namespace}"),
            format!("--leader-elect-resource-name={lease}"),
        ] {
            assert!(args.contains(&json!(flag)), "{flag} in {args:?}");
        }
    }
}
