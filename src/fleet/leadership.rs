//! Which of the connected clients is the autoscaler, and how lately each has been heard from.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::context::Stamp;
use super::{Context, EventKind, Subject};

/// An autoscaler that cannot renew its lease exits within 10 s, and the next one leads after 15 s.
/// For this long after a call, no other autoscaler can therefore have reopened a Node.
const WORD_LASTS: Duration = Duration::from_secs(4);
/// An autoscaler that exits gives up its lease, so the next one can lead much sooner.
const WORD_OUTLASTS_HANG_UP: Duration = Duration::from_secs(1);
/// A client such as grpcurl makes each call on a new connection, and its orders have to go out.
const LEAD_OUTLASTS_WORD: Duration = Duration::from_secs(10);
/// After a stall, requests that were sent long ago and their cancellations are read within this.
const BACKLOG: Duration = Duration::from_secs(1);

/// One connection to the gRPC port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caller(pub u64);

/// What a caller's last call says about it now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    Fresh,
    /// It is connected and may call again.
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
    /// One for which any listing is fresh enough.
    pub fn early(at: Instant) -> Self {
        let fresh_after = Stamp::default();
        Self { at, fresh_after }
    }
}

struct Contact {
    arrival: Arrival,
    last_word: Option<Instant>,
    has_scaled: bool,
    has_refreshed: bool,
    hung_up: Option<Instant>,
}

#[derive(Default)]
pub struct Leadership {
    contacts: BTreeMap<Caller, Contact>,
    leader: Option<Caller>,
    /// The last caller that showed a real Node or changed a size, as only an autoscaler does.
    last_to_scale: Option<Caller>,
    backlog_ends: Option<Instant>,
    last_refresh: Option<Instant>,
    /// The log last said that davit is active.
    is_announced: bool,
}

impl Contact {
    fn new(arrival: Arrival) -> Self {
        Self {
            arrival,
            last_word: None,
            has_scaled: false,
            has_refreshed: false,
            hung_up: None,
        }
    }
}

impl Leadership {
    pub fn arrival_of(&self, caller: Caller) -> Option<Arrival> {
        self.contacts.get(&caller).map(|contact| contact.arrival)
    }

    pub fn arrive(&mut self, caller: Caller, arrival: Arrival) {
        self.contacts.insert(caller, Contact::new(arrival));
    }

    pub fn hear(&mut self, caller: Caller, now: Instant) {
        if self.backlog_until(now).is_none()
            && let Some(contact) = self.contacts.get_mut(&caller)
        {
            contact.last_word = Some(now);
        }
    }

    pub fn hang_up(&mut self, caller: Caller, now: Instant) {
        let is_recent = |left: Instant| now < left + LEAD_OUTLASTS_WORD;
        self.contacts
            .retain(|_, contact| contact.hung_up.is_none_or(is_recent));
        // Its first call may be served after this, and must not make it look connected.
        let unheard = Contact::new(Arrival::early(now));
        let contact = self.contacts.entry(caller).or_insert(unheard);
        contact.hung_up.get_or_insert(now);
    }

    pub fn note_scaling(&mut self, caller: Caller) {
        self.last_to_scale = Some(caller);
        if let Some(contact) = self.contacts.get_mut(&caller) {
            contact.has_scaled = true;
        }
    }

    pub fn last_refresh(&self) -> Option<Instant> {
        self.last_refresh
    }

    pub fn note_refresh(&mut self, caller: Caller, now: Instant) {
        if self.is_leader(caller) {
            self.last_refresh = Some(now);
        }
        if let Some(contact) = self.contacts.get_mut(&caller) {
            contact.has_refreshed = true;
        }
    }

    pub fn has_refreshed(&self, caller: Caller) -> bool {
        (self.contacts.get(&caller)).is_some_and(|it| it.has_refreshed)
    }

    /// Whether the leader has done more than a probe that calls Refresh would.
    pub fn is_led_by_autoscaler(&self) -> bool {
        self.leader_contact().is_some_and(|it| it.has_scaled)
    }

