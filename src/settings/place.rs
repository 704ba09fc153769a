//! Places in the config file, and the faults found at them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use secrecy::SecretString;
use url::Url;

use super::{Inputs, Surroundings, decode_text};
use crate::transport::is_loopback;

/// Past this many, the first ones are what matters.
const MAX_FAULTS: usize = 500;
/// What a config may come to once each group and member has its own copy of what it uses.
const MAX_TOTAL_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    /// From 1. Zero is the file as a whole.
    pub line: u32,
    /// Such as `nodeGroups[0].maxSize`.
    pub path: String,
    /// The cause and the remedy.
    pub message: String,
}

impl Fault {
    pub fn at(line: u32, message: impl Into<String>) -> Self {
        Self {
            line,
            path: String::new(),
            message: message.into(),
        }
    }

    pub fn unplaced(message: impl Into<String>) -> Self {
        Self::at(0, message)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line > 0 {
            write!(f, "line {}: ", self.line)?;
        }
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path.escape_debug())?;
        }
        f.write_str(&self.message)
    }
}

/// Everything that is wrong with one file.
#[derive(Debug, thiserror::Error)]
pub struct Faults {
    pub file: String,
    pub list: Vec<Fault>,
}

impl Faults {
    pub fn new(file: String, list: Vec<Fault>) -> Self {
        Self { file, list }
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.list.len() {
            1 => write!(f, "{} has a fault:", self.file)?,
            count => write!(f, "{} has {count} faults:", self.file)?,
        }
        self.list
            .iter()
            .try_for_each(|fault| write!(f, "\n  {fault}"))
    }
}

/// Gathers the faults of one reading.
pub struct Reader<'a> {
    surroundings: &'a Surroundings,
    inputs: &'a Inputs,
    /// Keys that mean something even with no value.
    pub(super) bare_keys: &'a [&'a str],
    /// The settings are a map in Helm's values, so Helm reads them first.
    pub is_helm_map: bool,
    /// A file or a credential that is not there is no fault.
    pub tolerates_absence: bool,
    /// What has been tolerated.
    pub absent: RefCell<BTreeSet<String>>,
    faults: RefCell<Vec<Fault>>,
    warnings: RefCell<Vec<Fault>>,
    /// The bytes that have been charged.
    spent: Cell<usize>,
}

impl<'a> Reader<'a> {
    pub fn new(
        surroundings: &'a Surroundings,
        inputs: &'a Inputs,
        bare_keys: &'a [&'a str],
    ) -> Self {
        Self {
            surroundings,
            inputs,
            bare_keys,
            is_helm_map: false,
            tolerates_absence: false,
            absent: RefCell::default(),
            faults: RefCell::default(),
            warnings: RefCell::default(),
            spent: Cell::default(),
        }
    }

    pub fn fault(&self, line: u32, path: &str, message: String) {
        // Values are left out past the limit, and their absence is no fault of the file.
        if !self.is_exhausted() {
            note(&self.faults, line, path, message);
        }
    }

    /// Counts memory or work against the limit. `None` means that reading must stop.
    pub fn charge(&self, line: u32, bytes: usize) -> Option<()> {
        let spent = self.spent.get().saturating_add(bytes);
        if spent > MAX_TOTAL_BYTES {
            let message = format!(
                "the config comes to more than {} MiB, counting defaults and files once for each \
                 group or member that uses them; make them smaller, or use fewer groups",
                MAX_TOTAL_BYTES >> 20
            );
            self.fault(line, "", message);
        }
        self.spent.set(spent);
        (!self.is_exhausted()).then_some(())
    }

    pub fn is_exhausted(&self) -> bool {
        self.spent.get() > MAX_TOTAL_BYTES
    }

    /// The faults and the warnings, each in the order of the file.
    pub fn finish(self) -> (Vec<Fault>, Vec<Fault>) {
        let sorted = |notes: RefCell<Vec<Fault>>| {
            let mut notes = notes.into_inner();
            notes.sort_by_key(|note| note.line);
            notes
        };
        (sorted(self.faults), sorted(self.warnings))
    }
}

fn note(notes: &RefCell<Vec<Fault>>, line: u32, path: &str, message: String) {
    // A fault under `defaults` or an anchor comes up once for each group, on the same line.
    let within_group = |path: &str| path.split_once('.').map(|(_, rest)| rest.to_owned());
    let is_repeat = |known: &Fault| {
        (known.line, &known.message) == (line, &message)
            && within_group(&known.path) == within_group(path)
            && (known.path == path || path.contains('.'))
    };
    let mut notes = notes.borrow_mut();
    if notes.len() < MAX_FAULTS && !notes.iter().any(is_repeat) {
        let path = path.to_owned();
        notes.push(Fault {
            line,
            path,
            message,
        });
    }
}

/// Where each value of a checked tree was written.
#[derive(Default)]
pub struct Lines {
    lines: BTreeMap<String, u32>,
    /// List items move up when a faulty one before them is left out.
    renumbered: BTreeMap<String, String>,
    /// Paths whose absence an earlier fault already accounts for.
    explained: BTreeSet<String>,
}

impl Lines {
    pub fn join(path: &str, key: &str) -> String {
        if path.is_empty() {
            key.to_owned()
        } else {
            format!("{path}.{key}")
        }
    }

    pub fn record(&mut self, path: &str, line: u32) {
        self.lines.insert(path.to_owned(), line);
    }

    pub fn renumber(&mut self, kept: String, written: String) {
        if kept != written {
            self.renumbered.insert(kept, written);
        }
    }

    pub fn explain(&mut self, path: &str) {
        self.explained.insert(path.to_owned());
    }

