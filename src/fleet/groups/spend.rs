//! What the machines of the groups cost an hour.

use super::{Groups, Member};
use crate::fleet::Machines;

/// The spend of all groups, as it was at one [revision](Machines::billing_revision).
#[derive(Clone, Copy)]
pub struct TotalSpend {
    billing_revision: u64,
    hourly: f64,
}

impl Member {
    /// A machine with no price counts as nothing.
    pub fn spend(&self, machines: &Machines) -> f64 {
        self.hourly().unwrap_or(0.0) * f64::from(machines.counts(&self.id).billed())
    }
}

impl Groups {
    /// Under a cap on the cluster, the answer about each group and each Node needs this sum. It is
    /// therefore kept until a price or a count changes.
    pub fn total_spend(&self, machines: &Machines) -> f64 {
        let billing_revision = machines.billing_revision();
        if let Some(known) = self.total_spend.get()
            && known.billing_revision == billing_revision
        {
            return known.hourly;
        }

        let hourly = self.members().map(|member| member.spend(machines)).sum();
        self.total_spend.set(Some(TotalSpend {
            billing_revision,
            hourly,
        }));
        hourly
    }
}
