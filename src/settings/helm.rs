//! The values that Helm changes when it reads them as YAML 1.1 and writes them out again.
//!
//! The chart refuses those that it can tell from the result, by the same two lists of keys.

use std::sync::LazyLock;

use regex_lite::Regex;

/// Under these only a number's value counts, and not its spelling.
const AMOUNTS: &str = "budget capacity diskOverhead evictionHard kubeReserved maxMemory memory \
    memoryOverhead minMemory minSaving resources staticPods systemReserved";
/// Under these a whole number is an id or a mode. Elsewhere 8 cannot be told from 010.
const IDS: &str = "firewalls image mode networks placementGroup primaryIPs sshKeys";
const BOOLEANS: &str = "true false yes no on off y n";

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let decimal = r"(\d[\d_]*(\.\d*)?|\.\d+)([eE][-+]?\d+)?";
    Regex::new(&format!(
        "^[-+]?({decimal}|0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+)$"
    ))
    .expect("it is valid")
});

/// Whether the chart can be sure that text without quotes reaches davit as it was written.
/// `key` is the nearest one of the schema's.
pub fn survives(text: &str, key: &str) -> bool {
    let is_in = |words: &str, word: &str| words.split(' ').any(|it| it == word);
    if is_in(BOOLEANS, &text.to_lowercase()) {
        return false;
    }
    if !NUMBER.is_match(text) {
        return true;
    }
    match text.parse::<i64>() {
        // A mode in octal, such as 0400, arrives as a decimal number below 512.
        Ok(number) if key == "mode" && number < 512 => false,
        Ok(_) if !is_in(IDS, key) && !is_in(AMOUNTS, key) => false,
        Ok(number) => number.to_string() == text && number.unsigned_abs() < 1 << 53,
        Err(_) => is_in(AMOUNTS, key),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chart_has_the_same_lists_of_keys() {
        let template = include_str!("../../charts/davit/templates/_schema.tpl");
        for (name, keys) in [("amounts", AMOUNTS), ("ids", IDS)] {
            let line = format!(r#"${name} := splitList " " "{keys}""#);
            assert!(template.contains(&line), "{line}");
        }
    }

    #[test]
    fn only_what_keeps_its_spelling_or_its_amount_survives() {
        for text in [
            "1.10", "010", "1e3", "0x1f", "1_000", "+1", "yes", "Off", "n", "True", "8", "true",
        ] {
            assert!(!survives(text, "labels"), "{text}");
        }
        for text in ["v1.10", "1.34.1", "10.0.0.1", "5m", "02:00"] {
            assert!(survives(text, "labels"), "{text}");
        }
        assert!(survives("0.50", "kubeReserved") && !survives("010", "kubeReserved"));
        assert!(survives("600", "mode") && !survives("0600", "mode") && !survives("400", "mode"));
        assert!(!survives("false", "name"));
        assert!(survives("1234", "image") && !survives("01234", "image"));
    }
}
