//! Why a member takes no orders, and for how long.

use std::time::Duration;

use tokio::time::Instant;

use super::layout::Member;
use super::store::{Store, keys_where};
use super::{Fleet, Happening, Key, Subject};
use crate::model::{Class, CloudError, Text};

/// The chart gives the autoscaler's backoff the same length, so that its next try is a real one.
pub const REFUSAL_PAUSE: Duration = Duration::from_secs(3 * 60);
/// Machines in a row that never joined, after which a group slows down.
const STRIKES: u32 = 3;
const FIRST_JOIN_PAUSE: Duration = Duration::from_secs(10 * 60);
const LONGEST_JOIN_PAUSE: Duration = Duration::from_secs(4 * 3600);

/// The memory of a refusal.
#[derive(Clone, Debug)]
pub struct Closure {
    pub error: CloudError,
    pub until: Instant,
    /// This member, or its type in its location, was refused; not just a limit that binds it.
    pub refused: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Closed<'a> {
    /// A label in metrics.
    pub reason: &'static str,
    pub class: Class,
    pub message: &'a str,
    pub until: Option<Instant>,
    pub refused: bool,
}

impl<'a> Closed<'a> {
    fn for_reason(reason: &'static str, message: &'a str, until: Option<Instant>) -> Self {
        Self {
            reason,
            class: Class::Invalid,
            message,
            until,
            refused: false,
        }
    }

    pub fn error(self) -> CloudError {
        CloudError::new(self.class, self.message)
    }
}

/// Keeps bad user data from buying machines all night.
#[derive(Clone, Debug, Default)]
pub struct JoinRecord {
    strikes: u32,
    pauses: u32,
    paused_until: Option<Instant>,
    /// The latest order. While the group is slowed, the next waits for its fate.
    pub latest: Option<Key>,
}

impl JoinRecord {
    /// The most machines that may be ordered now.
    pub fn allowance(&self, store: &Store, provision_time: Duration, now: Instant) -> u32 {
        if self.strikes < STRIKES {
            return u32::MAX;
        }
        let latest = self.latest.and_then(|key| store.get(key));
        // At the group's minimum, the autoscaler never deletes one that does not join.
        let latest = latest.filter(|entry| {
            entry
                .ordered
                .is_some_and(|ordered| now < ordered + provision_time)
        });
        let waiting = latest.is_some_and(|entry| entry.state.is_live() && entry.node.is_none());
        u32::from(!waiting && self.pause(now).is_none())
    }

    fn pause(&self, now: Instant) -> Option<Instant> {
        self.paused_until.filter(|until| now < *until)
    }

    /// Returns the pause that this starts, if it starts one.
    fn strike(&mut self, now: Instant) -> Option<Duration> {
        self.strikes = self.strikes.saturating_add(1);
        if self.strikes < STRIKES || self.pause(now).is_some() {
            return None;
        }
        let pause = (FIRST_JOIN_PAUSE * (1 << self.pauses.min(10))).min(LONGEST_JOIN_PAUSE);
        self.pauses += 1;
        self.paused_until = Some(now + pause);
        Some(pause)
    }
}

impl Fleet {
    pub(super) fn closed<'a>(&'a self, member: &'a Member, now: Instant) -> Option<Closed<'a>> {
        if member.pair.is_none() {
            let message = "its type or location is no longer configured, so it only shrinks";
            return Some(Closed::for_reason("retired", message, None));
        }
        let Some(offer) = &member.offer else {
            return Some(Closed::for_reason(
                "unresolved",
                "its names have not been looked up yet",
                None,
            ));
        };
        if let Some(problem) = &offer.problem {
            return Some(Closed::for_reason("unresolved", &problem.message, None));
        }
        if self.clouds.get(&member.spec.cloud)?.is_another_project {
            let message = "the cloud's new credentials show none of its machines; check that they \
                           are for the same project";
            return Some(Closed::for_reason("other-project", message, None));
        }
        if let Some(closure) = member
            .closure
            .as_ref()
            .filter(|closure| now < closure.until)
        {
            return Some(Closed {
                reason: closure.error.class.name(),
                class: closure.error.class,
                message: &closure.error.message,
                until: Some(closure.until),
                refused: closure.refused,
            });
        }
        let until = self.groups.get(&member.spec.name)?.joins.pause(now)?;
        let message = "its group's machines keep failing to join the cluster; check the user data";
        Some(Closed::for_reason("never-joins", message, Some(until)))
    }

