//! Turns the answers into a file, validates and writes it, and lists the commands to run next.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde_json::json;

use super::account::HCLOUD_TOKEN;
use super::answers::{Answers, UserData};
use super::invalid_answers;
use crate::config::{Config, Form, Purpose, json_schema};
use crate::settings::{ConfigEnvironment, Inputs};
use crate::status::printable;

/// The name of the Secret in which the Helm values expect the credentials.
const SECRET: &str = "davit";

/// Where the config goes, and in which form.
pub struct Destination {
    form: Form,
    pub path: PathBuf,
    /// Whether the file was there before the interview began.
    pub exists: bool,
}

impl Destination {
    /// The path `-` stands for standard output.
    pub fn new(form: Form, path: Option<PathBuf>) -> Self {
        let default_path = match form {
            Form::Config => "davit.yaml",
            Form::Values => "values.yaml",
        };

        let mut destination = Self {
            form,
            path: path.unwrap_or_else(|| default_path.into()),
            exists: false,
        };
        if !destination.is_stdout() {
            destination.exists = destination.path.symlink_metadata().is_ok();
        }
        destination
    }

    pub fn is_stdout(&self) -> bool {
        self.path == Path::new("-")
    }

    fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    fn schema_name(&self) -> &'static str {
        match self.form {
            Form::Config => "davit.schema.json",
            Form::Values => "davit-values.schema.json",
        }
    }
}

/// A config that has not been written yet.
pub struct Draft<'a> {
    destination: &'a Destination,
    pub text: String,
    group: String,
    /// The files that the config refers to, with their paths as the user gave them.
    input_files: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(mut answers: Answers, destination: &'a Destination) -> Result<Self> {
        let mut input_files = Vec::new();
        for path in file_paths(&mut answers) {
            input_files.push(path.clone());
            *path = path_in_config(path, destination)?;
        }

        let body = match destination.form {
            Form::Config => answers.config(),
            Form::Values => answers.helm_values(SECRET),
        };
        let schema = destination.schema_name();

        Ok(Self {
            destination,
            text: format!("# yaml-language-server: $schema={schema}\n{body}"),
            group: answers.group,
            input_files,
        })
    }

    /// Reads the text back as davit would, and passes each warning to `on_warning`.
    pub fn validate(&self, on_warning: impl Fn(&str)) -> Result<()> {
        let config = Config::parse_for(
            Purpose::WithoutSecrets,
            self.destination.form,
            &self.text,
            &ConfigEnvironment::of_process(self.destination.directory()),
            &Inputs::default(),
        )
        .map_err(invalid_answers)?;

        for warning in config.warnings {
            let text = printable(&warning.to_string());

            // No machine can join through a wrong endpoint, so that warning counts as an error.
            ensure!(
                !warning.path.ends_with("join.endpoint"),
                "{text}; nothing was written"
            );
            on_warning(&text);
        }
        Ok(())
    }

    /// Writes the config, and its JSON Schema beside it.
    pub fn write(&self, overwrites_schema: bool) -> Result<()> {
        let destination = self.destination;
        self.write_config()
            .with_context(|| format!("cannot write {}", destination.path.display()))?;

        let schema_path = destination.directory().join(destination.schema_name());
        let schema_exists = schema_path.symlink_metadata().is_ok();
        if overwrites_schema || !schema_exists {
            fs::write(&schema_path, schema_text(destination.form))
                .with_context(|| format!("cannot write {}", schema_path.display()))?;
        }
        Ok(())
    }

    fn write_config(&self) -> io::Result<()> {
        // The user has not agreed to overwrite a file that appeared during the interview.
        let mut file = fs::File::options()
            .write(true)
            .create_new(!self.destination.exists)
            .truncate(true)
            .open(&self.destination.path)?;
        file.write_all(self.text.as_bytes())
    }

    /// The commands that the user should run once the file is written.
    pub fn next_steps(&self) -> String {
        let file = shell_word(&self.destination.path.to_string_lossy());

        let mut commands = self.commands_for_missing_files();
        match self.destination.form {
            Form::Config => {
                commands.push(format!("davit check --config {file}"));
                commands.push(format!("davit trial {} --config {file}", self.group));
            }
            Form::Values => commands.extend(self.helm_commands(&file)),
        }

        format!(
            "\nWrote {file}, and a schema for your editor beside it. Next:\n\n  {}\n",
            commands.join("\n  ")
        )
    }

    fn commands_for_missing_files(&self) -> Vec<String> {
        let mut commands = Vec::new();
        for path in &self.input_files {
            if Path::new(path).exists() {
                continue;
            }

            // davit can read the token from the variable, but kubectl needs a file for the Secret.
            if path != HCLOUD_TOKEN {
                commands.push(format!("# first save the file {}", printable(path)));
            } else if self.destination.form == Form::Values {
                commands.push(format!(
                    "(umask 077; printenv {HCLOUD_TOKEN} > {HCLOUD_TOKEN})"
                ));
            }
        }
        commands
    }

    fn helm_commands(&self, file: &str) -> Vec<String> {
        let mut commands = Vec::new();

        // Helm values name their files without a directory, so davit finds them only beside the values.
        let directory = self.destination.path.parent();
        let is_beside_values = |path: &String| Path::new(path).parent() == directory;
        if self.input_files.iter().all(is_beside_values) {
            commands.push(format!("davit check --values {file}"));
            commands.push(format!("davit trial {} --values {file}", self.group));
        } else {
            commands.push(format!("davit check --values {file} --no-secrets"));
        }

        let secret_keys = self
            .input_files
            .iter()
            .map(|path| format!("--from-file={}", shell_word(path)))
            .join(" ");
        commands.extend([
            "kubectl create namespace davit".to_owned(),
            format!("kubectl -n davit create secret generic {SECRET} {secret_keys}"),
            format!(
                "helm install davit charts/davit -n davit -f {file} --set image.repository=$IMAGE"
            ),
        ]);
        commands
    }
}

