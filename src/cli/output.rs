//! The forms in which a command prints what it found.

use std::fmt::Write;

use serde::Serialize;

use crate::status::is_unprintable;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(clap::Args)]
pub struct Output {
    /// The form of the output
    #[arg(
        long = "output",
        short = 'o',
        value_name = "FORMAT",
        default_value = "table"
    )]
    pub format: Format,
}

/// How a command that could do its work has ended. An error is 1, and a wrong command line is 2.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Fine = 0,
    NeedsAttention = 3,
}

impl Output {
    pub fn print<T: Serialize>(
        &self,
        value: &T,
        text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        match self.format {
            Format::Table => super::print(&text(value)),
            Format::Json => print_json(value),
        }
    }
}

impl Outcome {
    pub fn needs_attention_if(condition: bool) -> Self {
        if condition {
            return Self::NeedsAttention;
        }
        Self::Fine
    }
}

/// JSON allows some control characters unescaped, and a terminal would obey them.
pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    let mut text = String::new();
    for c in serde_json::to_string_pretty(value)?.chars() {
        if c != '\n' && is_unprintable(c) {
            write!(text, "\\u{:04x}", u32::from(c))?;
        } else {
            text.push(c);
        }
    }
    super::print(&(text + "\n"))
}
