//! Why a member is not bought now, and what to change.

use super::controls::describe_pause;
use super::words::{price, span};
use super::{GroupReport, MemberReport, Status};

pub struct Obstacle {
    /// Scripts match on this.
    pub cause: String,
    pub text: String,
}

impl Obstacle {
    pub fn of(status: &Status, group: &GroupReport, member: &MemberReport) -> Option<Self> {
        let (cause, text) = of_group(status, group).or_else(|| of_member(status, group, member))?;
        let cause = cause.to_owned();
        Some(Self { cause, text })
    }
}

fn of_group(status: &Status, group: &GroupReport) -> Option<(&'static str, String)> {
    let name = &group.name;
    if let Some(pause) = &group.pause {
        let state = describe_pause(pause, status.fleet.time);
        let mut pauses = status.fleet.controls.pauses.iter();
        if pauses.any(|pause| pause.group.is_none()) {
            return Some(("paused", format!("it is {state}; run `davit resume`")));
        }
        return Some((
            "paused",
            format!("it is {state}; run `davit resume {name}`"),
        ));
    }

    if group.size >= group.max_size {
        let text = format!(
            "it is at its maximum of {}; raise `maxSize`",
            group.max_size
        );
        return Some(("max-size", text));
    }
    if status.autoscaler.cluster_unhealthy {
        let text = "the autoscaler scales nothing while so many Nodes are unready; repair or \
                    delete them";
        return Some(("cluster-unhealthy", text.to_owned()));
    }
    None
}

fn of_member<'a>(
    status: &Status,
    group: &GroupReport,
    member: &'a MemberReport,
) -> Option<(&'a str, String)> {
    let kind = member.type_in_location();

    if let Some(closed) = &member.closed {
        let mut text = format!("{kind} is unavailable: {}", closed.message);
        if let Some(until) = closed.until {
            text += &format!("; davit tries again in {}", span(status.fleet.time, until));
        }
        if closed.reason == "out-of-stock" {
            text += "; add another type or location to the group";
        }
        return Some((&closed.reason, text));
    }

    if member.capped {
        let left = price(group.budget_left, status.fleet.currency.as_deref());
        let text = match member.hourly_price {
            Some(hourly) => format!(
                "{kind} costs {hourly:.4} an hour, and the spend cap leaves {left}; raise \
                 `maxHourlyCost`"
            ),
            None => format!("{kind} has no price, which a spend cap needs; set `price`"),
        };
        return Some(("spend-cap", text));
    }
    if member.over_limits {
        let text = format!("another {kind} would pass the group's `limits`; raise them");
        return Some(("limits", text));
    }
    if member.room == 0 {
        let text = "it waits for its last machine to join, or for cancelled orders to settle";
        return Some(("settling", text.to_owned()));
    }

    let (cause, why) = status.autoscaler.avoids(member)?;
    Some((
        cause,
        format!("for {kind}, {why}; it tries again by itself"),
    ))
}
