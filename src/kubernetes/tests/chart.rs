//! Some rules stand both in the Helm chart and in davit: RBAC permissions, names and defaults. These
//! tests render the chart and compare it with what davit does.

use std::collections::BTreeSet;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use strum::VariantArray;

use super::*;
use crate::config::file::KubernetesFile;
use crate::fleet::Kind;
use crate::kubernetes::api::Token;
use crate::kubernetes::credentials::CONFIG_VOLUME;
use crate::kubernetes::manifests::{POD_NAME, POD_NAMESPACE, POD_UID, token_secret};
use crate::kubernetes::operator::{POD_SELECTOR, as_replica};
use crate::kubernetes::stream::Watched;
use crate::kubernetes::{PRIORITIES_CONFIG_MAP, StatusMap};
use crate::model::{Controls, Distribution};
use crate::scheduling::DrainRules;
use crate::status::FleetReport;

const NAMESPACE: &str = "scaling";

/// The objects that the chart renders.
struct Release(Vec<Value>);

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn strings(list: &Value) -> Vec<&str> {
    items(list).map(|item| item.as_str().unwrap()).collect()
}

impl Release {
    fn render(config: &Value, mut values: Value) -> Self {
        values["config"] = config.to_string().into();
        values["credentials"] = json!({"existingSecret": "cloud"});

        let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/davit");
        let mut helm = Command::new("helm");
        helm.args(["template", "davit", chart, "--values=-"]);
        helm.args(["--kube-version=1.34.1", "--namespace", NAMESPACE]);

        let manifests = support::run_with_input(&mut helm, &values.to_string()).success();
        Self(serde_saphyr::from_multiple(&manifests).unwrap())
    }

    fn with_one_group(values: Value) -> Self {
        let mut config = config_file("prod", &[], &[group("a", json!({}))]);
        config["kubernetes"] = json!({});
        Self::render(&config, values)
    }

    fn first(&self, kind: &str) -> &Value {
        self.0.iter().find(|object| object["kind"] == kind).unwrap()
    }

    fn pod(&self) -> &Value {
        &self.first("Deployment")["spec"]["template"]
    }

    fn container(&self, name: &str) -> &Value {
        let mut containers = items(&self.pod()["spec"]["containers"]);
        containers
            .find(|container| container["name"] == name)
            .unwrap()
    }

    fn flag(&self, container: &str, name: &str) -> Option<&str> {
        let prefix = format!("--{name}=");
        let args = strings(&self.container(container)["args"]);
        args.into_iter().find_map(|arg| arg.strip_prefix(&prefix))
    }
}

/// What the chart grants to davit alone, each as `<namespace or *> <verb> <resource>[/<name>]`.
fn grants(config: &Value) -> BTreeSet<String> {
    let release = Release::render(config, json!({"autoscaler": {"enabled": false}}));

    let mut grants = BTreeSet::new();
    for role in &release.0 {
        let scope = role["metadata"]["namespace"].as_str().unwrap_or("*");
        for rule in items(&role["rules"]) {
            let names = strings(&rule["resourceNames"]);
            let verbs = strings(&rule["verbs"]);
            let resources = strings(&rule["resources"]);

            for (verb, resource) in itertools::iproduct!(verbs, resources) {
                if names.is_empty() {
                    grants.insert(format!("{scope} {verb} {resource}"));
                }
                for name in &names {
                    grants.insert(format!("{scope} {verb} {resource}/{name}"));
                }
            }
        }
    }
    grants
}

/// The grants that a call to the fake cluster would need on a real one.
fn grants_needed_for(call: &str) -> Vec<String> {
    let priorities = format!("configmaps/{PRIORITIES_CONFIG_MAP}");
    let controls = format!("configmaps/{}", Controls::CONFIG_MAP);

    let (scope, verbs, resource) = match call {
        // Everyone may read the version, and each watch is covered by its listing below.
        "version" | "watch" => return Vec::new(),
        "node" => ("*", "list", "nodes"),
        "set_replacement_state" => ("*", "list patch", "nodes"),
        "set_drift_labels" | "label_node" => ("*", "patch", "nodes"),
        "delete_node" => ("*", "delete", "nodes"),
        "restart_deployment" => ("*", "get patch", "deployments"),
        "cluster_info" => ("kube-public", "get", "configmaps/cluster-info"),
        "root_ca" => ("kube-public", "get", "configmaps/kube-root-ca.crt"),
        "create_token" => ("kube-system", "create", "secrets"),
        "delete_token" => ("kube-system", "delete", "secrets"),
        "post_event" => (NAMESPACE, "create", "events"),
        "priorities" => (NAMESPACE, "get", priorities.as_str()),
        "set_priorities" => (NAMESPACE, "patch", priorities.as_str()),
        "configmaps" => (NAMESPACE, "list watch", controls.as_str()),
        kind => ("*", "list watch", kind),
    };

    let verbs = verbs.split(' ');
    verbs
        .map(|verb| format!("{scope} {verb} {resource}"))
        .collect()
}

