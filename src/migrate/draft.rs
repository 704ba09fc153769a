//! Holds a translated config until it is loaded or printed.
//!
//! Each value remembers the flag or variable that it came from, so that an error from the config
//! parser can name what the user actually wrote.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::Warnings;
use crate::config::Config;
use crate::settings::yaml;
use crate::settings::{ConfigEnvironment, ConfigError, ConfigErrors, Inputs};

/// The keys that move to `defaults` if all groups have the same value. Sizes stay with each group.
const SHARED_KEYS: [&str; 4] = ["image", "autoscaler", "userData", "userDataFile"];

type Parsed = Result<Config, Vec<ConfigError>>;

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
    /// Each key, such as `hetzner.subnet`, with the flag or variable that it came from.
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
    /// `origin` is reported for every key that has no origin of its own.
    pub fn new(origin: &str) -> Self {
        Self {
            values: Map::new(),
            origins: vec![("", origin.to_owned())],
        }
    }

    /// `key` may name a nested key, such as `hetzner.subnet`.
    pub fn set(&mut self, key: &'static str, value: impl Into<Value>, origin: &str) {
        self.origins.push((key, origin.to_owned()));

        match key.split_once('.') {
            Some((outer, inner)) => {
                let section = self.values.entry(outer).or_insert_with(|| json!({}));
                section[inner] = value.into();
            }
            None => {
                self.values.insert(key.to_owned(), value.into());
            }
        }
    }

    /// The origin of the closest key at or above `path`.
    fn origin(&self, path: &str) -> Option<&str> {
        let path = path.trim_start_matches('.');
        let matching = self.origins.iter().filter(|(key, _)| path.starts_with(key));
        let closest = matching.max_by_key(|(key, _)| key.len());
        closest.map(|(_, origin)| origin.as_str())
    }
}

impl Draft {
    pub fn to_value(&self) -> Value {
        let kind = self.provider.name();
        let mut config = json!({
            "version": 1,
            "cluster": self.cluster,
            "gpuLabel": self.provider.gpu_label(),
            "clouds": {"main": {kind: self.account.values}},
        });

        let mut groups: Vec<Value> = self
            .groups
            .iter()
            .map(|group| json!(group.values))
            .collect();
        if groups.len() > 1 {
            config["defaults"] = take_defaults(&mut groups, kind).into();
        }
        config["nodeGroups"] = groups.into();
        config
    }

    /// Moves the user data into files in `directory`, and returns their paths and contents. Groups with
    /// the same user data share a file.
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

    /// Runs the config parser, and reports its errors and warnings under what the user wrote.
    pub fn load(&mut self, surroundings: &ConfigEnvironment, inputs: &Inputs) -> Result<Config> {
        let (parsed, left_out) = self.parse_valid_groups(|draft| draft.parse(surroundings, inputs));
        let mut config = parsed.map_err(|errors| self.to_error(errors))?;

        config.warnings = self.at_origins(config.warnings);
        config.left_out = left_out.iter().map(ToString::to_string).collect();
        config.warnings.extend(left_out);
        Ok(config)
    }

    /// Validates a config whose credentials are not on this machine.
    pub fn check(&mut self, warnings: &mut Warnings) -> Result<()> {
        let (parsed, left_out) = self.parse_valid_groups(Self::parse_without_credentials);
        warnings.0.extend(left_out);

        match parsed {
            Ok(config) => warnings.0.extend(self.at_origins(config.warnings)),
            // All of the errors were about the missing credentials.
            Err(errors) if errors.is_empty() => {}
            Err(errors) => return Err(self.to_error(errors)),
        }
        Ok(())
    }

