//! The syntax of names, labels and label selectors.

use std::collections::BTreeMap;

use super::call::Error;

pub type Labels = BTreeMap<String, String>;

pub fn from_pairs(pairs: &[(&str, &str)]) -> Labels {
    let owned = |&(key, value): &(&str, &str)| (key.to_owned(), value.to_owned());
    pairs.iter().map(owned).collect()
}

/// One to 63 letters, digits and `inner` characters, with a letter or digit at each end.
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

/// The real cap on length is not documented; this is the lowest that is likely.
pub fn check_server_name(name: &str) -> Result<(), Error> {
    if name.len() <= 63 && is_domain(name) {
        Ok(())
    } else {
        Err(Error::invalid("name", "name must be a valid hostname"))
    }
}

pub fn check(labels: &Labels) -> Result<(), Error> {
    let valid = |(key, value): (&String, &String)| {
        is_key(key) && !key.starts_with("hetzner.cloud/") && (value.is_empty() || is_value(value))
    };
    if labels.iter().all(valid) {
        Ok(())
    } else {
        Err(Error::invalid("labels", "invalid input in field 'labels'"))
    }
}

enum Test<'a> {
    Present,
    Absent,
    /// Unlike Kubernetes' `!=`, this needs the key to be present.
    Differs(&'a str),
    In(Vec<&'a str>),
    NotIn(Vec<&'a str>),
}

pub struct Selector<'a>(Vec<(&'a str, Test<'a>)>);

impl<'a> Selector<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Error> {
        if text.is_empty() {
            return Ok(Self(Vec::new()));
        }
        let mut in_list = false;
        let terms = text.split(|c| {
            in_list = (in_list || c == '(') && c != ')';
            c == ',' && !in_list
        });
        let terms: Option<_> = terms.map(|term| parse_term(term.trim())).collect();
        let terms = terms.ok_or_else(|| Error::invalid("label_selector", "invalid label_selector"));
        terms.map(Self)
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = labels.get(*key).map(String::as_str);
            match test {
                Test::Present => value.is_some(),
                Test::Absent => value.is_none(),
                Test::Differs(other) => value.is_some_and(|value| value != *other),
                Test::In(values) => value.is_some_and(|value| values.contains(&value)),
                Test::NotIn(values) => value.is_none_or(|value| !values.contains(&value)),
            }
        })
    }
}

fn parse_term(term: &str) -> Option<(&str, Test<'_>)> {
    let (key, test) = if let Some((head, list)) = term.split_once('(') {
        let values = list.strip_suffix(')')?.split(',').map(parse_value);
        let values = values.collect::<Option<_>>()?;
        match head.trim_end().rsplit_once(' ')? {
            (key, "in") => (key, Test::In(values)),
            (key, "notin") => (key, Test::NotIn(values)),
            _ => return None,
        }
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Test::Differs(parse_value(value)?))
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, Test::In(vec![parse_value(value)?]))
    } else if let Some(key) = term.strip_prefix('!') {
        (key, Test::Absent)
    } else {
        (term, Test::Present)
    };
    is_key(key.trim()).then_some((key.trim(), test))
}

fn parse_value(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|value| is_value(value))
}
