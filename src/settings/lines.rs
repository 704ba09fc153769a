//! Remembers where each value was written, so that errors found after deserialization have a line.

use std::collections::{BTreeMap, BTreeSet};

/// What the schema check has learned about each path, such as `nodeGroups[0].maxSize`.
#[derive(Default)]
pub struct Lines {
    line_by_path: BTreeMap<String, u32>,
    /// The path in the file of each list item that moved up because an invalid item was dropped.
    renumbered: BTreeMap<String, String>,
    /// Paths whose value is absent because of an error that has already been reported.
    explained: BTreeSet<String>,
}

impl Lines {
    pub fn record(&mut self, path: &str, line: u32) {
        self.line_by_path.insert(path.to_owned(), line);
    }

    pub fn line_of(&self, path: &str) -> Option<u32> {
        self.line_by_path.get(path).copied()
    }

    /// Records that the list item at `kept_path` is at `written_path` in the file.
    pub fn renumber(&mut self, kept_path: String, written_path: String) {
        if kept_path != written_path {
            self.renumbered.insert(kept_path, written_path);
        }
    }

    /// The path in the file of the list item that was kept at `kept_path`.
    pub fn written_path(&self, kept_path: String) -> String {
        self.renumbered
            .get(&kept_path)
            .cloned()
            .unwrap_or(kept_path)
    }

    pub fn explain(&mut self, path: &str) {
        self.explained.insert(path.to_owned());
    }

    /// Whether an error was reported at or below `path`.
    pub fn is_explained(&self, path: &str) -> bool {
        let has_error_below = |separator: char| {
            let prefix = format!("{path}{separator}");
            let next = self.explained.range(prefix.clone()..).next();
            next.is_some_and(|explained| explained.starts_with(&prefix))
        };

        self.explained.contains(path) || has_error_below('.') || has_error_below('[')
    }
}

/// The path of `key` in the map at `path`.
pub fn key_path(path: &str, key: &str) -> String {
    if path.is_empty() {
        key.to_owned()
    } else {
        format!("{path}.{key}")
    }
}
