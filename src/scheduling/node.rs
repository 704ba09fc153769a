//! A Node, as far as it decides which pods can run on it.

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

/// Kubernetes, the controller managers and the CSI drivers all end such labels with these words.
pub fn is_location_key(key: &str) -> bool {
    ["/zone", "/region", "/location"]
        .iter()
        .any(|ending| key.ends_with(ending))
}

impl Node {
    /// What a machine of the template will become. No real Node can have a name with brackets.
    pub fn of_template(template: &Template) -> Self {
        const NAME: &str = "(new)";
        let labels = template.labels.iter();
        let labels = labels.map(|(key, value)| (key.as_str(), value.as_str()));
        let resources = template.resources.iter();

        Self {
            name: NAME.into(),
            labels: labels.chain([(HOSTNAME_LABEL, NAME)]).collect(),
            taints: template.taints.clone(),
            allocatable: resources
                .map(|(name, breakdown)| (name.as_str(), breakdown.allocatable()))
                .collect(),
        }
    }

    /// Another Node like this one.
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
        let taints = self.taints.iter();
        taints.filter(|taint| taint.effect != Effect::PreferNoSchedule)
    }
}
