//! Every part of the old Deployment is either carried over or named in a warning.

use itertools::Itertools;

use super::helm::{release, render};
use super::*;

fn warnings_of(imported: &Imported) -> String {
    imported.warnings.iter().join("\n")
}

fn elaborate() -> Value {
    let flags = [
        POOL,
        "--capacity-buffer-controller-enabled",
        "--leader-elect=false",
        "--address=:8086",
    ];
    let mut scaler = deployment(&flags, json!([]));
    let mut main = container(&mut scaler).take();
    main["name"] = "main".into();
    main["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 1}}});
    main["volumeMounts"] = json!([
        {"name": "davit-tls", "mountPath": "/pki"},
        {"name": "davit-tls", "mountPath": "/etc/autoscaler/"},
    ]);
    let labels = json!({"app": "scaler", "team": "1.10"});
    scaler["spec"] = json!({
        "replicas": 2,
        "minReadySeconds": 5,
        "revisionHistoryLimit": 10,
        "selector": {"matchLabels": {"app": "scaler"}},
        "template": {"metadata": {"labels": labels, "annotations": {"scrape": "true"}}, "spec": {
            "containers": [main, {"name": "sidecar"}],
            "runtimeClassName": "sandboxed",
            "hostAliases": [{"ip": "10.0.0.2", "hostnames": ["api"]}],
            "topologySpreadConstraints": [
                {"maxSkew": 1, "topologyKey": "zone", "labelSelector": {"matchLabels": labels}},
            ],
            "volumes": [{"name": "davit-tls", "secret": {"secretName": "pki"}}, {"name": "spare"}],
        }},
    });
    scaler
}

#[test]
fn what_is_not_carried_over_is_named() {
    let warnings = warnings_of(&release(&elaborate().to_string()));
    for lost in [
        "lifecycle",
        "minReadySeconds",
        "runtimeClassName",
        "sidecar",
        "spare",
        "over: app (",
        "/etc/autoscaler",
        "--address",
        "replicas",
        "cannot be changed later",
    ] {
        assert!(warnings.contains(lost), "{lost} in {warnings}");
    }
    assert!(!warnings.contains("revisionHistoryLimit"));
}

#[test]
#[ignore = "needs helm"]
fn the_rest_reaches_the_pod() {
    let objects = render(&release(&elaborate().to_string()), "davit", "kube-system");
    let deployment = objects
        .iter()
        .find(|object| object["kind"] == "Deployment")
        .unwrap();
    let template = &deployment["spec"]["template"];

    for (pointer, expected) in [
        ("/metadata/labels/team", json!("1.10")),
        ("/metadata/annotations/scrape", json!("true")),
        ("/spec/dnsPolicy", json!("ClusterFirst")),
        ("/spec/hostAliases/0/ip", json!("10.0.0.2")),
        ("/spec/containers/1/volumeMounts/2/mountPath", json!("/pki")),
        (
            "/spec/topologySpreadConstraints/0/labelSelector",
            deployment["spec"]["selector"].clone(),
        ),
    ] {
        assert_eq!(template.pointer(pointer), Some(&expected), "{pointer}");
    }
    assert_eq!(template.pointer("/spec/affinity/nodeAffinity"), None);
    assert!(
        json!(objects)
            .to_string()
            .contains("capacitybuffers/status")
    );
}

#[test]
#[ignore = "needs helm"]
fn the_releases_of_two_autoscalers_share_no_object() {
    let both = json!(["east", "west"].map(|name| {
        let mut scaler = deployment(&[POOL], json!([]));
        scaler["metadata"]["name"] = name.into();
        scaler
    }));
    let names = ["east", "west"].into_iter().flat_map(|name| {
        let flags = ["--format=helm", "--secret-file=s", "--deployment", name];
        let imported = try_import(both.to_string(), &flags).unwrap();
        assert!(warnings_of(&imported).contains("under another name"));

        let mut objects = render(&imported, name, "kube-system");
        objects.push(value(&imported.files[0].1));
        objects
            .into_iter()
            .map(|object| format!("{} {}", object["kind"], object["metadata"]["name"]))
    });
    assert_eq!(names.duplicates().collect_vec(), [""; 0]);
}

#[test]
fn a_bad_group_is_left_out_and_the_others_work() {
    let flags = [POOL, "--nodes=0:3:cx23:fsn1:bad"];
    for bad in [
        json!({"cloudInit": "x".repeat(33_000)}),
        json!({"cloudInit": "x", "serverLabels": {"a b": "c"}}),
    ] {
        let nodes = json!({"pool": {"cloudInit": "#cloud-config"}, "bad": bad});
        let json =
            base64(json!({"imagesForArch": {"amd64": "a"}, "nodeConfigs": nodes}).to_string());

        let served = drop_in(&flags, &[("HCLOUD_CLUSTER_CONFIG", &json)]).unwrap();
        assert!(served.left_out[0].contains("\"bad\" is left out"));

        let env = json!([{"name": "HCLOUD_CLUSTER_CONFIG", "value": json}]);
        let imported = import(deployment(&flags, env.clone()).to_string());
        assert!(warnings_of(&imported).contains("\"bad\" is left out"));

        for config in [served, load(&imported.text)] {
            assert_eq!(
                config.groups.iter().map(|group| &*group.name).collect_vec(),
                ["pool"]
            );
        }
        assert!(refusal(deployment(&flags[1..], env).to_string(), &[]).contains("nodeConfigs.bad"));
    }
}

#[test]
fn a_wrapper_of_a_chart_is_told_how_to_get_its_manifest() {
    assert!(refusal("kind: HelmRelease", &[]).contains("helm get manifest"));
}

#[test]
#[ignore = "needs helm"]
fn nothing_that_the_chart_reserves_is_carried_over() {
    let rules = include_str!("../../../charts/davit/templates/_validate.tpl");
    let reserved = |pattern: &str| {
        let quoted = regex_lite::Regex::new(&format!("\"({pattern})\"")).unwrap();
        let found = Vec::from_iter(quoted.captures_iter(rules).map(|found| found[1].to_owned()));
        assert!(found.len() >= 3, "the chart reserves no {pattern}");
        found
    };

    let mut mounts = Vec::new();
    let mut volumes = vec![json!({"name": "own", "emptyDir": {}})];
    for folder in reserved("/(?:etc|run)/[a-z-]+") {
        mounts.push(json!({"name": "own", "mountPath": folder}));
    }
    for name in reserved("davit-[a-z]+") {
        mounts.push(json!({"name": name, "mountPath": format!("/mnt/{name}")}));
        volumes.push(json!({"name": name, "emptyDir": {}}));
    }

    for port in reserved("808[0-9]") {
        let mut scaler = deployment(&[POOL, &format!("--address=:{port}")], json!([]));
        container(&mut scaler)["volumeMounts"] = json!(mounts);
        scaler["spec"]["template"]["spec"]["volumes"] = json!(volumes);

        let objects = render(&release(&scaler.to_string()), "davit", "kube-system");

        assert!(objects.iter().any(|object| object["kind"] == "Deployment"));
    }
}
