//! Label selectors and node selectors.

use k8s_openapi::api::core::v1 as core;

use crate::model::Text;
use crate::scheduling::{NodeSelector, NodeTerm, Operator, Requirement, Selector};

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
