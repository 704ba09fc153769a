//! From Kubernetes' objects to the model's answers about one drain.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::CSINode;
use kube::ResourceExt;
use serde_json::{Value, from_value, json};

use crate::fleet::{Change, ClusterView, Kind, Node};
use crate::kubernetes::stream::Watched;
use crate::scheduling::{self, DrainRules, ObjectName};

const HOSTNAME: &str = "kubernetes.io/hostname";

fn merged(mut base: Value, changes: &Value) -> Value {
    let keys = base.as_object_mut().unwrap();
    keys.extend(changes.as_object().unwrap().clone());
    base
}

/// A replica on the Node `old`.
fn pod(name: &str, metadata: Value, spec: Value) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "1", "controller": true});
    let base = json!({"name": name, "namespace": "shop", "labels": {"app": "web"}, "ownerReferences": [owner]});
    json!({
        "metadata": merged(base, &metadata),
        "spec": merged(json!({"nodeName": "old", "containers": []}), &spec),
    })
}

fn requesting(resource: &str, amount: &str) -> Value {
    json!({"containers": [{"name": "c", "resources": {"requests": {resource: amount}}}]})
}

fn node(name: &str) -> Value {
    let labels = json!({HOSTNAME: name, "zone": "x"});
    let allocatable = json!({"cpu": "2", "pods": "3", "ephemeral-storage": "40Gi"});
    json!({"metadata": {"name": name, "labels": labels}, "status": {"allocatable": allocatable}})
}

struct Cluster(ClusterView);

impl Cluster {
    fn with(pods: &[Value]) -> Self {
        let mut cluster = Self(ClusterView::default());
        cluster.put::<core::Node>(Kind::Nodes, node("old"));
        for pod in pods {
            cluster.put::<core::Pod>(Kind::Pods, pod.clone());
        }
        cluster
    }

    fn put<K: Watched>(&mut self, kind: Kind, object: Value) {
        let object: K = from_value(object).unwrap();
        let name = ObjectName::new(object.namespace().unwrap_or_default(), object.name_any());
        let change = Change::Put(name, object.into_record());
        self.0.apply(kind, change, Default::default());
    }

    fn put_budget(&mut self, name: &str, allowed: u32) {
        let counts = json!({"disruptionsAllowed": allowed, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1});
        let spec = json!({"selector": {"matchLabels": {name: "yes"}}});
        let budget = json!({"metadata": {"name": name, "namespace": "shop"}, "spec": spec, "status": counts});
        self.put::<PodDisruptionBudget>(Kind::PodDisruptionBudgets, budget);
    }

    fn put_volume(&mut self, claim: &str, zone: &str) {
        let term =
            json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]});
        let spec = json!({
            "csi": {"driver": "disks", "volumeHandle": claim},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        });
        let volume = json!({"metadata": {"name": claim}, "spec": spec});
        self.put::<core::PersistentVolume>(Kind::PersistentVolumes, volume);

        let bound = json!({"pv.kubernetes.io/bind-completed": "yes"});
        let metadata = json!({"name": claim, "namespace": "shop", "annotations": bound});
        let claim = json!({"metadata": metadata, "spec": {"volumeName": claim}});
        self.put::<core::PersistentVolumeClaim>(Kind::PersistentVolumeClaims, claim);
    }

    fn objection(&self, rules: DrainRules) -> Option<String> {
        let cluster = self.0.model();
        let now = "2027-01-01T12:00:00Z".parse().unwrap();
        let mut pods = rules.evicted_from(cluster, "old");
        let objection = pods.find_map(|pod| rules.objection_to(pod, cluster, now));
        objection.map(|objection| objection.to_string())
    }

    /// Why the pods of `old` would not all run on a new Node like it.
    fn misfit(&self) -> Option<String> {
        let cluster = self.0.model();
        let new: Arc<scheduling::Node> =
            Node::from(from_value::<core::Node>(node("new")).unwrap()).spec;
        let packing = DrainRules::default().drain(cluster, &[&cluster.nodes["old"]]);
        packing
            .onto(&new, &[])
            .err()
            .map(|stranded| stranded.misfit.to_string())
    }
}

#[track_caller]
fn assert_says(answer: Option<String>, expected: Option<&str>, case: &dyn std::fmt::Debug) {
    let agrees = match (&answer, expected) {
        (Some(answer), Some(words)) => answer.contains(words),
        (answer, words) => answer.is_none() && words.is_none(),
    };
    assert!(agrees, "{answer:?} is not {expected:?} for {case:?}");
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"annotations": {format!("cluster-autoscaler.kubernetes.io/{key}"): value}})
}

