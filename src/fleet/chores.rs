//! What is known of each cloud as a whole, and when to ask it again.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::retries::RetryBudget;
use super::{CloudInfo, Fleet, Happening, Key, MAX_RETRY_PAUSE, Subject, backoff};
use crate::backend::{Result, SideResource};
use crate::model::{CloudError, Text};

pub const LIST_EVERY: Duration = Duration::from_secs(15 * 60);
/// With the listing that follows, a change made by hand shows within 90 s.
const PROBE_EVERY: Duration = Duration::from_secs(75);
pub const BUSY_PROBE_EVERY: Duration = Duration::from_secs(5);
/// Doubles with each failure of the housekeeping in a row.
const TIDY_AGAIN: Duration = Duration::from_secs(10);
const SURVEY_EVERY: Duration = Duration::from_secs(3600);
/// The longest pause between tries of a listing that only keeps the inventory fresh.
const ROUTINE_RETRY_PAUSE: Duration = Duration::from_secs(60);

pub struct CloudState {
    pub info: CloudInfo,
    pub listing: Chore,
    pub probe: Chore,
    pub lookup: Chore,
    pub tidy: Chore,
    pub survey: Chore,
    /// The stamp of the last whole listing.
    pub listed_at: Option<u64>,
    /// The credentials that it was made with.
    pub listed_with: u32,
    /// It showed no machine.
    pub listed_nothing: bool,
    /// The first listing showed no machine, so the credentials may be another project's.
    pub began_empty: bool,
    /// See [`Fleet::seems_another_project`].
    pub is_another_project: bool,
    /// The stamp at which the last listing, probe or look-up came in.
    pub heard_at: u64,
    pub listing_is_urgent: bool,
    /// Listings in a row that left many machines in question.
    pub relistings: u32,
    /// The rows of the last listing that could not be read.
    pub unreadable: BTreeSet<String>,
    pub retries: RetryBudget,
    /// When the cloud last confirmed the inventory.
    pub confirmed: Option<Instant>,
    /// The current backend has looked up the groups' names.
    pub resolved: bool,
    pub ever_resolved: bool,
    pub lookups_with_problems: u32,
    pub busy: bool,
    pub left_out: bool,
    pub error: Option<CloudError>,
    pub extras: Vec<SideResource>,
    /// Entries whose machine now belongs to another member. They move in the next Refresh.
    pub moved: BTreeSet<Key>,
}

/// A recurring call, of which one runs at a time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chore {
    pub due: Option<Instant>,
    pub running: bool,
    failures: u32,
}

impl Chore {
    /// Makes it run at `at` or sooner; if it is running, then once more.
    pub fn request(&mut self, at: Instant) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }

    pub fn succeed(&mut self, next: Instant) {
        self.failures = 0;
        self.request(next);
    }
}

impl CloudState {
    /// The state for a new backend, which has everything to look up again.
    pub fn succeeding(old: Option<Self>, info: CloudInfo, now: Instant) -> Self {
        let mut cloud = match old {
            Some(old) => Self { info, ..old },
            None => Self {
                info,
                listing: Chore::default(),
                probe: Chore::default(),
                lookup: Chore::default(),
                tidy: Chore::default(),
                survey: Chore::default(),
                listed_at: None,
                listed_with: 0,
                listed_nothing: false,
                began_empty: false,
                is_another_project: false,
                heard_at: 0,
                listing_is_urgent: false,
                relistings: 0,
                unreadable: BTreeSet::new(),
                retries: RetryBudget::full(now),
                confirmed: None,
                resolved: false,
                ever_resolved: false,
                lookups_with_problems: 0,
                busy: false,
                left_out: false,
                error: None,
                extras: Vec::new(),
                moved: BTreeSet::new(),
            },
        };
        (cloud.resolved, cloud.lookups_with_problems) = (false, 0);
        cloud.retries = RetryBudget::full(now);
        cloud.survey.request(now);
        cloud.activate(now);
        cloud
    }

