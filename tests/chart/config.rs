//! What the chart makes of davit's config: the file, the priorities and davit's own RBAC.

use serde_json::{Value, json};

use crate::helm::{BASE, Release, yaml};

#[test]
#[ignore = "needs helm"]
fn a_config_given_as_a_map_keeps_every_value() {
    for user_data in [
        "#cloud-config\nhostname: {{ v1.local_hostname }}\n",
        "#!/bin/sh\r\necho \"$HOME\" '<no value>' \\\n---\n\ttab  \n\n\n",
        "  indented, no final newline",
        "\u{feff}gr\u{fc}\u{df}e \u{1f6a2}\n",
    ] {
        let mut values = yaml(BASE);
        let group = &mut values["config"]["nodeGroups"][0];
        group["userData"] = json!(user_data);
        group["image"] = json!(123_456_789);
        group["labels"] =
            json!({"a": "yes", "b": "1.30", "c": "true", "d": "8", "e": "010", "f": ""});

        let release = Release::render(&values.to_string());
        assert_eq!(yaml(release.file("davit", "davit.yaml")), values["config"]);
    }
}

#[test]
#[ignore = "needs helm"]
fn a_config_given_as_text_keeps_every_byte() {
    let plain =
        "# ours\nclouds: {a: {hetzner: {}}}\nnodeGroups:\n- name: a\n  userData: |+\n    x\n";
    for text in [
        plain.to_owned(),
        plain.trim_end().to_owned(),
        format!("{plain}\n\n"),
        format!("---\n{plain}"),
        format!("\u{feff}{}", plain.replace('\n', "\r\n")),
    ] {
        let release = Release::render(&json!({"config": text}).to_string());
        assert_eq!(release.file("davit", "davit.yaml"), text);
    }
}

#[test]
#[ignore = "needs helm"]
fn a_config_change_leaves_the_pod_alone() {
    let changed = "config:
      kubernetes: {events: true}
      nodeGroups: [{name: other, maxSize: 1, machineType: cax11, location: hel1}]";
    let (before, after) = (Release::render(""), Release::render(changed));
    assert_ne!(
        before.file("davit", "davit.yaml"),
        after.file("davit", "davit.yaml")
    );
    assert_eq!(before.pod(), after.pod());
}

#[test]
#[ignore = "needs helm"]
fn the_priorities_are_left_to_davit_unless_the_user_brings_their_own() {
    let name = "cluster-autoscaler-priority-expander";
    let right = format!("scaling patch configmaps/{name}");
    let flag = json!("--keep-priorities=scaling");
    let parts = |release: &Release| {
        let args = &release.pod()["spec"]["containers"][0]["args"];
        let has_flag = args.as_array().unwrap().contains(&flag);
        let data = release.find("ConfigMap", name).map(|it| it["data"].clone());
        (data, has_flag, release.grants().contains(&right))
    };
    // Helm takes these names for false, 8 and 1.1.
    let names = "config: '{clouds: {a: {}}, nodeGroups: [{name: no}, {name: 010}, {name: 1.10}, {name: 1.1}]}'";
    assert_eq!(
        parts(&Release::render(names)),
        (Some(Value::Null), true, true)
    );
    for own in ["priorityConfigMap: false", "extraArgs: {expander: price}"] {
        let release = Release::render(&format!("autoscaler: {{{own}}}"));
        assert_eq!(parts(&release), (None, false, false));
    }
}

