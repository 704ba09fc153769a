//! The files and variables that a config is read from.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

/// Four times what a ConfigMap or Secret can hold.
pub const MAX_FILE_BYTES: u64 = 4 << 20;

/// What a config's relative paths and variables refer to.
#[derive(Clone, Default)]
pub struct Surroundings {
    pub directory: PathBuf,
    pub variables: BTreeMap<String, String>,
}

impl Surroundings {
    pub fn of_process(directory: &Path) -> Self {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self {
            directory: directory.to_owned(),
            variables: variables.collect(),
        }
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        let value = self.variables.get(name)?.trim();
        (!value.is_empty()).then_some(value)
    }
}

/// The files that were read, so that a change to any of them can be noticed.
///
/// Contents are compared, not times, which also works through Kubernetes' symlink swap.
#[derive(Default)]
pub struct Inputs {
    digests: Mutex<BTreeMap<PathBuf, Option<Vec<u8>>>>,
    stand_ins: BTreeMap<String, Vec<u8>>,
}

impl Inputs {
    /// Each of these is read in place of a missing file of the same name.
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
        let contents = self.stand_ins.get(path.file_name()?.to_str()?)?;
        if path.exists() { None } else { Some(contents) }
    }

    pub fn read(&self, path: &Path) -> Result<Vec<u8>, String> {
        if let Some(contents) = self.stand_in(path) {
            return Ok(contents.clone());
        }

        let contents = read_file(path);
        // A pipe, such as `<(command)`, can be read only once.
        if !(path.metadata()).is_ok_and(|found| found.file_type().is_fifo()) {
            // Keeping the first digest makes a swap between two reads of one file show as a change.
            let mut files = self.digests.lock();
            files.entry(path.to_owned()).or_insert(digest(&contents));
        }
        contents
    }

    /// A command's argument, where `-` is standard input. It comes with a name for messages.
    pub fn read_argument(&self, path: &Path) -> (String, Result<Vec<u8>, String>) {
        if path == Path::new("-") {
            let name = "standard input";
            return (name.to_owned(), read_limited(std::io::stdin(), name));
        }
        (path.display().to_string(), self.read(path))
    }

    pub fn changed(&self) -> bool {
        let files = self.digests.lock();
        files
            .iter()
            .any(|(path, known)| digest(&read_file(path)) != *known)
    }
}

fn digest(contents: &Result<Vec<u8>, String>) -> Option<Vec<u8>> {
    let digest = ring::digest::digest(&ring::digest::SHA256, contents.as_ref().ok()?);
    Some(digest.as_ref().to_vec())
}

fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    let name = path.display();
    let file = File::open(path).map_err(|error| {
        format!("cannot read {name}: {error}; check the path and its permissions")
    })?;
    read_limited(file, &name.to_string())
}

/// Reads to the end, or refuses at the size limit.
fn read_limited(source: impl Read, name: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    (source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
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
        let before = text.split(char::REPLACEMENT_CHARACTER).next();
        let line = before.unwrap_or_default().matches('\n').count() + 1;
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
