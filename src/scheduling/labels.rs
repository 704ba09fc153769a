//! Labels, and the selectors that match them.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::{Interner, Node};
use crate::model::Text;

/// The only field of a Node that `matchFields` can name.
pub const NAME_FIELD: &str = "metadata.name";

/// Pairs that are sorted by key. Every Node has labels, and a slice takes a fraction of a map's
/// memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(Box<[(Text, Text)]>);

/// Matches if all of its requirements hold, so an empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Selector(pub Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    pub key: Text,
    pub operator: Operator,
    pub values: Vec<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    /// An operator from a later release of Kubernetes. It matches nothing here.
    Unknown,
}

/// Matches if any of its terms does.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeSelector(pub Vec<NodeTerm>);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeTerm {
    pub labels: Selector,
    pub fields: Selector,
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Text> {
        let index = self.0.binary_search_by(|(own, _)| (**own).cmp(key)).ok()?;
        self.0.get(index).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Text, Text)> {
        self.0.iter()
    }

    pub fn share(&mut self, texts: &mut Interner<str>) {
        for (key, value) in &mut self.0 {
            texts.share(key);
            texts.share(value);
        }
    }
}

/// If a key appears twice, the later value wins.
impl<K: Into<Text>, V: Into<Text>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut sorted = BTreeMap::new();
        for (key, value) in pairs {
            sorted.insert(key.into(), value.into());
        }
        Self(sorted.into_iter().collect())
    }
}

impl Requirement {
    pub fn one_of(key: impl Into<Text>, values: impl IntoIterator<Item: Into<Text>>) -> Self {
        Self {
            key: key.into(),
            operator: Operator::In,
            values: values.into_iter().map(Into::into).collect(),
        }
    }

    /// `value` is that of the label with this requirement's key, if there is such a label.
    fn holds_for(&self, value: Option<&Text>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.contains(value));

        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => self.compare_numbers(value) == Some(Ordering::Greater),
            Operator::Lt => self.compare_numbers(value) == Some(Ordering::Less),
            Operator::Unknown => false,
        }
    }

    /// Compares the label's value with the requirement's. `None` unless both are integers.
    fn compare_numbers(&self, value: Option<&Text>) -> Option<Ordering> {
        let actual: i64 = value?.parse().ok()?;
        let bound: i64 = self.values.first()?.parse().ok()?;
        Some(actual.cmp(&bound))
    }
}

impl Selector {
    /// A selector that matches no labels.
    pub fn nothing() -> Self {
        Self(vec![Requirement::one_of("", Vec::<Text>::new())])
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.unmet(labels).is_none()
    }

    /// The first requirement that the labels do not meet.
    pub fn unmet(&self, labels: &Labels) -> Option<&Requirement> {
        self.0
            .iter()
            .find(|requirement| !requirement.holds_for(labels.get(&requirement.key)))
    }
}

impl NodeSelector {
    pub fn matches(&self, node: &Node) -> bool {
        self.0.iter().any(|term| term.matches(node))
    }

    /// A requirement of its first term that the Node does not meet, if no term matches.
    pub fn unmet(&self, node: &Node) -> Option<&Requirement> {
        if self.matches(node) {
            return None;
        }
        self.0.first()?.unmet(node)
    }
}

impl NodeTerm {
    pub fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.labels.0.iter().chain(&self.fields.0)
    }

    /// Unlike a label selector, an empty term matches nothing.
    fn matches(&self, node: &Node) -> bool {
        self.requirements().next().is_some() && self.unmet(node).is_none()
    }

    fn unmet(&self, node: &Node) -> Option<&Requirement> {
        if let Some(unmet) = self.labels.unmet(&node.labels) {
            return Some(unmet);
        }

        self.fields.0.iter().find(|field| {
            let is_name = *field.key == *NAME_FIELD;
            !field.holds_for(is_name.then_some(&node.name))
        })
    }
}