#[test]
#[ignore = "needs helm"]
fn davit_is_granted_only_what_its_config_switches_on() {
    let tokens = [
        "kube-public get configmaps/cluster-info",
        "kube-system create secrets",
        "kube-system delete secrets",
    ];
    let feature = |name: &str| json!({"kubernetes": {name: true}});
    let joining = |default: bool, own: Value| {
        json!({
            "defaults": {"join": {"perMachineToken": default}, "hetzner": {"managedFirewall": false}},
            "nodeGroups": [{"name": "a", "join": own}],
        })
    };
    let all_off = |word: &str| {
        json!({
         "kubernetes": {"events": word, "labelDrift": word, "deleteNodes": word, "learnCapacity": word},
         "defaults": {"join": {"perMachineToken": word}, "hetzner": {"managedFirewall": word}},
         "nodeGroups": [{"name": "a"}],
        })
    };
    let cases: [(Value, &[&str]); 20] = [
        (json!({}), &[]),
        (all_off("false"), &[]),
        (all_off("No"), &[]),
        (all_off("off"), &[]),
        (
            json!({"kubernetes": {"events": "Yes"}}),
            &["scaling create events"],
        ),
        (
            json!({"defaults": {"join": {"endpoint": "a"}}, "nodeGroups": [{"name": "a"}]}),
            &["* list nodes", "* watch nodes"],
        ),
        (
            json!({"defaults": {"labels": {"node-role.kubernetes.io/worker": ""}}}),
            &["* list nodes", "* patch nodes", "* watch nodes"],
        ),
        (json!({"kubernetes": {"events": false}}), &[]),
        (feature("learnVersion"), &[]),
        (feature("learnCapacity"), &["* list nodes", "* watch nodes"]),
        (
            feature("labelDrift"),
            &["* list nodes", "* patch nodes", "* watch nodes"],
        ),
        (
            feature("deleteNodes"),
            &["* delete nodes", "* list nodes", "* watch nodes"],
        ),
        (feature("events"), &["scaling create events"]),
        (
            feature("countPods"),
            &[
                "* list nodes",
                "* list persistentvolumeclaims",
                "* list persistentvolumes",
                "* list pods",
                "* watch nodes",
                "* watch persistentvolumeclaims",
                "* watch persistentvolumes",
                "* watch pods",
            ],
        ),
        (
            json!({"defaults": {"replace": {}}}),
            &[
                "* list csinodes",
                "* list nodes",
                "* list persistentvolumeclaims",
                "* list persistentvolumes",
                "* list poddisruptionbudgets",
                "* list pods",
                "* patch nodes",
                "* watch csinodes",
                "* watch nodes",
                "* watch persistentvolumeclaims",
                "* watch persistentvolumes",
                "* watch poddisruptionbudgets",
                "* watch pods",
                "scaling create events",
            ],
        ),
        (
            json!({"defaults": {"replace": {"drifted": true}}, "nodeGroups": [{"name": "a", "replace": null}]}),
            &[],
        ),
        (joining(true, json!({"endpoint": "a"})), &tokens),
        (joining(false, json!({"perMachineToken": true})), &tokens),
        (joining(true, json!({"perMachineToken": false})), &[]),
        (
            json!({"defaults": {"join": {"perMachineToken": true}}, "nodeGroups": [{"name": "a", "userData": "b"}]}),
            &[],
        ),
    ];
    let grants = |config: &Value| {
        let values = json!({
            "autoscaler": {"enabled": false, "priorityConfigMap": false},
            "tls": {"certManager": true},
            "config": config,
        });
        let mut grants = Release::render(&values.to_string()).grants();
        let status = "scaling get configmaps/cluster-autoscaler-status";
        assert!(grants.iter().any(|it| it == status));
        grants.retain(|it| it != status);
        grants
    };
    let by_default = [
        "* delete nodes",
        "* list csinodes",
        "* list nodes",
        "* list persistentvolumeclaims",
        "* list persistentvolumes",
        "* list poddisruptionbudgets",
        "* list pods",
        "* patch nodes",
        "* watch csinodes",
        "* watch nodes",
        "* watch persistentvolumeclaims",
        "* watch persistentvolumes",
        "* watch poddisruptionbudgets",
        "* watch pods",
        "scaling create events",
        "scaling list configmaps/davit-controls",
        "scaling watch configmaps/davit-controls",
    ];
    assert_eq!(grants(&json!({})), by_default);

    let restarting = json!({"defaults": {"replace": {"restartSingleReplicas": true}}});
    let mut added = grants(&restarting);
    added.retain(|grant| !by_default.contains(&grant.as_str()));
    assert_eq!(added, ["* get deployments", "* patch deployments"]);

    let mut without_pods = json!({"kubernetes": {"controls": false, "countPods": false}});
    let for_volumes = [
        "* delete nodes",
        "* list nodes",
        "* list persistentvolumeclaims",
        "* list persistentvolumes",
        "* watch nodes",
        "* watch persistentvolumeclaims",
        "* watch persistentvolumes",
    ];
    assert_eq!(grants(&without_pods), for_volumes);

    without_pods["kubernetes"]["readTaints"] = false.into();
    assert_eq!(grants(&without_pods), for_volumes);

    without_pods["defaults"]["protectLocalVolumes"] = "no".into();
    assert_eq!(
        grants(&without_pods),
        ["* delete nodes", "* list nodes", "* watch nodes"]
    );

    for (mut config, expected) in cases {
        for feature in [
            "readTaints",
            "deleteNodes",
            "learnCapacity",
            "controls",
            "countPods",
        ] {
            if config["kubernetes"][feature].is_null() {
                config["kubernetes"][feature] = false.into();
            }
        }
        config["defaults"]["protectLocalVolumes"] = false.into();
        assert_eq!(grants(&config), expected, "{config}");
    }
}

#[test]
#[ignore = "needs helm"]
fn replacement_sets_the_autoscalers_flags_and_tells_davit_what_is_evicted() {
    let args = |groups: &str| {
        let extra = "autoscaler: {extraArgs: {skip-nodes-with-local-storage: false, expendable-pods-priority-cutoff: -1000000}}";
        let config = format!("config: {{kubernetes: {{controls: false}}, nodeGroups: [{groups}]}}");
        let release = Release::render(&format!("{config}\n{extra}"));
        [0, 1].map(|index| release.pod()["spec"]["containers"][index]["args"].to_string())
    };
    let [davit, autoscaler] =
        args("{name: a, maxSize: 31, replace: {}}, {name: b, maxSize: 9, replace: {budget: 2}}");
    assert!(
        davit.contains("--skip-nodes-with-local-storage=false") && !davit.contains("system-pods")
    );
    assert!(davit.contains("--expendable-pods-priority-cutoff=-1000000"));
    assert!(davit.contains("--autoscaler-release=1."));
    assert!(!autoscaler.contains("max-drain-parallelism"));
    assert!(autoscaler.contains("recheck-timeout=30s"), "{autoscaler}");

    let [davit, autoscaler] = args("{name: a, maxSize: 31}");
    assert!(!davit.contains("skip-nodes") && !autoscaler.contains("recheck-timeout"));
}

#[test]
#[ignore = "needs helm"]
fn every_render_is_the_same() {
    for values in ["", crate::helm::ALONE, crate::helm::EVERYTHING] {
        assert_eq!(Release::render(values).0, Release::render(values).0);
    }
}

#[test]
#[ignore = "needs helm"]
fn on_the_nodes_network_davit_has_no_grpc_port() {
    const SOCKET: &str = "unix:///run/davit/grpc.sock";
    let release = Release::render("hostNetwork: true");

    let args = crate::helm::strings(&release.container("davit")["args"]);
    assert!(args.contains(&&*format!("--listen={SOCKET}")));
    assert_eq!(
        yaml(release.file("davit-autoscaler", "cloud-config.yaml"))["address"],
        SOCKET
    );
    for name in ["davit", "cluster-autoscaler"] {
        let mounts = release.container(name)["volumeMounts"].to_string();
        assert!(mounts.contains("/run/davit"), "{name}");
    }
}