    /// Removes the invalid groups and parses the rest, because with the in-tree provider such a group
    /// fails only its own scale-ups. If all groups are invalid, they stay and the parse fails.
    ///
    /// Also returns the reasons for which groups were removed.
    fn parse_valid_groups(
        &mut self,
        parse: impl Fn(&Self) -> Parsed,
    ) -> (Parsed, Vec<ConfigError>) {
        let errors = match parse(self) {
            Ok(config) => return (Ok(config), Vec::new()),
            Err(errors) => errors,
        };

        let mut invalid = BTreeSet::new();
        let mut reasons = Vec::new();
        for error in &errors {
            if let Some((index, _)) = group_in(&error.path)
                && let Some(group) = self.groups.get(index)
            {
                let name = group.values.get("name").unwrap_or(&Value::Null);
                let message = format!(
                    "{}. The group {name} is left out, and does not scale until this is fixed",
                    error.message
                );
                invalid.insert(index);
                reasons.push(ConfigError {
                    message,
                    ..error.clone()
                });
            }
        }
        if invalid.is_empty() || invalid.len() == self.groups.len() {
            return (Err(errors), Vec::new());
        }

        // The paths hold the groups' indexes, so they must be resolved before any group is removed.
        let reasons = self.at_origins(reasons);
        for index in invalid.into_iter().rev() {
            self.groups.remove(index);
        }
        (parse(self), reasons)
    }

    fn parse_without_credentials(&self) -> Parsed {
        let surroundings = ConfigEnvironment {
            variables: [("HCLOUD_TOKEN".to_owned(), "0".repeat(64))].into(),
            ..ConfigEnvironment::default()
        };

        // `configFile` is a path in the old pod, and must not be read on this machine.
        let mut draft = self.clone();
        if let Some(path) = draft.account.values.get_mut("configFile") {
            *path = "".into();
        }

        let mut parsed = draft.parse(&surroundings, &Inputs::default());
        if let Err(errors) = &mut parsed {
            errors.retain(|error| !error.path.starts_with("clouds.main.cloudstack"));
        }
        parsed
    }

    fn parse(&self, surroundings: &ConfigEnvironment, inputs: &Inputs) -> Parsed {
        let text = yaml::to_string(&self.to_value());
        Config::parse(&text, surroundings, inputs).map_err(|errors| errors.list)
    }

    fn to_error(&self, errors: Vec<ConfigError>) -> anyhow::Error {
        ConfigErrors::new("the in-tree setup".to_owned(), self.at_origins(errors)).into()
    }

    /// Replaces each path in the config with the flag or variable that the value came from.
    fn at_origins(&self, errors: Vec<ConfigError>) -> Vec<ConfigError> {
        let mut moved = Warnings::default();
        for error in errors {
            let origin = self.origin(&error.path).unwrap_or(&error.path);
            moved.add(origin, error.message);
        }
        moved.0
    }

    fn origin(&self, path: &str) -> Option<&str> {
        if let Some((index, key)) = group_in(path) {
            return self.groups.get(index)?.origin(key);
        }
        if let Some(key) = path.strip_prefix("defaults.") {
            return self.groups.first()?.origin(key);
        }

        let in_cloud = path.strip_prefix("clouds.main.")?;
        let key = in_cloud.strip_prefix(self.provider.name())?;
        self.account.origin(key)
    }
}

/// The index of the group that a path lies in, and the rest of the path.
fn group_in(path: &str) -> Option<(usize, &str)> {
    let (index, rest) = path.strip_prefix("nodeGroups[")?.split_once(']')?;
    Some((index.parse().ok()?, rest))
}

/// Removes from the groups what they all have in common, and returns it. `kind` is the key of the
/// cloud's section.
fn take_defaults(groups: &mut [Value], kind: &str) -> Map<String, Value> {
    let sections = groups.iter_mut().filter_map(|group| group.get_mut(kind));
    let shared_section = take_shared(sections, |_| true);

    for group in groups.iter_mut().filter_map(Value::as_object_mut) {
        if group.get(kind) == Some(&json!({})) {
            group.shift_remove(kind);
        }
    }

    let mut defaults = Map::from_iter([(kind.to_owned(), shared_section.into())]);
    defaults.extend(take_shared(groups, |key| SHARED_KEYS.contains(&key)));
    defaults
}

/// Removes and returns the wanted entries that are the same in all maps.
fn take_shared<'a>(
    maps: impl IntoIterator<Item = &'a mut Value>,
    is_wanted: impl Fn(&str) -> bool,
) -> Map<String, Value> {
    let maps: Vec<_> = maps.into_iter().filter_map(Value::as_object_mut).collect();

    let mut shared = maps.first().map(|map| (*map).clone()).unwrap_or_default();
    shared
        .retain(|key, value| is_wanted(key) && maps.iter().all(|map| map.get(key) == Some(value)));

    for map in maps {
        map.retain(|key, _| !shared.contains_key(key));
    }
    shared
}
