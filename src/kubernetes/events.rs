//! Posts the events that a cluster's operator has to act on as Kubernetes Events.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::api::{Failure, Note, Result};
use super::link::Right;
use super::{Context, Job};
use crate::clock::Clock;
use crate::engine::Observer;
use crate::fleet::{Event, EventKind, Severity};
use crate::model::Text;

/// Within this time a member gets one Event of each reason.
const QUIET: Duration = Duration::from_secs(10 * 60);
/// In that time, for warnings and for the rest apart, so that a busy roll hides no warning.
const MAX_NOTES: usize = 30;
/// Events with this action are about one machine, and need no `kubernetes.events`.
const REPLACE: &str = "Replace";

pub struct Events {
    clock: Clock,
    outbox: Mutex<Outbox>,
}

#[derive(Default)]
struct Outbox {
    /// By reason, action, whether it is a warning, group, and member or machine.
    recent: BTreeMap<(&'static str, &'static str, bool, Text, Text), Instant>,
    waiting: VecDeque<Note>,
}

impl Events {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            outbox: Mutex::default(),
        }
    }

    fn first(&self) -> Option<Note> {
        self.outbox.lock().waiting.front().cloned()
    }
}

impl Observer for Events {
    fn observe(&self, Event { subject, kind }: &Event) {
        let [_, group, member, machine] = subject.labels();
        let (reason, action, about) = match kind {
            EventKind::StockOut { .. } => ("OutOfStock", "Order", String::new()),
            EventKind::NeverJoined => ("NeverJoined", "Join", format!("{machine} ")),
            EventKind::Paused { .. } => ("GroupPaused", "Order", String::new()),
            EventKind::Replacing { .. } => ("Replacing", REPLACE, format!("{machine} ")),
            EventKind::Retiring => ("Retiring", REPLACE, format!("{machine} ")),
            EventKind::Replaced { .. } => ("Replaced", REPLACE, format!("{machine} ")),
            EventKind::ReplacementGivenUp { .. } => {
                ("ReplacementGivenUp", REPLACE, format!("{machine} "))
            }
            _ => return,
        };
        let Outbox { recent, waiting } = &mut *self.outbox.lock();
        recent.retain(|_, at| at.elapsed() < QUIET);
        let of = if action == REPLACE { machine } else { member };
        let is_warning = action != REPLACE || kind.severity() == Severity::Warning;
        let topic = (reason, action, is_warning, group.into(), of.into());
        let told = recent.keys().filter(|(_, _, it, ..)| *it == is_warning);
        let unsent = waiting.iter().filter(|it| it.is_warning == is_warning);
        if told.count().max(unsent.count()) < MAX_NOTES && !recent.contains_key(&topic) {
            recent.insert(topic, Instant::now());
            waiting.push_back(Note {
                reason,
                action,
                is_warning,
                text: format!("Node group {group}: {about}{kind}"),
                time: self.clock.now(),
            });
        }
    }
}

#[async_trait]
impl Job for Arc<Events> {
    async fn turn(&mut self, context: &Context) -> Result<()> {
        if !context.features().events {
            let Outbox { recent, waiting } = &mut *self.outbox.lock();
            waiting.retain(|it| it.action == REPLACE);
            recent.retain(|(_, action, ..), _| *action == REPLACE);
        }
        while context.is_active()
            && let Some(note) = self.first()
        {
            let posted = (context.link).call(Right::CREATE_EVENTS, |api| api.post_event(&note));
            match posted.await {
                Err(failure @ (Failure::Unreachable(_) | Failure::Forbidden(_))) => {
                    return Err(failure);
                }
                Err(Failure::Missing) => {
                    tracing::warn!("cannot post an Event; set POD_NAMESPACE to davit's namespace");
                }
                // One that is refused for what it says must not hold up the rest.
                _ => {}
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
    async fn a_busy_roll_leaves_room_for_warnings() {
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
        assert_eq!(waiting.len(), MAX_NOTES + 1);
        assert_eq!(waiting[MAX_NOTES].reason, "NeverJoined");
    }
}
