//! Posts those of the fleet's events that concern a cluster's operator as Kubernetes Events.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::api::{ApiError, EventAction, EventReason, PodEvent, Result};
use super::job::{Context, Job};
use super::permission::Permission;
use crate::clock::Clock;
use crate::engine::Observer;
use crate::fleet::{Event, EventKind, Severity};
use crate::model::Text;

/// Within this time, each topic gets only one Event.
const RATE_WINDOW: Duration = Duration::from_secs(10 * 60);
/// The most Events in one window. Warnings are counted apart from the rest, so that a busy
/// replacement cannot crowd them out.
const MAX_EVENTS: usize = 30;

pub struct Events {
    clock: Clock,
    outbox: Mutex<Outbox>,
}

#[derive(Default)]
struct Outbox {
    /// When each topic last got an Event.
    recent: BTreeMap<Topic, Instant>,
    waiting: VecDeque<PodEvent>,
}

/// Events with the same topic are repeats of each other.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Topic {
    reason: EventReason,
    is_warning: bool,
    group: Text,
    /// The machine for an Event about a replacement, and the member for any other.
    subject: Text,
}

impl Outbox {
    fn accepts(&self, topic: &Topic) -> bool {
        let is_warning = topic.is_warning;
        let recent = self.recent.keys();
        let recent = recent.filter(|other| other.is_warning == is_warning);
        let waiting = self.waiting.iter();
        let waiting = waiting.filter(|event| event.is_warning == is_warning);

        recent.count() < MAX_EVENTS
            && waiting.count() < MAX_EVENTS
            && !self.recent.contains_key(topic)
    }

    fn keep_only_replacements(&mut self) {
        self.waiting
            .retain(|event| event.reason.is_about_replacement());
        self.recent
            .retain(|topic, _| topic.reason.is_about_replacement());
    }
}

impl Events {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            outbox: Mutex::default(),
        }
    }

    fn next_waiting(&self) -> Option<PodEvent> {
        self.outbox.lock().waiting.front().cloned()
    }
}

/// Returns `None` for an event that only goes to the log and the metrics.
fn reason_of(kind: &EventKind) -> Option<EventReason> {
    match kind {
        EventKind::StockOut { .. } => Some(EventReason::OutOfStock),
        EventKind::NeverJoined => Some(EventReason::NeverJoined),
        EventKind::Paused { .. } => Some(EventReason::GroupPaused),
        EventKind::Replacing { .. } => Some(EventReason::Replacing),
        EventKind::Retiring => Some(EventReason::Retiring),
        EventKind::Replaced { .. } => Some(EventReason::Replaced),
        EventKind::ReplacementGivenUp { .. } => Some(EventReason::ReplacementGivenUp),
        _ => None,
    }
}

impl Observer for Events {
    fn observe(&self, Event { subject, kind }: &Event) {
        let Some(reason) = reason_of(kind) else {
            return;
        };

        let [_cloud, group, member, machine] = subject.labels();
        let is_about_replacement = reason.is_about_replacement();
        let is_warning = !is_about_replacement || kind.severity() == Severity::Warning;
        let subject = if is_about_replacement {
            machine
        } else {
            member
        };
        let topic = Topic {
            reason,
            is_warning,
            group: group.into(),
            subject: subject.into(),
        };

        let mut outbox = self.outbox.lock();
        outbox.recent.retain(|_, at| at.elapsed() < RATE_WINDOW);
        if !outbox.accepts(&topic) {
            return;
        }

        let text = match reason.action() {
            EventAction::Order => format!("Node group {group}: {kind}"),
            EventAction::Join | EventAction::Replace => {
                format!("Node group {group}: {machine}: {kind}")
            }
        };
        outbox.recent.insert(topic, Instant::now());
        outbox.waiting.push_back(PodEvent {
            reason,
            is_warning,
            text,
            time: self.clock.now(),
        });
    }
}

#[async_trait]
impl Job for Arc<Events> {
    async fn run(&mut self, context: &Context) -> Result<()> {
        // Events about replacements are posted even without `kubernetes.events`.
        if !context.features().events {
            self.outbox.lock().keep_only_replacements();
        }

        let link = &context.link;
        while context.is_active()
            && let Some(event) = self.next_waiting()
        {
            let post = link.call(Permission::CREATE_EVENTS, |api| api.post_event(&event));
            match post.await {
                Err(error @ (ApiError::Unreachable(_) | ApiError::Forbidden(_))) => {
                    return Err(error);
                }
                Err(ApiError::NotFound) => {
                    tracing::warn!("cannot post an Event; set POD_NAMESPACE to davit's namespace");
                }
                // An Event that is rejected for its content is dropped, or it would block the rest.
                Ok(()) | Err(ApiError::Conflict | ApiError::Rejected(_)) => {}
            }
            self.outbox.lock().waiting.pop_front();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::Subject;

    #[tokio::test]
    async fn a_busy_roll_does_not_crowd_out_warnings() {
        let events = Events::new(Clock::simulated());

        for kind in [EventKind::Retiring, EventKind::NeverJoined] {
            for number in 0..100 {
                let subject = Subject {
                    machine: Some(number.to_string().into()),
                    ..Subject::default()
                };
                events.observe(&Event {
                    subject,
                    kind: kind.clone(),
                });
            }
        }

        let waiting = &events.outbox.lock().waiting;
        assert_eq!(waiting.len(), MAX_EVENTS + 1);
        assert_eq!(waiting[MAX_EVENTS].reason, EventReason::NeverJoined);
    }
}
