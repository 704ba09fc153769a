//! `davit plan`: what applying a config would change. It is worked out on a read-only fleet that
//! has the new config.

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
    /// The cluster-wide limits that would be exceeded.
    pub exceeded: Vec<String>,
    pub cost_before: Cost,
    pub cost_after: Cost,
    pub currency: Option<String>,
    /// False if no cluster was read. It is then unknown which replacements a pod would block.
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
    /// How many machines of each member would be bought to reach the minimum.
    pub purchases: BTreeMap<Text, u32>,
    /// The machines that would differ from the config, and would not be replaced.
    pub drifted: Vec<Text>,
    /// The group's limits that would be exceeded.
    pub exceeded: Vec<String>,
    /// Why the group could not grow.
    pub problems: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub machine: Text,
    pub reason: Reason,
    /// The member that the successor would come from. An empty machine needs none.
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
            currency: common_currency(fleet),
            ..Self::default()
        };

        let outcomes = replace::forecast(&fleet.snapshot());
        for group in fleet.groups.in_configured_order() {
            plan.add_group(fleet, group, &outcomes);
        }

        for (_, entry) in fleet.machines.leftovers() {
            if let Some(machine) = entry.machine()
                && let Some(cloud) = fleet.clouds.get(&entry.cloud)
            {
                let tariff = cloud.info.prices.tariff_of_machine(machine);
                plan.add_existing_cost(Cost::of(tariff, 1));
                let names = plan.leftovers.entry(machine.group.text()).or_default();
                names.push(machine.name.text());
            }
        }

        let cap = fleet.groups.max_hourly_cost();
        plan.exceeded.extend(over_cap(plan.cost_after.hourly, cap));
        plan
    }

    /// Whether anything would be blocked, left over, over a limit or unable to grow.
    pub fn needs_attention(&self) -> bool {
        !self.leftovers.is_empty()
            || !self.exceeded.is_empty()
            || self.groups.iter().any(GroupPlan::needs_attention)
    }

    /// Counts a machine that exists now. A replacement then corrects the cost after the change.
    fn add_existing_cost(&mut self, cost: Cost) {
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
        let cost_of_earlier_groups = self.cost_after;

        for (member, bounds) in fleet.groups.members_of(group).zip(fleet.bounds_in(group)) {
            for (key, entry) in fleet.machines.of_member(&member.id) {
                if entry.is_live() {
                    self.add_machine(fleet, member, entry, outcomes.get(&key), &mut plan);
                }
            }

            let size = fleet.machines.counts(&member.id).size();
            let missing = bounds.min_size.saturating_sub(size);
            if missing > 0 && fleet.unavailability(member).is_none() {
                plan.purchases.insert(member.id.text(), missing);
                self.cost_after = self.cost_after + Cost::of_member(member, missing);
            }
        }

        let hourly = self.cost_after.hourly - cost_of_earlier_groups.hourly;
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
        self.add_existing_cost(cost);

        // A machine that someone has stopped is never replaced.
        let reason = match member
            .launch_config()
            .outdated_reason(machine, fleet.calendar)
        {
            Some(reason) if entry.stage() != Stage::Stopped => reason,
            _ => {
                if !member.drift_of(machine).is_empty() {
                    plan.drifted.push(entry.name.text());
                }
                return;
            }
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
                replacement.blocked_by = Some("its Node to join the cluster".to_owned());
            }
            None => {}
        }
        plan.replacements.push(replacement);
    }
}

impl GroupPlan {
    fn needs_attention(&self) -> bool {
        let is_blocked = |replacement: &Replacement| replacement.blocked_by.is_some();

        self.replacements.iter().any(is_blocked)
            || !self.exceeded.is_empty()
            || !self.problems.is_empty()
    }
}

/// The currency of all offers, if they have the same one.
fn common_currency(fleet: View) -> Option<String> {
    fleet
        .groups
        .members()
        .filter_map(|member| member.offer.as_ref())
        .map(|offer| offer.currency.clone())
        .all_equal_value()
        .unwrap_or_default()
}

fn problems_of(fleet: View, group: &GroupState) -> Vec<String> {
    let mut problems = Vec::from_iter(group.problems());
    for member in fleet.groups.members_of(group) {
        if let Some(offer) = &member.offer
            && let Some(problem) = &offer.problem
        {
            problems.push(problem.message.clone());
        }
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
    if let Some(limit) = limits.cpus
        && used.cpus > limit
    {
        exceeded.push(format!(
            "its {} CPUs exceed `limits.cpu` of {limit}",
            used.cpus
        ));
    }
    if let Some(limit) = limits.memory_bytes
        && used.memory_bytes > limit
    {
        exceeded.push("its memory exceeds `limits.memory`".to_owned());
    }

    let reached = plan.machines + plan.purchases.values().sum::<u32>();
    if reached < plan.min_size && plan.problems.is_empty() {
        exceeded.push(format!(
            "a spend cap or `limits` would keep it at {reached}, below its minimum size of {}",
            plan.min_size
        ));
    }
    exceeded
}

fn over_cap(hourly: f64, cap: Option<f64>) -> Option<String> {
    let cap = cap?;

    // A sum of prices that equals the cap may have been rounded up.
    let is_over = hourly > cap + 1e-9;
    is_over.then(|| format!("its cost of {hourly:.4} an hour exceeds `maxHourlyCost` of {cap}"))
}
