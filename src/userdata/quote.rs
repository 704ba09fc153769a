//! Quotes text for JSON, YAML and the shell, so that it is read back unchanged and never run.

use std::fmt::Write;

/// A string in double quotes that reads the same as JSON, YAML 1.1 and YAML 1.2.
pub fn string(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            c if needs_escape(c) => {
                // Writing to a `String` cannot fail.
                let _ = write!(quoted, "\\u{:04x}", u32::from(c));
            }
            c => quoted.push(c),
        }
    }
    quoted + "\""
}

/// YAML forbids these, or takes them for line breaks.
fn needs_escape(c: char) -> bool {
    c.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c)
}

/// A YAML value for the text.
///
/// It is a literal block whose lines start with `margin` if that keeps the text exact, and a quoted
/// string otherwise.
pub fn yaml_block(text: &str, margin: &str) -> String {
    let Some(body) = text.strip_suffix('\n') else {
        return string(text);
    };
    let has_escapes = body.chars().any(|c| c != '\n' && needs_escape(c));
    if body.is_empty() || body.trim() != body || has_escapes {
        return string(text);
    }

    let mut block = String::from("|");
    for line in body.split('\n') {
        block.push('\n');
        if !line.is_empty() {
            block.push_str(margin);
            block.push_str(line);
        }
    }
    block
}

/// One word for a POSIX shell.
pub fn shell(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