/// A config with one group, in which only `features` and the group's `changes` need the cluster.
fn config_with_only(features: &[&str], changes: &Value) -> Value {
    let mut keys = json!({"protectLocalVolumes": false});
    for (key, value) in changes.as_object().unwrap() {
        keys[key] = value.clone();
    }

    let mut config = config_file("prod", features, &[group("a", keys)]);
    config["kubernetes"]["readTaints"] = features.contains(&"readTaints").into();
    config
}

/// Machines join, fail to join, are deleted and are to be replaced. Returns the calls to the cluster.
async fn calls_in_a_busy_life(config: &Value) -> BTreeSet<&'static str> {
    let mut rig = Rig::start(parse(config)).await;
    rig.cluster.world().root_ca = Some(tokens::authority().0);

    // With two locations, the last member is a fallback, whose Nodes get a label.
    let member = rig.engine.advertise_groups().pop().unwrap().id;
    let machines = rig.boot(&member, 3).await;
    rig.join(&machines[0], "3Gi");
    rig.join(&machines[1], "3Gi");
    rig.run(30).await;

    rig.delete(&member, node_ref(&machines[1]));
    rig.delete(&member, unregistered(&machines[2]));
    rig.run(120).await;

    let node = node_ref(&machines[0]);
    rig.cluster
        .world()
        .put_node(&node.name, &node.provider_id)
        .is_requested = true;
    rig.run(120).await;

    rig.cluster.world().calls.iter().copied().collect()
}

#[tokio::test(start_paused = true)]
#[ignore = "needs helm"]
async fn the_chart_grants_every_call_of_a_feature_and_no_needless_watch() {
    let join = json!({
        "distribution": "k3s",
        "endpoint": "10.0.1.2",
        "release": "v1.34.1+k3s1",
        "perMachineToken": true,
    });
    let role_label = json!({"labels": {"node-role.kubernetes.io/worker": ""}});
    let cheapest = json!({"location": ["fsn1", "nbg1"], "strategy": "cheapest"});
    let requirements = json!({"machineType": null, "requirements": {"include": ["cpx22"]}});

    // Each case ends with a call that shows that its feature was exercised.
    let cases: [(&[&str], Value, &str); 14] = [
        (&["readTaints"], json!({}), "node"),
        (&["learnCapacity"], json!({}), "nodes"),
        (&["learnVersion"], json!({}), "version"),
        (&["deleteNodes"], json!({}), "delete_node"),
        (&["events"], json!({}), "post_event"),
        (&["countPods"], json!({}), "pods"),
        (&["controls"], json!({}), "poddisruptionbudgets"),
        (
            &["labelDrift"],
            json!({"location": ["fsn1", "nbg1"]}),
            "set_drift_labels",
        ),
        (
            &[],
            json!({"protectLocalVolumes": null}),
            "persistentvolumes",
        ),
        (&[], role_label, "label_node"),
        (&[], cheapest, "pods"),
        (&[], json!({"replace": {}}), "poddisruptionbudgets"),
        (&[], requirements, "set_priorities"),
        (&[], json!({"userData": null, "join": join}), "create_token"),
    ];

    for (features, changes, typical_call) in cases {
        let config = config_with_only(features, &changes);
        let granted = grants(&config);
        let is_granted = |call| {
            grants_needed_for(call)
                .iter()
                .all(|grant| granted.contains(grant))
        };

        let calls = calls_in_a_busy_life(&config).await;

        assert!(
            calls.contains(typical_call),
            "no {typical_call} with {config}"
        );
        for call in &calls {
            assert!(is_granted(*call), "{call} is not granted with {config}");
        }

        // The chart grants list and watch on Nodes together, even where davit only lists them.
        for kind in Kind::VARIANTS.iter().filter(|kind| **kind != Kind::Nodes) {
            let kind = kind.name();
            assert_eq!(
                is_granted(kind),
                calls.contains(kind),
                "{kind} with {config}"
            );
        }
    }
}

#[test]
#[ignore = "needs helm"]
fn the_chart_knows_which_features_are_on_by_default() {
    let KubernetesFile {
        read_taints,
        learn_capacity,
        learn_version,
        label_drift,
        delete_nodes,
        events,
        count_pods,
        controls,
    } = KubernetesFile::default();

    for (feature, default) in [
        ("readTaints", read_taints),
        ("learnCapacity", learn_capacity),
        ("learnVersion", learn_version),
        ("labelDrift", label_drift),
        ("deleteNodes", delete_nodes),
        ("events", events),
        ("countPods", count_pods),
        ("controls", controls),
    ] {
        let mut explicit = config_with_only(&[], &json!({}));
        explicit["kubernetes"][feature] = default.into();

        let mut omitted = explicit.clone();
        omitted["kubernetes"]
            .as_object_mut()
            .unwrap()
            .remove(feature);

        assert_eq!(grants(&omitted), grants(&explicit), "{feature}");
    }
}

