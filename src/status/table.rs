//! Tables that are filled once and shown on a terminal or on the page.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    Ok,
    Warning,
    Problem,
}

impl Level {
    pub(super) fn warning_if(condition: bool) -> Self {
        if condition { Self::Warning } else { Self::Ok }
    }
}

#[derive(Serialize)]
pub struct Table {
    pub title: String,
    pub header: &'static [&'static str],
    pub rows: Vec<Row>,
    /// Says what was left out, and where to see it.
    pub footnote: Option<String>,
}

/// The last cell holds any prose, and the level applies to that cell.
#[derive(Serialize)]
pub struct Row {
    pub level: Level,
    pub cells: Vec<String>,
}

impl Table {
    pub fn new(title: impl Into<String>, header: &'static [&'static str]) -> Self {
        Self {
            title: title.into(),
            header,
            rows: Vec::new(),
            footnote: None,
        }
    }

    pub fn add(&mut self, level: Level, cells: &[&str]) {
        let cells = cells.iter().map(|cell| printable(cell)).collect();
        self.rows.push(Row { level, cells });
    }

    /// Keeps the first `max_rows` rows. `source` is the command that shows the others.
    pub fn cut(mut self, max_rows: usize, source: &str) -> Self {
        if self.rows.len() > max_rows {
            self.footnote = Some(format!("{} more in {source}", self.rows.len() - max_rows));
            self.rows.truncate(max_rows);
        }
        self
    }

    /// Indented columns under the title. A table without rows gives an empty string.
    pub fn text(&self) -> String {
        if self.rows.is_empty() {
            return String::new();
        }

        let mut grid = comfy_table::Table::new();
        grid.load_style(comfy_table::presets::NOTHING);
        grid.set_header(self.header.iter().map(|name| name.to_uppercase()));
        grid.add_rows(self.rows.iter().map(|row| &row.cells));
        for column in grid.column_iter_mut() {
            column.set_padding((2, 0));
        }

        let mut text = "\n".to_owned();
        if !self.title.is_empty() {
            text += &format!("{}\n", printable(&self.title));
        }
        text += &format!("{}\n", grid.trim_fmt());
        if let Some(footnote) = &self.footnote {
            text += &format!("  ({footnote})\n");
        }
        text
    }
}

/// Whether a character could control a terminal, or reorder the text around it.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Makes untrusted text, such as a cloud's error, safe to show on one line.
pub fn printable(text: &str) -> String {
    text.replace(is_unprintable, " ")
}

/// Like [`printable`], but keeps line breaks.
pub fn printable_lines(text: &str) -> String {
    text.replace(|c| c != '\n' && is_unprintable(c), " ")
}
