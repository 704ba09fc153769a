//! `davit why pod`: why a pod is pending, and what each group could do for it.

use serde::Serialize;

use super::{Explanation, Facts, printable_lines};
use crate::model::Text;
use crate::scheduling::{Misfit, Packing, Pod, for_new_node};
use crate::status::words::{count, price, span};
use crate::status::{GroupReport, MemberReport, Obstacle, Status};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodAnswer {
    pub pod: String,
    /// How many other pods of its workload are pending too. This is set only when all pods are
    /// listed.
    pub others: usize,
    pub outlook: Outlook,
    pub summary: String,
    pub groups: Vec<GroupAnswer>,
    pub scheduler_message: Option<String>,
}

/// What will happen to the pod. The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outlook {
    Scheduled,
    MachineOnItsWay,
    CanBeBought,
    /// The scheduler has not tried to schedule the pod.
    Untried,
    /// A group fits the pod, but cannot grow now.
    HeldBack,
    /// No new machine would help.
    RuledOut,
}

#[derive(Debug, Serialize)]
pub struct GroupAnswer {
    pub group: Text,
    pub outlook: Outlook,
    #[serde(flatten)]
    pub reason: Explanation,
}

impl PodAnswer {
    pub fn of(facts: Facts, pod: &Pod) -> Self {
        if let Some((outlook, summary)) = why_no_machine_helps(facts, pod) {
            return Self::new(pod, outlook, summary, Vec::new());
        }

        let newcomer = for_new_node(pod, facts.cluster);
        let packing = Packing::of_one(&newcomer, facts.cluster, facts.templates.drain_rules);

        let mut groups = Vec::new();
        for group in &facts.status.fleet.groups {
            let (outlook, reason) = ask_group(facts, group, &packing);
            groups.push(GroupAnswer {
                group: group.name.clone(),
                outlook,
                reason,
            });
        }

        let best = groups.iter().map(|group| group.outlook).min();
        let mut outlook = best.unwrap_or(Outlook::RuledOut);
        let mut summary = summary_of(outlook).to_owned();

        if !facts.status.fleet.active && outlook < Outlook::HeldBack {
            outlook = Outlook::HeldBack;
            summary = "is pending, and no autoscaler is calling davit; check that the autoscaler \
                       runs, and read its log"
                .to_owned();
        }
        if let Some(constraint) = &pod.spec().unknown_constraint {
            summary += &format!(". It also uses {constraint}, which davit cannot evaluate");
        }

        Self::new(pod, outlook, summary, groups)
    }

    fn new(pod: &Pod, outlook: Outlook, summary: String, groups: Vec<GroupAnswer>) -> Self {
        Self {
            pod: pod.full_name().to_string(),
            others: 0,
            outlook,
            summary,
            groups,
            scheduler_message: None,
        }
    }

    /// Whether the pod stays pending until someone changes something.
    pub fn is_stranded(&self) -> bool {
        self.outlook >= Outlook::HeldBack
    }

    pub fn text(&self) -> String {
        let mut headline = format!("Pod {} {}.", self.pod, self.summary);
        if self.others > 0 {
            let others = count(self.others, "similar pod");
            headline += &format!(" The same applies to {others}.");
        }
        let mut lines = vec![headline];

        let name_lengths = self.groups.iter().map(|answer| answer.group.len());
        let width = name_lengths.max().unwrap_or(0);
        for GroupAnswer { group, reason, .. } in &self.groups {
            lines.push(format!("  {group:width$}  {}", reason.text));
        }

        if let Some(message) = &self.scheduler_message {
            lines.push(format!("The scheduler says: {message}"));
        }
        printable_lines(&lines)
    }
}

/// The outlook and the summary for a pod that the autoscaler would not scale up for in any group.
fn why_no_machine_helps(facts: Facts, pod: &Pod) -> Option<(Outlook, String)> {
    let rules = facts.templates.drain_rules;
    let spec = pod.spec();

    if !pod.node.is_empty() {
        let summary = format!(
            "is scheduled to the Node {}, and needs no new machine",
            pod.node
        );
        return Some((Outlook::Scheduled, summary));
    }

    if !pod.template.is_unschedulable {
        let summary = "has not been marked Unschedulable, so the autoscaler ignores it; check its \
                       scheduling gates and that its scheduler runs";
        return Some((Outlook::Untried, summary.to_owned()));
    }

    if spec.runs_on_every_node() {
        let summary = "is a DaemonSet pod or a static pod, so no new machine would help; free some \
                       capacity on its Node, or raise the pod's priority";
        return Some((Outlook::RuledOut, summary.to_owned()));
    }

    if rules.is_expendable(spec) {
        let summary = format!(
            "has priority {}, and the autoscaler does not scale up for pods below {}; give it a \
             higher PriorityClass",
            spec.priority, rules.priority_cutoff
        );
        return Some((Outlook::RuledOut, summary));
    }
    None
}

