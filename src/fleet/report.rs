//! Describes the fleet: sizes, closures, costs, drift and leftovers.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::entry::{Entry, State};
use super::layout::{GroupState, Member};
use super::{Fleet, GroupView};
use crate::model::{Machine, Text};
use crate::status::{
    ClosedReport, CloudReport, Drift, GroupReport, Leftover, MachineReport, MemberReport, Report,
    RetirementReport, Times,
};

/// A machine that has no Node after this long is worth a look.
const USUAL_JOIN_TIME: SignedDuration = SignedDuration::from_mins(5);

impl Fleet {
    /// All but the cluster's name and the budgets, which the fleet does not know.
    pub fn report(&self, times: &Times) -> Report {
        let clouds = self.clouds.iter().map(|(name, cloud)| CloudReport {
            name: name.clone(),
            kind: cloud.info.dialect.kind.to_owned(),
            confirmed: cloud.confirmed.map(|confirmed| times.of(confirmed)),
            error: cloud.error.as_ref().map(ToString::to_string),
            budgets: Vec::new(),
        });
        let groups = self.order.iter().filter_map(|name| self.groups.get(name));
        Report {
            cluster: Text::default(),
            time: times.calendar,
            active: self.is_active(times.now),
            last_refresh: self.duty.last_refresh.map(|last| times.of(last)),
            clouds: clouds.collect(),
            groups: groups
                .map(|group| self.report_group(group, times))
                .collect(),
            leftovers: self.leftovers(),
        }
    }

    pub fn machines(&self, times: &Times) -> Vec<MachineReport> {
        let groups = self.order.iter().filter_map(|name| self.groups.get(name));
        let mut machines = Vec::new();
        for group in groups {
            let preferred = self.members_of(group).next();
            for member in self.members_of(group) {
                let fallback =
                    preferred.filter(|first| first.id != member.id && member.pair.is_some());
                let premium = fallback.and_then(|first| Some(member.hourly()? - first.hourly()?));
                machines.extend(self.shown_entries(member).map(|entry| {
                    // A failed order costs nothing.
                    let is_live = entry.state.is_live();
                    MachineReport {
                        fallback: is_live && fallback.is_some(),
                        hourly_premium: premium.filter(|_| is_live),
                        ..self.report_machine(entry, member, times)
                    }
                }));
            }
        }
        machines
    }

    fn shown_entries<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a Entry> {
        let entries = self.store.of_member(&member.id).map(|(_, entry)| entry);
        entries.filter(|entry| !matches!(entry.state, State::Withdrawn | State::Gone))
    }

    fn report_group(&self, group: &GroupState, times: &Times) -> GroupReport {
        let mut drifted = BTreeMap::new();
        for member in self.members_of(group) {
            for reason in self
                .shown_entries(member)
                .flat_map(|entry| drift(entry, member))
            {
                *drifted.entry(reason).or_default() += 1;
            }
        }
        let (min_size, max_size) = self.limits_of(group);
        let room = self.room_in(group, times.now);
        let members = self.members_of(group).zip(self.views(group, times.now));
        GroupReport {
            name: group.spec.name.clone(),
            cloud: group.spec.cloud.clone(),
            min_size,
            max_size,
            size: self.live_in(group),
            drifted,
            members: members
                .map(|(member, view)| self.report_member(member, &view, room, times))
                .collect(),
        }
    }

    fn report_member(
        &self,
        member: &Member,
        view: &GroupView,
        room: u32,
        times: &Times,
    ) -> MemberReport {
        let mut machines = BTreeMap::new();
        let mut billed = 0;
        for entry in self.shown_entries(member) {
            *machines.entry(entry.shown_state().name()).or_default() += 1;
            billed += u32::from(entry.machine.is_some());
        }
        let offer = member.offer.clone().unwrap_or_default();
        let pair = member.pair.clone().unwrap_or_default();
        let name_or = |name: &Text, configured: String| {
            if name.is_empty() {
                configured.into()
            } else {
                name.clone()
            }
        };
        let closed = self.closed(member, times.now).map(|closed| ClosedReport {
            reason: closed.reason.to_owned(),
            message: closed.message.to_owned(),
            until: closed.until.map(|until| times.of(until)),
        });
        let retirements = offer.retirements.iter().map(|retirement| RetirementReport {
            what: retirement.what.to_owned(),
            name: retirement.name.clone(),
            on: retirement.on,
        });
        let hourly_price = member.hourly();
        MemberReport {
            id: member.id.clone(),
            machine_type: name_or(&offer.machine_type.name, pair.machine_type),
            location: name_or(&offer.location.name, pair.location),
            image: offer.image.as_ref().map(|image| image.name.clone()),
            min_size: view.min_size,
            max_size: view.max_size,
            room: if closed.is_none() { room } else { 0 },
            machines: machines
                .into_iter()
                .map(|(state, count)| (state.to_owned(), count))
                .collect(),
            closed,
            available: offer.available,
            hourly_price,
            currency: offer
                .currency
                .clone()
                .filter(|_| hourly_price == offer.hourly),
            hourly_cost: hourly_price.unwrap_or(0.0) * f64::from(billed),
            retirements: retirements.collect(),
            notices: offer.notices(),
        }
    }

