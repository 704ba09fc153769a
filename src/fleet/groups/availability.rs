//! Why a member takes no orders, and for how long.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::{Groups, Member};
use crate::fleet::nodes::Loop;
use crate::fleet::{Clouds, Context, Entry, EventKind, Machines, Replacements};
use crate::model::{Class, CloudError, CloudName, MemberId};

/// The chart gives the autoscaler's backoff the same length, so that its next try is a real one.
const REFUSAL_PAUSE: Duration = Duration::from_secs(3 * 60);

/// A smaller type may fit into what is left of its family's quota, so it gets its turn sooner.
const FAMILY_PAUSE: Duration = Duration::from_secs(60);

/// The memory of a cloud's refusal.
pub struct Refused {
    pub error: CloudError,
    until: Instant,
    is_own: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Unavailability<'a> {
    /// A label in metrics.
    pub reason: &'static str,
    pub class: Class,
    pub message: &'a str,
    pub until: Option<Instant>,
    /// This member, or its type in its location, was refused, and not just one with a limit in common.
    pub was_refused: bool,
}

impl Unavailability<'_> {
    pub fn error(self) -> CloudError {
        CloudError::new(self.class, self.message)
    }
}

impl Member {
    fn refused_at(&self, now: Instant) -> Option<&Refused> {
        self.refused.as_ref().filter(|it| now < it.until)
    }

    fn awaits_machines(&self, machines: &Machines, now: Instant) -> bool {
        (machines.of_member(&self.id))
            .any(|(_, it)| it.is_on_its_way(self.spec.provision_time(), now))
    }

    /// For how long a refusal of this member's order closes `other`, if it does.
    fn pause_for(&self, other: &Self, error: &CloudError) -> Option<Duration> {
        if other.id == self.id {
            return Some(REFUSAL_PAUSE);
        }
        let (ours, theirs) = self.offer.as_ref().zip(other.offer.as_ref())?;
        if other.spec.cloud != self.spec.cloud || other.spec.pool != self.spec.pool {
            return None;
        }
        let is_bound = match (error.class, &error.limit) {
            (Class::OutOfStock, _) => {
                ours.machine_type.id == theirs.machine_type.id
                    && ours.location.id == theirs.location.id
            }
            (_, Some(limit)) => {
                (theirs.draws.get(limit)).is_some_and(|it| Some(it) >= ours.draws.get(limit))
            }
            (class, None) => class == Class::Quota,
        };
        let is_of_family = error.limit.is_some() && error.limit.as_deref() == theirs.family_limit;
        (is_bound.then_some(REFUSAL_PAUSE)).or(is_of_family.then_some(FAMILY_PAUSE))
    }
}

