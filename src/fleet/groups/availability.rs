//! Works out why a member is unavailable, which means that it takes no orders, and for how long.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::{Groups, Member};
use crate::fleet::nodes::Loop;
use crate::fleet::{Clouds, Context, EventKind, Machines, Replacements};
use crate::model::{Class, CloudError, CloudName, MemberId};

/// How long a member is unavailable after the cloud has refused an order. The chart gives the
/// autoscaler's backoff the same length, so that its next attempt reaches the cloud.
const REFUSAL_BACKOFF: Duration = Duration::from_secs(3 * 60);
/// A smaller type may fit into what is left of its family's quota, so it is tried again sooner.
const FAMILY_BACKOFF: Duration = Duration::from_secs(60);

/// A cloud's refusal that applies to a member.
pub struct Refused {
    pub error: CloudError,
    until: Instant,
    /// See [`Unavailability::was_refused`].
    is_own: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Unavailability<'a> {
    /// The value of the `reason` label in metrics.
    pub reason: &'static str,
    pub class: Class,
    pub message: &'a str,
    pub until: Option<Instant>,
    /// The cloud refused this member, or its type in its location. This is false if it only refused
    /// another member that draws on the same limit.
    pub was_refused: bool,
}

impl<'a> Unavailability<'a> {
    /// A cause that davit has found itself, as opposed to a refusal by the cloud.
    fn because(reason: &'static str, message: &'a str) -> Self {
        Self {
            reason,
            class: Class::Invalid,
            message,
            until: None,
            was_refused: false,
        }
    }

    pub fn error(self) -> CloudError {
        CloudError::new(self.class, self.message)
    }
}

impl Member {
    fn current_refusal(&self, now: Instant) -> Option<&Refused> {
        self.refused.as_ref().filter(|refused| now < refused.until)
    }

    fn awaits_machines(&self, machines: &Machines, now: Instant) -> bool {
        machines
            .of_member(&self.id)
            .any(|(_, entry)| entry.is_on_its_way(self.spec.provision_time(), now))
    }

    /// For how long a refusal of this member's order makes `other` unavailable, if it does.
    fn backoff_for(&self, other: &Self, error: &CloudError) -> Option<Duration> {
        if other.id == self.id {
            return Some(REFUSAL_BACKOFF);
        }
        if other.spec.cloud != self.spec.cloud || other.spec.pool != self.spec.pool {
            return None;
        }

        let ours = self.offer.as_ref()?;
        let theirs = other.offer.as_ref()?;
        let would_be_refused = if error.class == Class::OutOfStock {
            ours.machine_type.id == theirs.machine_type.id && ours.location.id == theirs.location.id
        } else if let Some(limit) = &error.limit {
            // The other member would hit the limit too if it draws at least as much on it.
            let their_draw = theirs.draws.get(limit);
            their_draw.is_some() && their_draw >= ours.draws.get(limit)
        } else {
            error.class == Class::Quota
        };
        if would_be_refused {
            return Some(REFUSAL_BACKOFF);
        }

        let is_of_family = error.limit.is_some() && error.limit.as_deref() == theirs.family_limit;
        is_of_family.then_some(FAMILY_BACKOFF)
    }

    /// How many of the member's machines have a Node and count toward its minimum.
    fn count_joined(&self, machines: &Machines, replacements: &Replacements, current: Loop) -> u32 {
        let mut joined = 0;
        for (key, entry) in machines.of_member(&self.id) {
            let is_surplus = replacements.is_surplus(key, &self.id);
            let stays = entry.is_live() && !entry.is_retiring;
            if stays && !is_surplus && entry.node_in(current).is_some() {
                joined += 1;
            }
        }
        joined
    }
}