#[test]
#[ignore = "needs helm"]
fn davit_finds_what_it_looks_for_in_the_charts_pod() {
    let release = Release::with_one_group(json!({}));
    let template = release.pod();

    let mut pod: Pod = serde_json::from_value(template.clone()).unwrap();
    pod.metadata.namespace = Some(NAMESPACE.to_owned());
    assert!(as_replica(&pod).is_some());

    let (label, value) = POD_SELECTOR.split_once('=').unwrap();
    assert_eq!(template["metadata"]["labels"][label], value);

    let mut volumes = items(&template["spec"]["volumes"]);
    assert!(volumes.any(|volume| volume["name"] == CONFIG_VOLUME));

    for name in [POD_NAME, POD_NAMESPACE, POD_UID] {
        let mut variables = items(&release.container("davit")["env"]);
        assert!(variables.any(|variable| variable["name"] == name), "{name}");
    }

    let StatusMap { namespace, name } = StatusMap::default_in(Some(NAMESPACE));
    assert_eq!(
        release.flag("davit", "autoscaler-status").unwrap(),
        format!("{namespace}/{name}")
    );
}

#[test]
fn the_controls_are_selected_by_the_name_that_the_chart_grants() {
    let selector = format!("metadata.name={}", Controls::CONFIG_MAP);
    assert_eq!(<ConfigMap as Watched>::FIELDS, selector);
}

#[test]
#[ignore = "needs helm"]
fn the_admission_policy_describes_the_tokens_of_every_distribution() {
    let config = config_with_only(&[], &json!({"join": {"perMachineToken": true}}));
    let release = Release::render(&config, json!({}));
    let policy = release.first("ValidatingAdmissionPolicy").to_string();

    for distribution in Distribution::ALL {
        let secret = token_secret(&Token {
            id: "abcdef".to_owned(),
            secret: "0123456789abcdef".into(),
            distribution,
            expires: Timestamp::UNIX_EPOCH,
            machine: "a-1".to_owned(),
        });
        let data = secret.string_data.unwrap();

        assert!(policy.contains(&format!("type == '{}'", secret.type_.unwrap())));
        for (key, value) in secret.metadata.labels.unwrap() {
            assert!(policy.contains(&format!("[?'{key}'].orValue('') == '{value}'")));
        }
        assert!(data.contains_key("expiration"));
        assert!(policy.contains(&BASE64_STANDARD.encode(&data["auth-extra-groups"])));
    }
}

#[test]
#[ignore = "needs helm"]
fn the_chart_tells_davit_of_each_drain_rule_that_differs_from_its_default() {
    let rules = DrainRules::default();

    for (flag, default) in [
        ("skip-nodes-with-local-storage", rules.skip_local_storage),
        ("skip-nodes-with-system-pods", rules.skip_system_pods),
        (
            "skip-nodes-with-custom-controller-pods",
            rules.skip_custom_controllers,
        ),
    ] {
        let changed = (!default).to_string();

        let release =
            Release::with_one_group(json!({"autoscaler": {"extraArgs": {flag: changed}}}));

        assert_eq!(release.flag("davit", flag), Some(changed.as_str()));
    }
}

#[test]
#[ignore = "needs helm"]
fn headroom_has_the_lowest_priority_that_davit_still_counts() {
    let placeholders = json!({"replicas": 1, "requests": {"cpu": 1}, "nodeSelector": {"a": "b"}});

    let release = Release::with_one_group(json!({"headroom": {"groups": {"a": placeholders}}}));

    let cutoff = DrainRules::default().priority_cutoff;
    assert_eq!(release.first("PriorityClass")["value"], cutoff);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs helm"]
async fn the_autoscaler_retries_a_sold_out_member_when_davit_does() {
    let release = Release::with_one_group(json!({}));
    let backoff = |bound: &str| {
        let flag = format!("{bound}-node-group-backoff-duration");
        let text = release.flag("cluster-autoscaler", &flag).unwrap();
        text.parse::<SignedDuration>()
            .unwrap()
            .as_secs()
            .unsigned_abs()
    };
    assert_eq!(backoff("initial"), backoff("max"));

    let mut rig = Rig::start(config(&[], &[group("a", json!({}))])).await;
    let is_unavailable = |rig: &Rig| {
        FleetReport::of(&rig.engine).groups[0].members[0]
            .closed
            .is_some()
    };
    rig.cloud.set_sold_out("cpx22", "fsn1", true);
    rig.order("a", 1).await;

    rig.run(backoff("max") - 10).await;
    assert!(is_unavailable(&rig));

    rig.run(20).await;
    assert!(!is_unavailable(&rig));
}
