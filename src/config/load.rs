//! The entry points for loading a config from a file, standard input or Helm values.

use std::path::Path;

use super::document::Document;
use super::{Config, Purpose, top_level};
use crate::clouds::KINDS;
use crate::settings::{ConfigEnvironment, ConfigError, ConfigErrors, Inputs, Reader, decode_text};

/// What kind of file holds the config.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Config,
    /// Helm values, with the config under a key.
    Values,
}

/// The text of a config. It is kept so that one that came through a pipe can be parsed more than once.
pub struct ConfigText {
    file: String,
    form: Form,
    text: String,
    pub surroundings: ConfigEnvironment,
}

impl ConfigText {
    pub fn read(form: Form, path: &Path, inputs: &Inputs) -> Result<Self, ConfigErrors> {
        let (file, bytes) = inputs.read_argument(path);
        let text = bytes
            .and_then(|bytes| decode_text(&bytes))
            .map_err(|message| {
                ConfigErrors::new(file.clone(), vec![ConfigError::about_file(message)])
            })?;
        let directory = path.parent().unwrap_or(Path::new(""));

        Ok(Self {
            file,
            form,
            text,
            surroundings: ConfigEnvironment::of_process(directory),
        })
    }

    pub fn parse(&self, purpose: Purpose<'_>, inputs: &Inputs) -> Result<Config, ConfigErrors> {
        let file = self.file.clone();
        match Config::parse_for(purpose, self.form, &self.text, &self.surroundings, inputs) {
            Ok(config) => Ok(Config { file, ..config }),
            Err(errors) => Err(ConfigErrors::new(file, errors.list)),
        }
    }
}

impl Config {
    /// Reads the config and every file that it names. `inputs` records them, even if there are errors.
    #[cfg(any(test, feature = "sim"))]
    pub fn load(path: &Path, inputs: &Inputs) -> Result<Self, ConfigErrors> {
        Self::load_for(Purpose::Ordering, Form::Config, path, inputs)
    }

    /// The path `-` is standard input.
    pub fn load_for(
        purpose: Purpose<'_>,
        form: Form,
        path: &Path,
        inputs: &Inputs,
    ) -> Result<Self, ConfigErrors> {
        ConfigText::read(form, path, inputs)?.parse(purpose, inputs)
    }

    pub fn parse(
        text: &str,
        surroundings: &ConfigEnvironment,
        inputs: &Inputs,
    ) -> Result<Self, ConfigErrors> {
        Self::parse_for(Purpose::Ordering, Form::Config, text, surroundings, inputs)
    }

    pub fn parse_for(
        purpose: Purpose<'_>,
        form: Form,
        text: &str,
        surroundings: &ConfigEnvironment,
        inputs: &Inputs,
    ) -> Result<Self, ConfigErrors> {
        let failure = |errors| ConfigErrors::new("config".to_owned(), errors);
        let document = Document::parse(text, form).map_err(|error| failure(vec![error]))?;

        let mut reader = Reader::new(surroundings, inputs, &KINDS);
        reader.is_helm_map = document.is_helm_map;
        reader.tolerates_absence = purpose == Purpose::WithoutSecrets;
        let config = top_level::read(document.root.clone(), purpose, &reader);

        let absent = reader.absent.take();
        let (errors, warnings) = reader.finish();
        match config {
            Some(config) if errors.is_empty() => Ok(Self {
                warnings: document.locate(warnings),
                absent,
                ..config
            }),
            _ => Err(failure(document.locate(errors))),
        }
    }
}
