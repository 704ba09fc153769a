//! Turns a config and the surveys of its clouds into findings. The rules for what is an error and
//! what is a warning are here.

use std::collections::{BTreeMap, BTreeSet};

use itertools::{Itertools, chain};

use super::findings::{AdoptedMachine, CloudFindings, Diagnostic, Findings, GroupFindings};
use super::member::MemberFindings;
use super::replacement::Replacements;
use super::survey::{Survey, Surveys};
use crate::config::{Cloud, Config};
use crate::model::{CloudName, Group, Machine, MemberId, Pair};
use crate::setup::Severity;
use crate::status::words::{count, some_of};

/// Allows for rounding, so that a spend cap of exactly the machines' price is enough.
const CAP_TOLERANCE: f64 = 1.0 + 1e-9;

pub fn assess(config: &Config, surveys: &Surveys) -> Findings {
    let mut findings = Findings {
        cluster: config.cluster.clone(),
        warnings: config.warnings.iter().map(ToString::to_string).collect(),
        diagnostics: Diagnostic::all(Severity::Warning, &config.file, &config.warnings),
        unchecked: config.absent.clone(),
        ..Findings::default()
    };

    let empty_survey = Survey::default();
    let survey_of = |cloud: &CloudName| surveys.get(cloud).unwrap_or(&empty_survey);
    for (name, cloud) in &config.clouds {
        findings.add_cloud(name, cloud, survey_of(name));
        findings.warn_of_unmanaged_machines(config, name, survey_of(name));
    }
    for group in &config.groups {
        findings.add_group(group, config.max_hourly_cost, survey_of(&group.cloud));
    }

    findings.warn_of_blocked_pools(config, surveys);
    findings.warn_of_lingering_nodes(config);
    findings.warn_of_incomparable_prices();
    findings
}

impl Findings {
    fn add_cloud(&mut self, name: &CloudName, cloud: &Cloud, survey: &Survey) {
        let endpoint = cloud.account.endpoint().to_string();
        if let Some(error) = &survey.error {
            let text = format!("cloud {name} at {endpoint} cannot be read: {error}");
            self.errors.push(text);
        }

        self.clouds.push(CloudFindings {
            name: name.clone(),
            kind: cloud.account.dialect().kind,
            endpoint,
            machines: survey.machines.as_ref().map(Vec::len),
            error: survey.error.as_ref().map(ToString::to_string),
        });
    }

    fn warn_of_unmanaged_machines(&mut self, config: &Config, cloud: &CloudName, survey: &Survey) {
        let has_group = |machine: &Machine| {
            let mut groups = config.groups.iter();
            groups.any(|group| group.cloud == *cloud && group.name == machine.group)
        };
        let leftovers: Vec<&Machine> = survey
            .listed_machines()
            .iter()
            .filter(|machine| !has_group(machine))
            .collect();
        if !leftovers.is_empty() {
            self.warnings.push(format!(
                "cloud {cloud} has {} with this cluster's ownership labels but no configured \
                 group: {}; if the group was renamed, list its old name in `formerNames`, and \
                 otherwise drain the Nodes and run `davit purge --group NAME`",
                count(leftovers.len(), "machine"),
                machine_names(&leftovers)
            ));
        }

        let mut disowned_by_reason: BTreeMap<&str, Vec<&Machine>> = BTreeMap::new();
        for machine in &survey.disowned {
            let reason = machine.undeletable.as_deref().unwrap_or_default();
            disowned_by_reason.entry(reason).or_default().push(machine);
        }
        for (reason, machines) in disowned_by_reason {
            self.warnings.push(format!(
                "cloud {cloud} has {} that davit does not manage ({}): {reason}",
                count(machines.len(), "machine"),
                machine_names(&machines)
            ));
        }

        for row in &survey.unreadable {
            self.warnings.push(format!("in cloud {cloud}, {row}"));
        }
    }

