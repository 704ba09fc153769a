//! Describes the fleet: sizes, unavailability, costs, drift and leftovers.

use std::collections::BTreeMap;

use itertools::Itertools;
use itertools::chain;
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::{
    BudgetReport, ClosedReport, CloudReport, ControlsReport, GroupReport, Leftover, MachineReport,
    MemberReport, NextPurchase, ProtectedReport, ReplacementReport, Report, ScaleDown,
    SmallSavingReport, Usage, volumes,
};
use crate::engine::Engine;
use crate::fleet::{Entry, GroupState, GroupView, Key, Member, Remaining, Stage, State, View};
use crate::model::{Drift, Options, Tariff, Text};

/// A machine that has no Node after this long is worth a look.
const USUAL_JOIN_TIME: SignedDuration = SignedDuration::from_mins(5);

/// The fleet, and the calendar time at which it is read.
#[derive(Clone, Copy)]
struct Summary<'a> {
    fleet: View<'a>,
    calendar: Timestamp,
}

impl Report {
    pub fn of(engine: &Engine) -> Self {
        let (cluster, calendar) = (engine.config().cluster.clone(), engine.calendar());
        let mut report = engine.inspect(|fleet| Summary { fleet, calendar }.report(cluster));
        report.left_out.clone_from(&engine.config().left_out);
        for cloud in &mut report.clouds {
            for budget in engine.budgets(&cloud.name.clone().into()) {
                cloud.budgets.push(BudgetReport {
                    name: budget.name.to_owned(),
                    remaining: budget.remaining,
                    limit: budget.limit,
                });
            }
        }
        report
    }
}

impl MachineReport {
    /// Every machine and order. Unlike a [`Report`], this grows with the fleet.
    pub fn all(engine: &Engine) -> Vec<Self> {
        let calendar = engine.calendar();
        engine.inspect(|fleet| Summary { fleet, calendar }.machines())
    }
}

impl<'a> Summary<'a> {
    fn time_of(self, instant: Instant) -> Timestamp {
        let (now, calendar) = (self.fleet.now, self.calendar);
        let later = calendar.checked_add(instant.saturating_duration_since(now));
        let shifted = later.and_then(|it| it.checked_sub(now.saturating_duration_since(instant)));
        shifted.unwrap_or(calendar)
    }

    fn report(self, cluster: Text) -> Report {
        let clouds = self.fleet.clouds.iter().map(|(name, cloud)| CloudReport {
            name: name.text(),
            kind: cloud.info.dialect.kind.to_owned(),
            confirmed: cloud.view.confirmed.map(|at| self.time_of(at)),
            error: cloud.view.error.as_ref().map(ToString::to_string),
            budgets: Vec::new(),
        });
        let fleet = self.fleet;
        let groups = Vec::from_iter(fleet.groups.in_configured_order().map(|it| self.group(it)));
        let leftovers = self.leftovers();
        let left_machines = || leftovers.iter().filter(|left| left.kind == "machine");
        let members = || groups.iter().flat_map(|it| &it.members);
        let priced = members().filter(|it| it.hourly_price.is_some());
        let next = (groups.iter()).filter_map(|it| fleet.groups.member(&it.next.as_ref()?.member));
        let last_refresh = self.fleet.leadership.last_refresh();
        Report {
            cluster,
            time: self.calendar,
            active: self.fleet.is_active(),
            last_refresh: last_refresh.map(|at| self.time_of(at)),
            clouds: clouds.collect(),
            hourly_cost: total(members().map(|it| it.hourly_cost))
                + total(left_machines().filter_map(|left| left.hourly_price)),
            monthly_cost: total(members().map(|member| member.monthly_cost))
                + total(left_machines().filter_map(|left| left.monthly_price)),
            max_hourly_cost: fleet.groups.max_hourly_cost(),
            currency: (priced.map(|it| it.currency.clone()).all_equal_value()).unwrap_or_default(),
            next: fleet.best_of(next).map(purchase),
            groups,
            leftovers,
            protected: ProtectedReport::all(fleet),
            protection_problem: volumes::problem(fleet),
            controls: ControlsReport::of(fleet),
            replacements: ReplacementReport::all(fleet),
            replacement_problem: fleet.replacements.problem().map(str::to_owned),
            left_out: Vec::new(),
        }
    }

