//! What a group's machines are compared by.

use crate::model::Billing;
use crate::replace::Member;
use crate::replace::group::Context;
use crate::replace::snapshot::Host;

#[derive(Clone, Copy)]
pub enum Prices {
    /// With the lowest that any member has.
    Money(f64),
    /// No member has a price, so the aim is to waste the least.
    Capacity,
}

impl Prices {
    pub fn of(cx: &Context) -> Self {
        let prices = cx.group.members.iter().filter_map(|member| member.hourly);
        prices.reduce(f64::min).map_or(Self::Capacity, Self::Money)
    }

    pub fn of_member(self, member: &Member) -> Option<f64> {
        match self {
            Self::Money(_) => member.hourly,
            Self::Capacity => Some(member.size().capacity()),
        }
    }

    /// A machine whose price is not known is worth removing, and counts as the cheapest for that.
    pub fn of_machine(self, host: &Host) -> f64 {
        match (self, host.member.hourly, host.facts.billing) {
            (Self::Capacity, ..) => host.size().capacity(),
            (_, Some(listed), Billing::AsListed) => listed,
            (_, Some(listed), Billing::Less(share)) => listed * f64::from(share),
            (Self::Money(lowest), ..) => lowest,
        }
    }

    pub fn is_known_for(self, host: &Host) -> bool {
        match self {
            Self::Money(_) => {
                host.member.hourly.is_some() && host.facts.billing != Billing::Unknown
            }
            Self::Capacity => true,
        }
    }
}