impl Groups {
    pub fn unavailability<'a>(
        &self,
        member: &'a Member,
        clouds: &Clouds,
        now: Instant,
    ) -> Option<Unavailability<'a>> {
        let cut_off = self.cut_off.contains(&member.id).then_some(Unavailability {
            reason: "location-down",
            class: Class::Invalid,
            message: "the Nodes in its location have lost the control plane; check the network there",
            until: None,
            was_refused: false,
        });
        self.unavailability_in_cloud(member, clouds, now)
            .or(cut_off)
    }

    pub fn set_cut_off(&mut self, members: BTreeSet<MemberId>) {
        self.cut_off = members;
    }

    /// Every cause but the health of its location's Nodes.
    pub fn unavailability_in_cloud<'a>(
        &self,
        member: &'a Member,
        clouds: &Clouds,
        now: Instant,
    ) -> Option<Unavailability<'a>> {
        let because = |reason, message, until| {
            Some(Unavailability {
                reason,
                class: Class::Invalid,
                message,
                until,
                was_refused: false,
            })
        };
        if member.pair.is_none() {
            let message = match member.spec.requirements {
                Some(_) => {
                    "its type or location no longer meets the requirements, or is not on sale, so it only shrinks"
                }
                None => "its type or location is no longer configured, so it only shrinks",
            };
            return because("retired", message, None);
        }
        let Some(offer) = &member.offer else {
            return because("unresolved", "its names have not been looked up yet", None);
        };
        if let Some(problem) = &offer.problem {
            return because("unresolved", &problem.message, None);
        }
        if clouds.is_another_project(&member.spec.cloud) {
            let message = "the cloud's new credentials show none of its machines; check that they \
                           are for the same project";
            return because("other-project", message, None);
        }
        if let Some(refused) = member.refused_at(now) {
            return Some(Unavailability {
                reason: refused.error.class.name(),
                class: refused.error.class,
                message: &refused.error.message,
                until: Some(refused.until),
                was_refused: refused.is_own,
            });
        }
        let until = self.get(&member.spec.name)?.join_failures.pause(now)?;
        let message = "its group's machines keep failing to join the cluster; check the user data";
        because("never-joins", message, Some(until))
    }

    /// Makes a refused member unavailable, and all that the same refusal awaits. Returns them all.
    pub fn note_refusal(
        &mut self,
        id: &MemberId,
        error: &CloudError,
        cx: &mut Context,
    ) -> Vec<MemberId> {
        let Some(refused) = self.members.get(id) else {
            return Vec::new();
        };
        let is_stock_out = error.class == Class::OutOfStock;
        if let (Some(offer), None) = (&refused.offer, refused.refused_at(cx.now)) {
            if is_stock_out {
                let kind = EventKind::StockOut {
                    machine_type: offer.machine_type.name.clone(),
                    location: offer.location.name.clone(),
                };
                cx.tell(refused.subject(), kind);
            }
            let (error, pause) = (error.clone(), REFUSAL_PAUSE);
            cx.tell(refused.subject(), EventKind::Unavailable { error, pause });
        }
        let pause = |it: &Member| Some((it.id.clone(), refused.pause_for(it, error)?));
        let bound: Vec<_> = self.members().filter_map(pause).collect();
        // A stock-out outlasts a limit, which the next delete lifts.
        let is_sold_out = |it: &Refused| it.error.class == Class::OutOfStock;
        for (other, pause) in &bound {
            if let Some(member) = self.members.get_mut(other)
                && (is_stock_out || !member.refused_at(cx.now).is_some_and(is_sold_out))
            {
                member.refused = Some(Refused {
                    error: error.clone(),
                    until: cx.now + *pause,
                    is_own: is_stock_out || other == id,
                });
            }
        }
        bound.into_iter().map(|(id, _)| id).collect()
    }

    /// A machine has gone, so whatever was full in its cloud may have room again.
    pub fn lift_limits(&mut self, cloud: &CloudName) {
        self.lift(cloud, |class| {
            class.is_shortage() && class != Class::OutOfStock
        });
    }

    /// The cloud takes the credentials again.
    pub fn lift_denials(&mut self, cloud: &CloudName) {
        self.lift(cloud, |class| class == Class::Denied);
    }

    fn lift(&mut self, cloud: &CloudName, is_over: impl Fn(Class) -> bool) {
        for member in self.members.values_mut() {
            if member.spec.cloud == *cloud {
                member.refused.take_if(|it| is_over(it.error.class));
            }
        }
    }

    /// Returns whether the autoscaler is not to be shown the member's failed order.
    ///
    /// A failed placeholder makes it back off from the member and try another. From 1.36 it then also
    /// stops counting on the member's other machines, and orders those again elsewhere. While any are
    /// on their way, the failure is therefore withheld, and the member reports no room.
    pub fn note_failure(&mut self, id: &str, machines: &Machines, now: Instant) -> bool {
        self.members.get_mut(id).is_some_and(|member| {
            member.withholds_failures = member.awaits_machines(machines, now);
            member.withholds_failures
        })
    }

    /// Works out once in each loop what would take too long for each of its calls.
    pub fn begin_loop(
        &mut self,
        machines: &Machines,
        replacements: &Replacements,
        current: Loop,
        now: Instant,
    ) {
        let has_node = |entry: &Entry| {
            entry.is_live() && !entry.is_retiring && entry.node_in(current).is_some()
        };
        for member in self.members.values_mut() {
            (member.promised_max, member.joined) = (0, 0);
            let group = self.groups.get(&member.spec.name);
            if member.spec.min_size > 0 || group.is_some_and(|group| group.raised_min_size > 0) {
                let entries = machines.of_member(&member.id);
                let counted = entries.filter(|(key, _)| !replacements.is_surplus(*key, &member.id));
                member.joined = counted.map(|(_, it)| u32::from(has_node(it))).sum();
            }
            member.withholds_failures =
                member.withholds_failures && member.awaits_machines(machines, now);
        }
    }
}
