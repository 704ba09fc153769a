//! The `cloud-config` file, in the INI dialect of Go's gcfg.
//!
//! It holds the keys, so no message quotes anything from it.

use std::collections::BTreeMap;

/// The `[Global]` section, by lower-case name. A name without `=` means `true`.
pub fn parse(text: &str) -> Result<BTreeMap<String, String>, String> {
    let mut values = BTreeMap::new();
    let mut in_global = None;
    let mut lines = text.lines().zip(1u32..);
    while let Some((line, number)) = lines.next() {
        let fault = |problem: &str| format!("line {number}: {problem}");
        let line = line.trim();
        if is_blank(line) {
            continue;
        }
        if let Some(header) = line.strip_prefix('[') {
            let (name, _) = (header.split_once(']'))
                .filter(|(_, rest)| is_blank(rest))
                .ok_or_else(|| fault("not a section header; write it as `[Global]`"))?;
            in_global = Some(name.trim().eq_ignore_ascii_case("global"));
            continue;
        }
        let end = line.find(|c: char| !c.is_alphanumeric() && c != '-');
        let (name, rest) = line.split_at(end.unwrap_or(line.len()));
        let value = match rest.trim_start().strip_prefix('=') {
            Some(rest) if !name.is_empty() => {
                read_value(rest, lines.by_ref().map(|(line, _)| line)).map_err(fault)?
            }
            None if is_blank(rest) => "true".to_owned(),
            _ => return Err(fault("not a setting; write it as `name = value`")),
        };
        match in_global {
            Some(true) => drop(values.insert(name.to_lowercase(), value)),
            Some(false) => {}
            None => {
                return Err(fault(
                    "a setting outside a section; put `[Global]` above it",
                ));
            }
        }
    }
    Ok(values)
}

pub fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn is_blank(text: &str) -> bool {
    let text = text.trim_start();
    text.is_empty() || text.starts_with([';', '#'])
}

/// Takes a line of `more` for each one that ends in a backslash.
fn read_value<'a>(
    first: &'a str,
    mut more: impl Iterator<Item = &'a str>,
) -> Result<String, &'static str> {
    let mut chars = first.trim_start().chars();
    let (mut value, mut quoted) = (String::new(), false);
    // White space at the end counts only inside quotes.
    let mut kept = 0;
    while let Some(c) = chars.next() {
        match c {
            '"' => quoted = !quoted,
            ';' | '#' if !quoted => break,
            '\\' => match chars.next() {
                None => chars = more.next().unwrap_or_default().chars(),
                Some(c @ ('\\' | '"')) => value.push(c),
                Some('n') => value.push('\n'),
                Some('t') => value.push('\t'),
                Some(_) => return Err("an unknown escape; write a backslash as `\\\\`"),
            },
            _ => value.push(c),
        }
        if quoted || !c.is_whitespace() {
            kept = value.len();
        }
    }
    if quoted {
        return Err("a quote is not closed; add `\"` at the end of the value");
    }
    value.truncate(kept);
    Ok(value)
}
