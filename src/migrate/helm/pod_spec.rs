//! Carries the fields of the old Deployment over, and names each one that is not.

use std::path::Path;

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::{Builder, push};
use crate::migrate::flags::Flags;
use crate::migrate::hetzner::CLUSTER_CONFIG_FILE;
use crate::migrate::manifest::{Workload, at, entries, items, text, to_json};
use crate::migrate::parse_bool;
use crate::migrate::translate::Environment;
use crate::settings::tree::Node;

const CHART_FOLDERS: [&str; 3] = ["/etc/davit", "/etc/davit-tls", "/etc/autoscaler"];
const CHART_VOLUMES: [&str; 3] = ["davit-config", "davit-tls", "davit-autoscaler"];
/// Of the pod's spec. The chart has values of the same names.
const COPIED: &str = "nodeSelector tolerations hostNetwork priorityClassName imagePullSecrets \
    dnsPolicy dnsConfig hostAliases";
/// What the API server fills in, and so nobody has chosen.
const API_DEFAULTS: [(&str, &str); 8] = [
    ("progressDeadlineSeconds", "600"),
    ("revisionHistoryLimit", "10"),
    ("restartPolicy", "Always"),
    ("schedulerName", "default-scheduler"),
    ("terminationGracePeriodSeconds", "30"),
    ("terminationMessagePath", "/dev/termination-log"),
    ("terminationMessagePolicy", "File"),
    ("imagePullPolicy", "IfNotPresent"),
];
/// Labels and annotations with which tools mark their own objects.
const TOOL_MARKS: [&str; 5] = [
    "app.kubernetes.io/",
    "checksum/",
    "helm.sh/",
    "kubectl.kubernetes.io/",
    "pod-template-hash",
];

