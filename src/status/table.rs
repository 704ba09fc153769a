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

#[derive(Serialize)]
pub struct Table {
    pub title: String,
    pub header: &'static [&'static str],
    pub rows: Vec<Row>,
    /// Says what was left out, and where to see it.
    pub footnote: Option<String>,
}

/// The last cell is the one for prose, and the level is about it.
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

    /// Keeps the first `most` rows. `rest` is where the others can be seen.
    pub fn cut(mut self, most: usize, rest: &str) -> Self {
        if self.rows.len() > most {
            self.footnote = Some(format!("{} more in {rest}", self.rows.len() - most));
            self.rows.truncate(most);
        }
        self
    }

    /// Indented columns under the title. A table without rows is no text at all.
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
        let title = Some(printable(&self.title)).filter(|title| !title.is_empty());
        let footnote = self.footnote.iter().map(|note| format!("  ({note})"));
        let lines = title.into_iter().chain([grid.trim_fmt()]).chain(footnote);
        lines.fold("\n".to_owned(), |text, line| text + &line + "\n")
    }
}

/// Whether a character could steer a terminal, or reorder the text around it.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text from a cloud, on one line and safe to show.
pub fn printable(text: &str) -> String {
    text.replace(is_unprintable, " ")
}

/// The same for text that has lines of its own.
pub fn printable_lines(text: &str) -> String {
    text.replace(|c| c != '\n' && is_unprintable(c), " ")
}
