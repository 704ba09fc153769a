//! The unit in which a group's machines are compared: money where there are prices, or else
//! capacity.

use crate::model::Billing;
use crate::replace::Member;
use crate::replace::context::Context;
use crate::replace::snapshot::Worker;

#[derive(Clone, Copy)]
pub enum Prices {
    Money {
        /// The lowest hourly price of any member.
        lowest: f64,
    },
    /// No member has a price, so the aim is to waste the least capacity.
    Capacity,
}

impl Prices {
    pub fn of(context: &Context) -> Self {
        let prices = context
            .group
            .members
            .iter()
            .filter_map(|member| member.hourly);

        match prices.reduce(f64::min) {
            Some(lowest) => Self::Money { lowest },
            None => Self::Capacity,
        }
    }

    pub fn of_member(self, member: &Member) -> Option<f64> {
        match self {
            Self::Money { .. } => member.hourly,
            Self::Capacity => Some(member.size().capacity()),
        }
    }

    /// A machine whose price is unknown is still worth removing, so it counts as the cheapest
    /// member.
    pub fn of_machine(self, worker: &Worker) -> f64 {
        let Self::Money { lowest } = self else {
            return worker.size().capacity();
        };

        match (worker.member.hourly, worker.facts.billing) {
            (Some(listed), Billing::AsListed) => listed,
            (Some(listed), Billing::Less(share)) => listed * f64::from(share),
            _ => lowest,
        }
    }

    pub fn is_known_for(self, worker: &Worker) -> bool {
        match self {
            Self::Money { .. } => {
                worker.member.hourly.is_some() && worker.facts.billing != Billing::Unknown
            }
            Self::Capacity => true,
        }
    }
}
