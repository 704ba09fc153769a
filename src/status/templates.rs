//! The JSON document at `/templates`. `davit why` combines it with the cluster's objects to run the
//! scheduling model.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::fleet::{Member, View};
use crate::model::Text;
use crate::scheduling::{DrainRules, Node};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Templates {
    pub drain_rules: DrainRules,
    /// The template nodes by member id.
    members: BTreeMap<Text, TemplateNode>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct TemplateNode {
    name: Text,
    labels: BTreeMap<Text, Text>,
    /// The taints as kubectl writes them.
    taints: Vec<String>,
    allocatable: BTreeMap<Text, String>,
}

/// The Node that a machine of each member would become. Members that the group no longer orders, or
/// whose type has not been looked up, are left out.
pub(super) fn template_nodes(fleet: View<'_>) -> impl Iterator<Item = (&Member, Node)> {
    fleet
        .groups
        .members()
        .filter(|member| member.pair.is_some() && member.template.size().is_some())
        .map(|member| (member, Node::of_template(&member.template)))
}

impl Templates {
    pub fn of(engine: &Engine) -> Self {
        engine.inspect(|fleet| {
            let mut members = BTreeMap::new();
            for (member, node) in template_nodes(fleet) {
                members.insert(member.id.text(), TemplateNode::of(&node));
            }
            Self {
                drain_rules: fleet.cluster.rules,
                members,
            }
        })
    }

    pub fn node_of(&self, member: &str) -> Option<Node> {
        let template = self.members.get(member)?;

        let taints = template
            .taints
            .iter()
            .filter_map(|taint| taint.parse().ok());
        let allocatable = template
            .allocatable
            .iter()
            .filter_map(|(name, amount)| Some((name.clone(), amount.parse().ok()?)));

        Some(Node {
            name: template.name.clone(),
            labels: template.labels.clone().into_iter().collect(),
            taints: taints.collect(),
            allocatable: allocatable.collect(),
        })
    }
}

impl TemplateNode {
    fn of(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            labels: node.labels.iter().cloned().collect(),
            taints: node.taints.iter().map(ToString::to_string).collect(),
            allocatable: node
                .allocatable
                .iter()
                .map(|(name, amount)| (name.clone(), amount.to_string()))
                .collect(),
        }
    }
}
