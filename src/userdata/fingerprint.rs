//! Fingerprints of user data. Machines carry them in a label, so they are a stored format.
//!
//! The hash covers what the user configured, and not the text that davit generates from it. An
//! absent setting adds nothing, so a new config key leaves the fingerprints of existing configs
//! unchanged.

use std::borrow::Cow;
use std::fmt::Display;

use ring::digest::{self, Context, Digest, SHA256};

use super::{mask, node};
use crate::model::{Group, Kubelet, NodeSpec, Offer, Text};

const FINGERPRINT_BYTES: usize = 8;

pub struct Fingerprint(Context);

impl Fingerprint {
    pub fn new() -> Self {
        Self(Context::new(&SHA256))
    }

    /// Adds each value. An empty list or `None` adds nothing.
    pub fn add(&mut self, setting: &str, values: impl IntoIterator<Item = impl Display>) {
        for value in values {
            self.add_bytes(setting, value.to_string().as_bytes());
        }
    }

    /// Adds the user's own text or data, without any join token in it.
    pub fn add_content(&mut self, setting: &str, content: &[u8]) {
        self.add_bytes(setting, &without_tokens(content));
    }

    fn add_bytes(&mut self, setting: &str, value: &[u8]) {
        for part in [setting.as_bytes(), value] {
            self.0.update(&(part.len() as u64).to_be_bytes());
            self.0.update(part);
        }
    }

    /// Adds the settings that reach the node. Estimates such as the overheads do not.
    pub fn add_node(&mut self, group: &Group, offer: &Offer) {
        let spec = &group.node;
        self.add("label", node::pairs(&spec.labels, '='));
        self.add("taint", &spec.taints);
        self.add("startupTaint", &spec.startup_taints);
        self.add("resource", node::pairs(&spec.resources, '='));
        self.add("gpu", spec.gpu.as_ref().map(|gpu| &gpu.model));
        if spec.gpu_label != NodeSpec::default().gpu_label && node::gpu(spec, offer).is_some() {
            self.add("gpuLabel", [&spec.gpu_label]);
        }

        let kubelet = &spec.kubelet;
        let defaults = Kubelet::default_eviction_hard();
        let mut thresholds = kubelet.eviction_hard.clone();
        thresholds.retain(|signal, threshold| defaults.get(signal) != Some(threshold));
        self.add("evictionHard", node::pairs(&thresholds, '='));
        self.add("kubeReserved", node::pairs(&kubelet.kube_reserved, '='));
        self.add("systemReserved", node::pairs(&kubelet.system_reserved, '='));
        self.add("volumePluginDir", &kubelet.volume_plugin_dir);
        if kubelet.pod_limit() != Kubelet::DEFAULT_MAX_PODS {
            self.add("maxPods", kubelet.max_pods);
        }
    }

    pub fn finish(self) -> Text {
        shorten(self.0.finish())
    }
}

pub fn of_plain(bytes: &[u8]) -> Text {
    shorten(digest::digest(&SHA256, &without_tokens(bytes)))
}

fn without_tokens(bytes: &[u8]) -> Cow<'_, [u8]> {
    match std::str::from_utf8(bytes).map(mask::tokens) {
        Ok(Cow::Owned(text)) => text.into_bytes().into(),
        _ => bytes.into(),
    }
}

fn shorten(digest: Digest) -> Text {
    hex::encode(&digest.as_ref()[..FINGERPRINT_BYTES]).into()
}