    fn add_group(&mut self, group: &Group, cluster_cap: Option<f64>, survey: &Survey) {
        let offers = &survey.offers;
        let machines = GroupMachines::of(group, survey);
        let members = self.assess_members(group, survey, &machines);

        let about_group = |text: String| format!("group {}: {text}", group.name);
        let mut ruled_out = BTreeMap::new();
        if let Some(selection) = offers.selections.get(&group.name) {
            for problem in selection.problems() {
                self.errors.push(about_group(problem));
            }
            for notice in selection.notices() {
                self.warnings.push(about_group(notice));
            }
            ruled_out = selection.ruled_out.clone();
        }

        if let Some(warning) = spend_cap_warning(group, cluster_cap, &members) {
            self.warnings.push(about_group(warning));
        }
        if !machines.without_member.is_empty() {
            self.warnings.push(format!(
                "group {} has {} of a type or location that its config does not list: {}; such \
                 machines can only be scaled down",
                group.name,
                count(machines.without_member.len(), "machine"),
                machine_names(&machines.without_member)
            ));
        }

        let (min_size, max_size) = size_bounds(group, survey);
        let adopted = machines.all.iter().filter(|machine| machine.adopted);
        let listed_machines = survey.machines.is_some().then_some(&*machines.all);
        self.groups.push(GroupFindings {
            name: group.name.clone(),
            cloud: group.cloud.clone(),
            min_size,
            max_size,
            members,
            ruled_out,
            adopts: adopted.copied().map(AdoptedMachine::from).collect(),
            replaces: Replacements::of(group, listed_machines, offers),
        });
    }

    /// Records the errors and warnings about the group's members, and returns the members.
    fn assess_members(
        &mut self,
        group: &Group,
        survey: &Survey,
        machines: &GroupMachines,
    ) -> Vec<MemberFindings> {
        let mut errors = MemberMessages::default();
        let mut warnings = MemberMessages::default();
        let mut members = Vec::new();

        for pair in survey.offers.pairs_of(group) {
            let offer = survey.offers.members.get(&pair.member);
            let size = machines.count_by_member.get(&pair.member).unwrap_or(&0);
            let listed_size = survey.machines.is_some().then_some(*size);
            let member = MemberFindings::new(group, pair, offer, listed_size);

            errors.add(pair, member.problem.clone());
            if let Some(offer) = offer {
                warnings.add(pair, offer.notices());
            }
            warnings.add(pair, member.resource_warnings());
            members.push(member);
        }

        self.errors.extend(errors.lines(group, members.len()));
        self.warnings.extend(warnings.lines(group, members.len()));
        members
    }

    fn warn_of_blocked_pools(&mut self, config: &Config, surveys: &Surveys) {
        for group in &config.groups {
            let all_groups = config.groups.iter().map(|group| &**group);
            if let Some(conflict) = group.pool_conflict(all_groups) {
                let text = format!("group {}: {conflict}", group.name);
                self.warnings.push(text);
            }
        }

        for survey in surveys.values() {
            self.warnings.extend_from_slice(&survey.pool_obstacles);
        }
    }

    /// Warns if nothing would delete the Node objects of deleted machines.
    fn warn_of_lingering_nodes(&mut self, config: &Config) {
        if config.kubernetes.delete_nodes {
            return;
        }

        let names = config
            .groups
            .iter()
            .filter(|group| !cloud_deletes_nodes(config, group))
            .map(|group| &group.name)
            .join(", ");
        if !names.is_empty() {
            self.warnings.push(format!(
                "the Nodes of deleted machines will stay in the cluster ({names}), because the \
                 cloud controller managers of Apache CloudStack and k3s do not delete them; remove \
                 `kubernetes.deleteNodes: false`"
            ));
        }
    }

    /// The ranking and the price expander compare plain numbers, so all members need a price, and
    /// all prices have to be in one currency.
    fn warn_of_incomparable_prices(&mut self) {
        let (priced, unpriced): (Vec<_>, Vec<_>) = self
            .groups
            .iter()
            .flat_map(|group| &group.members)
            .filter(|member| member.resolved)
            .partition(|member| member.hourly_price.is_some());
        if !priced.is_empty() && !unpriced.is_empty() {
            self.warnings.push(format!(
                "no price for {}, and members without a price are tried last; set `price` in the \
                 group or `prices` in its cloud",
                member_ids(&unpriced)
            ));
        }

        let currencies: BTreeSet<&str> = priced
            .iter()
            .filter_map(|member| member.currency.as_deref())
            .collect();
        if currencies.len() > 1 {
            self.warnings.push(format!(
                "prices are in {}, but davit compares them as if they were in one currency; set \
                 `priceFactor` in all clouds but one",
                currencies.iter().join(" and ")
            ));
        }
    }
}

