//! A translated config before it is written out, with the origin of each value.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::Warnings;
use crate::config::Config;
use crate::settings::yaml;
use crate::settings::{Fault, Faults, Inputs, Surroundings};

/// What goes under `defaults` when all groups agree on it. Sizes stay with each group.
const SHARED_KEYS: [&str; 4] = ["image", "autoscaler", "userData", "userDataFile"];

type Parsed = Result<Config, Vec<Fault>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    Hetzner,
    CloudStack,
}

#[derive(Clone)]
pub struct Draft {
    pub cluster: String,
    pub provider: Provider,
    pub account: Section,
    pub groups: Vec<Section>,
}

/// The keys of an account or a group.
#[derive(Clone, Default)]
pub struct Section {
    pub values: Map<String, Value>,
    /// A key such as `hetzner.subnet`, and the flag or variable that it came from.
    origins: Vec<(&'static str, String)>,
}

impl Provider {
    /// Both the value of `--cloud-provider` and the key of davit's sections.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hetzner => "hetzner",
            Self::CloudStack => "cloudstack",
        }
    }

    fn gpu_label(self) -> &'static str {
        match self {
            Self::Hetzner => "hcloud/gpu-node",
            Self::CloudStack => "accelerator",
        }
    }
}

impl Section {
    /// `origin` answers for the keys that have none of their own.
    pub fn from(origin: &str) -> Self {
        Self {
            values: Map::new(),
            origins: vec![("", origin.to_owned())],
        }
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<Value>, origin: &str) {
        self.origins.push((key, origin.to_owned()));
        match key.split_once('.') {
            Some((outer, inner)) => {
                let section = self.values.entry(outer).or_insert_with(|| json!({}));
                section[inner] = value.into();
            }
            None => drop(self.values.insert(key.to_owned(), value.into())),
        }
    }

    fn origin(&self, path: &str) -> Option<&str> {
        let matching = self.origins.iter().filter(|(key, _)| path.starts_with(key));
        let closest = matching.max_by_key(|(key, _)| key.len());
        closest.map(|(_, origin)| origin.as_str())
    }
}

impl Draft {
    pub fn to_value(&self) -> Value {
        let kind = self.provider.name();
        let mut groups: Vec<Value> = self.groups.iter().map(|g| json!(g.values)).collect();
        let mut config = json!({
            "version": 1,
            "cluster": self.cluster,
            "gpuLabel": self.provider.gpu_label(),
            "clouds": {"main": {kind: self.account.values}},
        });
        if groups.len() > 1 {
            let sections = groups.iter_mut().filter_map(|group| group.get_mut(kind));
            let section = take_shared(sections, |_| true);
            for group in groups.iter_mut().filter_map(Value::as_object_mut) {
                group.retain(|key, value| key != kind || *value != json!({}));
            }
            let mut defaults = Map::from_iter([(kind.to_owned(), section.into())]);
            defaults.extend(take_shared(&mut groups, |key| SHARED_KEYS.contains(&key)));
            config["defaults"] = defaults.into();
        }
        config["nodeGroups"] = groups.into();
        config
    }

    /// Moves user data into files in `directory`, which groups with the same text share.
    pub fn take_user_data(&mut self, directory: &Path) -> Vec<(PathBuf, String)> {
        let mut files: Vec<(PathBuf, String)> = Vec::new();
        for Section { values, .. } in &mut self.groups {
            let Some(Value::String(text)) = values.shift_remove("userData") else {
                continue;
            };
            let name = values.get("name").and_then(Value::as_str);
            let mut path = directory.join(format!("user-data-{}", name.unwrap_or_default()));
            match files.iter().find(|(_, known)| *known == text) {
                Some((shared, _)) => path.clone_from(shared),
                None => files.push((path.clone(), text)),
            }
            values.insert("userDataFile".to_owned(), path.to_string_lossy().into());
        }
        files
    }

    /// Runs the config parser. Its faults and warnings are moved to what the user wrote.
    pub fn load(&mut self, surroundings: &Surroundings, inputs: &Inputs) -> Result<Config> {
        let (parsed, left_out) = self.parse_sound_groups(|it| it.parse(surroundings, inputs));
        let mut config = parsed.map_err(|faults| self.error(faults))?;
        config.warnings = self.traced(config.warnings);
        config.left_out = left_out.iter().map(ToString::to_string).collect();
        config.warnings.extend(left_out);
        Ok(config)
    }