    pub fn note_stall(&mut self, now: Instant) {
        self.backlog_ends = Some(now + BACKLOG);
        for contact in self.contacts.values_mut() {
            contact.last_word = None;
        }
    }

    /// Until when requests may be leftovers from a stall.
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
        let contacts = self.contacts.values();
        contacts.filter(|contact| contact.hung_up.is_none()).count()
    }

    pub fn has_connected_leader(&self) -> bool {
        self.leader_contact().is_some_and(|it| it.hung_up.is_none())
    }

    /// Whether a Refresh from this caller takes the lead from a leader that is still connected.
    pub fn outranks_leader(&self, caller: Caller) -> bool {
        self.last_to_scale == Some(caller)
    }

    pub fn lead(&mut self, caller: Caller, cx: &mut Context) {
        self.leader = Some(caller);
        // An old claim must not unseat the new leader.
        self.last_to_scale = None;
        if !std::mem::replace(&mut self.is_announced, true) {
            cx.tell(Subject::default(), EventKind::Active);
        }
    }

    pub fn stand_by(&mut self, cx: &mut Context) {
        if std::mem::take(&mut self.is_announced) {
            cx.tell(Subject::default(), EventKind::Standby);
        }
    }

    pub fn is_active(&self, now: Instant) -> bool {
        self.has_connected_leader() || self.has_just_heard_leader(now)
    }

    /// If so, no other replica can have been in charge since.
    pub fn has_just_heard_leader(&self, now: Instant) -> bool {
        let last_word = self.leader_contact().and_then(|it| it.last_word);
        last_word.is_some_and(|word| now < word + LEAD_OUTLASTS_WORD)
    }

    pub fn word_of(&self, caller: Caller, now: Instant) -> Word {
        let Some(contact) = self.contacts.get(&caller) else {
            return Word::Gone;
        };
        let is_recent = contact.last_word.is_some_and(|at| now < at + WORD_LASTS);
        match contact.hung_up {
            None if is_recent => Word::Fresh,
            None => Word::Stale,
            Some(left) if is_recent && now < left + WORD_OUTLASTS_HANG_UP => Word::Fresh,
            Some(_) => Word::Gone,
        }
    }

    /// The next time at which a caller that has hung up loses its word or the lead.
    pub fn next_lapse(&self, now: Instant) -> Option<Instant> {
        let lapses = self.contacts.values().filter_map(|contact| {
            let (left, word) = (contact.hung_up?, contact.last_word?);
            Some([left + WORD_OUTLASTS_HANG_UP, word + LEAD_OUTLASTS_WORD])
        });
        lapses.flatten().filter(|at| now < *at).min()
    }

    fn leader_contact(&self) -> Option<&Contact> {
        self.contacts.get(&self.leader?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLER: Caller = Caller(1);

    fn led(at: Instant) -> Leadership {
        let mut leadership = Leadership::default();
        leadership.arrive(CALLER, Arrival::early(at));
        leadership.hear(CALLER, at);
        leadership.lead(CALLER, &mut Context::new(0, Instant::now()));
        leadership
    }

    #[test]
    fn a_connected_leader_keeps_davit_active_however_long_it_is_silent() {
        let start = Instant::now();
        let (mut leadership, later) = (led(start), start + Duration::from_secs(86_400));
        assert!(leadership.is_active(later));
        assert_eq!(leadership.word_of(CALLER, later), Word::Stale);
        leadership.hang_up(CALLER, later);
        assert!(!leadership.is_active(later));
        assert_eq!(leadership.word_of(CALLER, later), Word::Gone);
    }

    #[test]
    fn calls_that_are_read_just_after_a_stall_are_no_word() {
        let start = Instant::now();
        let mut leadership = led(start);
        leadership.note_stall(start);
        leadership.hear(CALLER, start);
        assert_eq!(leadership.word_of(CALLER, start), Word::Stale);
        leadership.hear(CALLER, start + BACKLOG);
        assert_eq!(leadership.word_of(CALLER, start + BACKLOG), Word::Fresh);
    }
}