/// The JSON Schema of a config, or of Helm values that hold one.
pub fn schema_text(form: Form) -> String {
    let mut schema = json_schema();
    if form == Form::Values {
        // The key `$schema` belongs at the root.
        let root = schema.as_object_mut();
        let dialect = root.and_then(|root| root.shift_remove("$schema"));
        schema = json!({"$schema": dialect, "properties": {"config": schema}});
    }
    format!("{schema:#}\n")
}

/// Every answer that is the path of a file.
fn file_paths(answers: &mut Answers) -> Vec<&mut String> {
    let mut paths = Vec::new();
    for (key, value) in &mut answers.account {
        if key.ends_with("File") {
            paths.push(value);
        }
    }

    match &mut answers.user_data {
        UserData::File(path) | UserData::Talos(path) => paths.push(path),
        UserData::Join(join) => paths.extend(&mut join.token_file),
    }
    paths
}

/// Rewrites a path that the user gave, so that it is right from where the config will be read.
fn path_in_config(given: &str, destination: &Destination) -> io::Result<String> {
    let path = match destination.form {
        // The file becomes a key of the Secret, and kubectl names that key after the file.
        Form::Values => Path::new(given).file_name().unwrap_or_default().into(),
        Form::Config if destination.directory() == Path::new("") => PathBuf::from(given),
        Form::Config => std::path::absolute(given)?,
    };
    Ok(path.to_string_lossy().into_owned())
}

/// Quotes text for a shell, if it needs that.
fn shell_word(text: &str) -> String {
    let is_safe = |character: char| character.is_ascii_alphanumeric() || "-_./".contains(character);
    if text.chars().all(is_safe) {
        return text.to_owned();
    }
    format!("'{}'", printable(text).replace('\'', r"'\''"))
}
