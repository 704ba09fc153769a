//! The parts of a Node that decide which pods can run on it.

use super::{Labels, Resources};
use crate::model::{Effect, Taint, Template, Text};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: Text,
    pub labels: Labels,
    /// A cordon counts as the taint that Kubernetes sets for it.
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
}

/// Whether a label names a zone or a region. Kubernetes, the cloud controller managers and the CSI
/// drivers all use these endings.
pub fn is_location_key(key: &str) -> bool {
    ["/zone", "/region", "/location"]
        .iter()
        .any(|ending| key.ends_with(ending))
}

impl Node {
    /// The Node that a machine of this template will become.
    pub fn of_template(template: &Template) -> Self {
        // No real Node can have a name with parentheses.
        const NAME: &str = "(new)";

        let labels = template
            .labels
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
            .chain([(HOSTNAME_LABEL, NAME)])
            .collect();
        let allocatable = template
            .resources
            .iter()
            .map(|(name, breakdown)| (name.as_str(), breakdown.allocatable()))
            .collect();

        Self {
            name: NAME.into(),
            labels,
            taints: template.taints.clone(),
            allocatable,
        }
    }

    /// A copy of this Node with a name and a hostname of its own.
    pub fn numbered(&self, number: usize) -> Self {
        let name = Text::from(format!("{}-{number}", self.name));
        let hostname = (HOSTNAME_LABEL.into(), name.clone());
        Self {
            name,
            labels: self.labels.iter().cloned().chain([hostname]).collect(),
            ..self.clone()
        }
    }

    /// The taints that keep pods off it.
    pub fn hard_taints(&self) -> impl Iterator<Item = &Taint> {
        self.taints
            .iter()
            .filter(|taint| taint.effect != Effect::PreferNoSchedule)
    }
}