    fn report_machine(&self, entry: &Entry, member: &Member, times: &Times) -> MachineReport {
        let machine = entry.machine.as_ref();
        let since = machine.map_or(times.of(entry.since), |machine| machine.created);
        let node = entry.node_in(self.duty.current_loop);
        let is_overdue = times.calendar.duration_since(since) > USUAL_JOIN_TIME;
        let can_tell = self.is_active(times.now) && self.has_seen_whole_loop(entry);
        MachineReport {
            name: entry.name.clone(),
            id: machine.map(|machine| machine.id.clone()),
            group: entry.group.clone(),
            member: member.id.clone(),
            state: entry.shown_state().name().to_owned(),
            since,
            node: node.map(|node| node.name.clone()),
            unjoined: entry.state == State::Running && node.is_none() && is_overdue && can_tell,
            mismatch: entry.is_contested_in(self.duty.current_loop),
            adopted: machine.is_some_and(|machine| machine.adopted),
            problem: match (&entry.state, &entry.absence) {
                (State::Failed(error), _) => Some(error.to_string()),
                (_, Some(absence)) => Some(absence.explain().to_owned()),
                _ => machine
                    .and_then(|machine| machine.undeletable.as_deref())
                    .map(str::to_owned),
            },
            drift: drift(entry, member),
            unknown_make: !member.spec.pool
                && machine.is_some_and(|machine| machine.recipe.is_none()),
            ..MachineReport::default()
        }
    }

    fn leftovers(&self) -> Vec<Leftover> {
        let orphans = self.store.iter().filter(|(_, entry)| {
            entry.state.is_live() && (entry.member.is_none() || entry.absence.is_some())
        });
        let machines = orphans.filter_map(|(_, entry)| {
            let machine = entry.machine.as_ref()?;
            let prices = &self.clouds.get(&entry.cloud)?.info.prices;
            Some(Leftover {
                cloud: entry.cloud.clone(),
                kind: "machine".to_owned(),
                id: machine.id.clone(),
                name: machine.name.clone(),
                group: machine.group.clone(),
                hourly_price: prices.hourly(
                    &machine.machine_type,
                    &machine.location,
                    machine.hourly,
                ),
            })
        });
        let extras = self.clouds.iter().flat_map(|(name, cloud)| {
            cloud
                .extras
                .iter()
                .filter(|extra| !extra.in_use)
                .map(|extra| Leftover {
                    cloud: name.clone(),
                    kind: extra.kind.to_owned(),
                    id: extra.id.clone(),
                    name: extra.name.as_str().into(),
                    group: extra.group.clone(),
                    hourly_price: extra.hourly.map(|hourly| hourly * cloud.info.prices.factor),
                })
        });
        machines.chain(extras).collect()
    }
}

/// What is not known on either side is never drift.
pub(super) fn drift(entry: &Entry, member: &Member) -> Vec<Drift> {
    let Some(machine) = entry
        .machine
        .as_ref()
        .filter(|_| entry.state.is_live() && !member.spec.pool)
    else {
        return Vec::new();
    };
    if member.pair.is_none() {
        return misplacement(machine, member);
    }
    let differs =
        |ours: Option<&Text>, wanted: Option<&Text>| ours.zip(wanted).is_some_and(|(a, b)| a != b);
    let image = member.offer.as_ref().and_then(|offer| offer.image.as_ref());
    let image = differs(machine.image.as_ref(), image.map(|image| &image.id));
    let user_data = differs(machine.recipe.as_ref(), member.recipe.as_ref());
    [
        image.then_some(Drift::Image),
        user_data.then_some(Drift::UserData),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn misplacement(machine: &Machine, member: &Member) -> Vec<Drift> {
    let pairs = &member.spec.pairs;
    let has_type = pairs
        .iter()
        .any(|pair| machine.machine_type.is(&pair.machine_type));
    let has_location = pairs.iter().any(|pair| machine.location.is(&pair.location));
    let reasons = [
        (!has_type).then_some(Drift::Type),
        (!has_location).then_some(Drift::Location),
    ];
    reasons.into_iter().flatten().collect()
}
