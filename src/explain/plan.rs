//! What applying a config would change, worked out on a fleet that has that config and only reads.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use crate::fleet::{Entry, GroupState, Key, Member, Stage, View};
use crate::model::{Reason, Tariff, Text};
use crate::replace::{self, Outcome};
use crate::status::words::count;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub groups: Vec<GroupPlan>,
    /// The machines that no group would manage, by the group that they are labelled with.
    pub leftovers: BTreeMap<Text, Vec<Text>>,
    /// The limits of the whole cluster that it would exceed.
    pub exceeded: Vec<String>,
    pub cost_before: Cost,
    pub cost_after: Cost,
    pub currency: Option<String>,
    /// Without a cluster, it is not known which replacements a pod blocks.
    pub has_checked_pods: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupPlan {
    pub name: Text,
    pub machines: u32,
    pub min_size: u32,
    pub max_size: u32,
    pub replacements: Vec<Replacement>,
    /// How many machines of each member its minimum would buy.
    pub purchases: BTreeMap<Text, u32>,
    /// The machines that would differ from the config, and stay.
    pub drifted: Vec<Text>,
    pub exceeded: Vec<String>,
    /// Why it could not grow.
    pub problems: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub machine: Text,
    pub reason: Reason,
    /// The member of its successor. An empty machine needs none.
    pub successor: Option<Text>,
    pub blocked_by: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, derive_more::Add, derive_more::Sub)]
pub struct Cost {
    pub hourly: f64,
    pub monthly: f64,
}

impl Cost {
    fn of(tariff: Option<Tariff>, machines: u32) -> Self {
        let tariff = tariff.unwrap_or_default();
        Self {
            hourly: tariff.hourly * f64::from(machines),
            monthly: tariff.monthly() * f64::from(machines),
        }
    }

    fn of_member(member: &Member, machines: u32) -> Self {
        let offer = member.offer.as_ref();
        let tariff = offer.and_then(|offer| member.spec.prices.tariff_of_offer(offer));
        Self::of(tariff, machines)
    }
}

impl Plan {
    pub fn of(fleet: View, has_checked_pods: bool) -> Self {
        let mut plan = Self {
            has_checked_pods,
            ..Self::default()
        };
        let offers = fleet
            .groups
            .members()
            .filter_map(|member| member.offer.as_ref());
        let mut currencies = offers.map(|offer| offer.currency.clone());
        plan.currency = currencies.all_equal_value().unwrap_or_default();

        let outcomes = replace::forecast(&fleet.snapshot());
        for group in fleet.groups.in_configured_order() {
            plan.add_group(fleet, group, &outcomes);
        }

        for (_, entry) in fleet.machines.leftovers() {
            let cloud = fleet.clouds.get(&entry.cloud);
            if let Some((machine, cloud)) = entry.machine().zip(cloud) {
                plan.keep(Cost::of(cloud.info.prices.tariff_of_machine(machine), 1));
                let names = plan.leftovers.entry(machine.group.text()).or_default();
                names.push(machine.name.text());
            }
        }

        let cap = fleet.groups.max_hourly_cost();
        plan.exceeded.extend(over_cap(plan.cost_after.hourly, cap));
        plan
    }

    /// Whether something would be blocked, left over, over a limit or unable to grow.
    pub fn needs_attention(&self) -> bool {
        let has_trouble = |group: &GroupPlan| {
            let mut replacements = group.replacements.iter();
            replacements.any(|replacement| replacement.blocked_by.is_some())
                || !group.exceeded.is_empty()
                || !group.problems.is_empty()
        };
        !self.leftovers.is_empty()
            || !self.exceeded.is_empty()
            || self.groups.iter().any(has_trouble)
    }

    fn keep(&mut self, cost: Cost) {
        self.cost_before = self.cost_before + cost;
        self.cost_after = self.cost_after + cost;
    }