impl Groups {
    pub fn unavailability<'a>(
        &self,
        member: &'a Member,
        clouds: &Clouds,
        now: Instant,
    ) -> Option<Unavailability<'a>> {
        let in_cloud = self.unavailability_in_cloud(member, clouds, now);
        if in_cloud.is_none() && self.cut_off.contains(&member.id) {
            let message = "the Nodes in its location cannot reach the control plane; check the \
                           network there";
            return Some(Unavailability::because("location-down", message));
        }
        in_cloud
    }

    pub fn set_cut_off(&mut self, members: BTreeSet<MemberId>) {
        self.cut_off = members;
    }

    /// Like [`Self::unavailability`], but ignores the health of the Nodes in the member's location.
    pub fn unavailability_in_cloud<'a>(
        &self,
        member: &'a Member,
        clouds: &Clouds,
        now: Instant,
    ) -> Option<Unavailability<'a>> {
        if member.pair.is_none() {
            let message = if member.spec.requirements.is_some() {
                "its type or location no longer meets the requirements, or is not on sale, so it \
                 can only scale down"
            } else {
                "its type or location is no longer configured, so it can only scale down"
            };
            return Some(Unavailability::because("retired", message));
        }

        let Some(offer) = &member.offer else {
            let message = "davit has not yet looked up its type, location and image in the cloud";
            return Some(Unavailability::because("unresolved", message));
        };
        if let Some(problem) = &offer.problem {
            return Some(Unavailability::because("unresolved", &problem.message));
        }

        if clouds.is_another_project(&member.spec.cloud) {
            let message = "the cloud's new credentials show none of its machines; check that they \
                           are for the same project";
            return Some(Unavailability::because("other-project", message));
        }

        if let Some(refused) = member.current_refusal(now) {
            return Some(Unavailability {
                reason: refused.error.class.name(),
                class: refused.error.class,
                message: &refused.error.message,
                until: Some(refused.until),
                was_refused: refused.is_own,
            });
        }

        let group = self.get(&member.spec.name)?;
        let paused_until = group.join_failures.pause(now)?;
        let message = "its group's machines keep failing to join the cluster; check the user data";
        Some(Unavailability {
            until: Some(paused_until),
            ..Unavailability::because("never-joins", message)
        })
    }

    /// Makes a refused member unavailable, along with every member that the cloud would refuse for
    /// the same reason. Returns all of them.
    pub fn note_refusal(
        &mut self,
        id: &MemberId,
        error: &CloudError,
        cx: &mut Context,
    ) -> Vec<MemberId> {
        let Some(refused) = self.members.get(id) else {
            return Vec::new();
        };
        if refused.current_refusal(cx.now).is_none() {
            report_refusal(refused, error, cx);
        }

        let affected: Vec<_> = self
            .members()
            .filter_map(|other| Some((other.id.clone(), refused.backoff_for(other, error)?)))
            .collect();

        let is_stock_out = error.class == Class::OutOfStock;
        for (other_id, backoff) in &affected {
            let Some(other) = self.members.get_mut(other_id) else {
                continue;
            };

            // A limit does not overwrite a stock-out, because the next delete would lift it.
            let earlier = other.current_refusal(cx.now);
            let is_sold_out =
                earlier.is_some_and(|earlier| earlier.error.class == Class::OutOfStock);
            if is_sold_out && !is_stock_out {
                continue;
            }

            other.refused = Some(Refused {
                error: error.clone(),
                until: cx.now + *backoff,
                is_own: is_stock_out || other_id == id,
            });
        }

        affected.into_iter().map(|(id, _)| id).collect()
    }

    /// Lifts the refusals for a quota or another limit, because a deleted machine may have freed it.
    pub fn lift_limits(&mut self, cloud: &CloudName) {
        self.lift(cloud, |class| {
            class.is_shortage() && class != Class::OutOfStock
        });
    }

    /// Lifts the refusals for bad credentials, because the cloud accepts the credentials again.
    pub fn lift_denials(&mut self, cloud: &CloudName) {
        self.lift(cloud, |class| class == Class::Denied);
    }

    fn lift(&mut self, cloud: &CloudName, is_over: impl Fn(Class) -> bool) {
        for member in self.members.values_mut() {
            if member.spec.cloud == *cloud {
                member
                    .refused
                    .take_if(|refused| is_over(refused.error.class));
            }
        }
    }

    /// Records that one of the member's orders has failed, and returns whether to withhold that from
    /// the autoscaler.
    ///
    /// A failed placeholder makes the autoscaler back off from the member and try another. From 1.36
    /// it then also stops counting on the member's other machines, and orders those again elsewhere.
    /// While any are on their way, the failure is therefore withheld, and the member reports no
    /// remaining capacity.
    pub fn note_failure(&mut self, id: &str, machines: &Machines, now: Instant) -> bool {
        let Some(member) = self.members.get_mut(id) else {
            return false;
        };

        member.withholds_failures = member.awaits_machines(machines, now);
        member.withholds_failures
    }

    /// Works out once per loop what would take too long to work out for each of the loop's calls.
    pub fn begin_loop(
        &mut self,
        machines: &Machines,
        replacements: &Replacements,
        current: Loop,
        now: Instant,
    ) {
        for member in self.members.values_mut() {
            member.promised_max = 0;

            let group = self.groups.get(&member.spec.name);
            let has_minimum =
                member.spec.min_size > 0 || group.is_some_and(|group| group.raised_min_size > 0);
            member.joined = if has_minimum {
                member.count_joined(machines, replacements, current)
            } else {
                0
            };

            if member.withholds_failures {
                member.withholds_failures = member.awaits_machines(machines, now);
            }
        }
    }
}

fn report_refusal(member: &Member, error: &CloudError, cx: &mut Context) {
    let Some(offer) = &member.offer else {
        return;
    };

    if error.class == Class::OutOfStock {
        let stock_out = EventKind::StockOut {
            machine_type: offer.machine_type.name.clone(),
            location: offer.location.name.clone(),
        };
        cx.emit(member.subject(), stock_out);
    }

    let unavailable = EventKind::Unavailable {
        error: error.clone(),
        backoff: REFUSAL_BACKOFF,
    };
    cx.emit(member.subject(), unavailable);
}
