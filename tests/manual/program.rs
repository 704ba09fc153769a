//! The built program, and the commands and flags that its `--help` lists.

use std::process::Command;
use std::sync::LazyLock;

use regex_lite::Regex;
use support::run;

/// The help of `davit`, with that of all its subcommands.
pub static HELP: LazyLock<Help> = LazyLock::new(|| Help::of(&[]));

static FLAG_ALIAS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\[alias(?:es)?: ([^\]]+)\]").unwrap());

/// clap indents a flag by at most this many spaces, and its description by more.
const DEEPEST_ENTRY: usize = 6;

/// The program, with no credentials or kubeconfig from the caller's environment.
pub fn davit() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_davit"));
    command.env_clear();
    command
}

#[derive(Default)]
pub struct Help {
    /// The whole command, such as `davit why pod`.
    pub name: String,
    /// The first of these paragraphs is the summary.
    pub description: Vec<String>,
    pub usage: String,
    pub arguments: Vec<Entry>,
    pub flags: Vec<Entry>,
    pub subcommands: Vec<Help>,
}

/// An argument, a flag or a subcommand in a help text.
#[derive(PartialEq)]
pub struct Entry {
    /// Such as `<GROUP>` or `-c, --config <FILE>`.
    pub syntax: String,
    pub description: String,
}

impl Help {
    fn of(words: &[&str]) -> Self {
        // clap wraps no line on a terminal of this width.
        let mut command = davit();
        command.env("COLUMNS", "10000");
        let text = run(command.args(words).arg("--help")).success();

        let (description, rest) = text.split_once("Usage: ").unwrap();
        let (usage, sections) = rest.split_once("\n\n").unwrap();
        let paragraphs = description.lines().filter(|line| !line.is_empty());
        let mut help = Self {
            name: [&["davit"], words].concat().join(" "),
            description: paragraphs.map(str::to_owned).collect(),
            usage: usage.to_owned(),
            ..Self::default()
        };

        for entry in entries_in(sections) {
            if entry.syntax.starts_with('-') {
                help.flags.push(entry);
            } else if entry.syntax.starts_with(['<', '[']) {
                help.arguments.push(entry);
            } else if entry.syntax != "help" {
                let subcommand = [words, &[entry.syntax.as_str()]].concat();
                help.subcommands.push(Self::of(&subcommand));
            }
        }
        help
    }

    pub fn subcommand(&self, word: &str) -> Option<&Self> {
        let name = format!("{} {word}", self.name);
        self.subcommands.iter().find(|help| help.name == name)
    }

    pub fn flag(&self, name: &str) -> Option<&Entry> {
        self.flags.iter().find(|flag| flag.is_called(name))
    }
}

impl Entry {
    pub fn takes_value(&self) -> bool {
        self.syntax.contains('<')
    }

    pub fn long_name(&self) -> &str {
        let mut words = self.syntax.split(' ');
        let long_name = words.find(|word| word.starts_with("--"));
        long_name.unwrap_or(&self.syntax)
    }

    fn is_called(&self, name: &str) -> bool {
        let mut names: Vec<&str> = self.syntax.split([',', ' ']).collect();
        if let Some(aliases) = FLAG_ALIAS.captures(&self.description) {
            names.extend(aliases.get(1).unwrap().as_str().split(", "));
        }
        names.contains(&name)
    }
}

/// A description stands either beside its entry or on the lines below it.
fn entries_in(sections: &str) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    for line in sections.lines() {
        let text = line.trim();
        let indent = line.len() - line.trim_start().len();
        let is_heading = indent == 0;
        if is_heading || text.is_empty() {
            continue;
        }

        if indent <= DEEPEST_ENTRY {
            let (syntax, description) = text.split_once("  ").unwrap_or((text, ""));
            entries.push(Entry {
                syntax: syntax.to_owned(),
                description: description.trim().to_owned(),
            });
            continue;
        }

        let description = &mut entries.last_mut().unwrap().description;
        if !description.is_empty() {
            description.push(if text.starts_with('[') { ' ' } else { '\n' });
        }
        description.push_str(text);
    }
    entries
}