    fn machines(self) -> Vec<MachineReport> {
        let (groups, mut machines) = (self.fleet.groups, Vec::new());
        for group in groups.in_configured_order() {
            for member in groups.members_of(group) {
                let preferred = groups.preferred_to(member);
                for (key, entry) in self.fleet.machines.of_member(&member.id) {
                    if state_name(entry).is_some() {
                        machines.push(self.machine(key, entry, member, preferred));
                    }
                }
            }
        }
        machines
    }

    fn shown_entries(self, member: &Member) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let entries = self.fleet.machines.of_member(&member.id);
        entries.filter_map(|(_, entry)| state_name(entry).and(Some(entry)))
    }

    fn group(self, group: &'a GroupState) -> GroupReport {
        let (fleet, mut drifted, mut unjoined) = (self.fleet, BTreeMap::new(), 0);
        for member in fleet.groups.members_of(group) {
            unjoined += self
                .shown_entries(member)
                .filter(|it| self.is_unjoined(it))
                .count() as u32;
            for reason in self.shown_entries(member).flat_map(|it| drift(it, member)) {
                *drifted.entry(reason).or_default() += 1;
            }
        }
        let ((min_size, max_size), room) = (fleet.groups.limits_of(group), fleet.room_in(group));
        let left = fleet.remaining(group);
        let members = fleet.groups.members_of(group).zip(fleet.bounds_in(group));
        let members = members.map(|(it, bounds)| self.member(it, &bounds, room, left));
        let members = Vec::from_iter(members);
        let next = fleet.next_member(group).filter(|_| room > 0);
        // A member that is dearer than the whole cap, say, is not one that pods are waiting for.
        let best = members.iter().filter(|it| it.closed.is_none());
        let best = best.filter_map(|it| it.rank).min();
        let is_likely = |it: &MemberReport| it.rank == best || !it.machines.is_empty();
        let conflict = (group.spec).pool_conflict(fleet.groups.iter().map(|it| &*it.spec));
        let orphans = fleet.nodes.orphans_of(&group.spec.name);
        let spec = &group.spec;
        let controls = fleet.cluster.controls();
        let reservation =
            controls.and_then(|controls| controls.reservation_of(&spec.name, self.calendar));
        let totals = fleet.ledger.totals_of(&spec.name);
        let consolidation = spec.replace.as_ref().filter(|policy| policy.cheaper);
        GroupReport {
            name: group.spec.name.text(),
            cloud: group.spec.cloud.text(),
            min_size,
            scheduled_min_size: spec.scheduled_minimum(self.calendar),
            reservation: reservation.cloned(),
            pause: fleet.pause_of(&spec.name).cloned(),
            max_size,
            size: fleet.live_in(group),
            drifted,
            problems: chain(group.problems(), orphans_problem(orphans)).collect(),
            notices: chain(group.notices(), conflict).collect(),
            hourly_cost: total(members.iter().map(|it| it.hourly_cost)),
            monthly_cost: total(members.iter().map(|member| member.monthly_cost)),
            billed: totals.billed,
            saved: totals.saved,
            max_hourly_cost: group.spec.max_hourly_cost,
            budget_left: left.hourly,
            at_limits: fleet
                .groups
                .members_of(group)
                .all(|member| left.within_limits(member) == 0)
                && !members.is_empty(),
            capped: members.iter().any(|it| it.capped && is_likely(it)),
            next: next.map(purchase),
            replaces: spec.replace.is_some(),
            takes_requests: spec.policy().is_some(),
            min_saving: consolidation.map(|policy| policy.min_saving),
            scale_down: scale_down(spec.options, fleet.groups.default_options()),
            unjoined,
            failing: None,
            members,
        }
    }

    fn member(
        self,
        member: &'a Member,
        bounds: &GroupView,
        room: u32,
        left: Remaining,
    ) -> MemberReport {
        let mut machines = BTreeMap::new();
        let mut tariffs = Vec::new();
        let mut joining = 0;
        for entry in self.shown_entries(member) {
            let state = state_name(entry).unwrap_or_default();
            *machines.entry(state.to_owned()).or_default() += 1;
            tariffs.extend(self.fleet.groups.tariff_of(entry));
            joining += u32::from(self.is_joining(entry, member));
        }
        let offer = member.offer.clone().unwrap_or_default();
        let pair = member.pair.clone().unwrap_or_default();
        let (machine_type, location) = offer.names(&pair);
        let closed = self.fleet.unavailability(member).map(|it| ClosedReport {
            reason: it.reason.to_owned(),
            message: it.message.to_owned(),
            until: it.until.map(|until| self.time_of(until)),
        });

        let (hourly_price, affordable) = (member.hourly(), left.within_cap(member));
        let room = if closed.is_none() { room } else { 0 };
        MemberReport {
            id: member.id.text(),
            machine_type: machine_type.into(),
            location: location.into(),
            image: offer.image.as_ref().map(|image| image.name.clone()),
            min_size: bounds.min_size,
            max_size: bounds.max_size,
            room: room.min(left.buys(member)),
            capped: room > 0 && affordable == 0,
            over_limits: left.within_limits(member) == 0,
            joining,
            rank: self.fleet.groups.tier_of(member).checked_add(1),
            machines,
            closed,
            available: offer.available,
            hourly_price,
            currency: if hourly_price == offer.hourly {
                offer.currency.clone()
            } else {
                None
            },
            hourly_cost: total(tariffs.iter().map(|tariff| tariff.hourly)),
            monthly_cost: total(tariffs.iter().copied().map(Tariff::monthly)),
            retirements: offer.retirements.clone(),
            notices: offer.notices(),
        }
    }

    fn is_unjoined(self, entry: &Entry) -> bool {
        let nodes = self.fleet.nodes;
        let age = entry
            .machine()
            .map(|it| self.calendar.duration_since(it.created));
        entry.stage() == Stage::Running
            && age.is_some_and(|age| age > USUAL_JOIN_TIME)
            && self.fleet.is_active()
            && nodes.has_seen_whole_loop(entry)
            && entry.node.sighting.is_none()
    }

    fn is_joining(self, entry: &Entry, member: &Member) -> bool {
        let Some(machine) = entry.machine() else {
            return entry.stage() == Stage::Ordered;
        };
        let is_young = machine.age(self.calendar) < member.spec.provision_time();
        let is_starting = |name: &Text| {
            let node = self.fleet.cluster.node(name);
            node.is_some_and(|node| node.state.was_never_ready)
        };
        let sighting = entry.node.sighting.as_ref();

        matches!(entry.stage(), Stage::Creating | Stage::Running)
            && is_young
            && sighting.is_none_or(|node| is_starting(&node.name))
    }

    /// `preferred` is the member that this one is a fallback for.
    fn machine(
        self,
        key: Key,
        entry: &Entry,
        member: &Member,
        preferred: Option<&Member>,
    ) -> MachineReport {
        let (machine, nodes) = (entry.machine(), self.fleet.nodes);
        let since = machine.map_or(self.time_of(entry.since), |machine| machine.created);
        let node = entry.node_in(nodes.current());
        // A failed order costs nothing.
        let preferred = if entry.is_live() { preferred } else { None };
        let watched = node.and_then(|node| self.fleet.cluster.node(&node.name));
        let tariff = self.fleet.groups.tariff_of(entry);
        let small_saving = self.fleet.replacements.memory().small_saving_of(key);
        MachineReport {
            name: entry.name.text(),
            id: machine.map(|machine| machine.id.text()),
            group: entry.group.text(),
            member: member.id.text(),
            state: state_name(entry).unwrap_or_default().to_owned(),
            since,
            node: node.map(|node| node.name.clone()),
            ready: watched.map(|node| node.state.is_ready()),
            usage: Usage::of_machine(self.fleet, entry),
            joining: self.is_joining(entry, member),
            node_deleted: self.fleet.is_active() && self.fleet.has_lost_node(entry),
            unjoined: self.is_unjoined(entry),
            mismatch: entry.is_contested_in(nodes.current()),
            adopted: machine.is_some_and(|machine| machine.adopted),
            problem: match (&entry.state, entry.absence()) {
                (State::Failed(error), _) => Some(error.to_string()),
                (_, Some(absence)) => Some(absence.explain().to_owned()),
                _ => machine.and_then(|it| Some(it.undeletable.as_ref()?.to_string())),
            },
            drift: drift(entry, member),
            unknown_make: !member.spec.pool
                && machine.is_some_and(|it| it.user_data_hash.is_none()),
            fallback: preferred.is_some(),
            hourly_premium: preferred.and_then(|first| Some(member.hourly()? - first.hourly()?)),
            held_until: self.fleet.held_until(entry),
            held_for_replacement: self.fleet.replacements.holds(key),
            hourly_price: tariff.map(|tariff| tariff.hourly),
            monthly_price: tariff.map(Tariff::monthly),
            small_saving: small_saving.map(|saving| SmallSavingReport {
                member: saving.member.text(),
                share: saving.share,
            }),
        }
    }

    fn leftovers(self) -> Vec<Leftover> {
        let mut leftovers = Vec::new();
        for (_, entry) in self.fleet.machines.leftovers() {
            if let Some((it, cloud)) = entry.machine().zip(self.fleet.clouds.get(&entry.cloud)) {
                let tariff = cloud.info.prices.tariff_of_machine(it);
                leftovers.push(Leftover {
                    cloud: entry.cloud.text(),
                    kind: "machine".to_owned(),
                    id: it.id.text(),
                    name: it.name.text(),
                    group: it.group.text(),
                    hourly_price: tariff.map(|tariff| tariff.hourly),
                    monthly_price: tariff.map(Tariff::monthly),
                    node: entry
                        .node_in(self.fleet.nodes.current())
                        .map(|it| it.name.clone()),
                });
            }
        }
        for (name, cloud) in self.fleet.clouds.iter() {
            for resource in cloud
                .view
                .side_resources
                .iter()
                .filter(|it| !it.in_use && !it.is_kept)
            {
                let tariff = resource.hourly.map(|hourly| Tariff {
                    hourly: hourly * cloud.info.prices.factor,
                    capped_hours: cloud.info.dialect.capped_hours,
                });
                leftovers.push(Leftover {
                    cloud: name.text(),
                    kind: resource.kind.to_owned(),
                    id: resource.id.clone(),
                    name: resource.name.as_str().into(),
                    group: resource.group.text(),
                    hourly_price: tariff.map(|tariff| tariff.hourly),
                    monthly_price: tariff.map(Tariff::monthly),
                    node: None,
                });
            }
        }
        leftovers
    }
}