fn summary_of(outlook: Outlook) -> &'static str {
    match outlook {
        Outlook::MachineOnItsWay => "is pending, and a machine that fits it is on its way",
        Outlook::HeldBack => "is pending, and no group that fits it can grow now",
        Outlook::RuledOut => "is pending, and fits no group",
        _ => {
            "is pending, and a machine for it can be bought. If the autoscaler does not scale up, \
             its Events in `kubectl describe pod` say why"
        }
    }
}

fn ask_group(facts: Facts, group: &GroupReport, packing: &Packing) -> (Outlook, Explanation) {
    let mut fitting = Vec::new();
    let mut misfits = Vec::new();
    for member in &group.members {
        let Some(node) = facts.templates.node_of(&member.id) else {
            continue;
        };
        match packing.misfit_on(&node) {
            Some(misfit) => misfits.push(misfit),
            None => fitting.push(member),
        }
    }

    let price_of = |member: &MemberReport| member.hourly_price.unwrap_or(f64::INFINITY);
    fitting.sort_by(|one, other| {
        let by_price = price_of(one).total_cmp(&price_of(other));
        one.rank.cmp(&other.rank).then(by_price)
    });

    if let Some(explanation) = machine_on_its_way(facts.status, &fitting) {
        return (Outlook::MachineOnItsWay, explanation);
    }
    if let Some(answer) = next_purchase(facts.status, group, &fitting) {
        return answer;
    }
    if let Some(misfit) = misfits.into_iter().max_by(Misfit::by_closeness) {
        let cause: &str = (&misfit).into();
        return (
            Outlook::RuledOut,
            Explanation::new(cause, format!("the pod {misfit}")),
        );
    }

    let text = format!(
        "the group has no usable machine type: {}",
        first_problem(group)
    );
    (Outlook::HeldBack, Explanation::new("unresolved", text))
}

fn first_problem(group: &GroupReport) -> &str {
    if let Some(problem) = group.problems.first() {
        return problem;
    }

    match group
        .members
        .iter()
        .find_map(|member| member.closed.as_ref())
    {
        Some(unavailability) => &unavailability.message,
        None => "see `davit status`",
    }
}

/// Describes the oldest machine of the `fitting` members that has not joined yet.
fn machine_on_its_way(status: &Status, fitting: &[&MemberReport]) -> Option<Explanation> {
    let mut joining = Vec::new();
    for machine in &status.machines {
        if machine.joining
            && let Some(member) = fitting.iter().find(|member| member.id == machine.member)
        {
            joining.push((machine, member));
        }
    }
    let (oldest, member) = joining.iter().min_by_key(|(machine, _)| machine.since)?;

    let mut text = format!(
        "{} ({}) has been on its way for {}",
        oldest.name,
        member.type_in_location(),
        span(oldest.since, status.fleet.time)
    );
    if joining.len() > 1 {
        text += &format!(", with {} more behind it", joining.len() - 1);
    }
    if oldest.unjoined {
        text += "; it is running but has not joined the cluster, so check the user data and the \
                 route to the API server";
    }
    Some(Explanation::new("on-its-way", text))
}

/// Describes the first of the `fitting` members that can be bought, or else what holds back the
/// first.
fn next_purchase(
    status: &Status,
    group: &GroupReport,
    fitting: &[&MemberReport],
) -> Option<(Outlook, Explanation)> {
    let mut first_obstacle = None;
    for member in fitting {
        let Some(obstacle) = Obstacle::of(status, group, member) else {
            return Some((Outlook::CanBeBought, available(member)));
        };
        first_obstacle.get_or_insert(obstacle);
    }

    let Obstacle { cause, text } = first_obstacle?;
    Some((Outlook::HeldBack, Explanation { cause, text }))
}

fn available(member: &MemberReport) -> Explanation {
    let mut text = format!(
        "{} fits the pod, and can be bought",
        member.type_in_location()
    );
    if member.hourly_price.is_some() {
        let hourly = price(member.hourly_price, member.currency.as_deref());
        text += &format!(" for {hourly} an hour");
    }
    Explanation::new("available", text)
}
