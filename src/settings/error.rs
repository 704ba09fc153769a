//! Errors and warnings about a config file, each with its line and key.

use std::fmt;

/// One error or warning.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConfigError {
    /// The line number, from 1. Zero stands for the file as a whole.
    pub line: u32,
    /// The path of the key, such as `nodeGroups[0].maxSize`.
    pub path: String,
    /// What is wrong, and how to fix it.
    pub message: String,
}

impl ConfigError {
    pub fn at(line: u32, message: impl Into<String>) -> Self {
        Self {
            line,
            path: String::new(),
            message: message.into(),
        }
    }

    /// An error about the file as a whole.
    pub fn about_file(message: impl Into<String>) -> Self {
        Self::at(0, message)
    }
}

impl fmt::Display for ConfigError {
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
pub struct ConfigErrors {
    pub file: String,
    pub list: Vec<ConfigError>,
}

impl ConfigErrors {
    pub fn new(file: String, list: Vec<ConfigError>) -> Self {
        Self { file, list }
    }
}

impl fmt::Display for ConfigErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.list.len() {
            1 => write!(f, "{} has an error:", self.file)?,
            count => write!(f, "{} has {count} errors:", self.file)?,
        }

        for error in &self.list {
            write!(f, "\n  {error}")?;
        }
        Ok(())
    }
}
