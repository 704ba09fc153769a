//! Lets davit run from the in-tree providers' own flags and variables, with no config file.

use anyhow::{Result, anyhow, bail};

use super::draft::Provider;
use super::hetzner::TOKEN;
use super::translate::{Environment, Settings, translate};
use super::{Warnings, parse_cluster};
use crate::config::Config;
use crate::settings::{ConfigEnvironment, Inputs};

// The doc comments of the fields are the text of `--help`.
#[derive(Clone, Debug, clap::Args)]
pub struct DropIn {
    /// A node group as the in-tree provider takes it, instead of a config file:
    /// MIN:MAX:TYPE:LOCATION:NAME with the HCLOUD_* variables, or MIN:MAX:CLUSTER-ID with
    /// --cloud-config. Repeat the flag for each group
    #[arg(long, value_name = "SPEC", allow_hyphen_values = true)]
    nodes: Vec<String>,
    /// With --nodes: the file that holds CloudStack's URL and keys
    #[arg(long, value_name = "FILE")]
    cloud_config: Option<String>,
    /// With --nodes: a name that no other cluster in the cloud project uses
    #[arg(long, value_name = "NAME", default_value = "default")]
    #[arg(requires = "nodes", value_parser = parse_cluster)]
    cluster: String,
}

impl DropIn {
    pub fn is_used(&self) -> bool {
        !self.nodes.is_empty() || self.cloud_config.is_some()
    }

    /// `inputs` records the files that were read, even if the settings have errors.
    pub fn load(&self, surroundings: &ConfigEnvironment, inputs: &Inputs) -> Result<Config> {
        let settings = Settings {
            cluster: &self.cluster,
            provider: None,
            nodes: self.nodes.iter().map(String::as_str).collect(),
            cloud_config: self.cloud_config.as_deref(),
            provision_time: None,
            environment: &Process {
                surroundings,
                inputs,
            },
        };

        let mut warnings = Warnings::default();
        let mut draft = translate(&settings, &mut warnings)?;
        if draft.provider == Provider::Hetzner && surroundings.variable(TOKEN).is_none() {
            bail!("{TOKEN} is not set; set it to a read and write token of the project");
        }

        let mut config = draft.load(surroundings, inputs)?;
        config.warnings.splice(..0, warnings.0);
        Ok(config)
    }
}

/// The variables and files of this process.
struct Process<'a> {
    surroundings: &'a ConfigEnvironment,
    inputs: &'a Inputs,
}

impl Environment for Process<'_> {
    fn names(&self) -> Vec<&str> {
        let names = self.surroundings.variables.keys();
        names.map(String::as_str).collect()
    }

    fn variable(&self, name: &str) -> Result<String> {
        let value = self.surroundings.variable(name);
        Ok(value.unwrap_or_default().to_owned())
    }

    fn file(&self, path: &str) -> Result<Vec<u8>> {
        let path = self.surroundings.directory.join(path);
        self.inputs.read(&path).map_err(|problem| anyhow!(problem))
    }
}
