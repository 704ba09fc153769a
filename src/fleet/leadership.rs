//! Tracks which of the connected clients is the autoscaler, and how recently each one has called.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::context::Stamp;
use super::{Context, EventKind, Subject};

/// An autoscaler that cannot renew its lease exits within 10 s, and the next one leads after 15 s.
/// For this long after a call, no other autoscaler can therefore have reopened a Node to pods.
const FRESH_AFTER_CALL: Duration = Duration::from_secs(4);
/// An autoscaler that exits gives up its lease, so the next one can lead much sooner.
const FRESH_AFTER_HANG_UP: Duration = Duration::from_secs(1);
/// A leader keeps davit active for this long after its last call, even if it hangs up. A client such
/// as grpcurl makes each call on a new connection, and its orders still have to go out.
const ACTIVE_AFTER_CALL: Duration = Duration::from_secs(10);
/// How long after a stall davit may still be reading old requests and their cancellations.
const BACKLOG: Duration = Duration::from_secs(1);

/// One connection to the gRPC port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caller(pub u64);

/// Whether a caller can be assumed to be running, judged by its last call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// It has called so recently that no other autoscaler can have taken over.
    Fresh,
    /// It is still connected, and may call again.
    Stale,
    Gone,
}

/// A caller's first call.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub at: Instant,
    /// A listing is fresh enough for this caller if it began after this stamp.
    pub fresh_after: Stamp,
}

impl Arrival {
    /// An arrival for which any listing is fresh enough.
    pub fn accepting_any_listing(at: Instant) -> Self {
        Self {
            at,
            fresh_after: Stamp::default(),
        }
    }
}

struct Connection {
    arrival: Arrival,
    last_call: Option<Instant>,
    has_scaled: bool,
    has_refreshed: bool,
    hung_up: Option<Instant>,
}

impl Connection {
    fn new(arrival: Arrival) -> Self {
        Self {
            arrival,
            last_call: None,
            has_scaled: false,
            has_refreshed: false,
            hung_up: None,
        }
    }

    fn is_open(&self) -> bool {
        self.hung_up.is_none()
    }

    fn has_called_within(&self, period: Duration, now: Instant) -> bool {
        self.last_call.is_some_and(|at| now < at + period)
    }
}

#[derive(Default)]
pub struct Leadership {
    connections: BTreeMap<Caller, Connection>,
    leader: Option<Caller>,
    /// The last caller that showed a real Node or changed a size, as only an autoscaler does.
    last_to_scale: Option<Caller>,
    backlog_ends: Option<Instant>,
    last_refresh: Option<Instant>,
    /// The last event about leadership said that this replica is active.
    is_announced: bool,
}

impl Leadership {
    pub fn arrival_of(&self, caller: Caller) -> Option<Arrival> {
        Some(self.connections.get(&caller)?.arrival)
    }

    pub fn arrive(&mut self, caller: Caller, arrival: Arrival) {
        self.connections.insert(caller, Connection::new(arrival));
    }

    /// Records a call, unless it may have been sent long ago and only be read now, after a stall.
    pub fn note_call(&mut self, caller: Caller, now: Instant) {
        if self.backlog_until(now).is_none()
            && let Some(connection) = self.connections.get_mut(&caller)
        {
            connection.last_call = Some(now);
        }
    }

    pub fn hang_up(&mut self, caller: Caller, now: Instant) {
        let is_recent = |hung_up: Instant| now < hung_up + ACTIVE_AFTER_CALL;
        self.connections
            .retain(|_, connection| connection.hung_up.is_none_or(is_recent));

        // An unknown caller is recorded too, because its first call may be served after this and
        // must not make it look connected.
        let unknown = Connection::new(Arrival::accepting_any_listing(now));
        let connection = self.connections.entry(caller).or_insert(unknown);
        connection.hung_up.get_or_insert(now);
    }

    pub fn note_scaling(&mut self, caller: Caller) {
        self.last_to_scale = Some(caller);
        if let Some(connection) = self.connections.get_mut(&caller) {
            connection.has_scaled = true;
        }
    }

    pub fn last_refresh(&self) -> Option<Instant> {
        self.last_refresh
    }

    pub fn note_refresh(&mut self, caller: Caller, now: Instant) {
        if self.is_leader(caller) {
            self.last_refresh = Some(now);
        }
        if let Some(connection) = self.connections.get_mut(&caller) {
            connection.has_refreshed = true;
        }
    }

    pub fn has_refreshed(&self, caller: Caller) -> bool {
        let connection = self.connections.get(&caller);
        connection.is_some_and(|connection| connection.has_refreshed)
    }