    pub fn activate(&mut self, now: Instant) {
        self.listing.request(now);
        if !self.resolved && !self.lookup.running || self.lookups_with_problems > 0 {
            self.lookup.request(now);
        }
    }

    pub fn is_listed_after(&self, stamp: u64) -> bool {
        self.listed_at.is_some_and(|listed_at| listed_at > stamp)
    }

    pub fn confirm(&mut self, now: Instant) {
        self.confirmed = Some(now);
        self.probe.due = None;
        self.probe.succeed(
            now + if self.busy {
                BUSY_PROBE_EVERY
            } else {
                PROBE_EVERY
            },
        );
    }
}

impl Fleet {
    pub(super) fn record_probe(
        &mut self,
        name: &Text,
        stamp: u64,
        result: Result<bool>,
        now: Instant,
    ) {
        let changed = self.end_chore(name, |cloud| &mut cloud.probe, stamp, result, now);
        match (changed, self.clouds.get_mut(name)) {
            (Some(true), Some(cloud)) => cloud.listing.request(now),
            (Some(false), Some(cloud)) => cloud.confirm(now),
            _ => {}
        }
    }

    pub(super) fn record_tidying(&mut self, name: &Text, result: Result<()>, now: Instant) {
        let Some(cloud) = self.clouds.get_mut(name) else {
            return;
        };
        cloud.tidy.running = false;
        cloud.tidy.failures = if result.is_ok() {
            0
        } else {
            cloud.tidy.failures + 1
        };
        if let Err(error) = result {
            // It works from a listing, and each listing asks for it again.
            if error.class.is_transient() {
                cloud
                    .listing
                    .request(now + TIDY_AGAIN * (1 << cloud.tidy.failures.min(10)));
            }
            self.tell(
                of_cloud(name),
                Happening::Retrying {
                    step: "housekeeping",
                    error,
                },
            );
        }
    }

    pub(super) fn record_survey(
        &mut self,
        name: &Text,
        result: Result<Vec<SideResource>>,
        now: Instant,
    ) {
        let Some(cloud) = self.clouds.get_mut(name) else {
            return;
        };
        cloud.survey.running = false;
        cloud.survey.request(
            now + if result.is_ok() {
                SURVEY_EVERY
            } else {
                LIST_EVERY
            },
        );
        match result {
            Ok(extras) => cloud.extras = extras,
            Err(error) => self.tell(
                of_cloud(name),
                Happening::Retrying {
                    step: "the search for leftovers",
                    error,
                },
            ),
        }
    }

    /// Ends a chore, and hands on its result if that is a success of the current backend.
    pub(super) fn end_chore<T>(
        &mut self,
        name: &Text,
        chore: fn(&mut CloudState) -> &mut Chore,
        stamp: u64,
        result: Result<T>,
        now: Instant,
    ) -> Option<T> {
        let (active, heard_at) = (self.is_active(now), self.next_stamp());
        let cloud = self.clouds.get_mut(name)?;
        cloud.heard_at = heard_at;
        let blocks_orders = !cloud.resolved || !cloud.is_listed_after(self.duty.activated_at);
        let error = cloud.error.clone();
        let chore = chore(cloud);
        chore.running = false;
        let (value, news) = match result {
            _ if stamp < self.configured_at => {
                chore.request(now);
                return None;
            }
            Ok(value) => (Some(value), cloud.error.take().map(|_| Happening::CloudUp)),
            Err(new) => {
                chore.failures += 1;
                let longest = if active && blocks_orders {
                    MAX_RETRY_PAUSE
                } else {
                    ROUTINE_RETRY_PAUSE
                };
                chore.request(now + backoff(chore.failures, longest, &mut self.random));
                cloud.error = Some(new.clone());
                let is_news = error.is_none_or(|old| old.class != new.class);
                (None, is_news.then_some(Happening::CloudDown(new)))
            }
        };
        news.into_iter()
            .for_each(|happening| self.tell(of_cloud(name), happening));
        value
    }
}

pub fn of_cloud(name: &Text) -> Subject {
    Subject {
        cloud: name.clone(),
        ..Subject::default()
    }
}
