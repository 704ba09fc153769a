//! Parses the `cloud-config` file, which is in the INI dialect of Go's gcfg.
//!
//! The file holds the API keys, so no error quotes anything from it.

use std::collections::BTreeMap;

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct ParseError {
    line: u32,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("not a section header; write it as `[Global]`")]
    BadHeader,
    #[error("not a setting; write it as `name = value`")]
    BadSetting,
    #[error("a setting outside a section; put `[Global]` above it")]
    OutsideSection,
    #[error("an unknown escape; write a backslash as `\\\\`")]
    UnknownEscape,
    #[error("a quote is not closed; add `\"` at the end of the value")]
    UnclosedQuote,
}

/// Returns the settings of the `[Global]` section, with their names in lower case.
pub fn parse(text: &str) -> Result<BTreeMap<String, String>, ParseError> {
    let mut values = BTreeMap::new();
    let mut section = None;

    let mut lines = text.lines().zip(1u32..);
    while let Some((line, number)) = lines.next() {
        let at_this_line = |problem| ParseError {
            line: number,
            problem,
        };
        let line = line.trim();
        if is_blank(line) {
            continue;
        }

        if let Some(header) = line.strip_prefix('[') {
            section = Some(read_section_name(header).map_err(at_this_line)?);
            continue;
        }

        let following = lines.by_ref().map(|(line, _)| line);
        let (name, value) = read_setting(line, following).map_err(at_this_line)?;
        let section = section.ok_or_else(|| at_this_line(Problem::OutsideSection))?;
        if section.eq_ignore_ascii_case("global") {
            values.insert(name.to_lowercase(), value);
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

/// Whether the text is empty or only a comment.
fn is_blank(text: &str) -> bool {
    let text = text.trim_start();
    text.is_empty() || text.starts_with([';', '#'])
}

/// `header` is the line without its opening bracket.
fn read_section_name(header: &str) -> Result<&str, Problem> {
    match header.split_once(']') {
        Some((name, rest)) if is_blank(rest) => Ok(name.trim()),
        _ => Err(Problem::BadHeader),
    }
}

/// Returns the name and the value. A name without `=` has the value `true`.
fn read_setting<'a>(
    line: &'a str,
    following: impl Iterator<Item = &'a str>,
) -> Result<(&'a str, String), Problem> {
    let name_end = line.find(|c: char| !c.is_alphanumeric() && c != '-');
    let (name, rest) = line.split_at(name_end.unwrap_or(line.len()));

    match rest.trim_start().strip_prefix('=') {
        Some(value) if !name.is_empty() => Ok((name, read_value(value, following)?)),
        None if is_blank(rest) => Ok((name, "true".to_owned())),
        _ => Err(Problem::BadSetting),
    }
}

/// A line that ends in a backslash continues with the next line of `following`.
fn read_value<'a>(
    first: &'a str,
    mut following: impl Iterator<Item = &'a str>,
) -> Result<String, Problem> {
    let mut chars = first.trim_start().chars();
    let mut value = String::new();
    let mut in_quotes = false;
    // Trailing white space is part of the value only inside quotes.
    let mut trimmed_length = 0;

    while let Some(c) = chars.next() {
        match c {
            '"' => in_quotes = !in_quotes,
            ';' | '#' if !in_quotes => break,
            '\\' => match chars.next() {
                None => chars = following.next().unwrap_or_default().chars(),
                Some(c @ ('\\' | '"')) => value.push(c),
                Some('n') => value.push('\n'),
                Some('t') => value.push('\t'),
                Some(_) => return Err(Problem::UnknownEscape),
            },
            _ => value.push(c),
        }
        if in_quotes || !c.is_whitespace() {
            trimmed_length = value.len();
        }
    }

    if in_quotes {
        return Err(Problem::UnclosedQuote);
    }
    value.truncate(trimmed_length);
    Ok(value)
}
