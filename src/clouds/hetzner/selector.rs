//! Hetzner's label selectors, by which a firewall can apply to servers that do not name it.

use super::api::{Firewall, Labels};

impl Firewall {
    pub fn selects(&self, labels: &Labels) -> bool {
        let targets = self.applied_to.iter();
        let mut selectors = targets.filter_map(|target| target.label_selector.as_ref());
        selectors.any(|target| matches(&target.selector, labels))
    }
}

fn matches(selector: &str, labels: &Labels) -> bool {
    // A comma between parentheses separates values, and any other separates terms.
    let mut is_in_list = false;
    let mut terms = selector.split(|character| {
        match character {
            '(' => is_in_list = true,
            ')' => is_in_list = false,
            _ => {}
        }
        character == ',' && !is_in_list
    });
    terms.all(|term| holds(term.trim(), labels))
}

fn holds(term: &str, labels: &Labels) -> bool {
    let value_of = |key: &str| labels.get(key.trim()).map(String::as_str);

    if let Some((head, list)) = term.split_once('(') {
        let (key, operator) = head.trim().rsplit_once(' ').unwrap_or_default();
        let mut values = list.trim_end_matches(')').split(',');
        let is_listed = values.any(|value| value_of(key) == Some(value.trim()));
        return is_listed == (operator == "in");
    }
    if let Some((key, value)) = term.split_once("!=") {
        return value_of(key).is_some_and(|own| own != value.trim());
    }
    if let Some((key, value)) = term.split_once('=') {
        return value_of(key) == Some(value.trim_start_matches('=').trim());
    }
    match term.strip_prefix('!') {
        Some(key) => value_of(key).is_none(),
        None => value_of(term).is_some(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_term_is_understood() {
        let labels = [("cluster", "prod"), ("role", "worker")];
        let labels = labels.map(|(key, value)| (key.into(), value.into())).into();

        for selector in [
            "cluster=prod",
            "cluster == prod, role",
            "role in (master,worker),!team",
            "role notin (master),team notin (a)",
            "role!=master",
        ] {
            assert!(matches(selector, &labels), "{selector}");
        }
        for selector in [
            "cluster=test",
            "cluster=prod,role=master",
            "role in (a,b)",
            "role notin (a, worker)",
            "team!=a",
            "!role",
            "",
        ] {
            assert!(!matches(selector, &labels), "{selector}");
        }
    }
}
