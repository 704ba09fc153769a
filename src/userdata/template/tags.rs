//! Refuses the expressions whose cost the engine's fuel does not cover.
//!
//! The engine pays for a list's slots, but not for printing or comparing what they refer to, so
//! `[x, x]` sixty times over, or `[x] * 9999`, would take all memory. Hence no expression may put
//! a computed value into a collection.

use std::sync::LazyLock;

use regex_lite::Regex;

/// The engine recurses once for each operator of an expression, and sets no limit of its own.
const MAX_TAG_BYTES: usize = 2000;

/// The filters and functions that build collections out of their arguments.
pub const NESTING_FILTERS: [&str; 7] = ["batch", "chain", "groupby", "map", "slice", "sum", "zip"];
pub const NESTING_FUNCTIONS: [&str; 2] = ["dict", "namespace"];

/// After these words a bracket starts a value. After any other it is a call or a look-up.
const KEYWORDS: [&str; 13] = [
    "and",
    "autoescape",
    "do",
    "elif",
    "else",
    "extends",
    "from",
    "if",
    "import",
    "in",
    "include",
    "not",
    "or",
];
const CONSTANTS: [&str; 6] = ["true", "false", "none", "True", "False", "None"];

const UNENDED: &str =
    "the tag does not end within 2000 bytes; check its quotes and its `%>`, or split it";
const OPERATOR: &str = "templates have no `+` and `*`; join text with `~`";
const NESTING: &str = "a list or map may hold only constants; write each value with its own tag";

/// An open bracket, or the tag itself.
#[derive(Default)]
struct Scope {
    takes_arguments: bool,
    is_collection: bool,
    has_name: bool,
}

/// The offset of the first tag that is refused, and why.
pub fn check(source: &str) -> Result<(), (usize, &'static str)> {
    // Even a `<%` inside a string is looked at, so that no quote can hide a tag.
    for (start, open) in source.match_indices("<%") {
        let rest = &source[start + open.len()..];
        let rest = rest
            .split_once(open)
            .map_or(rest, |(before_next, _)| before_next);
        check_tag(&rest[..rest.floor_char_boundary(MAX_TAG_BYTES)]).map_err(|why| (start, why))?;
    }
    Ok(())
}

fn check_tag(tag: &str) -> Result<(), &'static str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?s)"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\+?%>|\w+|."#;
        Regex::new(pattern).expect("the pattern is a constant, and tested")
    });
    if tag.starts_with('#') {
        return Ok(());
    }
    let is_name = |token: &str| {
        token.starts_with(|c: char| c.is_alphabetic() || c == '_') && !CONSTANTS.contains(&token)
    };
    let tag = tag
        .strip_prefix("=+")
        .or(tag.strip_prefix('+'))
        .unwrap_or(tag);
    // The commas between the names that a statement binds make no collection.
    let mut is_binding = ["for", "set"].iter().any(|word| {
        let statement = tag.trim_start_matches('-').trim_start();
        statement.starts_with(word)
    });
    let (mut scope, mut outer, mut previous) = (Scope::default(), Vec::new(), "");
    for token in TOKEN.find_iter(tag).map(|found| found.as_str()) {
        match token {
            "%>" | "+%>" => return Ok(()),
            "\"" | "'" => break,
            "+" | "*" => return Err(OPERATOR),
            "in" | "=" | "|" => is_binding = false,
            _ if is_binding => {}
            "(" | "[" | "{" => {
                let follows_value = matches!(previous, ")" | "]" | "}")
                    || is_name(previous) && !KEYWORDS.contains(&previous);
                let inner = Scope {
                    takes_arguments: follows_value && token == "(",
                    is_collection: token == "{" || token == "[" && !follows_value,
                    has_name: false,
                };
                outer.push(std::mem::replace(&mut scope, inner));
            }
            ")" | "]" | "}" => {
                let inner = std::mem::replace(&mut scope, outer.pop().unwrap_or_default());
                scope.has_name |= inner.has_name;
            }
            "," => scope.is_collection |= !scope.takes_arguments,
            _ => scope.has_name |= is_name(token),
        }
        if scope.is_collection && scope.has_name {
            return Err(NESTING);
        }
        previous = token;
    }
    Err(UNENDED)
}
