//! How a command reports its result: as a table or as JSON, and by its exit code.

use std::fmt::Write;

use serde::Serialize;

use crate::status::is_unprintable;
use crate::stdout::print;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(clap::Args)]
pub struct Output {
    /// The output format
    #[arg(long = "output", short = 'o', default_value = "table")]
    pub format: Format,
}

/// The exit code of a command that has not failed. An error exits with 1, and wrong usage with 2.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Fine = 0,
    NeedsAttention = 3,
}

impl Output {
    /// Prints `value` as JSON, or as the text that `to_text` makes of it.
    pub fn print<T: Serialize>(
        &self,
        value: &T,
        to_text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        match self.format {
            Format::Table => print(&to_text(value)),
            Format::Json => print_json(value),
        }
    }
}

impl Outcome {
    pub fn needs_attention_if(condition: bool) -> Self {
        if condition {
            Self::NeedsAttention
        } else {
            Self::Fine
        }
    }
}

/// Prints JSON with all control characters escaped. JSON allows some of them as they are, but a
/// terminal would act on them.
pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    let mut text = String::new();
    for character in serde_json::to_string_pretty(value)?.chars() {
        if character != '\n' && is_unprintable(character) {
            write!(text, "\\u{:04x}", u32::from(character))?;
        } else {
            text.push(character);
        }
    }

    text.push('\n');
    print(&text)
}