#[test]
fn a_pod_blocks_its_node_where_the_autoscaler_or_the_api_server_would_not_evict_it() {
    let volume = |medium| json!({"volumes": [{"name": "v", "emptyDir": {"medium": medium}}]});
    let system = |created| json!({"namespace": "kube-system", "creationTimestamp": created});
    let bare = || json!({"ownerReferences": []});
    let none = || json!({});

    for (metadata, spec, expected) in [
        (none(), none(), None),
        (bare(), none(), Some("has no controller")),
        (
            annotated("safe-to-evict", "false"),
            none(),
            Some("not safe to evict"),
        ),
        (
            annotated("safe-to-evict", "on-completion"),
            none(),
            Some("until it completes"),
        ),
        (bare(), json!({"priority": -11}), None),
        (bare(), json!({"priority": -10}), Some("has no controller")),
        (none(), volume(""), Some("local storage")),
        (none(), volume("Memory"), None),
        (annotated("safe-to-evict", "true"), volume(""), None),
        (
            annotated("safe-to-evict-local-volumes", "u,v"),
            volume(""),
            None,
        ),
        (annotated("daemonset-pod", "true"), volume(""), None),
        (
            json!({"deletionTimestamp": "2027-01-01T11:00:00Z"}),
            volume(""),
            None,
        ),
        (
            json!({"labels": {"tight": "yes"}}),
            none(),
            Some("PodDisruptionBudget tight, which allows no disruptions"),
        ),
        (
            json!({"labels": {"tight": "yes"}, "namespace": "elsewhere"}),
            none(),
            None,
        ),
        (json!({"labels": {"loose": "yes"}}), none(), None),
        (
            json!({"labels": {"loose": "yes", "other": "yes"}}),
            none(),
            Some("more than one"),
        ),
        (
            system("2027-01-01T11:30:00Z"),
            none(),
            Some("has no PodDisruptionBudget"),
        ),
        (system("2027-01-01T10:30:00Z"), none(), None),
    ] {
        let pod = pod("p", metadata, spec);
        let mut cluster = Cluster::with(std::slice::from_ref(&pod));
        for (name, allowed) in [("tight", 0), ("loose", 1), ("other", 1)] {
            cluster.put_budget(name, allowed);
        }
        assert_says(cluster.objection(DrainRules::default()), expected, &pod);
    }
}

#[test]
fn an_old_system_pod_with_an_empty_dir_is_evicted_from_1_33() {
    let metadata = json!({"namespace": "kube-system", "creationTimestamp": "2026-12-01T00:00:00Z"});
    let spec = json!({"volumes": [{"name": "tmp", "emptyDir": {}}]});
    let cluster = Cluster::with(&[pod("metrics-server", metadata, spec)]);

    for (release, skips, expected) in [
        (32, true, Some("has no PodDisruptionBudget")),
        (33, true, None),
        (33, false, Some("local storage")),
    ] {
        let rules = DrainRules {
            minor_release: Some(release),
            skip_system_pods: skips,
            ..DrainRules::default()
        };
        assert_says(cluster.objection(rules), expected, &rules);
    }
}

#[test]
fn each_constraint_of_a_single_pod_is_named() {
    let by_name =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["old"]}]});
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [by_name]}});
    let container = |cpu: &str, policy: Option<&str>| json!({"name": "i", "restartPolicy": policy, "resources": {"requests": {"cpu": cpu}}});
    let with_sidecar = json!({
        "initContainers": [container("100m", Some("Always")), container("2", None)],
        "containers": [container("500m", None)],
    });

    for (spec, expected) in [
        (requesting("cpu", "2"), None),
        (requesting("cpu", "2001m"), Some("2001m of cpu")),
        (with_sidecar, Some("2100m of cpu")),
        (
            requesting("ephemeral-storage", "100Gi"),
            Some("100Gi of ephemeral-storage"),
        ),
        (json!({"nodeSelector": {"zone": "x"}}), None),
        (json!({"nodeSelector": {HOSTNAME: "old"}}), Some(HOSTNAME)),
        (
            json!({"affinity": {"nodeAffinity": required}}),
            Some("metadata.name"),
        ),
        (
            json!({"schedulerName": "volcano"}),
            Some("the scheduler volcano"),
        ),
        (
            json!({"resourceClaims": [{"name": "gpu"}]}),
            Some("a resource claim"),
        ),
    ] {
        let pod = pod("p", json!({}), spec);
        assert_says(
            Cluster::with(std::slice::from_ref(&pod)).misfit(),
            expected,
            &pod,
        );
    }
}