/// The listed machines of one group.
#[derive(Default)]
struct GroupMachines<'a> {
    all: Vec<&'a Machine>,
    count_by_member: BTreeMap<MemberId, usize>,
    /// The machines of a type or location for which the group has no member.
    without_member: Vec<&'a Machine>,
}

impl<'a> GroupMachines<'a> {
    fn of(group: &Group, survey: &'a Survey) -> Self {
        let mut machines = Self::default();
        for machine in survey.listed_machines() {
            if machine.group != group.name {
                continue;
            }

            machines.all.push(machine);
            match group.member_of(machine) {
                Some(member) if survey.offers.members.contains_key(&member) => {
                    *machines.count_by_member.entry(member).or_default() += 1;
                }
                _ => machines.without_member.push(machine),
            }
        }
        machines
    }
}

/// Collects messages about a group's members, so that one that several share is shown only once.
#[derive(Default)]
struct MemberMessages(BTreeMap<String, Vec<MemberId>>);

impl MemberMessages {
    fn add(&mut self, pair: &Pair, messages: impl IntoIterator<Item = String>) {
        for message in messages {
            self.0.entry(message).or_default().push(pair.member.clone());
        }
    }

    /// Starts each message with the members that it is about, or with the group if that is all of them.
    fn lines(self, group: &Group, member_count: usize) -> impl Iterator<Item = String> {
        self.0.into_iter().map(move |(message, members)| {
            if members.len() == member_count {
                format!("group {}: {message}", group.name)
            } else {
                format!("{}: {message}", members.join(", "))
            }
        })
    }
}

/// The group's minimum and maximum size. Bounds that the cloud reports, as for a pool, come first.
fn size_bounds(group: &Group, survey: &Survey) -> (u32, u32) {
    if let Some(pair) = group.pairs.first()
        && let Some(offer) = survey.offers.members.get(&pair.member)
        && let Some(bounds) = offer.bounds
    {
        return bounds;
    }
    (group.min_size, group.max_size)
}

/// Whether the cloud or its controller manager deletes the Node once a machine of the group is gone.
fn cloud_deletes_nodes(config: &Config, group: &Group) -> bool {
    if group.pool {
        return true;
    }

    let cloud = config.clouds.get(&group.cloud);
    let manager_deletes_nodes = cloud.is_some_and(|cloud| cloud.account.dialect().removes_nodes);
    let needs = group.user_data.join_needs();
    manager_deletes_nodes && needs.is_none_or(|needs| needs.has_controller_manager)
}

/// Warns if a spend cap keeps a member from ever growing, or the group from reaching its minimum.
fn spend_cap_warning(
    group: &Group,
    cluster_cap: Option<f64>,
    members: &[MemberFindings],
) -> Option<String> {
    let cap = chain(group.max_hourly_cost, cluster_cap).reduce(f64::min)?;

    let (priced, unpriced): (Vec<_>, Vec<_>) = members
        .iter()
        .filter(|member| member.resolved)
        .partition(|member| member.hourly_price.is_some());
    if !unpriced.is_empty() {
        return Some(format!(
            "under a spend cap, a member with no price cannot grow: {}; set `price` in the group or \
             `prices` in its cloud",
            member_ids(&unpriced)
        ));
    }

    let prices = priced.iter().filter_map(|member| member.hourly_price);
    let cheapest = prices.reduce(f64::min)?;
    let fewest_machines = group.min_size.max(1);
    if cheapest * f64::from(fewest_machines) > cap * CAP_TOLERANCE {
        return Some(format!(
            "the spend cap of {cap} an hour is too low for {} at the lowest price of \
             {cheapest:.4}; raise `maxHourlyCost`",
            count(fewest_machines as usize, "machine")
        ));
    }
    None
}

fn machine_names(machines: &[&Machine]) -> String {
    let names = machines.iter().map(|machine| &*machine.name);
    some_of(names, machines.len())
}

fn member_ids(members: &[&MemberFindings]) -> String {
    let ids = members.iter().map(|member| &*member.id);
    some_of(ids, members.len())
}
