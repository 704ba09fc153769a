//! The meaning of one group's part of the JSON.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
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
    pub origin: &'a str,
    pub own: &'a NodeConfig,
}

impl Entry<'_> {
    pub fn apply(&self, group: &mut Section, warnings: &mut Warnings) -> Result<()> {
        let own = self.own;
        self.apply_image(group, warnings)?;
        self.apply_subnet(group, warnings)?;
        self.apply_labels(group, warnings);

        let taints = read_taints(&own.taints, &self.place("taints"), warnings);
        if !taints.is_empty() {
            group.set("taints", taints, &self.place("taints"));
        }
        if !own.placement_group.is_empty() {
            let place = self.place("placementGroup");
            group.set("hetzner.placementGroup", &*own.placement_group, &place);
        }
        if own.firewalls.iter().any(|name| !name.is_empty()) {
            let names = chain([&self.common.firewall], &own.firewalls).cloned();
            let firewalls: Vec<_> = names.filter(|name| !name.is_empty()).unique().collect();
            group.set("hetzner.firewalls", firewalls, &self.place("firewalls"));
        }
        group.set("userData", &*own.cloud_init, &self.place("cloudInit"));
        Ok(())
    }

    fn apply_image(&self, group: &mut Section, warnings: &mut Warnings) -> Result<()> {
        let (Images { amd64, arm64 }, place) = match &self.own.images {
            Some(images) => (images, self.place("imagesForArch")),
            None => (&self.config.images, self.top_place("imagesForArch")),
        };
        let mut images = BTreeMap::from([("amd64", amd64), ("arm64", arm64)]);
        images.retain(|_, image| !image.is_empty());
        // Only the cloud knows a type's architecture, but the names are enough for a message.
        let machine_type = &self.spec.machine_type;
        let is_arm = machine_type.starts_with("cax");
        let arch = if is_arm { "arm64" } else { "amd64" };
        let lack = format!(
            "there is no {arch} image for {machine_type}, where the in-tree provider boots the \
             project's newest snapshot, whatever it holds"
        );
        if images.is_empty() {
            bail!("{place}: {lack}; name an image");
        } else if !images.contains_key(arch) {
            let message = format!("{lack}; name one, or the group cannot grow");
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
        let (range, place) = match self.own.subnet.as_str() {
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
            warnings.add(&place, format!("ignored, as {NETWORK} is not set"));
            return Ok(());
        }
        let subnet: IpNet =
            (range.parse()).map_err(|_| anyhow!("{place}: write a range such as 10.0.1.0/24"))?;
        group.set("hetzner.subnet", subnet.trunc().to_string(), &place);
        Ok(())
    }

    fn apply_labels(&self, group: &mut Section, warnings: &mut Warnings) {
        let (name, place) = (self.spec.name, self.place("labels"));
        let mut labels = json!({GROUP_LABEL: name});
        for (key, value) in &self.own.labels {
            match check_label_key(key).and_then(|()| check_label_value(value)) {
                Ok(()) => labels[key] = json!(value),
                Err(problem) => warnings.add(&place, left_out("label", key, &problem)),
            }
        }
        group.set("labels", labels, &place);

        let place = self.place("serverLabels");
        let mut labels = self.own.server_labels.clone();
        if labels.remove(GROUP_LABEL).is_some_and(|own| own != name) {
            let message = format!("{GROUP_LABEL} is ignored, as it is always the group's name");
            warnings.add(&place, message);
        }
        if !labels.is_empty() {
            group.set("hetzner.serverLabels", json!(labels), &place);
        }
    }

    fn top_place(&self, path: &str) -> String {
        format!("{}: {path}", self.origin)
    }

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
    format!("the {what} {key:?} is left out, as no real node can have it: {problem}")
}
