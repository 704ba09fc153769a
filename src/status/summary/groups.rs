//! Builds the report of a group and of each of its members.

use std::collections::BTreeMap;

use super::Summary;
use super::machines::drift_of;
use crate::fleet::{GroupState, GroupView, Member, Remaining};
use crate::model::{Options, Tariff};
use crate::status::words::total;
use crate::status::{GroupReport, MemberReport, NextPurchase, ScaleDown, UnavailabilityReport};

impl<'a> Summary<'a> {
    pub(super) fn group(self, group: &'a GroupState) -> GroupReport {
        let fleet = self.fleet;
        let spec = &group.spec;

        let mut drifted = BTreeMap::new();
        let mut unjoined = 0;
        for member in fleet.groups.members_of(group) {
            for (_, entry, _) in self.shown_entries(member) {
                unjoined += u32::from(self.is_unjoined(entry));
                for reason in drift_of(entry, member) {
                    *drifted.entry(reason).or_default() += 1;
                }
            }
        }

        let (min_size, max_size) = fleet.groups.limits_of(group);
        let capacity = fleet.remaining_capacity_of(group);
        let remaining = fleet.remaining(group);
        let mut members = Vec::new();
        for (member, bounds) in fleet.groups.members_of(group).zip(fleet.bounds_in(group)) {
            members.push(self.member(member, &bounds, capacity, remaining));
        }

        let next = fleet.next_member(group).filter(|_| capacity > 0);
        let controls = fleet.cluster.controls();
        let reservation =
            controls.and_then(|controls| controls.reservation_of(&spec.name, self.calendar));
        let totals = fleet.ledger.totals_of(&spec.name);
        let consolidation = spec.replace.as_ref().filter(|policy| policy.cheaper);

        GroupReport {
            name: spec.name.text(),
            cloud: spec.cloud.text(),
            min_size,
            scheduled_min_size: spec.scheduled_minimum(self.calendar),
            reservation: reservation.cloned(),
            pause: fleet.pause_of(&spec.name).cloned(),
            max_size,
            size: fleet.live_in(group),
            drifted,
            problems: self.problems_of(group),
            notices: self.notices_of(group),
            hourly_cost: total(members.iter().map(|member| member.hourly_cost)),
            monthly_cost: total(members.iter().map(|member| member.monthly_cost)),
            billed: totals.billed,
            saved: totals.saved,
            max_hourly_cost: spec.max_hourly_cost,
            budget_left: remaining.hourly,
            at_limits: !members.is_empty() && members.iter().all(|member| member.over_limits),
            capped: is_likely_member_capped(&members),
            next: next.map(NextPurchase::of),
            replaces: spec.replace.is_some(),
            takes_requests: spec.policy().is_some(),
            min_saving: consolidation.map(|policy| policy.min_saving),
            scale_down: scale_down(spec.options, fleet.groups.default_options()),
            unjoined,
            failing: None,
            members,
        }
    }

    fn problems_of(self, group: &GroupState) -> Vec<String> {
        let mut problems = group.problems();

        let orphans = self.fleet.nodes.orphans_of(&group.spec.name);
        if orphans > 0 {
            problems.push(format!(
                "the cloud shows no machine of this cluster for {orphans} of the group's Nodes; \
                 check that `cluster` has not changed and that the credentials are for the right \
                 project, or delete those Nodes"
            ));
        }
        problems
    }

    fn notices_of(self, group: &GroupState) -> Vec<String> {
        let all_groups = self.fleet.groups.iter().map(|other| &*other.spec);

        let mut notices = group.notices();
        notices.extend(group.spec.pool_conflict(all_groups));
        notices
    }

    /// `group_capacity` is how many machines the group may add, before spend caps and `limits`.
    fn member(
        self,
        member: &'a Member,
        bounds: &GroupView,
        group_capacity: u32,
        remaining: Remaining,
    ) -> MemberReport {
        let mut machines = BTreeMap::new();
        let mut tariffs = Vec::new();
        let mut joining = 0;
        for (_, entry, state) in self.shown_entries(member) {
            *machines.entry(state.to_owned()).or_default() += 1;
            tariffs.extend(self.fleet.groups.tariff_of(entry));
            joining += u32::from(self.is_joining(entry, member));
        }

        let unavailability = self
            .fleet
            .unavailability(member)
            .map(|cause| UnavailabilityReport {
                reason: cause.reason.to_owned(),
                message: cause.message.to_owned(),
                until: cause.until.map(|until| self.time_of(until)),
            });
        let capacity = if unavailability.is_none() {
            group_capacity
        } else {
            0
        };

        let offer = member.offer.clone().unwrap_or_default();
        let pair = member.pair.clone().unwrap_or_default();
        let (machine_type, location) = offer.names(&pair);

        // A price from the config, or one converted by a factor, may be in any currency.
        let hourly_price = member.hourly();
        let currency = if hourly_price == offer.hourly {
            offer.currency.clone()
        } else {
            None
        };

        MemberReport {
            id: member.id.text(),
            machine_type: machine_type.into(),
            location: location.into(),
            image: offer.image.as_ref().map(|image| image.name.clone()),
            min_size: bounds.min_size,
            max_size: bounds.max_size,
            room: capacity.min(remaining.buys(member)),
            capped: capacity > 0 && remaining.within_cap(member) == 0,
            over_limits: remaining.within_limits(member) == 0,
            joining,
            rank: self.fleet.groups.tier_of(member).checked_add(1),
            machines,
            closed: unavailability,
            available: offer.available,
            hourly_price,
            currency,
            hourly_cost: total(tariffs.iter().map(|tariff| tariff.hourly)),
            monthly_cost: total(tariffs.iter().copied().map(Tariff::monthly)),
            retirements: offer.retirements.clone(),
            notices: offer.notices(),
        }
    }
}

/// Whether a spend cap blocks a member that is in the group's best tier or already has machines.
/// Pods are not likely to be waiting for any other, such as one that costs more than the whole cap.
fn is_likely_member_capped(members: &[MemberReport]) -> bool {
    let best_rank = members
        .iter()
        .filter(|member| member.closed.is_none())
        .filter_map(|member| member.rank)
        .min();

    members.iter().any(|member| {
        let is_likely = member.rank == best_rank || !member.machines.is_empty();
        member.capped && is_likely
    })
}

/// Each setting comes from the group's overrides, else the autoscaler's flags, else its defaults.
fn scale_down(overrides: Options, flags: Options) -> ScaleDown {
    let threshold = overrides
        .utilization_threshold
        .or(flags.utilization_threshold);
    let gpu_threshold = overrides
        .gpu_utilization_threshold
        .or(flags.gpu_utilization_threshold);
    let ignores_daemon_sets = overrides.ignore_daemon_sets.or(flags.ignore_daemon_sets);
    let unneeded_time = overrides.unneeded_time.or(flags.unneeded_time);
    let unready_time = overrides.unready_time.or(flags.unready_time);

    ScaleDown {
        utilization_threshold: threshold.unwrap_or(Options::UTILIZATION_THRESHOLD),
        gpu_utilization_threshold: gpu_threshold.unwrap_or(Options::UTILIZATION_THRESHOLD),
        ignores_daemon_sets: ignores_daemon_sets.unwrap_or(false),
        unneeded_seconds: unneeded_time.unwrap_or(Options::UNNEEDED_TIME).as_secs(),
        unready_seconds: unready_time.unwrap_or(Options::UNREADY_TIME).as_secs(),
    }
}
