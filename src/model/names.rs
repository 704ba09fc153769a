//! Member ids, host names and ownership labels, and Kubernetes' rules for labels.
//!
//! The ids, names and labels are stored in clouds and on Nodes, so their formats must not change.

use std::hash::{DefaultHasher, Hash, Hasher};

/// The ownership label that says which cluster a machine belongs to: the config's `cluster`.
pub const CLUSTER_LABEL: &str = "davit/cluster";
/// The ownership label that holds the name of a machine's group.
pub const GROUP_LABEL: &str = "davit/node-group";
/// An optional label that holds the fingerprint of a machine's user data.
pub const USER_DATA_LABEL: &str = "davit/user-data";
/// A label on a successor that names the machine it replaces.
pub const REPLACES_LABEL: &str = "davit/replaces";
/// Appended to a member's id to name the node group of machines that the autoscaler should drain.
pub const RETIRING_SUFFIX: &str = "-retiring";

const MAX_LABEL_CHARS: usize = 63;
const MAX_PREFIX_CHARS: usize = 253;
const SUFFIX_HEX_DIGITS: usize = 12;

pub fn member_id(group: &str, machine_type: &str, location: &str) -> String {
    slug(&format!("{group}-{machine_type}-{location}"))
}

/// The group name in the ownership labels of a trial's machine. No running davit has such a group,
/// so none counts the machine.
pub fn trial_group(group: &str) -> String {
    const SUFFIX: &str = ".trial";
    let kept = group.chars().take(MAX_LABEL_CHARS - SUFFIX.len());
    kept.chain(SUFFIX.chars()).collect()
}

/// A host name that both clouds accept: it starts with a letter and has at most 63 characters.
pub fn machine_name(group: &str, random: u64) -> String {
    let suffix = random >> (64 - 4 * SUFFIX_HEX_DIGITS);
    format!("{}-{suffix:0SUFFIX_HEX_DIGITS$x}", stem(group))
}

/// A host name for a successor. Hashing the old machine's id gives different names to successors
/// that are ordered at the same moment.
pub fn successor_name(group: &str, old_id: &str, now: jiff::Timestamp) -> String {
    let mut hasher = DefaultHasher::new();
    (old_id, now).hash(&mut hasher);
    machine_name(group, hasher.finish())
}

/// Whether `machine_name` could have given this name to a machine of the group.
pub fn is_name_in(name: &str, group: &str) -> bool {
    !name.contains('.') && stem_of(name) == Some(&stem(group))
}

/// The prefix of the names of a group's machines.
pub fn stem(group: &str) -> String {
    let mut stem = slug(group);
    if !stem.starts_with(|c: char| c.is_ascii_lowercase()) {
        stem.insert(0, 'n');
    }
    stem.truncate(MAX_LABEL_CHARS - 1 - SUFFIX_HEX_DIGITS);
    stem
}

/// The stem of a host name, with or without a domain, that has the form that `machine_name` gives.
pub fn stem_of(name: &str) -> Option<&str> {
    let host = name.split('.').next()?;
    let (stem, suffix) = host.rsplit_once('-')?;

    let is_hex = suffix.bytes().all(|byte| byte.is_ascii_hexdigit());
    (suffix.len() == SUFFIX_HEX_DIGITS && is_hex).then_some(stem)
}

pub fn is_machine_name(name: &str) -> bool {
    stem_of(name).is_some()
}

fn slug(text: &str) -> String {
    let clean = |c: char| match c {
        'a'..='z' | 'A'..='Z' | '0'..='9' => c.to_ascii_lowercase(),
        _ => '-',
    };
    text.chars().map(clean).collect()
}

/// Kubernetes and Hetzner have the same rule for label values.
pub fn check_label_value(value: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if value.is_empty() || is_word(value, MAX_LABEL_CHARS, is_allowed) {
        return Ok(());
    }

    Err(format!(
        "{value:?} is not a label value; use at most 63 letters, digits, `-`, `_` and `.`, \
         with a letter or digit at each end"
    ))
}

/// The rule for most Kubernetes objects' names, and for the prefix of a label key.
pub fn is_dns_subdomain(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_valid_part = |part: &str| is_word(part, MAX_PREFIX_CHARS, is_allowed);
    name.len() <= MAX_PREFIX_CHARS && name.split('.').all(is_valid_part)
}

pub fn check_label_key(key: &str) -> Result<(), String> {
    let (has_valid_prefix, name) = match key.split_once('/') {
        Some((prefix, name)) => (is_dns_subdomain(prefix), name),
        None => (true, key),
    };
    if has_valid_prefix && !name.is_empty() && check_label_value(name).is_ok() {
        return Ok(());
    }

    Err(format!(
        "{key:?} is not a label key; use a name of at most 63 letters, digits, `-`, `_` and `.`, \
         optionally after a lower-case domain and `/`"
    ))
}

/// Whether the text has only allowed characters, and a letter or digit at each end.
fn is_word(text: &str, max_chars: usize, is_allowed: impl Fn(char) -> bool) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= max_chars
        && text.chars().all(is_allowed)
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ids_and_names_keep_their_stored_form() {
        assert_eq!(
            member_id("Batch", "Medium Instance", "zone_1"),
            "batch-medium-instance-zone-1"
        );
        assert_eq!(
            machine_name("Pool_A.1", 0x0123_4567_89ab_cdef),
            "pool-a-1-0123456789ab"
        );
        assert_eq!(machine_name("8core", 0), "n8core-000000000000");
    }

    #[test]
    fn label_rules_follow_kubernetes() {
        for good in ["a", "example.com/Pool_1", "a.b"] {
            assert_eq!(check_label_key(good), Ok(()));
        }
        for bad in ["", "/a", "a/", "A.com/b", "a/b/c", "a b", "-a", "a..b/c"] {
            assert!(check_label_key(bad).is_err(), "{bad}");
        }
        assert!(check_label_value("").is_ok());
        assert!(check_label_value(&"a".repeat(64)).is_err());
    }

    proptest! {
        #[test]
        fn any_group_gives_a_host_name(group in ".{0,80}", random: u64) {
            let name = machine_name(&group, random);
            prop_assert!(name.starts_with(|c: char| c.is_ascii_lowercase()));
            prop_assert!(is_word(&name, 63, |c| matches!(c, 'a'..='z' | '0'..='9' | '-')));
        }
    }
}
