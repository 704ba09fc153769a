//! Detects unquoted values that Helm would change.
//!
//! Helm parses values as YAML 1.1 and writes them out again, so `010` reaches davit as `8` and `yes`
//! as `true`. The chart rejects the values that may have been changed, using the same two lists of keys.

use std::sync::LazyLock;

use regex_lite::Regex;

/// Under these keys only a number's value matters, not its spelling.
const AMOUNTS: &str = "budget capacity diskOverhead evictionHard kubeReserved maxMemory memory \
    memoryOverhead minMemory minSaving resources staticPods systemReserved";
/// Under these keys a whole number is an id or a file mode. Under any other key the chart has to
/// reject it, because it cannot tell whether `8` was written as `010`.
const IDS: &str = "firewalls image mode networks placementGroup primaryIPs sshKeys";
const BOOLEANS: &str = "true false yes no on off y n";
/// Helm holds numbers as 64-bit floats, which represent whole numbers exactly below this.
const EXACT_INTEGER_LIMIT: u64 = 1 << 53;

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let decimal = r"(\d[\d_]*(\.\d*)?|\.\d+)([eE][-+]?\d+)?";
    let pattern = format!("^[-+]?({decimal}|0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+)$");
    Regex::new(&pattern).expect("the pattern is valid")
});

/// Whether the chart can be sure that this unquoted text reaches davit with its meaning unchanged.
/// `key` is the nearest enclosing key that the schema names.
pub fn survives(text: &str, key: &str) -> bool {
    if is_listed(BOOLEANS, &text.to_lowercase()) {
        return false;
    }
    if !NUMBER.is_match(text) {
        return true;
    }

    let Ok(integer) = text.parse::<i64>() else {
        return is_listed(AMOUNTS, key);
    };
    // A mode in octal, such as 0400, arrives as a decimal number below 512.
    if key == "mode" && integer < 512 {
        return false;
    }

    let takes_integers = is_listed(IDS, key) || is_listed(AMOUNTS, key);
    takes_integers && integer.to_string() == text && integer.unsigned_abs() < EXACT_INTEGER_LIMIT
}

fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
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