    /// Whether the leader is a real autoscaler, as opposed to a probe that only calls Refresh.
    pub fn is_led_by_autoscaler(&self) -> bool {
        self.leader_connection()
            .is_some_and(|leader| leader.has_scaled)
    }

    pub fn note_stall(&mut self, now: Instant) {
        self.backlog_ends = Some(now + BACKLOG);
        for connection in self.connections.values_mut() {
            connection.last_call = None;
        }
    }

    /// Until when the requests that davit reads may have been sent before the last stall ended.
    pub fn backlog_until(&self, now: Instant) -> Option<Instant> {
        self.backlog_ends.filter(|ends| now < *ends)
    }

    pub fn leader(&self) -> Option<Caller> {
        self.leader
    }

    pub fn is_leader(&self, caller: Caller) -> bool {
        self.leader == Some(caller)
    }

    pub fn connected_callers(&self) -> usize {
        self.connections
            .values()
            .filter(|connection| connection.is_open())
            .count()
    }

    pub fn has_connected_leader(&self) -> bool {
        self.leader_connection().is_some_and(Connection::is_open)
    }

    /// Whether a Refresh from this caller takes the lead from a leader that is still connected.
    pub fn outranks_leader(&self, caller: Caller) -> bool {
        self.last_to_scale == Some(caller)
    }

    pub fn lead(&mut self, caller: Caller, cx: &mut Context) {
        self.leader = Some(caller);
        // What another caller did earlier must not let it unseat the new leader.
        self.last_to_scale = None;

        if !self.is_announced {
            self.is_announced = true;
            cx.emit(Subject::default(), EventKind::Active);
        }
    }

    pub fn stand_by(&mut self, cx: &mut Context) {
        if self.is_announced {
            self.is_announced = false;
            cx.emit(Subject::default(), EventKind::Standby);
        }
    }

    pub fn is_active(&self, now: Instant) -> bool {
        self.has_connected_leader() || self.has_leader_just_called(now)
    }

    /// Whether the leader has called so recently that no other replica can have been active since.
    pub fn has_leader_just_called(&self, now: Instant) -> bool {
        self.leader_connection()
            .is_some_and(|leader| leader.has_called_within(ACTIVE_AFTER_CALL, now))
    }

    pub fn liveness_of(&self, caller: Caller, now: Instant) -> Liveness {
        let Some(connection) = self.connections.get(&caller) else {
            return Liveness::Gone;
        };

        let has_just_called = connection.has_called_within(FRESH_AFTER_CALL, now);
        match connection.hung_up {
            None if has_just_called => Liveness::Fresh,
            None => Liveness::Stale,
            Some(at) if has_just_called && now < at + FRESH_AFTER_HANG_UP => Liveness::Fresh,
            Some(_) => Liveness::Gone,
        }
    }

    /// The next time at which a caller that has hung up stops being fresh, or keeping davit active.
    pub fn next_expiry(&self, now: Instant) -> Option<Instant> {
        let expiries = self.connections.values().filter_map(|connection| {
            let fresh_until = connection.hung_up? + FRESH_AFTER_HANG_UP;
            let active_until = connection.last_call? + ACTIVE_AFTER_CALL;
            Some([fresh_until, active_until])
        });
        expiries.flatten().filter(|at| now < *at).min()
    }

    fn leader_connection(&self) -> Option<&Connection> {
        self.connections.get(&self.leader?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLER: Caller = Caller(1);

    fn led_since(at: Instant) -> Leadership {
        let mut leadership = Leadership::default();
        leadership.arrive(CALLER, Arrival::accepting_any_listing(at));
        leadership.note_call(CALLER, at);
        leadership.lead(CALLER, &mut Context::new(0, Instant::now()));
        leadership
    }

    #[test]
    fn a_connected_leader_keeps_davit_active_however_long_it_is_silent() {
        let start = Instant::now();
        let later = start + Duration::from_secs(86_400);
        let mut leadership = led_since(start);

        assert!(leadership.is_active(later));
        assert_eq!(leadership.liveness_of(CALLER, later), Liveness::Stale);

        leadership.hang_up(CALLER, later);
        assert!(!leadership.is_active(later));
        assert_eq!(leadership.liveness_of(CALLER, later), Liveness::Gone);
    }

    #[test]
    fn calls_that_are_read_just_after_a_stall_do_not_make_a_caller_fresh() {
        let start = Instant::now();
        let mut leadership = led_since(start);
        leadership.note_stall(start);

        leadership.note_call(CALLER, start);
        assert_eq!(leadership.liveness_of(CALLER, start), Liveness::Stale);

        let later = start + BACKLOG;
        leadership.note_call(CALLER, later);
        assert_eq!(leadership.liveness_of(CALLER, later), Liveness::Fresh);
    }
}
