//! Adds up what the machines are billed, and what consolidation saves, while this replica leads.
//!
//! Only the leader counts, so the sum over all replicas has each hour once.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{Context, Entry, Groups, Key, Machines, Stage};
use crate::model::{GroupName, MachineName, Tariff};

/// Settling looks at every machine, which is too much for each of the autoscaler's loops.
const SETTLE_EVERY: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub struct Ledger {
    totals: BTreeMap<GroupName, Totals>,
    /// Nothing before this is counted, since another replica may have done so.
    counts_from: Timestamp,
    settled_at: Timestamp,
    billed_until: BTreeMap<Key, Timestamp>,
    /// By successor: what the machines that it stands in for would cost an hour.
    replaced: BTreeMap<MachineName, f64>,
    /// The same for the machines that have gone with no successor since their group last grew.
    removed: BTreeMap<GroupName, f64>,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub billed: f64,
    pub saved: f64,
}

impl Groups {
    pub fn tariff_of(&self, entry: &Entry) -> Option<Tariff> {
        let member = self.member(entry.member.as_ref()?)?;
        let prices = &member.spec.prices;
        let machine = entry.machine()?;
        let offer = member.offer.as_ref();
        let Some(mut tariff) = prices.tariff_of_machine(machine) else {
            return prices.tariff_of_offer(offer?);
        };

        // The first listing may come before the price of an address is known.
        if let Some((new, own)) = member.hourly().zip(prices.of_machine(machine)) {
            tariff.hourly += (new - own).max(0.0);
        }
        Some(tariff)
    }
}

impl Ledger {
    pub fn totals_of(&self, group: &str) -> Totals {
        self.totals.get(group).copied().unwrap_or_default()
    }

    pub fn skip_to(&mut self, now: Timestamp) {
        self.counts_from = now;
    }

    /// `old` has gone in a consolidation. What it has itself been saving goes on with its successor.
    pub fn note_saving(&mut self, old: &Entry, successor: Option<&MachineName>, groups: &Groups) {
        let own_price = groups.tariff_of(old).map_or(0.0, Tariff::mean_hourly);
        let price = self.replaced.remove(&old.name).unwrap_or(own_price);

        let sum = match successor {
            Some(name) => self.replaced.entry(name.clone()).or_default(),
            None => self.removed.entry(old.group.clone()).or_default(),
        };
        *sum += price;
    }

    /// The removed machines would have taken the new pods, so their absence no longer saves anything.
    pub fn note_growth(&mut self, group: &GroupName) {
        self.removed.remove(group);
    }

    pub fn settle(&mut self, machines: &Machines, groups: &Groups, cx: &Context) {
        let elapsed = cx.calendar.duration_since(self.settled_at);
        if elapsed.abs() < SETTLE_EVERY {
            return;
        }

        self.add_bills(machines, groups, cx);
        self.add_savings(machines, groups, cx.calendar);
        self.settled_at = cx.calendar;
    }

    fn add_bills(&mut self, machines: &Machines, groups: &Groups, cx: &Context) {
        let earlier = std::mem::take(&mut self.billed_until);
        for (key, entry) in machines.iter() {
            let Some((machine, tariff)) = entry.machine().zip(groups.tariff_of(entry)) else {
                self.billed_until
                    .extend(earlier.get(&key).map(|until| (key, *until)));
                continue;
            };

            // The cloud's clock may be behind, which must not lose the first hour of a new machine.
            let from = match earlier.get(&key) {
                Some(until) => self.counts_from.max(*until),
                None if entry.ordered.is_some() => machine.created,
                None => self.counts_from,
            };
            let mut to = cx.calendar;
            if entry.stage() == Stage::Gone {
                to = to.checked_sub(cx.now - entry.since).unwrap_or(to);
            }

            let totals = self.totals.entry(entry.group.clone()).or_default();
            totals.billed += tariff.billed(machine.created, from, to);
            self.billed_until.insert(key, from.max(to));
        }
    }

    fn add_savings(&mut self, machines: &Machines, groups: &Groups, now: Timestamp) {
        let from = self.settled_at.max(self.counts_from);
        let hours = now.duration_since(from).as_secs_f64().max(0.0) / 3600.0;

        for (group, price) in &self.removed {
            self.totals.entry(group.clone()).or_default().saved += price * hours;
        }

        self.replaced
            .retain(|name, _| machines.with_name(name).next().is_some());
        for (name, old_price) in &self.replaced {
            let mut named = machines.with_name(name).map(|(_, entry)| entry);
            if let Some(successor) = named.find(|entry| entry.is_live())
                && let Some(tariff) = groups.tariff_of(successor)
            {
                let totals = self.totals.entry(successor.group.clone()).or_default();
                totals.saved += (old_price - tariff.mean_hourly()).max(0.0) * hours;
            }
        }
    }
}
