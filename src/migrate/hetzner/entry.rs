//! Translates one group's entry under `nodeConfigs` in the JSON cluster config.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use ipnet::IpNet;
use itertools::{Itertools, chain};
use serde_json::{Value, json};
use strum::VariantNames;

use super::cluster_config::{ClusterConfig, Images, NodeConfig, Taint};
use super::{Common, GROUP_LABEL, NETWORK, Spec};
use crate::migrate::Warnings;
use crate::migrate::draft::Section;
use crate::model::Effect;
use crate::model::names::{check_label_key, check_label_value};

pub(super) struct Entry<'a> {
    pub spec: &'a Spec<'a>,
    pub common: &'a Common,
    pub config: &'a ClusterConfig,
    /// The variable that the cluster config came from.
    pub origin: &'a str,
    pub node_config: &'a NodeConfig,
}

impl Entry<'_> {
    pub fn apply(&self, group: &mut Section, warnings: &mut Warnings) -> Result<()> {
        self.apply_image(group, warnings)?;
        self.apply_subnet(group, warnings)?;
        self.apply_labels(group, warnings);
        self.apply_server_labels(group, warnings);

        let node_config = self.node_config;
        let taints = read_taints(&node_config.taints, &self.place("taints"), warnings);
        if !taints.is_empty() {
            group.set("taints", taints, &self.place("taints"));
        }

        if !node_config.placement_group.is_empty() {
            let place = self.place("placementGroup");
            group.set(
                "hetzner.placementGroup",
                &*node_config.placement_group,
                &place,
            );
        }

        if node_config.firewalls.iter().any(|name| !name.is_empty()) {
            let names = chain([&self.common.firewall], &node_config.firewalls).cloned();
            let firewalls: Vec<_> = names.filter(|name| !name.is_empty()).unique().collect();
            group.set("hetzner.firewalls", firewalls, &self.place("firewalls"));
        }

        group.set(
            "userData",
            &*node_config.cloud_init,
            &self.place("cloudInit"),
        );
        Ok(())
    }

    fn apply_image(&self, group: &mut Section, warnings: &mut Warnings) -> Result<()> {
        let (Images { amd64, arm64 }, place) = match &self.node_config.images {
            Some(images) => (images, self.place("imagesForArch")),
            None => (&self.config.images, self.top_place("imagesForArch")),
        };
        let mut images = BTreeMap::from([("amd64", amd64), ("arm64", arm64)]);
        images.retain(|_, image| !image.is_empty());

        // Only the cloud knows a type's architecture, but a guess from its name will do for a message.
        let machine_type = &self.spec.machine_type;
        let is_arm = machine_type.starts_with("cax");
        let arch = if is_arm { "arm64" } else { "amd64" };
        let problem = format!(
            "there is no {arch} image for {machine_type} (the in-tree provider would boot the \
             project's newest snapshot, whatever it holds)"
        );
        if images.is_empty() {
            bail!("{place}: {problem}; name an image");
        }
        if !images.contains_key(arch) {
            let message = format!("{problem}; name one, or the group cannot grow");
            warnings.add(&place, message);
        }

        let image = if amd64 == arm64 {
            json!(amd64)
        } else {
            json!(images)
        };
        group.set("image", image, &place);
        Ok(())
    }

    fn apply_subnet(&self, group: &mut Section, warnings: &mut Warnings) -> Result<()> {
        let (range, place) = match self.node_config.subnet.as_str() {
            "" => (
                &*self.config.default_subnet,
                self.top_place("defaultSubnetIPRange"),
            ),
            range => (range, self.place("subnetIPRange")),
        };

        if range.is_empty() {
            return Ok(());
        }
        if self.common.network.is_empty() {
            warnings.add(&place, format!("ignored, because {NETWORK} is not set"));
            return Ok(());
        }

        let Ok(subnet) = range.parse::<IpNet>() else {
            bail!("{place}: write a range such as 10.0.1.0/24");
        };
        group.set("hetzner.subnet", subnet.trunc().to_string(), &place);
        Ok(())
    }

    fn apply_labels(&self, group: &mut Section, warnings: &mut Warnings) {
        let place = self.place("labels");
        let mut labels = json!({GROUP_LABEL: self.spec.name});
        for (key, value) in &self.node_config.labels {
            match check_label_key(key).and_then(|()| check_label_value(value)) {
                Ok(()) => labels[key] = json!(value),
                Err(problem) => warnings.add(&place, left_out("label", key, &problem)),
            }
        }
        group.set("labels", labels, &place);
    }

    fn apply_server_labels(&self, group: &mut Section, warnings: &mut Warnings) {
        let place = self.place("serverLabels");
        let mut labels = self.node_config.server_labels.clone();

        if let Some(value) = labels.remove(GROUP_LABEL)
            && value != self.spec.name
        {
            let message =
                format!("{GROUP_LABEL} is ignored, because it is always the group's name");
            warnings.add(&place, message);
        }
        if !labels.is_empty() {
            group.set("hetzner.serverLabels", json!(labels), &place);
        }
    }

    /// Names a path in the cluster config for a message.
    fn top_place(&self, path: &str) -> String {
        format!("{}: {path}", self.origin)
    }

    /// Names a key of this entry for a message.
    fn place(&self, key: &str) -> String {
        self.top_place(&format!("nodeConfigs.{}.{key}", self.spec.name))
    }
}

fn read_taints(taints: &[Taint], place: &str, warnings: &mut Warnings) -> Vec<Value> {
    let effects = Effect::VARIANTS;
    let mut kept: Vec<Value> = Vec::new();
    for Taint { key, value, effect } in taints {
        let is_same = |other: &Value| other["key"] == *key && other["effect"] == *effect;
        let problem = if !effects.contains(&effect.as_str()) {
            Some(format!("the effect must be one of {}", effects.join(", ")))
        } else if kept.iter().any(is_same) {
            Some("an earlier one has the same key and effect".to_owned())
        } else {
            check_label_key(key).and(check_label_value(value)).err()
        };

        match problem {
            Some(problem) => warnings.add(place, left_out("taint", key, &problem)),
            None if value.is_empty() => kept.push(json!({"key": key, "effect": effect})),
            None => kept.push(json!({"key": key, "value": value, "effect": effect})),
        }
    }
    kept
}

fn left_out(what: &str, key: &str, problem: &str) -> String {
    format!("the {what} {key:?} is left out, because no Node can have it: {problem}")
}
