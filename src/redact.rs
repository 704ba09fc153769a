//! Removes a known secret from a cloud's error message, which may quote the request.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// The text that replaces a secret.
pub const HIDDEN: &str = "<hidden>";
/// A cloud may cut a quotation anywhere, so every run of this many bytes that also occurs in the
/// secret is hidden. A shorter run would hide common words too.
const RUN_BYTES: usize = 16;
/// A secret that is shorter than a run is matched as a whole, unless it is shorter than this.
const MIN_SECRET_BYTES: usize = 6;
/// Longer text is cut off to bound the work. davit shows only a fraction of this much of an error.
const MAX_TEXT_CHARS: usize = 4096;

/// Hides every quotation of `secret` in `text`, whether plain, escaped, URL-encoded or in base64.
pub fn redact(text: &str, secret: &[u8]) -> String {
    let text: String = text.chars().take(MAX_TEXT_CHARS).collect();
    let secret = secret.trim_ascii();
    if secret.len() < MIN_SECRET_BYTES {
        return text;
    }

    let run_length = secret.len().min(RUN_BYTES);
    let normalized = normalize(text.as_bytes());
    let runs_in_text: HashSet<&[u8]> = normalized.windows(run_length).collect();
    let encodings = encodings_of(secret);
    let quoted_runs: HashSet<&[u8]> = encodings
        .iter()
        .flat_map(|encoding| encoding.windows(run_length))
        .filter(|run| runs_in_text.contains(run))
        .collect();

    let mut redacted = String::new();
    let mut hidden_until = 0;
    let mut was_hidden = false;
    for (index, character) in text.char_indices() {
        for start in index..index + character.len_utf8() {
            let end = start + run_length;
            let run = normalized.get(start..end);
            if run.is_some_and(|run| quoted_runs.contains(run)) {
                hidden_until = end;
            }
        }

        let is_hidden = index < hidden_until;
        if !is_hidden {
            redacted.push(character);
        } else if !was_hidden {
            redacted.push_str(HIDDEN);
        }
        was_hidden = is_hidden;
    }
    redacted
}

/// Every form in which a cloud may quote the secret, normalized.
fn encodings_of(secret: &[u8]) -> Vec<Vec<u8>> {
    let mut plain_and_base64 = vec![secret.to_vec()];
    // Inside a longer text, the base64 of a secret depends on its offset.
    for offset in 0..3 {
        if let Some(tail) = secret.get(offset..) {
            plain_and_base64.push(BASE64_STANDARD.encode(tail).into_bytes());
        }
    }

    let mut encodings = Vec::new();
    for bytes in &plain_and_base64 {
        let url_encoded: String = form_urlencoded::byte_serialize(bytes).collect();
        encodings.push(normalize(bytes));
        encodings.push(normalize(url_encoded.as_bytes()));
    }

    let json_string = serde_json::Value::from(String::from_utf8_lossy(secret)).to_string();
    encodings.push(normalize(json_string.as_bytes()));
    encodings
}

/// Lowers the case and turns control characters into spaces. Every byte keeps its position.
fn normalize(bytes: &[u8]) -> Vec<u8> {
    let mut normalized = bytes.to_ascii_lowercase();
    for byte in &mut normalized {
        if byte.is_ascii_control() {
            *byte = b' ';
        }
    }
    normalized
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SECRET: &str = "user: root\npassword: größer+als/42\n";

    #[test]
    fn quotations_are_hidden_and_the_words_around_them_stay() {
        let base64 = BASE64_STANDARD.encode(SECRET.trim());
        for quotation in [
            SECRET.trim(),
            "user: root password: größer+als/42",
            r"user: root\npassword: größer+als/42",
            "gr%c3%b6%c3%9fer%2bals%2f42",
            &base64,
            &base64[..20],
        ] {
            let text = format!("bad user data [{quotation}]: too long");

            let shown = redact(&text, SECRET.as_bytes());

            assert_eq!(shown, "bad user data [<hidden>]: too long");
        }
    }

    #[test]
    fn a_short_secret_counts_only_as_a_whole() {
        assert_eq!(redact("hunter2 hunter", b"hunter2"), "<hidden> hunter");
        assert_eq!(redact("a text", b"x"), "a text");
        assert_eq!(redact("a text", b""), "a text");
    }

    proptest! {
        #[test]
        fn no_secret_survives(before in ".*", secret in "[^\\s<>]{7,60}", after in ".*") {
            let shown = redact(&format!("{before}{secret}{after}"), secret.as_bytes());
            prop_assert!(!shown.contains(&secret));
        }
    }
}
