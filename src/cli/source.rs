//! The flags that say where the config comes from: a file, Helm values, or the flags and variables
//! of an in-tree provider.

use std::path::{Path, PathBuf};

use anyhow::ensure;

use crate::config::{Config, Form, Purpose};
use crate::migrate::DropIn;
use crate::settings::{ConfigEnvironment, Inputs};

#[derive(clap::Args)]
pub struct ConfigSource {
    /// The config file, or `-` for standard input
    #[arg(long, short, value_name = "FILE", conflicts_with = "DropIn")]
    config: Option<PathBuf>,
    /// Read the config from the key `config` of this Helm values file, in place of --config
    #[arg(long, value_name = "FILE", conflicts_with_all = ["config", "DropIn"])]
    values: Option<PathBuf>,
    #[command(flatten)]
    drop_in: DropIn,
}

impl ConfigSource {
    pub fn file(&self) -> Option<(Form, &Path)> {
        if let Some(path) = &self.config {
            return Some((Form::Config, path));
        }
        Some((Form::Values, self.values.as_ref()?))
    }

    /// Loads a config that can order machines. `inputs` records the files that were read.
    pub fn load(&self, inputs: &Inputs) -> anyhow::Result<Config> {
        self.load_for(Purpose::Ordering, inputs)
    }

    pub fn load_for(&self, purpose: Purpose<'_>, inputs: &Inputs) -> anyhow::Result<Config> {
        if let Some((form, path)) = self.file() {
            return Ok(Config::load_for(purpose, form, path, inputs)?);
        }

        ensure!(
            self.drop_in.is_used(),
            "there is no config; pass --config FILE, or --nodes as for the in-tree providers. \
             `davit init` writes a config"
        );
        let surroundings = ConfigEnvironment::of_process(Path::new(""));
        self.drop_in.load(&surroundings, inputs)
    }
}
