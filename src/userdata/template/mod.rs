//! User data from the user's own template.

mod engine;
mod filters;
mod tags;

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::fingerprint::Fingerprint;
use super::{RenderError, Subject, mask, node};
use crate::model::{Group, Offer, Text};
pub use engine::EngineError;

pub struct Template {
    pub(super) source: String,
    pub(super) secrets: BTreeMap<String, SecretString>,
}

impl Template {
    pub(super) fn render(&self, subject: &Subject<'_>) -> Result<String, RenderError> {
        let summary = match self.run(subject, ExposeSecret::expose_secret) {
            Ok(text) => return Ok(text),
            Err(error) => error.summary,
        };

        // The engine's details may quote a value, so they are taken from a run without the secrets.
        match self.run(subject, |_| mask::HIDDEN) {
            Err(error) if error.summary == summary => Err(RenderError::Template(error)),
            _ => Err(RenderError::TemplateWithSecrets { summary }),
        }
    }

    pub(super) fn preview(&self, subject: &Subject<'_>) -> Result<String, RenderError> {
        match self.run(subject, |_| mask::HIDDEN) {
            Ok(text) => Ok(mask::secrets(&text)),
            Err(error) => Err(RenderError::TemplatePreview(error)),
        }
    }

    pub(super) fn fingerprint(&self, group: &Group, offer: &Offer) -> Text {
        let mut fingerprint = Fingerprint::new();
        fingerprint.add_content("template", self.source.as_bytes());
        fingerprint.add("secret", self.secrets.keys());
        fingerprint.add("providerID", [&group.provider_id]);
        fingerprint.add("kubernetesVersion", &group.kubernetes_version);
        fingerprint.add_node(group, offer);
        fingerprint.finish()
    }

    fn run(
        &self,
        subject: &Subject<'_>,
        reveal: fn(&SecretString) -> &str,
    ) -> Result<String, EngineError> {
        let secrets = self
            .secrets
            .iter()
            .map(|(name, secret)| (name.as_str(), reveal(secret)))
            .collect();
        engine::render(&self.source, &values(subject, &secrets))
    }
}

/// The values that a template can use. Users' templates depend on these names, so they must not
/// change.
fn values(subject: &Subject<'_>, secrets: &BTreeMap<&str, &str>) -> Value {
    let Subject { group, offer, .. } = subject;
    let spec = &group.node;
    let kubelet = spec.effective_kubelet();
    let arch = offer
        .shape
        .as_ref()
        .map(|shape| shape.arch)
        .unwrap_or_default();
    let taints: Vec<Value> = spec.initial_taints().iter().map(node::taint_json).collect();

    json!({
        "name": subject.name,
        "group": group.name,
        "machineType": offer.machine_type.name,
        "location": offer.location.name,
        "arch": arch.name(),
        "kubernetesVersion": group.kubernetes_version,
        "providerID": node::provider_id(subject),
        "labels": node::own_labels(subject),
        "cloudLabels": node::cloud_labels(offer),
        "taints": taints,
        "resources": node::as_text(&spec.resources),
        "kubelet": {
            "maxPods": kubelet.pod_limit(),
            "kubeReserved": node::as_text(&kubelet.kube_reserved),
            "systemReserved": node::as_text(&kubelet.system_reserved),
            "evictionHard": node::as_text(&kubelet.eviction_hard),
            "volumePluginDir": kubelet.volume_plugin_dir,
        },
        "kubeletFlags": kubelet_flags(subject),
        "secrets": secrets,
    })
}

fn kubelet_flags(subject: &Subject<'_>) -> Vec<String> {
    let spec = &subject.group.node;
    let labels = node::kubelet_labels(subject);
    let plugin_dir = spec.kubelet.volume_plugin_dir.clone().unwrap_or_default();

    let mut flags = vec![
        ("hostname-override", subject.name.to_owned()),
        ("node-labels", node::pairs(&labels, '=').join(",")),
        ("register-with-taints", node::taints(spec).join(",")),
        ("volume-plugin-dir", plugin_dir),
    ];
    flags.retain(|(_, value)| !value.is_empty());
    flags.extend(node::resource_flags(spec));

    flags
        .iter()
        .map(|(name, value)| format!("--{name}={value}"))
        .collect()
}