impl Builder<'_> {
    /// Adds the volume of a mount, and returns the mount.
    pub(super) fn volume(&mut self, mount: &Node) -> Option<Value> {
        let (name, path) = text(mount, "name").zip(text(mount, "mountPath"))?;
        let mut volumes = items(self.pod.workload.pod, "volumes").iter();
        let volume = volumes.find(|it| text(it, "name") == Some(name));
        let is_taken = CHART_FOLDERS
            .iter()
            .any(|it| Path::new(it) == Path::new(path));
        let Some(volume) = volume.filter(|_| !is_taken) else {
            let message = format!(
                "{path:?} is not carried over, as it has no volume or the chart uses that folder; mount it elsewhere"
            );
            self.warnings.add("volumeMounts", message);
            return None;
        };
        let (mut volume, mut mount) = (to_json("volumes", volume), to_json("volumeMounts", mount));
        if CHART_VOLUMES.contains(&name) {
            volume["name"] = format!("old-{name}").into();
            mount["name"] = volume["name"].clone();
        }
        push(&mut self.values["extraVolumes"], volume);
        Some(mount)
    }

    pub(super) fn mount(&mut self, mount: &Node) {
        let Some(carried) = self.volume(mount) else {
            return;
        };
        // davit now makes the calls to the cloud, so it must trust the same authorities.
        if text(mount, "mountPath").is_some_and(|it| Path::new(it).starts_with("/etc/ssl")) {
            push(&mut self.values["extraVolumeMounts"], carried.clone());
        }
        push(&mut self.values["autoscaler"]["extraVolumeMounts"], carried);
    }

    /// A file such as a kubeconfig can name any other, so all stay but those that the config replaces.
    pub(super) fn mounts(&mut self, flags: &Flags) {
        let pod = self.pod;
        let json_file = pod
            .variable(CLUSTER_CONFIG_FILE)
            .ok()
            .filter(|it| !it.is_empty());
        let files = [flags.last("cloud-config"), json_file.as_deref()]
            .into_iter()
            .flatten();
        let replaced = files.filter_map(|it| pod.mounted(it).ok()).collect_vec();
        let mounts = items(pod.workload.container, "volumeMounts");
        for mount in mounts {
            if !replaced.iter().any(|it| std::ptr::eq(it.mount, mount)) {
                self.mount(mount);
            }
        }
        let mut unused = names(pod.workload.pod, "volumes");
        unused.retain(|name| mounts.iter().all(|it| text(it, "name") != Some(name)));
        self.report("volumes", unused, "the autoscaler does not mount them");
    }

    pub(super) fn pod_spec(&mut self, flags: &Flags) {
        let Workload {
            deployment,
            pod,
            container,
        } = self.pod.workload;
        // The old Deployment may have been scaled to zero for the move.
        if let Some(replicas) = copy(deployment, "spec.replicas").filter(|n| n.as_u64() > Some(1)) {
            match flags.last("leader-elect").and_then(parse_bool) {
                Some(false) => self
                    .warnings
                    .add("replicas", "1, as there is no leader election"),
                _ => self.values["replicas"] = replicas,
            }
        }
        // Kubernetes' default is not the chart's.
        self.values["dnsPolicy"] = "ClusterFirst".into();
        for key in COPIED.split(' ') {
            if let Some(value) = copy(pod, key) {
                self.values[key] = value;
            }
        }
        self.placement();
        self.marks();
        if let Some(resources) = copy(container, "resources") {
            self.values["autoscaler"]["resources"] = resources;
        }
        if let Some(image) = text(container, "image") {
            let message = format!(
                "the chart runs the upstream release for your cluster's version in place of \
                 {image:?}; set `autoscaler.image` to keep another"
            );
            self.warnings.add("image", message);
        }
        self.name_the_rest();
    }

    fn placement(&mut self) {
        let pod = self.pod.workload.pod;
        for kind in ["nodeAffinity", "podAffinity"] {
            if let Some(rules) = copy(pod, &format!("affinity.{kind}")) {
                self.values["affinity"][kind] = rules;
            }
        }
        if copy(pod, "nodeSelector")
            .or(copy(pod, "affinity.nodeAffinity"))
            .is_none()
        {
            self.values["pinToControlPlane"] = false.into();
        }
        // Their selectors name the old pods, and the chart fills in its own.
        for constraint in items(pod, "topologySpreadConstraints") {
            if let Value::Object(mut constraint) = to_json("", constraint) {
                constraint.shift_remove("labelSelector");
                push(
                    &mut self.values["topologySpreadConstraints"],
                    constraint.into(),
                );
            }
        }
    }

    /// With the selector's labels, the old Deployment and its Services would claim the new pods.
    fn marks(&mut self) {
        let deployment = self.pod.workload.deployment;
        let selector = entries(deployment, "spec.selector.matchLabels");
        for (field, value) in [("labels", "podLabels"), ("annotations", "podAnnotations")] {
            let path = format!("spec.template.metadata.{field}");
            let (mut kept, mut dropped) = (Map::new(), Vec::new());
            for (key, node) in entries(deployment, &path) {
                if selector.iter().any(|it| it.0 == *key)
                    || TOOL_MARKS.iter().any(|it| key.starts_with(it))
                {
                    dropped.push(key.as_str());
                } else {
                    kept.insert(key.clone(), node.text().unwrap_or_default().into());
                }
            }
            if !kept.is_empty() {
                self.values[value] = kept.into();
            }
            self.report(
                &path,
                dropped,
                "they mark the old pods; adjust what selects by them",
            );
        }
    }

    fn name_the_rest(&mut self) {
        let Workload {
            deployment,
            pod,
            container,
        } = self.pod.workload;
        let of_pod = format!("{COPIED} affinity containers topologySpreadConstraints volumes");
        let of_container = "name image command args env envFrom resources volumeMounts";
        for (origin, node, carried) in [
            ("metadata.labels", at(deployment, "metadata.labels"), ""),
            (
                "metadata.annotations",
                at(deployment, "metadata.annotations"),
                "",
            ),
            ("spec", at(deployment, "spec"), "replicas selector template"),
            ("spec.template.spec", Some(pod), &of_pod),
            ("affinity", at(pod, "affinity"), "nodeAffinity podAffinity"),
            ("the container", Some(container), of_container),
        ] {
            let is_chosen = |(key, child): &&(String, Node)| {
                !carried.split(' ').contains(&&**key)
                    && !is_empty(&to_json(key, child))
                    && !API_DEFAULTS.contains(&(key, child.text().unwrap_or_default()))
            };
            let rest = node.map_or(&[][..], Node::entries).iter().filter(is_chosen);
            let why = "the chart has its own; its values can change most";
            self.report(origin, rest.map(|(key, _)| key.as_str()).collect(), why);
        }
        let mut others = names(pod, "containers");
        others.retain(|name| Some(*name) != text(container, "name"));
        self.report(
            "containers",
            others,
            "they may hold secrets; add them to `extraContainers`",
        );
    }

    fn report(&mut self, origin: &str, names: Vec<&str>, why: &str) {
        if !names.is_empty() {
            let names = names.iter().map(|it| it.escape_debug()).join(", ");
            self.warnings
                .add(origin, format!("not carried over: {names} ({why})"));
        }
    }
}

fn names<'a>(node: &'a Node, list: &str) -> Vec<&'a str> {
    items(node, list)
        .iter()
        .filter_map(|it| text(it, "name"))
        .collect()
}

fn copy(node: &Node, path: &str) -> Option<Value> {
    let key = path.rsplit('.').next().unwrap_or(path);
    Some(to_json(key, at(node, path)?)).filter(|value| !is_empty(value))
}

fn is_empty(value: &Value) -> bool {
    [json!({}), json!([]), json!(""), Value::Null].contains(value)
}
