//! The forms in which a command prints what it found.

use std::fmt::Write;

use serde::Serialize;

use crate::status::is_unprintable;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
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
