//! The state of one pass over a config: the errors and warnings so far, and the memory used.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use super::{ConfigEnvironment, ConfigError, Inputs};

/// Further errors are dropped, because the first ones are what a reader needs.
const MAX_ERRORS: usize = 500;
/// The largest size of a config once each group and member has its own copy of what it uses.
const MAX_TOTAL_BYTES: usize = 64 << 20;

/// Collects the errors and warnings of one pass over a config.
pub struct Reader<'a> {
    pub(super) surroundings: &'a ConfigEnvironment,
    pub(super) inputs: &'a Inputs,
    /// Keys that mean something even without a value, such as `hetzner:`.
    pub(super) bare_keys: &'a [&'a str],
    /// The config is a map in Helm values, so Helm parses it before davit does.
    pub is_helm_map: bool,
    /// A missing file or credential is recorded in `absent`, and is not an error.
    pub tolerates_absence: bool,
    pub absent: RefCell<BTreeSet<String>>,
    errors: RefCell<Vec<ConfigError>>,
    warnings: RefCell<Vec<ConfigError>>,
    charged_bytes: Cell<usize>,
}

impl<'a> Reader<'a> {
    pub fn new(
        surroundings: &'a ConfigEnvironment,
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
            errors: RefCell::default(),
            warnings: RefCell::default(),
            charged_bytes: Cell::default(),
        }
    }

    pub(super) fn error(&self, line: u32, path: &str, message: String) {
        // Values are skipped once the size limit is reached, and their absence is not the file's error.
        if !self.is_exhausted() {
            record(&mut self.errors.borrow_mut(), line, path, message);
        }
    }

    pub(super) fn warn(&self, line: u32, path: &str, message: String) {
        record(&mut self.warnings.borrow_mut(), line, path, message);
    }

    /// Counts memory or work against the size limit. `None` means that reading must stop.
    pub fn charge(&self, line: u32, bytes: usize) -> Option<()> {
        let total = self.charged_bytes().saturating_add(bytes);

        // The error is recorded before the total, since `error` drops everything after that.
        if total > MAX_TOTAL_BYTES {
            let message = format!(
                "the config comes to more than {} MiB, counting defaults and files once for each \
                 group or member that uses them; make them smaller, or use fewer groups",
                MAX_TOTAL_BYTES >> 20
            );
            self.error(line, "", message);
        }
        self.charged_bytes.set(total);

        if self.is_exhausted() { None } else { Some(()) }
    }

    pub(super) fn charged_bytes(&self) -> usize {
        self.charged_bytes.get()
    }

    fn is_exhausted(&self) -> bool {
        self.charged_bytes() > MAX_TOTAL_BYTES
    }

    /// Returns the errors and the warnings, each sorted by line.
    pub fn finish(self) -> (Vec<ConfigError>, Vec<ConfigError>) {
        let mut errors = self.errors.into_inner();
        errors.sort_by_key(|error| error.line);

        let mut warnings = self.warnings.into_inner();
        warnings.sort_by_key(|warning| warning.line);

        (errors, warnings)
    }
}

fn record(recorded: &mut Vec<ConfigError>, line: u32, path: &str, message: String) {
    let new = ConfigError {
        line,
        path: path.to_owned(),
        message,
    };
    if recorded.len() < MAX_ERRORS && !recorded.iter().any(|known| is_duplicate(known, &new)) {
        recorded.push(new);
    }
}

/// An error under `defaults` or an anchor is found once for each group that uses it. Those copies
/// differ only in the first part of their path, such as `nodeGroups[0]`.
fn is_duplicate(known: &ConfigError, new: &ConfigError) -> bool {
    if known.line != new.line || known.message != new.message {
        return false;
    }

    match (known.path.split_once('.'), new.path.split_once('.')) {
        (Some((_, known_rest)), Some((_, new_rest))) => known_rest == new_rest,
        _ => known.path == new.path,
    }
}
