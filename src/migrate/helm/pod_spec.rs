//! Carries the fields of the old Deployment over to the chart's values, and names each one that is
//! not carried over.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Map, Value};

use super::{Builder, push};
use crate::migrate::flags::Flags;

/// The fields of the pod's spec for which the chart has a value of the same name.
const COPIED_FIELDS: [&str; 8] = [
    "nodeSelector",
    "tolerations",
    "hostNetwork",
    "priorityClassName",
    "imagePullSecrets",
    "dnsPolicy",
    "dnsConfig",
    "hostAliases",
];
/// The other fields of the pod's spec that the import deals with.
const TRANSLATED_FIELDS: [&str; 4] = [
    "affinity",
    "containers",
    "topologySpreadConstraints",
    "volumes",
];
const COPIED_AFFINITIES: [&str; 2] = ["nodeAffinity", "podAffinity"];
const CONTAINER_FIELDS: [&str; 8] = [
    "name",
    "image",
    "command",
    "args",
    "env",
    "envFrom",
    "resources",
    "volumeMounts",
];

/// The API server fills these in, so nobody has chosen them and their loss needs no warning.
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
/// The prefixes of the labels and annotations that tools put on the objects that they manage.
const TOOL_PREFIXES: [&str; 5] = [
    "app.kubernetes.io/",
    "checksum/",
    "helm.sh/",
    "kubectl.kubernetes.io/",
    "pod-template-hash",
];

impl Builder<'_> {
    pub(super) fn carry_pod_spec(&mut self, flags: &Flags) {
        let workload = self.pod.workload;
        self.carry_replicas(flags);

        // The chart's default differs from that of Kubernetes, which the old pod had.
        self.values["dnsPolicy"] = "ClusterFirst".into();
        for field in COPIED_FIELDS {
            if let Some(value) = copy(&workload.written.pod[field]) {
                self.values[field] = value;
            }
        }
        self.carry_placement();

        if let Some(metadata) = &workload.spec.template.metadata {
            self.carry_pod_metadata("labels", metadata.labels.as_ref(), "podLabels");
            self.carry_pod_metadata(
                "annotations",
                metadata.annotations.as_ref(),
                "podAnnotations",
            );
        }

        if let Some(resources) = copy(&workload.written.container["resources"]) {
            self.values["autoscaler"]["resources"] = resources;
        }
        if let Some(image) = &workload.container.image {
            let message = format!(
                "the chart runs the upstream release for your cluster's version in place of \
                 {image:?}; set `autoscaler.image` to keep another"
            );
            self.warnings.add("image", message);
        }

        self.warn_of_other_fields();
        self.warn_of_other_containers();
    }

    fn carry_replicas(&mut self, flags: &Flags) {
        // Zero is not carried over, since the old Deployment may have been scaled down for the move.
        let Some(replicas @ 2..) = self.pod.workload.spec.replicas else {
            return;
        };

        if flags.boolean("leader-elect") == Some(false) {
            self.warnings
                .add("replicas", "reduced to 1, because leader election is off");
        } else {
            self.values["replicas"] = replicas.into();
        }
    }

    fn carry_placement(&mut self) {
        let pod = self.pod.workload.written.pod;
        for kind in COPIED_AFFINITIES {
            if let Some(rules) = copy(&pod["affinity"][kind]) {
                self.values["affinity"][kind] = rules;
            }
        }

        if is_empty(&pod["nodeSelector"]) && is_empty(&pod["affinity"]["nodeAffinity"]) {
            self.values["pinToControlPlane"] = false.into();
        }

        let constraints = pod["topologySpreadConstraints"].as_array();
        for constraint in constraints
            .into_iter()
            .flatten()
            .filter_map(Value::as_object)
        {
            // The selector matches the old pods, and the chart fills in one for its own.
            let mut constraint = constraint.clone();
            constraint.shift_remove("labelSelector");
            push(
                &mut self.values["topologySpreadConstraints"],
                constraint.into(),
            );
        }
    }

    /// Carries the pod's labels or annotations over to `chart_value`. The selector's labels are left
    /// out, because the old Deployment and its Services would otherwise claim the new pods.
    fn carry_pod_metadata(
        &mut self,
        field: &str,
        entries: Option<&BTreeMap<String, String>>,
        chart_value: &str,
    ) {
        let selector = self.pod.workload.spec.selector.match_labels.as_ref();

        let mut kept = Map::new();
        let mut dropped = Vec::new();
        for (key, value) in entries.into_iter().flatten() {
            let is_selected = selector.is_some_and(|labels| labels.contains_key(key));
            let is_from_tool = TOOL_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
            if is_selected || is_from_tool {
                dropped.push(key.as_str());
            } else {
                kept.insert(key.clone(), value.as_str().into());
            }
        }

        if !kept.is_empty() {
            self.values[chart_value] = kept.into();
        }
        self.warn_not_carried(
            &format!("spec.template.metadata.{field}"),
            &dropped,
            "they identify the old pods; update anything that selects pods by them",
        );
    }

    fn warn_of_other_fields(&mut self) {
        let written = self.pod.workload.written;
        let metadata = &written.deployment["metadata"];
        let pod_fields = [&COPIED_FIELDS[..], &TRANSLATED_FIELDS].concat();

        let parts: [(&str, &Value, &[&str]); _] = [
            ("metadata.labels", &metadata["labels"], &[]),
            ("metadata.annotations", &metadata["annotations"], &[]),
            (
                "spec",
                &written.deployment["spec"],
                &["replicas", "selector", "template"],
            ),
            ("spec.template.spec", written.pod, &pod_fields),
            ("affinity", &written.pod["affinity"], &COPIED_AFFINITIES),
            ("the container", written.container, &CONTAINER_FIELDS),
        ];
        for (origin, part, carried) in parts {
            let mut lost = Vec::new();
            for (field, value) in part.as_object().into_iter().flatten() {
                let field = field.as_str();
                if !carried.contains(&field) && !is_empty(value) && !is_api_default(field, value) {
                    lost.push(field);
                }
            }

            let why = "the chart sets its own, and has values to change most of them";
            self.warn_not_carried(origin, &lost, why);
        }
    }

    fn warn_of_other_containers(&mut self) {
        let workload = self.pod.workload;
        let containers = workload.pod.containers.iter();
        let others: Vec<&str> = containers
            .map(|container| container.name.as_str())
            .filter(|name| !name.is_empty() && *name != workload.container.name)
            .collect();

        let why = "they may hold secrets; add them to `extraContainers`";
        self.warn_not_carried("containers", &others, why);
    }

    pub(super) fn warn_not_carried(&mut self, origin: &str, names: &[&str], why: &str) {
        if names.is_empty() {
            return;
        }

        let names = names.iter().map(|name| name.escape_debug()).join(", ");
        self.warnings
            .add(origin, format!("not carried over: {names} ({why})"));
    }
}

/// A copy of the value, unless it is absent or empty.
fn copy(value: &Value) -> Option<Value> {
    if is_empty(value) {
        None
    } else {
        Some(value.clone())
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

fn is_api_default(field: &str, value: &Value) -> bool {
    let text = match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    API_DEFAULTS.contains(&(field, &text))
}
