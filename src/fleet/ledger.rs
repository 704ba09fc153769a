//! Adds up what the machines are billed, and what consolidation saves, while this replica leads.
//!
//! Only the leader counts, so the sum over all replicas has each hour once.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{Context, Entry, Groups, Key, Machines, Stage};
use crate::model::{GroupName, MachineName, Tariff};

/// Settling visits every machine, which is too slow to do in each of the autoscaler's loops.
const SETTLE_EVERY: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub struct Ledger {
    totals: BTreeMap<GroupName, Totals>,
    /// Nothing before this time is counted, because another replica may have counted it.
    counts_from: Timestamp,
    settled_at: Timestamp,
    billed_until: BTreeMap<Key, Timestamp>,
    /// For each successor, the hourly price of the machines that it has replaced.
    replaced: BTreeMap<MachineName, f64>,
    /// For each group, the hourly price of the machines removed without a successor since it last grew.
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
        if let Some(member_price) = member.hourly()
            && let Some(machine_price) = prices.of_machine(machine)
        {
            tariff.hourly += (member_price - machine_price).max(0.0);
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

    /// Records that a consolidation has removed `old`. If `old` was itself a successor, its own
    /// successor inherits the saving.
    pub fn note_saving(&mut self, old: &Entry, successor: Option<&MachineName>, groups: &Groups) {
        let own_price = groups.tariff_of(old).map_or(0.0, Tariff::mean_hourly);
        let price = self.replaced.remove(&old.name).unwrap_or(own_price);

        let sum = match successor {
            Some(name) => self.replaced.entry(name.clone()).or_default(),
            None => self.removed.entry(old.group.clone()).or_default(),
        };
        *sum += price;
    }

    /// Ends the savings from a group's removed machines, because they would have taken the new pods.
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
        let previous = std::mem::take(&mut self.billed_until);

        for (key, entry) in machines.iter() {
            let billed_until = previous.get(&key).copied();
            let (Some(machine), Some(tariff)) = (entry.machine(), groups.tariff_of(entry)) else {
                if let Some(until) = billed_until {
                    self.billed_until.insert(key, until);
                }
                continue;
            };

            // A new machine counts from its creation. Otherwise its first hour would be lost when
            // the cloud's clock is behind.
            let from = match billed_until {
                Some(until) => self.counts_from.max(until),
                None if entry.ordered.is_some() => machine.created,
                None => self.counts_from,
            };
            let mut to = cx.calendar;
            if entry.stage() == Stage::Gone {
                let gone_for = cx.now - entry.since;
                to = to.checked_sub(gone_for).unwrap_or(to);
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
