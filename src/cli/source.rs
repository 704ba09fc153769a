//! Where a command gets its config: a file, or the in-tree providers' flags and variables.

use std::path::{Path, PathBuf};

use anyhow::bail;

use crate::config::{Config, Form, Purpose};
use crate::migrate::DropIn;
use crate::settings::{Inputs, Surroundings};

#[derive(clap::Args)]
pub struct ConfigSource {
    /// The config file, or `-` for standard input
    #[arg(long, short, value_name = "FILE", conflicts_with = "DropIn")]
    config: Option<PathBuf>,
    /// In place of that: values for the Helm chart, with the config under `config`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["config", "DropIn"])]
    values: Option<PathBuf>,
    #[command(flatten)]
    drop_in: DropIn,
}

impl ConfigSource {
    pub fn file(&self) -> Option<(Form, &Path)> {
        let config = self.config.as_deref().map(|path| (Form::Config, path));
        config.or(self.values.as_deref().map(|path| (Form::Values, path)))
    }

    /// `inputs` records the files that were read.
    pub fn load(&self, inputs: &Inputs) -> anyhow::Result<Config> {
        self.load_for(Purpose::Ordering, inputs)
    }

    pub fn load_for(&self, purpose: Purpose<'_>, inputs: &Inputs) -> anyhow::Result<Config> {
        match self.file() {
            Some((form, path)) => Ok(Config::load_for(purpose, form, path, inputs)?),
            None if self.drop_in.is_used() => self
                .drop_in
                .load(&Surroundings::of_process(Path::new("")), inputs),
            None => bail!(
                "there is no config; give --config FILE, or --nodes as for the in-tree providers. \
                 `davit init` writes one"
            ),
        }
    }
}