    /// Like `load`, but for a config whose credentials are elsewhere.
    pub fn check(&mut self, warnings: &mut Warnings) -> Result<()> {
        let (parsed, left_out) = self.parse_sound_groups(Self::parse_without_credentials);
        warnings.0.extend(left_out);
        match parsed {
            Ok(config) => warnings.0.extend(self.traced(config.warnings)),
            Err(faults) if faults.is_empty() => {}
            Err(faults) => return Err(self.error(faults)),
        }
        Ok(())
    }

    /// Leaves out the faulty groups, and also returns why: in-tree, such a group fails only its own
    /// creates. If all are faulty, they stay and fail.
    fn parse_sound_groups(&mut self, parse: impl Fn(&Self) -> Parsed) -> (Parsed, Vec<Fault>) {
        let (mut faulty, mut reasons) = (BTreeSet::new(), Vec::new());
        let parsed = parse(self);
        for mut fault in parsed.as_ref().err().cloned().unwrap_or_default() {
            if let Some((index, _)) = group_in(&fault.path)
                && let Some(group) = self.groups.get(index)
            {
                let name = group.values.get("name").unwrap_or(&Value::Null);
                fault.message = format!(
                    "{}. The group {name} is left out, and does not scale until this is mended",
                    fault.message
                );
                faulty.insert(index);
                reasons.push(fault);
            }
        }
        if faulty.is_empty() || faulty.len() == self.groups.len() {
            return (parsed, Vec::new());
        }
        let reasons = self.traced(reasons);
        for index in faulty.into_iter().rev() {
            self.groups.remove(index);
        }
        (parse(self), reasons)
    }

    fn parse_without_credentials(&self) -> Parsed {
        let surroundings = Surroundings {
            variables: [("HCLOUD_TOKEN".to_owned(), "0".repeat(64))].into(),
            ..Surroundings::default()
        };
        let mut draft = self.clone();
        // The path is one in the old pod, not on this machine.
        if let Some(path) = draft.account.values.get_mut("configFile") {
            *path = "".into();
        }
        draft
            .parse(&surroundings, &Inputs::default())
            .map_err(|mut faults| {
                faults.retain(|fault| !fault.path.starts_with("clouds.main.cloudstack"));
                faults
            })
    }

    fn parse(&self, surroundings: &Surroundings, inputs: &Inputs) -> Parsed {
        let text = yaml::to_string(&self.to_value());
        Config::parse(&text, surroundings, inputs).map_err(|faults| faults.list)
    }

    fn error(&self, faults: Vec<Fault>) -> anyhow::Error {
        Faults::new("the in-tree setup".to_owned(), self.traced(faults)).into()
    }

    fn traced(&self, faults: Vec<Fault>) -> Vec<Fault> {
        let mut traced = Warnings::default();
        for fault in faults {
            let origin = self.origin(&fault.path).unwrap_or(&fault.path);
            traced.add(origin, fault.message);
        }
        traced.0
    }

    fn origin(&self, path: &str) -> Option<&str> {
        let (section, rest) = match group_in(path) {
            Some((index, rest)) => (self.groups.get(index)?, rest),
            None if path.starts_with("defaults.") => {
                (self.groups.first()?, path.split_once('.')?.1)
            }
            None => {
                let rest = path.strip_prefix("clouds.main.")?;
                (&self.account, rest.strip_prefix(self.provider.name())?)
            }
        };
        section.origin(rest.trim_start_matches('.'))
    }
}

/// The index of the group that a path lies in, and the rest of the path.
fn group_in(path: &str) -> Option<(usize, &str)> {
    let (index, rest) = path.strip_prefix("nodeGroups[")?.split_once(']')?;
    Some((index.parse().ok()?, rest))
}

/// Removes and returns the entries that are the same in all maps.
fn take_shared<'a>(
    maps: impl IntoIterator<Item = &'a mut Value>,
    is_wanted: impl Fn(&str) -> bool,
) -> Map<String, Value> {
    let maps: Vec<_> = maps.into_iter().filter_map(Value::as_object_mut).collect();
    let mut shared = maps.first().map(|map| (*map).clone()).unwrap_or_default();
    shared.retain(|key, value| is_wanted(key) && maps.iter().all(|m| m.get(key) == Some(value)));
    for map in maps {
        map.retain(|key, _| !shared.contains_key(key));
    }
    shared
}
