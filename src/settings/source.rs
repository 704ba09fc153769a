//! The files and environment variables that a config is read from.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

/// Four times what a ConfigMap or Secret can hold.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// The directory and the environment that a config's relative paths and variables refer to.
#[derive(Clone, Default)]
pub struct ConfigEnvironment {
    pub directory: PathBuf,
    pub variables: BTreeMap<String, String>,
}

impl ConfigEnvironment {
    /// Takes the environment of this process, without variables that are not valid Unicode.
    pub fn of_process(directory: &Path) -> Self {
        let mut variables = BTreeMap::new();
        for (name, value) in std::env::vars_os() {
            if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) {
                variables.insert(name, value);
            }
        }

        Self {
            directory: directory.to_owned(),
            variables,
        }
    }

    /// The trimmed value of a variable, unless it is blank.
    pub fn variable(&self, name: &str) -> Option<&str> {
        let value = self.variables.get(name)?.trim();
        if value.is_empty() { None } else { Some(value) }
    }
}

/// Reads files and remembers them, so that a change to any of them can be noticed.
///
/// It compares contents and not modification times, which also works when Kubernetes updates a
/// mounted volume by swapping a symlink.
#[derive(Default)]
pub struct Inputs {
    /// The digest is `None` for a file that could not be read.
    digests: Mutex<BTreeMap<PathBuf, Option<Vec<u8>>>>,
    stand_ins: BTreeMap<String, Vec<u8>>,
}

impl Inputs {
    /// `stand_ins` has contents by file name. Each is used when a file of that name is missing.
    pub fn with_stand_ins(stand_ins: BTreeMap<String, Vec<u8>>) -> Self {
        Self {
            stand_ins,
            ..Self::default()
        }
    }

    pub fn exists(&self, path: &Path) -> bool {
        path.exists() || self.stand_in(path).is_some()
    }

    fn stand_in(&self, path: &Path) -> Option<&Vec<u8>> {
        let file_name = path.file_name()?.to_str()?;
        let contents = self.stand_ins.get(file_name)?;
        if path.exists() { None } else { Some(contents) }
    }

    pub fn read(&self, path: &Path) -> Result<Vec<u8>, String> {
        if let Some(contents) = self.stand_in(path) {
            return Ok(contents.clone());
        }

        let contents = read_file(path);

        // A pipe, such as `<(command)`, can be read only once, so it cannot be watched for changes.
        let is_pipe = path
            .metadata()
            .is_ok_and(|metadata| metadata.file_type().is_fifo());
        if !is_pipe {
            // The first digest is kept, so that a swap between two reads of a file counts as a change.
            let mut digests = self.digests.lock();
            digests.entry(path.to_owned()).or_insert(digest(&contents));
        }
        contents
    }

    /// Reads a file named on the command line, where `-` is standard input. Also returns a name for
    /// the file, for messages.
    pub fn read_argument(&self, path: &Path) -> (String, Result<Vec<u8>, String>) {
        if path == Path::new("-") {
            let name = "standard input";
            return (name.to_owned(), read_limited(std::io::stdin(), name));
        }
        (path.display().to_string(), self.read(path))
    }

    /// Whether any file that was read now has different contents.
    pub fn changed(&self) -> bool {
        let digests = self.digests.lock();
        digests
            .iter()
            .any(|(path, known)| digest(&read_file(path)) != *known)
    }
}

fn digest(contents: &Result<Vec<u8>, String>) -> Option<Vec<u8>> {
    let bytes = contents.as_ref().ok()?;
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    Some(digest.as_ref().to_vec())
}

fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    let name = path.display();
    let file = File::open(path).map_err(|error| {
        format!("cannot read {name}: {error}; check the path and its permissions")
    })?;
    read_limited(file, &name.to_string())
}

/// Reads to the end, or fails at the size limit.
fn read_limited(source: impl Read, name: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    source
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| format!("cannot read {name}: {error}; check that it is a file"))?;

    if bytes.len() as u64 > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        return Err(format!(
            "{name} is larger than {limit} MiB; check that it is the right file"
        ));
    }
    Ok(bytes)
}

/// Reads UTF-8, or the UTF-16 that PowerShell writes, and drops a byte order mark.
pub fn decode_text(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let valid_part = text.split(char::REPLACEMENT_CHARACTER).next();
        let line = valid_part.unwrap_or_default().matches('\n').count() + 1;
        let encoding = encoding.name();
        return Err(format!(
            "line {line} is not valid {encoding}; save the file as UTF-8"
        ));
    }

    if text.contains('\0') {
        return Err("the text holds NUL bytes; save it as UTF-8".to_owned());
    }
    Ok(text.into_owned())
}