    fn add_group(&mut self, fleet: View, group: &GroupState, outcomes: &BTreeMap<Key, Outcome>) {
        let (min_size, max_size) = fleet.groups.limits_of(group);
        let mut plan = GroupPlan {
            name: group.spec.name.text(),
            machines: fleet.live_in(group),
            min_size,
            max_size,
            problems: problems_of(fleet, group),
            ..GroupPlan::default()
        };
        let cost_of_others = self.cost_after;

        for (member, bounds) in fleet.groups.members_of(group).zip(fleet.bounds_in(group)) {
            let entries = fleet.machines.of_member(&member.id);
            for (key, entry) in entries.filter(|(_, entry)| entry.is_live()) {
                self.add_machine(fleet, member, entry, outcomes.get(&key), &mut plan);
            }

            let size = fleet.machines.counts(&member.id).size();
            let missing = bounds.min_size.saturating_sub(size);
            if missing > 0 && fleet.unavailability(member).is_none() {
                plan.purchases.insert(member.id.text(), missing);
                self.cost_after = self.cost_after + Cost::of_member(member, missing);
            }
        }

        let hourly = (self.cost_after - cost_of_others).hourly;
        plan.exceeded = exceeded_by(fleet, group, &plan);
        plan.exceeded
            .extend(over_cap(hourly, group.spec.max_hourly_cost));
        self.groups.push(plan);
    }

    fn add_machine(
        &mut self,
        fleet: View,
        member: &Member,
        entry: &Entry,
        outcome: Option<&Outcome>,
        plan: &mut GroupPlan,
    ) {
        let Some(machine) = entry.machine() else {
            return;
        };
        let cost = Cost::of(fleet.groups.tariff_of(entry), 1);
        self.keep(cost);

        let reason = member.make().outdates(machine, fleet.calendar);
        let Some(reason) = reason.filter(|_| entry.stage() != Stage::Stopped) else {
            if !member.drift_of(machine).is_empty() {
                plan.drifted.push(entry.name.text());
            }
            return;
        };

        let mut replacement = Replacement {
            machine: entry.name.text(),
            reason,
            successor: None,
            blocked_by: None,
        };
        match outcome {
            Some(Ok(successor)) => {
                let successor = successor.as_ref().and_then(|id| fleet.groups.member(id));
                let new_cost = successor.map(|member| Cost::of_member(member, 1));
                self.cost_after = self.cost_after - cost + new_cost.unwrap_or_default();
                replacement.successor = successor.map(|member| member.id.text());
            }
            Some(Err(wait)) => replacement.blocked_by = Some(wait.to_string()),
            None if self.has_checked_pods => {
                replacement.blocked_by = Some("a Node, which it does not have".to_owned());
            }
            None => {}
        }
        plan.replacements.push(replacement);
    }
}

fn problems_of(fleet: View, group: &GroupState) -> Vec<String> {
    let mut problems = Vec::from_iter(group.problems());
    for member in fleet.groups.members_of(group) {
        let problem = member
            .offer
            .as_ref()
            .and_then(|offer| offer.problem.as_ref());
        problems.extend(problem.map(|problem| problem.message.clone()));
    }
    problems.into_iter().unique().collect()
}

fn exceeded_by(fleet: View, group: &GroupState, plan: &GroupPlan) -> Vec<String> {
    let mut exceeded = Vec::new();
    if plan.machines > plan.max_size {
        let machines = count(plan.machines as usize, "machine");
        exceeded.push(format!(
            "its {machines} exceed `maxSize` of {}",
            plan.max_size
        ));
    }

    let used = fleet.size_in(group);
    let limits = group.spec.limits;
    if let Some(limit) = limits.cpus.filter(|limit| used.cpus > *limit) {
        exceeded.push(format!(
            "its {} CPUs exceed `limits.cpu` of {limit}",
            used.cpus
        ));
    }
    if limits
        .memory_bytes
        .is_some_and(|limit| used.memory_bytes > limit)
    {
        exceeded.push("its memory exceeds `limits.memory`".to_owned());
    }

    let reached = plan.machines + plan.purchases.values().sum::<u32>();
    if reached < plan.min_size && plan.problems.is_empty() {
        exceeded.push(format!(
            "a spend cap or `limits` allow only {reached} of its minimum of {}",
            plan.min_size
        ));
    }
    exceeded
}

fn over_cap(hourly: f64, cap: Option<f64>) -> Option<String> {
    // A sum of prices that equals the cap may be rounded up.
    let cap = cap.filter(|cap| hourly > cap + 1e-9)?;
    Some(format!(
        "its cost of {hourly:.4} an hour exceeds `maxHourlyCost` of {cap}"
    ))
}
