//! Adds up the hourly cost of the groups' machines.

use super::{GroupState, Groups, Member};
use crate::fleet::Machines;

#[derive(Clone, Copy, Debug, Default, derive_more::Add, derive_more::Sum)]
pub struct Spend {
    /// The hourly cost of the machines that have a price.
    pub hourly: f64,
    pub unpriced_machines: u32,
}

/// The totals of all groups, as they were at one [revision](Machines::billing_revision).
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

    /// The hourly cost to count against a spend cap. A cap must hold, so a machine without a price
    /// counts as the most expensive type of any group.
    pub fn cost_against_cap(&self, spend: Spend, machines: &Machines) -> f64 {
        let highest_price = self.totals(machines).highest_price;
        spend.hourly + highest_price * f64::from(spend.unpriced_machines)
    }

    /// Adds up what machines cost beyond a new one of their member, for example because they have
    /// an address that the group no longer orders.
    pub fn count_surcharges(&mut self, machines: &Machines) {
        for member in self.members.values_mut() {
            let list_price = member.offer.as_ref().and_then(|offer| offer.hourly);

            let mut surcharge = 0.0;
            for (_, entry) in machines.of_member(&member.id) {
                if entry.is_live()
                    && let Some(machine) = entry.machine()
                    && machine.hourly > list_price
                    && let Some(price) = member.spec.prices.of_machine(machine)
                {
                    surcharge += (price - member.hourly().unwrap_or(price)).max(0.0);
                }
            }

            if member.surcharge != surcharge {
                member.surcharge = surcharge;
                self.totals.set(None);
            }
        }
    }

    /// Under a spend cap on the cluster, the answer about each group and each Node needs the totals.
    /// They are therefore cached until a price or a count changes.
    fn totals(&self, machines: &Machines) -> Totals {
        let billing_revision = machines.billing_revision();
        if let Some(known) = self.totals.get()
            && known.billing_revision == billing_revision
        {
            return known;
        }

        let spends = self.iter().map(|group| self.spend_of(group, machines));
        let prices = self.members().filter_map(Member::hourly);
        let totals = Totals {
            billing_revision,
            spend: spends.sum(),
            highest_price: prices.fold(0.0, f64::max),
        };
        self.totals.set(Some(totals));
        totals
    }
}