fn scale_down(own: Options, flags: Options) -> ScaleDown {
    let threshold = own.utilization_threshold.or(flags.utilization_threshold);
    let gpu_threshold = own
        .gpu_utilization_threshold
        .or(flags.gpu_utilization_threshold);
    let unneeded_time = own.unneeded_time.or(flags.unneeded_time);
    let unready_time = own.unready_time.or(flags.unready_time);
    ScaleDown {
        utilization_threshold: threshold.unwrap_or(Options::UTILIZATION_THRESHOLD),
        gpu_utilization_threshold: gpu_threshold.unwrap_or(Options::UTILIZATION_THRESHOLD),
        ignores_daemon_sets: own.ignore_daemon_sets.or(flags.ignore_daemon_sets) == Some(true),
        unneeded_seconds: unneeded_time.unwrap_or(Options::UNNEEDED_TIME).as_secs(),
        unready_seconds: unready_time.unwrap_or(Options::UNREADY_TIME).as_secs(),
    }
}

fn orphans_problem(count: u32) -> Option<String> {
    (count > 0).then(|| {
        format!(
            "the cloud shows no machine of this cluster for {count} of its Nodes; check that \
             `cluster` has not changed and that the credentials are for the right project, or \
             delete those Nodes"
        )
    })
}

fn purchase(member: &Member) -> NextPurchase {
    NextPurchase {
        member: member.id.text(),
        hourly_price: member.hourly(),
    }
}

/// `sum` would give minus zero for nothing.
fn total(costs: impl Iterator<Item = f64>) -> f64 {
    costs.fold(0.0, |sum, cost| sum + cost)
}

/// One of [`super::STATES`], or `None` for an entry that is not shown.
fn state_name(entry: &Entry) -> Option<&'static str> {
    Some(match entry.shown_stage() {
        Stage::Ordered => "ordered",
        Stage::Failed => "failed",
        Stage::Creating => "creating",
        Stage::Running => "running",
        Stage::Stopped => "stopped",
        Stage::Deleting | Stage::Broken | Stage::Vanishing => "deleting",
        Stage::Withdrawn | Stage::Gone => return None,
    })
}

fn drift(entry: &Entry, member: &Member) -> Vec<Drift> {
    match entry.machine() {
        Some(machine) if entry.is_live() => member.drift_of(machine),
        _ => Vec::new(),
    }
}
