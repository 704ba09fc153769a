//! Parses the in-tree Hetzner provider's JSON cluster config in the way that Go does: keys match in
//! any case, null counts as absent, and unknown keys are ignored.
//!
//! No message quotes a value, because user data holds secrets.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use serde_json::Value;

use crate::migrate::Warnings;
use crate::model::nearest;
use crate::settings::decode_text;

#[derive(Default)]
pub struct ClusterConfig {
    pub images: Images,
    pub default_subnet: String,
    pub node_configs: BTreeMap<String, NodeConfig>,
}

#[derive(Clone, Default)]
pub struct Images {
    pub amd64: String,
    pub arm64: String,
}

#[derive(Default)]
pub struct NodeConfig {
    pub cloud_init: String,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub server_labels: BTreeMap<String, String>,
    /// If present, these replace the common images for both architectures.
    pub images: Option<Images>,
    pub subnet: String,
    pub placement_group: String,
    pub firewalls: Vec<String>,
}

pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// `origin` is the variable that the bytes came from.
pub fn parse(bytes: &[u8], origin: &str, warnings: &mut Warnings) -> Result<ClusterConfig> {
    let text = decode_text(bytes).map_err(|problem| anyhow!("{origin}: {problem}"))?;
    let value: Value = serde_json::from_str(&text).map_err(|error| {
        anyhow!("{origin}: this is not valid JSON ({error}); check the quotes, commas and brackets")
    })?;

    let root = Field {
        value: &value,
        origin,
        path: String::new(),
    };
    let keys = ["imagesForArch", "defaultSubnetIPRange", "nodeConfigs"];
    let [images, default_subnet, node_configs] = root.fields(keys, warnings)?;

    let mut config = ClusterConfig {
        images: read_images(&images, warnings)?.unwrap_or_default(),
        default_subnet: default_subnet.trimmed_text()?,
        node_configs: BTreeMap::new(),
    };
    for (name, field) in node_configs.entries()? {
        if !field.value.is_null() {
            let node_config = read_node_config(&field, warnings)?;
            config.node_configs.insert(name.to_owned(), node_config);
        }
    }
    Ok(config)
}

fn read_images(field: &Field<'_>, warnings: &mut Warnings) -> Result<Option<Images>> {
    if field.value.is_null() {
        return Ok(None);
    }

    let [amd64, arm64] = field.fields(["amd64", "arm64"], warnings)?;
    Ok(Some(Images {
        amd64: amd64.trimmed_text()?,
        arm64: arm64.trimmed_text()?,
    }))
}

fn read_node_config(field: &Field<'_>, warnings: &mut Warnings) -> Result<NodeConfig> {
    let keys = [
        "cloudInit",
        "labels",
        "taints",
        "serverLabels",
        "imagesForArch",
        "subnetIPRange",
        "placementGroup",
        "firewalls",
    ];
    let [
        cloud_init,
        labels,
        taints,
        server_labels,
        images,
        subnet,
        placement_group,
        firewalls,
    ] = field.fields(keys, warnings)?;

    let taints = read_taints(&taints, warnings)?;
    Ok(NodeConfig {
        cloud_init: cloud_init.text()?,
        labels: labels.text_map()?,
        taints,
        server_labels: server_labels.text_map()?,
        images: read_images(&images, warnings)?,
        subnet: subnet.trimmed_text()?,
        placement_group: placement_group.trimmed_text()?,
        firewalls: firewalls.trimmed_texts()?,
    })
}

fn read_taints(field: &Field<'_>, warnings: &mut Warnings) -> Result<Vec<Taint>> {
    let mut taints = Vec::new();
    for item in field.items()? {
        let [key, value, effect] = item.fields(["key", "value", "effect"], warnings)?;
        taints.push(Taint {
            key: key.text()?,
            value: value.text()?,
            effect: effect.text()?,
        });
    }
    Ok(taints)
}

/// A JSON value that knows where it is, for messages.
struct Field<'a> {
    value: &'a Value,
    origin: &'a str,
    path: String,
}

impl<'a> Field<'a> {
    /// Returns the value of each of `keys`, in their order, with null for a key that is absent.
    fn fields<const N: usize>(
        &self,
        keys: [&str; N],
        warnings: &mut Warnings,
    ) -> Result<[Self; N]> {
        let mut fields = keys.map(|key| self.child(&format!(".{key}"), &Value::Null));

        for (key, field) in self.entries()? {
            if field.value.is_null() {
                continue;
            }

            let mut slots = keys.iter().zip(&mut fields);
            let Some((_, slot)) = slots.find(|(known, _)| known.eq_ignore_ascii_case(key)) else {
                let message = format!("unknown key, so it is ignored; {}", nearest(key, keys));
                warnings.add(&field.place(), message);
                continue;
            };

            if !slot.value.is_null() {
                warnings.add(&slot.place(), "ignored, because the key comes again later");
            }
            *slot = field;
        }
        Ok(fields)
    }

    fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        let entry = |(key, value): (&'a String, _)| (&**key, self.child(&format!(".{key}"), value));
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(entries) => Ok(entries.iter().map(entry).collect()),
            _ => Err(self.expected("an object")),
        }
    }

    fn items(&self) -> Result<Vec<Self>> {
        let item = |(index, value)| self.child(&format!("[{index}]"), value);
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items.iter().enumerate().map(item).collect()),
            _ => Err(self.expected("a list")),
        }
    }

    fn text_map(&self) -> Result<BTreeMap<String, String>> {
        let entry = |(key, field): (&str, Self)| Ok((key.to_owned(), field.text()?));
        self.entries()?.into_iter().map(entry).collect()
    }

    /// Also accepts a whole number or a boolean, each of which has only one spelling. A fraction is
    /// rejected, because parsing has already turned `1.10` into `1.1`.
    fn text(&self) -> Result<String> {
        match self.value {
            Value::Null => Ok(String::new()),
            Value::String(text) => Ok(text.clone()),
            plain if plain.is_boolean() || plain.is_u64() => Ok(plain.to_string()),
            _ => Err(self.expected("text in quotes")),
        }
    }

    fn trimmed_texts(&self) -> Result<Vec<String>> {
        self.items()?.iter().map(Self::trimmed_text).collect()
    }

    fn trimmed_text(&self) -> Result<String> {
        Ok(self.text()?.trim().to_owned())
    }

    fn child(&self, step: &str, value: &'a Value) -> Self {
        Self {
            value,
            origin: self.origin,
            path: format!("{}{step}", self.path),
        }
    }

    fn place(&self) -> String {
        match self.path.strip_prefix('.') {
            Some(path) => format!("{}: {path}", self.origin),
            None => self.origin.to_owned(),
        }
    }

    fn expected(&self, what: &str) -> anyhow::Error {
        anyhow!("{}: write {what}", self.place().escape_debug())
    }
}
