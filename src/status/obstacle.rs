//! Explains why a machine of a member cannot be ordered now, and what to change, for `davit why`.

use super::controls::describe_pause;
use super::words::{price, span};
use super::{GroupReport, MemberReport, Status};

pub struct Obstacle {
    /// A short name that scripts match on.
    pub cause: String,
    pub text: String,
}

impl Obstacle {
    /// `None` if nothing prevents an order.
    pub fn of(status: &Status, group: &GroupReport, member: &MemberReport) -> Option<Self> {
        Self::of_group(status, group).or_else(|| Self::of_member(status, group, member))
    }

    fn new(cause: &str, text: impl Into<String>) -> Self {
        Self {
            cause: cause.to_owned(),
            text: text.into(),
        }
    }

    fn of_group(status: &Status, group: &GroupReport) -> Option<Self> {
        if let Some(pause) = &group.pause {
            let state = describe_pause(pause, status.fleet.time);
            let all_are_paused = status
                .fleet
                .controls
                .pauses
                .iter()
                .any(|pause| pause.group.is_none());
            let text = if all_are_paused {
                format!("the group is {state}; run `davit resume`")
            } else {
                format!("the group is {state}; run `davit resume {}`", group.name)
            };
            return Some(Self::new("paused", text));
        }

        if group.size >= group.max_size {
            let text = format!(
                "the group is at its maximum of {}; raise `maxSize`",
                group.max_size
            );
            return Some(Self::new("max-size", text));
        }

        if status.autoscaler.cluster_unhealthy {
            let text = "the autoscaler has stopped scaling because too many Nodes are NotReady; \
                repair or delete them";
            return Some(Self::new("cluster-unhealthy", text));
        }
        None
    }

    fn of_member(status: &Status, group: &GroupReport, member: &MemberReport) -> Option<Self> {
        let machine = member.type_in_location();

        if let Some(cause) = &member.closed {
            let mut text = format!("{machine} is unavailable: {}", cause.message);
            if let Some(until) = cause.until {
                text += &format!("; davit tries again in {}", span(status.fleet.time, until));
            }
            if cause.reason == "out-of-stock" {
                text += "; add another type or location to the group";
            }
            return Some(Self::new(&cause.reason, text));
        }

        if member.capped {
            let left = price(group.budget_left, status.fleet.currency.as_deref());
            let text = match member.hourly_price {
                Some(hourly) => format!(
                    "{machine} costs {hourly:.4} an hour, but only {left} is left under the spend \
                     cap; raise `maxHourlyCost`"
                ),
                None => format!(
                    "{machine} has no price, so it cannot be ordered under a spend cap; set `price`"
                ),
            };
            return Some(Self::new("spend-cap", text));
        }

        if member.over_limits {
            let text = format!("another {machine} would exceed the group's `limits`; raise them");
            return Some(Self::new("limits", text));
        }

        if member.room == 0 {
            let text = "the group is waiting for its newest machine to join, or for the outcome of \
                cancelled orders";
            return Some(Self::new("settling", text));
        }

        let avoidance = status.autoscaler.avoids(member)?;
        let text = format!("for {machine}, {avoidance}; the autoscaler tries again by itself");
        Some(Self::new(avoidance.name(), text))
    }
}
