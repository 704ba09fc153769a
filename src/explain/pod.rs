//! Why a pod is pending: what each group makes of it.

use itertools::Itertools;
use serde::Serialize;

use super::{Facts, Reason};
use crate::model::Text;
use crate::scheduling::{Misfit, Packing, Pod, as_newcomer};
use crate::status::words::{count, price, span};
use crate::status::{GroupReport, MemberReport, Obstacle, Status, printable};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodAnswer {
    pub pod: String,
    /// How many other pods of its workload are pending too. Only a list of all pods counts them.
    pub others: usize,
    pub outlook: Outlook,
    pub summary: String,
    pub groups: Vec<GroupAnswer>,
    pub scheduler_message: Option<String>,
}

/// The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outlook {
    Scheduled,
    MachineOnItsWay,
    CanBeBought,
    /// The scheduler has not tried it.
    Untried,
    HeldBack,
    RuledOut,
}

#[derive(Debug, Serialize)]
pub struct GroupAnswer {
    pub group: Text,
    pub outlook: Outlook,
    #[serde(flatten)]
    pub reason: Reason,
}

impl PodAnswer {
    pub fn of(facts: Facts, pod: &Pod) -> Self {
        let mut answer = Self {
            pod: pod.full_name().to_string(),
            others: 0,
            outlook: Outlook::RuledOut,
            summary: String::new(),
            groups: Vec::new(),
            scheduler_message: None,
        };
        if let Some((outlook, summary)) = without_groups(facts, pod) {
            answer.outlook = outlook;
            answer.summary = summary;
            return answer;
        }

        let newcomer = as_newcomer(pod, facts.cluster);
        let packing = Packing::of_one(&newcomer, facts.cluster, facts.templates.drain_rules);
        for group in &facts.status.fleet.groups {
            let (outlook, reason) = ask_group(facts, group, &packing);
            answer.groups.push(GroupAnswer {
                group: group.name.clone(),
                outlook,
                reason,
            });
        }

        let outlooks = answer.groups.iter().map(|group| group.outlook);
        answer.outlook = outlooks.min().unwrap_or(Outlook::RuledOut);
        answer.summary = summary_of(answer.outlook).to_owned();
        if !facts.status.fleet.active && answer.outlook < Outlook::HeldBack {
            answer.outlook = Outlook::HeldBack;
            answer.summary = "is pending, and no autoscaler is calling davit; read the \
                              autoscaler's log"
                .to_owned();
        }
        if let Some(constraint) = &pod.spec().unknown_constraint {
            answer.summary += &format!(". It also has {constraint}, which davit cannot evaluate");
        }
        answer
    }

    /// Whether it stays pending until someone changes something.
    pub fn is_stranded(&self) -> bool {
        self.outlook >= Outlook::HeldBack
    }

    pub fn text(&self) -> String {
        let mut lines = vec![format!("Pod {} {}.", self.pod, self.summary)];
        if self.others > 0 {
            let others = count(self.others, "other pod");
            lines[0] += &format!(" That also goes for {others} like it.");
        }

        let width = self.groups.iter().map(|answer| answer.group.len()).max();
        let width = width.unwrap_or(0);
        for GroupAnswer { group, reason, .. } in &self.groups {
            lines.push(format!("  {group:width$}  {}", reason.text));
        }
        if let Some(message) = &self.scheduler_message {
            lines.push(format!("The scheduler says: {message}"));
        }
        lines.iter().map(|line| printable(line) + "\n").join("")
    }
}

