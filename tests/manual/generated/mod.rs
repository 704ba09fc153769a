//! Keeps the generated parts of the reference current.
//!
//! The tables of config keys and of metrics need the crate's private items, so unit tests generate them.

mod alerts;
mod chart_values;
mod commands;

use crate::page::{in_repository, read};

const START: &str = "<!-- Generated from here: UPDATE_DOCS=1 cargo test --test manual -->\n";
const END: &str = "<!-- Generated up to here -->\n";

/// Compares the text between a page's two markers with `generated`, or rewrites it under `UPDATE_DOCS`.
#[track_caller]
fn keep_current(page: &str, generated: &str) {
    let committed = read(page);
    let (before, rest) = committed.split_once(START).expect(START);
    let (_, after) = rest.split_once(END).expect(END);

    let current = format!("{before}{START}\n{generated}\n{END}{after}");
    if current == committed {
        return;
    }

    assert!(
        std::env::var_os("UPDATE_DOCS").is_some(),
        "{page} is stale; run `UPDATE_DOCS=1 cargo test --test manual`"
    );
    std::fs::write(in_repository(page), current).unwrap();
}

fn table_header(titles: &[&str]) -> String {
    let rule = "|---".repeat(titles.len());
    format!("{}{rule}|\n", table_row(titles))
}

fn table_row(cells: &[&str]) -> String {
    let mut row = String::from("|");
    for cell in cells {
        let escaped = cell.replace('|', "\\|").replace('\n', "<br>");
        row += &format!(" {escaped} |");
    }
    row + "\n"
}
