//! Converts label selectors and node selectors into those of the scheduling model.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::model::Text;
use crate::scheduling::{NodeSelector, NodeTerm, Operator, Requirement, Selector};

/// An absent selector matches nothing, and an empty one matches everything.
pub fn label_selector(selector: Option<LabelSelector>) -> Selector {
    let Some(selector) = selector else {
        return Selector::nothing();
    };

    let mut all = equalities(selector.match_labels);
    for expression in selector.match_expressions.into_iter().flatten() {
        all.0.push(requirement(
            expression.key,
            &expression.operator,
            expression.values,
        ));
    }
    all
}

pub fn equalities(labels: Option<BTreeMap<String, String>>) -> Selector {
    let labels = labels.into_iter().flatten();
    let requirements = labels.map(|(key, value)| Requirement::one_of(key, [value]));
    Selector(requirements.collect())
}

pub fn node_selector(selector: core::NodeSelector) -> NodeSelector {
    let mut terms = Vec::new();
    for term in selector.node_selector_terms {
        terms.push(NodeTerm {
            labels: node_requirements(term.match_expressions),
            fields: node_requirements(term.match_fields),
        });
    }
    NodeSelector(terms)
}

fn node_requirements(expressions: Option<Vec<core::NodeSelectorRequirement>>) -> Selector {
    let mut requirements = Vec::new();
    for expression in expressions.into_iter().flatten() {
        requirements.push(requirement(
            expression.key,
            &expression.operator,
            expression.values,
        ));
    }
    Selector(requirements)
}

fn requirement(key: String, operator: &str, values: Option<Vec<String>>) -> Requirement {
    Requirement {
        key: key.into(),
        operator: operator.parse().unwrap_or(Operator::Unknown),
        values: values.into_iter().flatten().map(Text::from).collect(),
    }
}
