//! User data from the user's own template.

mod engine;
mod filters;
mod tags;

use std::collections::BTreeMap;
use std::fmt::Display;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::fingerprint::Fingerprint;
use super::{Subject, mask, node};
use crate::model::{Group, Offer, Taint, Text};

pub struct Template {
    pub(super) source: String,
    pub(super) secrets: BTreeMap<String, SecretString>,
}

impl Template {
    pub(super) fn render(&self, subject: &Subject<'_>) -> Result<String, String> {
        let failure = match self.run(subject, ExposeSecret::expose_secret) {
            Ok(text) => return Ok(text),
            Err(failure) => failure,
        };
        // The engine's words may quote a value, so they come from a run that had no secrets.
        Err(match self.run(subject, |_| mask::HIDDEN) {
            Err(same) if same.summary == failure.summary => same.to_string(),
            _ => failure.summary + "; check what it does with the secrets",
        })
    }

    pub(super) fn preview(&self, subject: &Subject<'_>) -> Result<String, String> {
        match self.run(subject, |_| mask::HIDDEN) {
            Ok(text) => Ok(mask::secrets(&text)),
            Err(failure) => Err(format!("with its secrets hidden, {failure}")),
        }
    }

    pub(super) fn fingerprint(&self, group: &Group, offer: &Offer) -> Text {
        let mut print = Fingerprint::new();
        print.add_content("template", self.source.as_bytes());
        print.add("secret", self.secrets.keys());
        print.add("providerID", [&group.provider_id]);
        print.add("kubernetesVersion", &group.kubernetes_version);
        print.add_node(group, offer);
        print.finish()
    }

    fn run(
        &self,
        subject: &Subject<'_>,
        reveal: fn(&SecretString) -> &str,
    ) -> Result<String, engine::Failure> {
        let secrets = self.secrets.iter();
        let secrets = secrets.map(|(name, secret)| (name.as_str(), reveal(secret)));
        engine::render(&self.source, &values(subject, &secrets.collect()))
    }
}

/// The names that templates use. They are a promise.
fn values(subject: &Subject<'_>, secrets: &BTreeMap<&str, &str>) -> Value {
    let Subject { group, offer, .. } = subject;
    let spec = &group.node;
    let kubelet = spec.effective_kubelet();
    let taint = |t: &Taint| json!({"key": t.key, "value": t.value, "effect": t.effect.name()});
    json!({
        "name": subject.name,
        "group": group.name,
        "machineType": offer.machine_type.name,
        "location": offer.location.name,
        "arch": offer.shape.as_ref().map(|shape| shape.arch).unwrap_or_default().name(),
        "kubernetesVersion": group.kubernetes_version,
        "providerID": node::provider_id(subject),
        "labels": node::own_labels(subject),
        "cloudLabels": node::cloud_labels(offer),
        "taints": spec.initial_taints().iter().map(taint).collect::<Vec<_>>(),
        "resources": as_text(&spec.resources),
        "kubelet": {
            "maxPods": kubelet.pod_limit(),
            "kubeReserved": as_text(&kubelet.kube_reserved),
            "systemReserved": as_text(&kubelet.system_reserved),
            "evictionHard": as_text(&kubelet.eviction_hard),
            "volumePluginDir": kubelet.volume_plugin_dir,
        },
        "kubeletFlags": kubelet_flags(subject),
        "secrets": secrets,
    })
}

fn as_text(map: &BTreeMap<String, impl Display>) -> BTreeMap<&String, String> {
    map.iter()
        .map(|(key, value)| (key, value.to_string()))
        .collect()
}

fn kubelet_flags(subject: &Subject<'_>) -> Vec<String> {
    let spec = &subject.group.node;
    let labels = node::kubelet_labels(subject);
    let mut flags = vec![
        ("hostname-override", subject.name.to_owned()),
        ("node-labels", node::pairs(&labels, '=').join(",")),
        ("register-with-taints", node::taints(spec).join(",")),
        (
            "volume-plugin-dir",
            spec.kubelet.volume_plugin_dir.clone().unwrap_or_default(),
        ),
    ];
    flags.retain(|(_, value)| !value.is_empty());
    flags.extend(node::resource_flags(spec));
    flags
        .iter()
        .map(|(name, value)| format!("--{name}={value}"))
        .collect()
}
