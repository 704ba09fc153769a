//! What the machines of the groups cost an hour.

use super::{GroupState, Groups, Member};
use crate::fleet::Machines;

#[derive(Clone, Copy, Debug, Default, derive_more::Add, derive_more::Sum)]
pub struct Spend {
    /// Of the machines with a price.
    pub hourly: f64,
    pub unpriced_machines: u32,
}

/// What all groups come to, as it was at one [revision](Machines::billing_revision).
#[derive(Clone, Copy)]
pub struct Totals {
    billing_revision: u64,
    spend: Spend,
    highest_price: f64,
}

impl Spend {
    pub fn of(count: u32, price: Option<f64>) -> Self {
        Self {
            hourly: price.unwrap_or(0.0) * f64::from(count),
            unpriced_machines: if price.is_none() { count } else { 0 },
        }
    }
}

impl Groups {
    pub fn spend_of(&self, group: &GroupState, machines: &Machines) -> Spend {
        let of_member = |member: &Member| {
            let listed = Spend::of(machines.counts(&member.id).billed(), member.hourly());
            listed + Spend::of(1, Some(member.surcharge))
        };
        self.members_of(group).map(of_member).sum()
    }

    pub fn total_spend(&self, machines: &Machines) -> Spend {
        self.totals(machines).spend
    }

    /// A cap must hold, so a machine without a price counts as the most expensive type of any group.
    pub fn under_a_cap(&self, spend: Spend, machines: &Machines) -> f64 {
        spend.hourly + self.totals(machines).highest_price * f64::from(spend.unpriced_machines)
    }

    /// Finds the machines that cost more than a new one of their member, as with an address that the
    /// group no longer orders.
    pub fn count_surcharges(&mut self, machines: &Machines) {
        for member in self.members.values_mut() {
            let entries = machines.of_member(&member.id);
            let live = entries.filter(|(_, entry)| entry.is_live());
            let listed = member.offer.as_ref().and_then(|offer| offer.hourly);

            let mut surcharge = 0.0;
            for machine in live.filter_map(|(_, entry)| entry.machine()) {
                if machine.hourly > listed
                    && let Some(own) = member.spec.prices.of_machine(machine)
                {
                    surcharge += (own - member.hourly().unwrap_or(own)).max(0.0);
                }
            }
            if member.surcharge != surcharge {
                member.surcharge = surcharge;
                self.totals.set(None);
            }
        }
    }

    /// Under a cap on the cluster, the answer about each group and each Node needs these. They are
    /// therefore kept until a price or a count changes.
    fn totals(&self, machines: &Machines) -> Totals {
        let billing_revision = machines.billing_revision();
        if let Some(known) = self.totals.get()
            && known.billing_revision == billing_revision
        {
            return known;
        }

        let totals = Totals {
            billing_revision,
            spend: self
                .iter()
                .map(|group| self.spend_of(group, machines))
                .sum(),
            highest_price: self
                .members()
                .filter_map(Member::hourly)
                .fold(0.0, f64::max),
        };
        self.totals.set(Some(totals));
        totals
    }
}