    /// Closes a refused member and all that the same refusal awaits, and fails their unsent orders.
    pub(super) fn close(&mut self, id: &Text, error: &CloudError, now: Instant) {
        let Some(refused) = self.members.get(id) else {
            return;
        };
        let verdict =
            |member: &Member| Some((member.id.clone(), shares_fate(refused, member, error)?));
        let bound: Vec<(Text, bool)> = self.members.values().filter_map(verdict).collect();
        let is_news = refused
            .closure
            .as_ref()
            .is_none_or(|closure| closure.until <= now);
        let subject = refused.subject();
        if let Some(offer) = refused.offer.clone().filter(|_| is_news) {
            if error.class == Class::OutOfStock {
                let (machine_type, location) =
                    (offer.machine_type.name.clone(), offer.location.name.clone());
                self.tell(
                    subject.clone(),
                    Happening::StockOut {
                        machine_type,
                        location,
                    },
                );
            }
            let (error, pause) = (error.clone(), REFUSAL_PAUSE);
            self.tell(subject.clone(), Happening::Closed { error, pause });
        }
        for (id, refused) in bound {
            // A stock-out outlasts a limit, which the next delete lifts.
            let is_sold_out =
                |closure: &Closure| closure.error.class == Class::OutOfStock && now < closure.until;
            if let Some(member) = self.members.get_mut(&id)
                && (error.class == Class::OutOfStock
                    || !member.closure.as_ref().is_some_and(is_sold_out))
            {
                let (error, until) = (error.clone(), now + REFUSAL_PAUSE);
                member.closure = Some(Closure {
                    error,
                    until,
                    refused,
                });
            }
            let unsent = keys_where(self.store.of_member(&id), |entry| entry.is_unsent());
            self.fail_all(&unsent, error, false, now);
        }
        // An id that was looked up may have gone stale.
        if let Some(cloud) = self
            .clouds
            .get_mut(&subject.cloud)
            .filter(|_| error.class == Class::Invalid)
        {
            cloud.lookup.request(now);
        }
    }

    /// A machine has gone, so whatever was full in its cloud may have room again.
    pub(super) fn reopen_limits(&mut self, cloud: &str) {
        let is_limit = |class: Class| class.is_shortage() && class != Class::OutOfStock;
        for member in self
            .members
            .values_mut()
            .filter(|member| *member.spec.cloud == *cloud)
        {
            member
                .closure
                .take_if(|closure| is_limit(closure.error.class));
        }
    }

    pub(super) fn note_never_joined(&mut self, key: Key, now: Instant) {
        self.tell_of(key, Happening::NeverJoined);
        let Some(entry) = self.store.get(key) else {
            return;
        };
        let subject = Subject {
            member: Text::default(),
            machine: Text::default(),
            ..entry.subject()
        };
        if let Some(pause) = self
            .groups
            .get_mut(&subject.group)
            .and_then(|g| g.joins.strike(now))
        {
            self.tell(subject, Happening::Paused { pause });
        }
    }
}

/// `None` if `other` is not bound by the refusal, else whether it counts as refused itself.
fn shares_fate(refused: &Member, other: &Member, error: &CloudError) -> Option<bool> {
    if other.id == refused.id {
        return Some(true);
    }
    let (ours, theirs) = (refused.offer.as_ref()?, other.offer.as_ref()?);
    let bound = match (error.class, &error.limit) {
        _ if other.spec.cloud != refused.spec.cloud || other.spec.pool != refused.spec.pool => {
            false
        }
        (Class::OutOfStock, _) => {
            (&ours.machine_type.id, &ours.location.id)
                == (&theirs.machine_type.id, &theirs.location.id)
        }
        (_, Some(limit)) => theirs
            .draws
            .get(limit)
            .is_some_and(|draw| Some(draw) >= ours.draws.get(limit)),
        (Class::Quota, None) => true,
        _ => false,
    };
    bound.then_some(error.class == Class::OutOfStock)
}
