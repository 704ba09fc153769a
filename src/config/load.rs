//! From a file, standard input or Helm's values to a config or its faults.

use std::path::Path;

use itertools::Itertools;

use super::{Config, Purpose, read};
use crate::clouds::KINDS;
use crate::settings::tree::{self, Node};
use crate::settings::{Fault, Faults, Inputs, Reader, Surroundings, decode_text};

/// Where the chart's values have the config, alone or under an umbrella chart.
const VALUES_PATHS: [&str; 2] = ["config", "davit.config"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Config,
    Values,
}

/// A config that can be parsed more than once, although it may have come through a pipe.
pub struct ConfigText {
    file: String,
    form: Form,
    text: String,
    pub surroundings: Surroundings,
}

impl ConfigText {
    pub fn read(form: Form, path: &Path, inputs: &Inputs) -> Result<Self, Faults> {
        let (file, bytes) = inputs.read_argument(path);
        let text = bytes
            .and_then(|bytes| decode_text(&bytes))
            .map_err(|message| Faults::new(file.clone(), vec![Fault::unplaced(message)]))?;
        let directory = path.parent().unwrap_or(Path::new(""));

        Ok(Self {
            file,
            form,
            text,
            surroundings: Surroundings::of_process(directory),
        })
    }

    pub fn parse(&self, purpose: Purpose<'_>, inputs: &Inputs) -> Result<Config, Faults> {
        let file = self.file.clone();
        match Config::parse_for(purpose, self.form, &self.text, &self.surroundings, inputs) {
            Ok(config) => Ok(Config { file, ..config }),
            Err(faults) => Err(Faults::new(file, faults.list)),
        }
    }
}

impl Config {
    /// Reads the file and all that it names. `inputs` records them, also when there are faults.
    #[cfg(any(test, feature = "sim"))]
    pub fn load(path: &Path, inputs: &Inputs) -> Result<Self, Faults> {
        Self::load_for(Purpose::Ordering, Form::Config, path, inputs)
    }

    /// The path `-` is standard input.
    pub fn load_for(
        purpose: Purpose<'_>,
        form: Form,
        path: &Path,
        inputs: &Inputs,
    ) -> Result<Self, Faults> {
        ConfigText::read(form, path, inputs)?.parse(purpose, inputs)
    }

    pub fn parse(text: &str, surroundings: &Surroundings, inputs: &Inputs) -> Result<Self, Faults> {
        Self::parse_for(Purpose::Ordering, Form::Config, text, surroundings, inputs)
    }

    pub fn parse_for(
        purpose: Purpose<'_>,
        form: Form,
        text: &str,
        surroundings: &Surroundings,
        inputs: &Inputs,
    ) -> Result<Self, Faults> {
        let failed = |faults| Faults::new("config".to_owned(), faults);
        let document = Document::find(text, form).map_err(|fault| failed(vec![fault]))?;
        let mut reader = Reader::new(surroundings, inputs, &KINDS);
        reader.is_helm_map = document.is_helm_map;
        reader.tolerates_absence = purpose == Purpose::WithoutSecrets;
        let config = read(document.root.clone(), purpose, &reader);
        let absent = reader.absent.take();
        let (faults, warnings) = reader.finish();
        match config {
            Some(config) if faults.is_empty() => Ok(Self {
                warnings: document.place(warnings),
                absent,
                ..config
            }),
            _ => Err(failed(document.place(faults))),
        }
    }
}

/// The config, and where it stands in its file.
struct Document {
    root: Node,
    key: &'static str,
    lines_before: u32,
    is_helm_map: bool,
}

impl Document {
    fn find(text: &str, form: Form) -> Result<Self, Fault> {
        let mut document = Self {
            root: tree::parse_one(text)?,
            key: "",
            lines_before: 0,
            is_helm_map: false,
        };
        if form == Form::Config {
            return Ok(document);
        }
        let at = |path: &'static str| {
            let node = path.split('.').try_fold(&document.root, Node::get)?;
            (node.kind != tree::Kind::Null).then(|| (path, node.clone()))
        };
        let (key, node) = VALUES_PATHS.into_iter().find_map(at).ok_or_else(|| {
            Fault::unplaced(
                "these values have no `config`; if this is a config, give it as --config",
            )
        })?;
        document.key = key;
        if let Some(text) = node.text() {
            document.lines_before = node.line;
            document.root = tree::parse_one(text).map_err(|fault| document.within(fault))?;
        } else {
            (document.root, document.is_helm_map) = (node, true);
        }
        Ok(document)
    }

    fn place(&self, faults: Vec<Fault>) -> Vec<Fault> {
        let placed = faults.into_iter().map(|it| self.within(self.blame(it)));
        placed.dedup().collect()
    }

    /// Groups are read with the defaults laid under them, so a group's fault may be theirs.
    fn blame(&self, mut fault: Fault) -> Fault {
        let parts = fault
            .path
            .strip_prefix("nodeGroups[")
            .and_then(|it| it.split_once(']'));
        let (Some((index, rest)), Some(defaults)) = (parts, self.root.get("defaults")) else {
            return fault;
        };
        let groups = self.root.get("nodeGroups").map(|it| &it.kind);
        if let (Some(tree::Kind::List(groups)), Ok(index)) = (groups, index.parse::<usize>())
            && (groups.get(index)).is_some_and(|group| group.reach(rest) < defaults.reach(rest))
        {
            fault.path = format!("defaults{rest}");
        }
        fault
    }

    fn within(&self, fault: Fault) -> Fault {
        let path = [self.key, &fault.path]
            .into_iter()
            .filter(|it| !it.is_empty());
        Fault {
            line: fault.line.saturating_add(self.lines_before),
            path: path.collect_vec().join("."),
            ..fault
        }
    }
}
