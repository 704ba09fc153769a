//! The syntax of names, labels and label selectors.

use std::collections::BTreeMap;

use super::call::Error;

pub type Labels = BTreeMap<String, String>;

pub fn from_pairs(pairs: &[(&str, &str)]) -> Labels {
    pairs
        .iter()
        .map(|&(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

/// Whether `text` is 1 to 63 letters, digits and `inner` characters, with a letter or digit at each
/// end.
fn is_word(text: &str, inner: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || inner.contains(c))
}

fn is_domain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_word(part, "-"))
}

fn is_value(text: &str) -> bool {
    is_word(text, "._-")
}

fn is_key(text: &str) -> bool {
    match text.split_once('/') {
        Some((prefix, name)) => is_domain(prefix) && is_value(name),
        None => is_value(text),
    }
}

/// Hetzner does not document how long a name may be, so this applies the lowest likely limit.
pub fn check_server_name(name: &str) -> Result<(), Error> {
    if name.len() <= 63 && is_domain(name) {
        Ok(())
    } else {
        Err(Error::invalid("name", "name must be a valid hostname"))
    }
}

pub fn check(labels: &Labels) -> Result<(), Error> {
    let is_valid = |(key, value): (&String, &String)| {
        is_key(key) && !key.starts_with("hetzner.cloud/") && (value.is_empty() || is_value(value))
    };
    if labels.iter().all(is_valid) {
        Ok(())
    } else {
        Err(Error::invalid("labels", "invalid input in field 'labels'"))
    }
}

enum Condition<'a> {
    Present,
    Absent,
    /// Unlike Kubernetes' `!=`, this needs the key to be present.
    Differs(&'a str),
    In(Vec<&'a str>),
    NotIn(Vec<&'a str>),
}

pub struct Selector<'a>(Vec<(&'a str, Condition<'a>)>);

impl<'a> Selector<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Error> {
        if text.is_empty() {
            return Ok(Self(Vec::new()));
        }

        // A comma separates terms, unless it is inside a list such as `key in (a, b)`.
        let mut in_list = false;
        let terms = text.split(|character| {
            match character {
                '(' => in_list = true,
                ')' => in_list = false,
                _ => {}
            }
            character == ',' && !in_list
        });

        let terms: Option<Vec<_>> = terms.map(|term| parse_term(term.trim())).collect();
        terms
            .map(Self)
            .ok_or_else(|| Error::invalid("label_selector", "invalid label_selector"))
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, condition)| {
            let value = labels.get(*key).map(String::as_str);
            match condition {
                Condition::Present => value.is_some(),
                Condition::Absent => value.is_none(),
                Condition::Differs(other) => value.is_some_and(|value| value != *other),
                Condition::In(values) => value.is_some_and(|value| values.contains(&value)),
                Condition::NotIn(values) => value.is_none_or(|value| !values.contains(&value)),
            }
        })
    }
}

fn parse_term(term: &str) -> Option<(&str, Condition<'_>)> {
    let (key, condition) = if let Some((head, list)) = term.split_once('(') {
        let values = list.strip_suffix(')')?.split(',').map(parse_value);
        let values = values.collect::<Option<_>>()?;
        match head.trim_end().rsplit_once(' ')? {
            (key, "in") => (key, Condition::In(values)),
            (key, "notin") => (key, Condition::NotIn(values)),
            _ => return None,
        }
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Condition::Differs(parse_value(value)?))
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, Condition::In(vec![parse_value(value)?]))
    } else if let Some(key) = term.strip_prefix('!') {
        (key, Condition::Absent)
    } else {
        (term, Condition::Present)
    };

    let key = key.trim();
    is_key(key).then_some((key, condition))
}

fn parse_value(text: &str) -> Option<&str> {
    let value = text.trim();
    is_value(value).then_some(value)
}