#[test]
fn a_pod_that_is_being_shrunk_in_place_counts_at_its_old_size() {
    let mut pod = pod("p", json!({}), requesting("cpu", "1"));
    let status = json!({"name": "c", "image": "", "imageID": "", "ready": true, "restartCount": 0, "resources": {"requests": {"cpu": "3"}}});
    pod["status"] = json!({"containerStatuses": [status]});
    assert_says(Cluster::with(&[pod]).misfit(), Some("3 of cpu"), &"resize");
}

#[test]
fn a_new_node_gets_the_daemon_sets_that_select_it_and_the_static_pods() {
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true});
    let daemon = |name: &str, host: &str, zone: &str| {
        let pin =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [host]}]});
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pin]}}});
        let placement =
            json!({"nodeName": host, "affinity": affinity, "nodeSelector": {"zone": zone}});
        pod(
            name,
            json!({"ownerReferences": [owner]}),
            merged(requesting("cpu", "500m"), &placement),
        )
    };
    let mirror = json!({"annotations": {"kubernetes.io/config.mirror": "1"}});
    let app = |cpu| pod("app", json!({}), requesting("cpu", cpu));

    for (pods, expected) in [
        (
            vec![
                app("1500m"),
                daemon("a", "old", "x"),
                daemon("b", "other", "x"),
            ],
            None,
        ),
        (
            vec![app("1600m"), daemon("b", "other", "x")],
            Some("only 1500m"),
        ),
        (vec![app("2"), daemon("b", "other", "y")], None),
        (
            vec![app("2"), pod("proxy", mirror, requesting("cpu", "50m"))],
            Some("only 1950m"),
        ),
    ] {
        assert_says(Cluster::with(&pods).misfit(), expected, &pods);
    }
}

#[test]
fn pods_that_move_together_constrain_each_other() {
    let selector = json!({"matchLabels": {"app": "web"}});
    let term = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOSTNAME, "labelSelector": selector}]});
    let spread = |policy: &str| {
        let constraint = json!({
            "maxSkew": 1,
            "topologyKey": HOSTNAME,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": selector,
            "nodeTaintsPolicy": policy,
        });
        json!({"topologySpreadConstraints": [constraint]})
    };
    let port =
        json!({"containers": [{"name": "c", "ports": [{"containerPort": 1, "hostPort": 80}]}]});

    for (count, spec, expected) in [
        (3, requesting("cpu", "1m"), None),
        (4, requesting("cpu", "1m"), Some("1 of pods")),
        (2, port, Some("host port 80")),
        (2, json!({"affinity": {"podAffinity": term}}), None),
        (1, json!({"affinity": {"podAntiAffinity": term}}), None),
        (
            2,
            json!({"affinity": {"podAntiAffinity": term}}),
            Some("anti-affinity"),
        ),
        (1, spread("Ignore"), None),
        (2, spread("Ignore"), Some("nodeTaintsPolicy: Honor")),
        (2, spread("Honor"), None),
    ] {
        let pods = Vec::from_iter(
            (0..count).map(|index| pod(&index.to_string(), json!({}), spec.clone())),
        );
        assert_says(Cluster::with(&pods).misfit(), expected, &(count, spec));
    }
}

#[test]
fn volumes_have_to_be_bound_in_reach_and_within_the_limit() {
    let claim = |name: &str| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
    let ephemeral = json!({"name": "scratch", "ephemeral": {}});

    for (volumes, expected) in [
        (vec![claim("near")], None),
        (vec![claim("far")], Some("PersistentVolume far")),
        (vec![claim("missing")], Some("shop/missing")),
        (vec![ephemeral.clone()], None),
        (
            vec![claim("near"), ephemeral],
            Some("limit of 1 volumes of disks"),
        ),
    ] {
        let mut cluster = Cluster::with(&[pod("p", json!({}), json!({"volumes": volumes}))]);
        for (claim, zone) in [("near", "x"), ("far", "y"), ("p-scratch", "x")] {
            cluster.put_volume(claim, zone);
        }
        let driver = json!({"name": "disks", "nodeID": "1", "allocatable": {"count": 1}});
        let limits = json!({"metadata": {"name": "old"}, "spec": {"drivers": [driver]}});
        cluster.put::<CSINode>(Kind::CsiNodes, limits);
        assert_says(cluster.misfit(), expected, &volumes);
    }
}
