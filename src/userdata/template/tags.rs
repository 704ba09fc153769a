//! Refuses the expressions whose cost the engine's fuel does not cover.
//!
//! The engine charges for a list's slots, but not for printing or comparing what they refer to, so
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

/// Why a tag is not allowed.
#[derive(Debug, thiserror::Error)]
pub enum TagError {
    #[error(
        "the tag does not end within {MAX_TAG_BYTES} bytes; check its quotes and its `%>`, or \
         split it"
    )]
    Unterminated,

    #[error("templates have no `+` and `*`; join text with `~`")]
    Operator,

    #[error("a list or map may hold only constants; write each value with its own tag")]
    ComputedCollection,
}

pub struct RejectedTag {
    /// Where the tag begins in the template, in bytes.
    pub offset: usize,
    pub reason: TagError,
}

/// An open bracket, or the tag itself.
#[derive(Default)]
struct Scope {
    takes_arguments: bool,
    is_collection: bool,
    /// Something in it is a variable or a call, and so not a constant.
    has_name: bool,
}

impl Scope {
    /// The scope that a bracket opens. Its meaning depends on the token before it.
    fn opened_by(bracket: &str, previous: &str) -> Self {
        let follows_value = matches!(previous, ")" | "]" | "}")
            || (is_name(previous) && !KEYWORDS.contains(&previous));

        Self {
            takes_arguments: bracket == "(" && follows_value,
            is_collection: bracket == "{" || (bracket == "[" && !follows_value),
            has_name: false,
        }
    }
}

/// Finds the first tag that is not allowed.
pub fn check(source: &str) -> Result<(), RejectedTag> {
    // Even a `<%` inside a string is checked, so that no quote can hide a tag.
    for (offset, opener) in source.match_indices("<%") {
        let rest = &source[offset + opener.len()..];
        let until_next_tag = rest.split(opener).next().unwrap_or_default();
        let end = until_next_tag.floor_char_boundary(MAX_TAG_BYTES);

        check_tag(&until_next_tag[..end]).map_err(|reason| RejectedTag { offset, reason })?;
    }
    Ok(())
}

/// `tag` is the text after a `<%`, and may run past the tag's end.
fn check_tag(tag: &str) -> Result<(), TagError> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?s)"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\+?%>|\w+|."#;
        Regex::new(pattern).expect("the pattern is a constant, and tested")
    });

    let is_comment = tag.starts_with('#');
    if is_comment {
        return Ok(());
    }

    // A leading `+` controls white space, and is not the operator.
    let tag = tag
        .strip_prefix("=+")
        .or(tag.strip_prefix('+'))
        .unwrap_or(tag);

    // The commas between the names that `for` or `set` binds do not make a collection.
    let statement = tag.trim_start_matches('-').trim_start();
    let mut is_binding = statement.starts_with("for") || statement.starts_with("set");

    let mut scope = Scope::default();
    let mut outer = Vec::new();
    let mut previous = "";
    for token in TOKEN.find_iter(tag).map(|found| found.as_str()) {
        match token {
            "%>" | "+%>" => return Ok(()),
            // A lone quote is a string that does not end.
            "\"" | "'" => break,
            "+" | "*" => return Err(TagError::Operator),
            "in" | "=" | "|" => is_binding = false,
            _ if is_binding => {}
            "(" | "[" | "{" => {
                let inner = Scope::opened_by(token, previous);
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
            return Err(TagError::ComputedCollection);
        }
        previous = token;
    }

    Err(TagError::Unterminated)
}

fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| c.is_alphabetic() || c == '_') && !CONSTANTS.contains(&token)
}
