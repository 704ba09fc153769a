//! The status as one HTML page, with no script and nothing to fetch.

use std::fmt::{self, Display, Formatter, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{SHA256, digest};

use super::view::{MOST_FINDINGS, tables};
use super::{Level, Status, Table, printable};

const STYLE: &str = include_str!("page.css");

/// Allows the page's own style sheet, and nothing else.
pub fn content_security_policy() -> String {
    let hash = STANDARD.encode(digest(&SHA256, STYLE.as_bytes()));
    format!(
        "default-src 'none'; style-src 'sha256-{hash}'; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'"
    )
}

pub struct Page<'a>(pub &'a Status);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(status) = self;
        let (cluster, version) = (Escaped(&status.fleet.cluster), Escaped(&status.version));
        let time = status.fleet.time.strftime("%Y-%m-%d %H:%M:%S UTC");
        let verdict = &status.verdict;
        // The links are relative, so that they work behind `kubectl proxy`.
        write!(
            f,
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="refresh" content="10">
<title>davit: {cluster}</title>
<style>{STYLE}</style>
<header><strong>davit</strong> <span>{version} · cluster {cluster} · {time}</span>
<nav><a href="./">Refresh</a> <a href="status">JSON</a> <a href="metrics">Metrics</a></nav></header>
<main>
<section class="verdict {}"><h1>{}</h1><ul>
"#,
            class(verdict.level),
            Escaped(&verdict.headline),
        )?;
        for finding in verdict.findings.iter().take(MOST_FINDINGS) {
            let (class, text) = (class(finding.level), Escaped(&finding.text));
            writeln!(f, r#"<li class="{class}">{text}</li>"#)?;
        }
        if let more @ 1.. = verdict.findings.len().saturating_sub(MOST_FINDINGS) {
            writeln!(f, "<li>{more} more in <code>davit status</code></li>")?;
        }
        writeln!(f, "</ul></section>")?;
        let tables = tables(status, false);
        for table in tables.iter().filter(|it| !it.rows.is_empty()) {
            write_table(f, table)?;
        }
        writeln!(f, "</main>\n</html>")
    }
}

fn write_table(f: &mut Formatter<'_>, table: &Table) -> fmt::Result {
    write!(f, "<h2>{}</h2>\n<table><thead><tr>", Escaped(&table.title))?;
    for name in table.header {
        write!(f, "<th>{name}</th>")?;
    }
    writeln!(f, "</tr></thead><tbody>")?;
    for row in &table.rows {
        write!(f, r#"<tr class="{}">"#, class(row.level))?;
        for (name, cell) in table.header.iter().zip(&row.cells) {
            write!(f, r#"<td data-name="{name}">{}</td>"#, Escaped(cell))?;
        }
        writeln!(f, "</tr>")?;
    }
    writeln!(f, "</tbody></table>")?;
    if let Some(note) = &table.footnote {
        writeln!(f, "<p>{}</p>", Escaped(note))?;
    }
    Ok(())
}

fn class(level: Level) -> &'static str {
    match level {
        Level::Ok => "ok",
        Level::Warning => "warning",
        Level::Problem => "problem",
    }
}

struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        printable(self.0).chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => f.write_char(c),
        })
    }
}
