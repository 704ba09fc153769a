//! User data for Talos: the cluster's own worker.yaml, with the group's node laid over it.

mod inherited;
mod worker;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fingerprint::Fingerprint;
use super::{Subject, mask, node};
use crate::model::{Group, Inherited, NodeIp, NodeSpec, Offer, Text};
use crate::settings::{Place, Texts};
use worker::Worker;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TalosFile {
    /// The worker.yaml that the cluster's other workers were made from. Required.
    worker_file: Option<String>,
    /// The address that the node advertises: `private`, or the CIDR that it is in, or a list with
    /// one of each family. Default: what that file says, or else the lowest address, which is often
    /// the public one.
    #[serde(rename = "nodeIP")]
    node_ip: Texts,
}

pub struct Talos {
    worker: Worker,
    pub(super) node_ip: Vec<NodeIp>,
}

pub fn read(file: &TalosFile, group: &Group, group_at: &Place<'_>) -> Option<Talos> {
    let at = group_at.key("talos");
    node::check_labels(&group.node, "talos", group_at);
    let node_ip = node::read_node_ip(&file.node_ip, &at.key("nodeIP"));

    let at = at.key("workerFile");
    let Some(path) = &file.worker_file else {
        at.missing("missing; name the worker.yaml that `talosctl gen config` wrote");
        return None;
    };
    let text = at.read_text(path)?;

    match Worker::parse(&text) {
        Ok(worker) => Some(Talos { worker, node_ip }),
        Err(error) => {
            at.error(format!("{path}: {error}"));
            None
        }
    }
}

impl Talos {
    pub(super) fn inherited(&self) -> Inherited {
        inherited::of(&self.worker)
    }

    pub(super) fn render(&self, subject: &Subject<'_>) -> String {
        let mut worker = self.worker.clone();
        worker.set_hostname(subject.name);

        if !self.node_ip.is_empty() {
            let ranges = self.node_ip.iter().flat_map(|choice| choice.ranges());
            worker
                .node_ip_mut()
                .insert("validSubnets".to_owned(), ranges.collect());
        }

        let mut labels = node::Labels::new();
        if !worker.has_controller_manager() {
            labels = node::cloud_labels(subject.offer);
        }
        labels.extend(node::kubelet_labels(subject));
        for (key, value) in labels {
            worker.labels_mut().insert(key, value.into());
        }

        set_kubelet(&mut worker, &subject.group.node);
        worker.to_yaml()
    }

    pub(super) fn preview(&self, subject: &Subject<'_>) -> String {
        mask::secrets(&self.render(subject))
    }

    pub(super) fn fingerprint(&self, group: &Group, offer: &Offer) -> Text {
        let mut fingerprint = Fingerprint::new();
        for document in self.worker.documents() {
            let mut document = document.clone();
            document.sort_all_objects();
            fingerprint.add_content("talos", document.to_string().as_bytes());
        }
        fingerprint.add("nodeIP", &self.node_ip);
        fingerprint.add_node(group, offer);
        fingerprint.finish()
    }
}

/// Writes the settings that the group has, merged with the file's. The others stay untouched.
fn set_kubelet(worker: &mut Worker, spec: &NodeSpec) {
    let own = &spec.kubelet;
    let merged = spec.effective_kubelet();

    let taints = spec.initial_taints();
    if !taints.is_empty() {
        let taints = taints.iter().map(node::taint_json).collect();
        worker.set_kubelet("registerWithTaints", "register-with-taints", taints);
    }

    if let Some(count) = own.max_pods {
        worker.set_kubelet("maxPods", "max-pods", count.into());
    }

    if !own.kube_reserved.is_empty() {
        let reserved = json!(node::as_text(&merged.kube_reserved));
        worker.set_kubelet("kubeReserved", "kube-reserved", reserved);
    }
    if !own.system_reserved.is_empty() {
        let reserved = json!(node::as_text(&merged.system_reserved));
        worker.set_kubelet("systemReserved", "system-reserved", reserved);
    }
    if !own.eviction_hard.is_empty() {
        let thresholds = json!(node::as_text(&merged.eviction_hard));
        worker.set_kubelet("evictionHard", "eviction-hard", thresholds);
    }

    if let Some(directory) = own.volume_plugin_dir.as_deref() {
        worker.set_kubelet("volumePluginDir", "volume-plugin-dir", directory.into());
    }
}