    /// Whether a fault was reported at or below `path`.
    pub fn is_explained(&self, path: &str) -> bool {
        let has_below = |separator: char| {
            let prefix = format!("{path}{separator}");
            let next = self.explained.range(prefix.clone()..).next();
            next.is_some_and(|known| known.starts_with(&prefix))
        };
        self.explained.contains(path) || has_below('.') || has_below('[')
    }
}

/// A key or item of the file. One that is absent has the line of its nearest parent.
#[derive(Clone)]
pub struct Place<'a> {
    reader: &'a Reader<'a>,
    lines: &'a Lines,
    path: String,
    line: u32,
}

impl<'a> Place<'a> {
    pub(super) fn root(reader: &'a Reader<'a>, lines: &'a Lines, path: &str) -> Self {
        let (path, line) = (path.to_owned(), lines.lines.get(path).copied().unwrap_or(1));
        Self {
            reader,
            lines,
            path,
            line,
        }
    }

    pub fn key(&self, key: &str) -> Self {
        self.child(Lines::join(&self.path, key))
    }

    pub fn item(&self, index: usize) -> Self {
        let kept = format!("{}[{index}]", self.path);
        self.child(self.lines.renumbered.get(&kept).cloned().unwrap_or(kept))
    }

    fn child(&self, path: String) -> Self {
        let line = self.lines.lines.get(&path).copied().unwrap_or(self.line);
        Self {
            path,
            line,
            ..*self
        }
    }

    /// Whether the file has a value here.
    pub fn is_written(&self) -> bool {
        self.lines.lines.contains_key(&self.path)
    }

    /// Whether a value here was left out for a fault, or probably meant by a misspelt key.
    pub fn is_explained(&self) -> bool {
        self.lines.is_explained(&self.path)
    }

    /// `message` gives the cause, then the remedy.
    pub fn fault(&self, message: impl Into<String>) {
        self.reader.fault(self.line, &self.path, message.into());
    }

    /// A fault, unless another one explains why the value is not there.
    pub fn missing(&self, message: impl Into<String>) {
        if !self.is_explained() {
            self.fault(message);
        }
    }

    pub fn warn(&self, message: impl Into<String>) {
        note(&self.reader.warnings, self.line, &self.path, message.into());
    }

    /// Counts memory or work against the config's limit. `None` means that reading must stop.
    pub fn charge(&self, bytes: usize) -> Option<()> {
        self.reader.charge(self.line, bytes)
    }

    /// All that has been charged so far, in the whole file.
    pub fn spent(&self) -> usize {
        self.reader.spent.get()
    }

    pub fn check<T>(&self, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.fault(message)).ok()
    }

    pub fn parse<T: FromStr<Err = String>>(&self, text: &str) -> Option<T> {
        self.check(text.parse())
    }

    /// An environment variable, unless it is blank.
    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.reader.surroundings.variable(name)
    }

    /// Whether reading can do without this file or credential, which is then noted.
    pub fn excuse(&self, what: &str) -> bool {
        if self.reader.tolerates_absence {
            self.reader.absent.borrow_mut().insert(what.to_owned());
        }
        self.reader.tolerates_absence
    }

    pub fn has_file(&self, path: &str) -> bool {
        let file = self.reader.surroundings.directory.join(path);
        self.reader.inputs.exists(&file)
    }

    /// Reads a file, relative to the config file. A change to it will reload the config.
    pub fn read_bytes(&self, path: &str) -> Option<Vec<u8>> {
        self.charge(0)?;
        let file = self.reader.surroundings.directory.join(path);
        let contents = self.reader.inputs.read(&file);
        if contents.is_err() && could_be_secret(path) && !self.has_file(path) {
            if self.excuse(&format!("the file in {}", self.path)) {
                return None;
            }
            self.fault("there is no such file; give the path of a file here, not what it holds");
            return None;
        }
        if !self.has_file(path) && self.excuse(path) {
            return None;
        }
        let contents = self.check(contents)?;
        self.charge(contents.len())?;
        Some(contents)
    }

    /// Like `read_bytes`, for text in UTF-8 or UTF-16, with or without a byte order mark.
    pub fn read_text(&self, path: &str) -> Option<String> {
        let text = decode_text(&self.read_bytes(path)?);
        self.check(text.map_err(|problem| format!("{path}: {problem}")))
    }

    /// Reads a file that holds one secret, less the white space around it.
    pub fn read_secret(&self, path: &str) -> Option<SecretString> {
        let text = self.read_text(path)?;
        if text.trim().is_empty() {
            self.fault(format!("{path} is empty; put the secret in it"));
            return None;
        }
        Some(text.trim().into())
    }

    /// Reads a cloud's URL. Plain HTTP needs a loopback host or `allow_http`.
    pub fn endpoint(&self, text: &str, allow_http: bool) -> Option<Url> {
        // The URL is not quoted back, as it could hold a password.
        let problem = match Url::parse(text.trim()) {
            Err(error) => format!("the URL is not valid ({error}); start it with https://"),
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                "the URL holds a user name or password; remove them".to_owned()
            }
            Ok(url) => match url.scheme() {
                "https" => return Some(url),
                "http" if allow_http || is_loopback(&url) => return Some(url),
                "http" => "plain HTTP would expose the credentials; use https://, or set \
                           `allowHttp: true` on a network that you trust"
                    .to_owned(),
                _ => "the URL is not an HTTP one; start it with https://".to_owned(),
            },
        };
        self.fault(problem);
        None
    }
}

/// A token or user data that was put where its path belongs must not be quoted back.
fn could_be_secret(path: &str) -> bool {
    let is_word = |part: &str| part.len() < 16 && part.chars().all(char::is_alphanumeric);
    !path.split(['/', '.', '-', '_']).all(is_word)
}
