//! Hides secrets in text that davit did not write, by matching the patterns that secrets usually
//! have.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex_lite::Regex;

pub use crate::redact::HIDDEN;

/// Join tokens. Fingerprints depend on these patterns, so a change shows machines as drifted.
///
/// In each pattern, what the groups `before` and `after` match is kept.
const TOKENS: [&str; 3] = [
    // k3s and RKE2: the hash of the CA, then the credentials.
    r#"(?<before>\bK10[0-9a-f]{64}::)[^\s"'\\]+"#,
    // kubeadm and Talos.
    r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b",
    // The short tokens of k3s and RKE2 can be any text, so only what precedes them identifies them.
    r#"(?<before>(?:\b(?:K3S|RKE2)_TOKEN=|--token[= ]|\btoken: )["']?)[^\s"'\\]+"#,
];

/// Anything else that a reader should not see. It errs towards hiding too much.
const OTHER_SECRETS: [&str; 7] = [
    r"(?s)(?<before>-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----).*?(?<after>-----END |$)",
    // An assignment to a name that suggests a secret.
    r#"(?i)(?<before>(?:token|secret|passw(?:or)?d|passphrase|credentials?|psk|[a-z0-9_-]key|key-data|auth|authorization)\\?["']?[ \t]*[:=][ \t]*)[^\s|>][^\r\n]*"#,
    r"(?i)(?<before>--[a-z-]*(?:token|secret|password|key)[ \t]+)[^\s-][^\r\n]*",
    // A password in a URL, or on its way to chpasswd.
    r"(?<before>://[^\s/:@]*:)[^\s/]+(?<after>@)",
    r"(?<before>\becho [^\s:]+:)[^\r\n|]+(?<after>\| *(?:sudo )?chpasswd)",
    // A crypt(3) hash.
    r"\$(?:[156y]|2[aby])\$[./A-Za-z0-9$=]{16,}",
    // Base64 and API tokens, which could hold anything. A CA's hash is public.
    r"(?<before>sha256:[0-9a-f]{64})|[A-Za-z0-9+/]{60,}=*|[A-Za-z0-9+_]{32,}=*",
];

/// The line that opens a YAML block of secrets.
const SECRET_BLOCK: &str =
    r"(?i)(?:(?:token|secret|passw(?:or)?d|key|_private):[ \t]*[|>][-+0-9]*|chpasswd:)\s*$";

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constants, and tested")
}

fn hide<'a>(text: Cow<'a, str>, pattern: &Regex) -> Cow<'a, str> {
    let hidden = pattern.replace_all(&text, |found: &regex_lite::Captures<'_>| {
        let part = |name| found.name(name).map_or("", |part| part.as_str());
        let before = part("before");
        // A match that is all `before`, such as a CA's hash, has nothing to hide.
        if before == &found[0] {
            return before.to_owned();
        }
        format!("{before}{HIDDEN}{}", part("after"))
    });

    match hidden {
        Cow::Owned(hidden) => Cow::Owned(hidden),
        Cow::Borrowed(_) => text,
    }
}

/// Hides join tokens, so that the result is the same whatever their values are.
pub fn tokens(text: &str) -> Cow<'_, str> {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| TOKENS.map(compile));
    PATTERNS.iter().fold(text.into(), hide)
}

/// Hides whatever looks like a token, a key or a password.
pub fn secrets(text: &str) -> String {
    static PATTERNS: LazyLock<[Regex; 7]> = LazyLock::new(|| OTHER_SECRETS.map(compile));
    let masked = PATTERNS.iter().fold(tokens(text), hide);
    secret_blocks(&masked)
}

/// Hides the lines of each YAML block whose key suggests a secret.
fn secret_blocks(text: &str) -> String {
    static OPENER: LazyLock<Regex> = LazyLock::new(|| compile(SECRET_BLOCK));
    let mut shown = String::new();
    let mut block_indent = None;

    for line in text.split_inclusive('\n') {
        let (margin, rest) = line.split_at(line.len() - line.trim_start().len());
        if rest.is_empty() {
            shown.push_str(line);
        } else if block_indent.is_some_and(|indent| margin.len() > indent) {
            shown.extend([margin, HIDDEN, "\n"]);
        } else {
            block_indent = OPENER.is_match(line).then_some(margin.len());
            shown.push_str(line);
        }
    }
    shown
}

/// Text with its secrets hidden, or a description of data that is not text.
pub fn show(bytes: &[u8]) -> String {
    const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

    if let Ok(text) = std::str::from_utf8(bytes)
        && !text.chars().any(|c| c.is_control() && !c.is_whitespace())
    {
        return secrets(text);
    }

    let kind = if bytes.starts_with(GZIP_MAGIC) {
        "gzip"
    } else {
        "binary"
    };
    format!("<{} bytes of {kind} data>\n", bytes.len())
}
