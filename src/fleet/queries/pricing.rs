//! Hourly prices for the autoscaler's price expander.

use super::View;
use crate::fleet::nodes::Identified;
use crate::fleet::{Member, NodeRef};
use crate::model::Quantity;

// What a pod's requests are worth per hour. The expander divides by that, so these rates must be
// the same on every cloud.
const CPU_HOUR: f64 = 0.005;
const GIB_HOUR: f64 = 0.001;
const GPU_HOUR: f64 = 0.5;
/// This keeps the price of a pod with no requests above zero.
const POD_HOUR: f64 = 0.000_01;
/// A member without a price counts as expensive, so that it is used, but last.
const UNPRICED_FACTOR: f64 = 100.0;
const TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
const GIBIBYTE: f64 = (1u64 << 30) as f64;

/// What a pod requests or a machine has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    pub cpu: Quantity,
    pub memory: Quantity,
    pub gpus: Quantity,
}

impl Resources {
    pub fn from_fn(amount: impl Fn(&str) -> Quantity) -> Self {
        Self {
            cpu: amount("cpu"),
            memory: amount("memory"),
            gpus: amount("nvidia.com/gpu"),
        }
    }

    pub fn hourly(self) -> f64 {
        POD_HOUR
            + self.cpu.as_f64() * CPU_HOUR
            + self.memory.as_f64() / GIBIBYTE * GIB_HOUR
            + self.gpus.as_f64() * GPU_HOUR
    }
}

impl<'a> View<'a> {
    /// The hourly price of a real Node, or of one that the autoscaler has made up from a template.
    pub fn node_price(self, node: &NodeRef) -> Option<f64> {
        let member = self
            .groups
            .modelled_by(node)
            .or_else(|| self.member_by_machine(node))
            .or_else(|| self.member_by_labels(node))?;

        let size = Resources::from_fn(|resource| member.template.capacity(resource));
        Some(member.hourly().unwrap_or(size.hourly() * UNPRICED_FACTOR))
    }

    fn member_by_machine(self, node: &NodeRef) -> Option<&'a Member> {
        let Identified::Entry { key, .. } = self.identify(node) else {
            return None;
        };
        self.member_of(self.machines.get(key)?)
    }

    /// The first member of the Node's type whose template no label of the Node contradicts.
    fn member_by_labels(self, node: &NodeRef) -> Option<&'a Member> {
        let machine_type = node.labels.get(TYPE_LABEL)?;
        let agrees = |(label, value)| node.labels.get(label).is_none_or(|found| found == value);

        self.groups.members().find(|member| {
            let labels = &member.template.labels;
            labels.get(TYPE_LABEL) == Some(machine_type) && labels.iter().all(agrees)
        })
    }
}
