//! Finds the config in its file, which may hold Helm values, and maps errors back to that file.

use itertools::Itertools;

use super::Form;
use crate::settings::ConfigError;
use crate::settings::tree::{self, Kind, Node};

/// Where Helm values hold the config: in davit's own chart, or under an umbrella chart.
const VALUES_PATHS: [&str; 2] = ["config", "davit.config"];

/// A parsed config, and its position in its file.
pub struct Document {
    pub root: Node,
    /// The config is a map in Helm values, and not a string, so Helm parses it before davit does.
    pub is_helm_map: bool,
    /// The path of the config in Helm values. Empty for a plain config file.
    path_in_file: &'static str,
    /// For a config that is a string in Helm values, the number of lines before that string.
    lines_before: u32,
}

impl Document {
    pub fn parse(text: &str, form: Form) -> Result<Self, ConfigError> {
        let root = tree::parse_one(text)?;
        match form {
            Form::Config => Ok(Self {
                root,
                is_helm_map: false,
                path_in_file: "",
                lines_before: 0,
            }),
            Form::Values => Self::in_values(&root),
        }
    }

    fn in_values(values: &Node) -> Result<Self, ConfigError> {
        let Some((path_in_file, node)) = find_config(values) else {
            return Err(ConfigError::about_file(
                "these values have no `config`; if this file is a davit config, pass it with --config",
            ));
        };

        let mut document = Self {
            root: node.clone(),
            is_helm_map: true,
            path_in_file,
            lines_before: 0,
        };
        if let Some(text) = node.text() {
            document.is_helm_map = false;
            document.lines_before = node.line;
            document.root =
                tree::parse_one(text).map_err(|error| document.relative_to_file(error))?;
        }
        Ok(document)
    }

    /// Gives each error or warning the line and path at which its value is written in the file.
    pub fn locate(&self, errors: Vec<ConfigError>) -> Vec<ConfigError> {
        errors
            .into_iter()
            .map(|mut error| {
                if let Some(path) = self.path_in_defaults(&error.path) {
                    error.path = path;
                }
                self.relative_to_file(error)
            })
            .dedup()
            .collect()
    }

    /// Groups are validated after `defaults` is merged into them, so a value at a group's path may
    /// really be written under `defaults`. If so, this returns its path there.
    fn path_in_defaults(&self, path: &str) -> Option<String> {
        let (index, path_in_group) = path.strip_prefix("nodeGroups[")?.split_once(']')?;
        let index: usize = index.parse().ok()?;

        let defaults = self.root.get("defaults")?;
        let Kind::List(groups) = &self.root.get("nodeGroups")?.kind else {
            return None;
        };
        let group = groups.get(index)?;

        if group.matching_keys(path_in_group) < defaults.matching_keys(path_in_group) {
            return Some(format!("defaults{path_in_group}"));
        }
        None
    }

    fn relative_to_file(&self, error: ConfigError) -> ConfigError {
        let path = [self.path_in_file, &error.path]
            .into_iter()
            .filter(|part| !part.is_empty())
            .join(".");

        ConfigError {
            line: error.line.saturating_add(self.lines_before),
            path,
            ..error
        }
    }
}

fn find_config(values: &Node) -> Option<(&'static str, &Node)> {
    for path in VALUES_PATHS {
        if let Some(node) = path.split('.').try_fold(values, Node::get)
            && node.kind != Kind::Null
        {
            return Some((path, node));
        }
    }
    None
}
