//! Builds the report of each machine and order.

use jiff::SignedDuration;

use super::Summary;
use crate::fleet::{Entry, Key, Member, Stage, State};
use crate::model::{Drift, Tariff};
use crate::status::{MachineReport, SmallSavingReport, Usage};

/// A machine that has no Node after this long is reported as never having joined.
const USUAL_JOIN_TIME: SignedDuration = SignedDuration::from_mins(5);

impl<'a> Summary<'a> {
    pub(super) fn machines(self) -> Vec<MachineReport> {
        let groups = self.fleet.groups;

        let mut reports = Vec::new();
        for group in groups.in_configured_order() {
            for member in groups.members_of(group) {
                let preferred = groups.preferred_to(member);
                for (key, entry, state) in self.shown_entries(member) {
                    reports.push(self.machine(key, entry, state, member, preferred));
                }
            }
        }
        reports
    }

    /// The member's machines and orders that the status shows, each with the name of its state.
    pub(super) fn shown_entries(
        self,
        member: &Member,
    ) -> impl Iterator<Item = (Key, &'a Entry, &'static str)> + use<'a> {
        let entries = self.fleet.machines.of_member(&member.id);
        entries.filter_map(|(key, entry)| Some((key, entry, state_name(entry)?)))
    }

    /// If `member` is a fallback, `preferred` is the member that its group would rather use.
    fn machine(
        self,
        key: Key,
        entry: &Entry,
        state: &str,
        member: &Member,
        preferred: Option<&Member>,
    ) -> MachineReport {
        let fleet = self.fleet;
        let machine = entry.machine();
        let node = entry.node_in(fleet.nodes.current());
        let watched_node = node.and_then(|node| fleet.cluster.node(&node.name));
        let lacks_fingerprint = machine.is_some_and(|machine| machine.user_data_hash.is_none());

        // A failed order costs nothing, so it does not count as a fallback.
        let preferred = if entry.is_live() { preferred } else { None };
        let tariff = fleet.groups.tariff_of(entry);
        let small_saving = fleet.replacements.memory().small_saving_of(key);

        MachineReport {
            name: entry.name.text(),
            id: machine.map(|machine| machine.id.text()),
            group: entry.group.text(),
            member: member.id.text(),
            state: state.to_owned(),
            since: machine.map_or(self.time_of(entry.since), |machine| machine.created),
            node: node.map(|node| node.name.clone()),
            ready: watched_node.map(|node| node.state.is_ready()),
            usage: Usage::of_machine(fleet, entry),
            joining: self.is_joining(entry, member),
            node_deleted: fleet.is_active() && fleet.has_lost_node(entry),
            unjoined: self.is_unjoined(entry),
            mismatch: entry.is_contested_in(fleet.nodes.current()),
            adopted: machine.is_some_and(|machine| machine.adopted),
            problem: problem_of(entry),
            drift: drift_of(entry, member),
            user_data_drift_unknown: lacks_fingerprint && !member.spec.pool,
            fallback: preferred.is_some(),
            hourly_premium: preferred.and_then(|preferred| premium(member, preferred)),
            held_until: fleet.held_until(entry),
            held_for_replacement: fleet.replacements.holds(key),
            hourly_price: tariff.map(|tariff| tariff.hourly),
            monthly_price: tariff.map(Tariff::monthly),
            small_saving: small_saving.map(|saving| SmallSavingReport {
                member: saving.member.text(),
                share: saving.share,
            }),
        }
    }

    /// Whether the machine should have a Node by now, and the autoscaler has never reported one.
    pub(super) fn is_unjoined(self, entry: &Entry) -> bool {
        let Some(machine) = entry.machine() else {
            return false;
        };

        entry.stage() == Stage::Running
            && self.calendar.duration_since(machine.created) > USUAL_JOIN_TIME
            && self.fleet.is_active()
            && self.fleet.nodes.has_seen_whole_loop(entry)
            && entry.node.sighting.is_none()
    }

    /// Whether the order or machine is still expected to become a Ready Node.
    pub(super) fn is_joining(self, entry: &Entry, member: &Member) -> bool {
        let Some(machine) = entry.machine() else {
            return entry.stage() == Stage::Ordered;
        };

        let is_booting_or_running = matches!(entry.stage(), Stage::Creating | Stage::Running);
        let is_within_provision_time = machine.age(self.calendar) < member.spec.provision_time();
        if !is_booting_or_running || !is_within_provision_time {
            return false;
        }

        let Some(sighting) = &entry.node.sighting else {
            return true;
        };
        let node = self.fleet.cluster.node(&sighting.name);
        node.is_some_and(|node| node.state.was_never_ready)
    }
}

/// One of [`crate::status::STATES`], or `None` for an entry that is not shown.
fn state_name(entry: &Entry) -> Option<&'static str> {
    match entry.shown_stage() {
        Stage::Ordered => Some("ordered"),
        Stage::Failed => Some("failed"),
        Stage::Creating => Some("creating"),
        Stage::Running => Some("running"),
        Stage::Stopped => Some("stopped"),
        Stage::Deleting | Stage::Broken | Stage::Vanishing => Some("deleting"),
        Stage::Withdrawn | Stage::Gone => None,
    }
}

fn problem_of(entry: &Entry) -> Option<String> {
    if let State::Failed(error) = &entry.state {
        return Some(error.to_string());
    }
    if let Some(absence) = entry.absence() {
        return Some(absence.explain().to_owned());
    }

    let undeletable = entry.machine()?.undeletable.as_ref()?;
    Some(undeletable.to_string())
}

pub(super) fn drift_of(entry: &Entry, member: &Member) -> Vec<Drift> {
    match entry.machine() {
        Some(machine) if entry.is_live() => member.drift_of(machine),
        _ => Vec::new(),
    }
}

/// How much more an hour a machine of `member` costs than one of `preferred`.
fn premium(member: &Member, preferred: &Member) -> Option<f64> {
    Some(member.hourly()? - preferred.hourly()?)
}