/// The answer where no group has any part in it.
fn without_groups(facts: Facts, pod: &Pod) -> Option<(Outlook, String)> {
    let rules = facts.templates.drain_rules;
    let spec = pod.spec();

    if !pod.node.is_empty() {
        let summary = format!(
            "is scheduled to the Node {}, and needs no machine",
            pod.node
        );
        return Some((Outlook::Scheduled, summary));
    }
    if !pod.template.is_unschedulable {
        let summary = "has not been found unschedulable, so the autoscaler does not act on it; \
                       check its scheduling gates and that its scheduler runs";
        return Some((Outlook::Untried, summary.to_owned()));
    }
    if spec.runs_on_every_node() {
        let summary = "belongs to one Node, so no new machine would help; make room on that Node, \
                       or raise the pod's priority";
        return Some((Outlook::RuledOut, summary.to_owned()));
    }
    if rules.is_expendable(spec) {
        let summary = format!(
            "has the priority {}, and the autoscaler buys nothing for one below {}; raise it",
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
            "is pending, and a machine for it can be bought. If none is, the autoscaler's events in \
              `kubectl describe pod` say why"
        }
    }
}

fn ask_group(facts: Facts, group: &GroupReport, packing: &Packing) -> (Outlook, Reason) {
    let mut fitting = Vec::new();
    let mut misfits = Vec::new();
    for member in &group.members {
        if let Some(node) = facts.templates.node_of(&member.id) {
            match packing.misfit_on(&node) {
                Some(misfit) => misfits.push(misfit),
                None => fitting.push(member),
            }
        }
    }

    let price_of = |member: &MemberReport| member.hourly_price.unwrap_or(f64::INFINITY);
    fitting.sort_by(|one, other| {
        let by_price = price_of(one).total_cmp(&price_of(other));
        one.rank.cmp(&other.rank).then(by_price)
    });

    if let Some(reason) = machine_on_its_way(facts.status, &fitting) {
        return (Outlook::MachineOnItsWay, reason);
    }
    if let Some(answer) = next_purchase(facts.status, group, &fitting) {
        return answer;
    }
    if let Some(misfit) = misfits.into_iter().max_by(Misfit::by_closeness) {
        let reason = Reason::new((&misfit).into(), format!("the pod {misfit}"));
        return (Outlook::RuledOut, reason);
    }

    let closed = group
        .members
        .iter()
        .filter_map(|member| member.closed.as_ref());
    let mut problems = group
        .problems
        .iter()
        .chain(closed.map(|closed| &closed.message));
    let problem = problems.next().map_or("see `davit status`", String::as_str);
    let reason = Reason::new("unresolved", format!("it has no type to offer: {problem}"));
    (Outlook::HeldBack, reason)
}

fn machine_on_its_way(status: &Status, fitting: &[&MemberReport]) -> Option<Reason> {
    let mut coming = Vec::new();
    for machine in status.machines.iter().filter(|machine| machine.joining) {
        let member = fitting.iter().find(|member| member.id == machine.member);
        coming.extend(member.map(|member| (machine, member)));
    }

    let (first, member) = coming.iter().min_by_key(|(machine, _)| machine.since)?;
    let mut text = format!(
        "{} ({}) has been on its way for {}",
        first.name,
        member.type_in_location(),
        span(first.since, status.fleet.time)
    );
    if coming.len() > 1 {
        text += &format!(", with {} more behind it", coming.len() - 1);
    }
    if first.unjoined {
        text +=
            "; it runs and has not joined, so check the user data and the route to the API server";
    }
    Some(Reason::new("on-its-way", text))
}

/// The first member that can be bought, or else what holds back the first of all.
fn next_purchase(
    status: &Status,
    group: &GroupReport,
    fitting: &[&MemberReport],
) -> Option<(Outlook, Reason)> {
    let mut first_obstacle = None;
    for member in fitting {
        let Some(obstacle) = Obstacle::of(status, group, member) else {
            let mut text = format!("{} fits it, and can be bought", member.type_in_location());
            if member.hourly_price.is_some() {
                let hourly = price(member.hourly_price, member.currency.as_deref());
                text += &format!(" for {hourly} an hour");
            }
            return Some((Outlook::CanBeBought, Reason::new("available", text)));
        };
        first_obstacle.get_or_insert(obstacle);
    }

    let Obstacle { cause, text } = first_obstacle?;
    Some((Outlook::HeldBack, Reason { cause, text }))
}
