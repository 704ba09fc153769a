//! The Hetzner provider's JSON, read as Go reads it: keys in any case, null as absent, and unknown
//! keys dropped. No message quotes a value, as user data holds secrets.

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
    /// Replaces the common images as a whole.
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

/// `origin` is the variable that gave the bytes.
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
        default_subnet: default_subnet.name()?,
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
    let [amd64, arm64] = field.fields(["amd64", "arm64"], warnings)?;
    let images = Images {
        amd64: amd64.name()?,
        arm64: arm64.name()?,
    };
    Ok((!field.value.is_null()).then_some(images))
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
    let read_taint = |item: &Field<'_>| {
        let [key, value, effect] = item.fields(["key", "value", "effect"], warnings)?;
        Ok(Taint {
            key: key.text()?,
            value: value.text()?,
            effect: effect.text()?,
        })
    };
    let taints = (taints.items()?.iter().map(read_taint)).collect::<Result<_>>()?;
    Ok(NodeConfig {
        cloud_init: cloud_init.text()?,
        labels: labels.texts()?,
        taints,
        server_labels: server_labels.texts()?,
        images: read_images(&images, warnings)?,
        subnet: subnet.name()?,
        placement_group: placement_group.name()?,
        firewalls: (firewalls.items()?.iter().map(Field::name)).collect::<Result<_>>()?,
    })
}

struct Field<'a> {
    value: &'a Value,
    origin: &'a str,
    path: String,
}

impl<'a> Field<'a> {
    /// The values of `keys`, in their order. One that is absent is null.
    fn fields<const N: usize>(
        &self,
        keys: [&str; N],
        warnings: &mut Warnings,
    ) -> Result<[Self; N]> {
        let mut fields = keys.map(|key| self.child(&format!(".{key}"), &Value::Null));
        let entries = self.entries()?.into_iter();
        for (key, field) in entries.filter(|(_, field)| !field.value.is_null()) {
            let mut slots = keys.iter().zip(&mut fields);
            let Some((_, slot)) = slots.find(|(known, _)| known.eq_ignore_ascii_case(key)) else {
                let message = format!("unknown key, so it is ignored; {}", nearest(key, keys));
                warnings.add(&field.place(), message);
                continue;
            };
            if !slot.value.is_null() {
                warnings.add(&slot.place(), "ignored, as the key comes again later");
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

    fn texts(&self) -> Result<BTreeMap<String, String>> {
        let entry = |(key, field): (&str, Self)| Ok((key.to_owned(), field.text()?));
        self.entries()?.into_iter().map(entry).collect()
    }

    /// An id or `true` without quotes has one spelling. A fraction has lost its own.
    fn text(&self) -> Result<String> {
        match self.value {
            Value::Null => Ok(String::new()),
            Value::String(text) => Ok(text.clone()),
            plain if plain.is_boolean() || plain.is_u64() => Ok(plain.to_string()),
            _ => Err(self.expected("text in quotes")),
        }
    }

    fn name(&self) -> Result<String> {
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
