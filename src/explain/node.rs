//! `davit why node`: everything that keeps a Node from being removed or replaced.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{Explanation, Facts, printable_lines, stranded_pod};
use crate::scheduling::{DELETION_TAINT, Node};
use crate::status::words::{count, span};
use crate::status::{GroupReport, MachineReport, Requested, describe_pause};

/// The autoscaler sets this taint on a Node that it finds unneeded. Its value is a Unix time.
const CANDIDATE_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";

const MAX_PODS_NAMED: usize = 5;

#[derive(Debug, Serialize)]
pub struct NodeAnswer {
    pub node: String,
    pub summary: String,
    pub reasons: Vec<Explanation>,
}

/// A Node on one of davit's machines.
struct ManagedNode<'a> {
    facts: Facts<'a>,
    now: Timestamp,
    group: &'a GroupReport,
    machine: &'a MachineReport,
    node: &'a Node,
    is_scale_down_disabled: bool,
}

impl NodeAnswer {
    /// Returns `None` if no Node or machine has this name. `is_scale_down_disabled` is what the
    /// Node's annotation says.
    pub fn of(facts: Facts, name: &str, is_scale_down_disabled: bool) -> Option<Self> {
        let Some(machine) = facts.status.machine(name) else {
            return Self::of_unmanaged(facts, name);
        };
        let group = facts.status.group(&machine.group)?;

        let node_name = machine.node.as_deref().unwrap_or(name);
        let reasons = match facts.cluster.nodes.get(node_name) {
            Some(node) => {
                let managed = ManagedNode {
                    facts,
                    now: facts.status.fleet.time,
                    group,
                    machine,
                    node,
                    is_scale_down_disabled,
                };
                managed.reasons()
            }
            None => vec![without_node(machine)],
        };

        Some(Self {
            node: name.to_owned(),
            summary: format!("is in group {}", group.name),
            reasons,
        })
    }

    fn of_unmanaged(facts: Facts, name: &str) -> Option<Self> {
        if !facts.cluster.nodes.contains_key(name) {
            return None;
        }

        let text = "neither davit nor the autoscaler removes it";
        Some(Self {
            node: name.to_owned(),
            summary: "is in none of davit's groups".to_owned(),
            reasons: vec![Explanation::new("unmanaged", text)],
        })
    }

    pub fn text(&self) -> String {
        let mut lines = vec![format!("Node {} {}.", self.node, self.summary)];
        for reason in &self.reasons {
            lines.push(format!("  - {}", reason.text));
        }
        printable_lines(&lines)
    }
}

fn without_node(machine: &MachineReport) -> Explanation {
    if machine.node_deleted {
        let text = "its Node has been deleted, so its machine is deleted next, unless its group is \
                    paused or it has a local volume";
        return Explanation::new("node-deleted", text);
    }

    let text = format!(
        "its machine is {} and has no Node; the autoscaler waits for the Node to register until the \
         provision time is over",
        machine.state
    );
    Explanation::new("no-node", text)
}

impl ManagedNode<'_> {
    fn reasons(&self) -> Vec<Explanation> {
        if self.machine.state == "deleting" || self.taint_value(DELETION_TAINT).is_some() {
            let text = "the autoscaler is removing it now";
            return vec![Explanation::new("leaving", text)];
        }

        let mut reasons = Vec::new();
        reasons.extend(self.autoscaler_problem());
        reasons.extend(self.holds());
        reasons.extend(self.minimum_size());
        reasons.extend(self.unevictable_pods());
        reasons.extend(self.utilization());
        reasons.extend(stranded_pod::explain(self.facts, self.node));

        if reasons.is_empty() {
            reasons.push(self.scale_down_timer());
        }

        reasons.extend(self.replacement());
        reasons
    }

    fn autoscaler_problem(&self) -> Option<Explanation> {
        let status = self.facts.status;

        if !status.fleet.active {
            let text = "no autoscaler is calling davit, so no Node is removed; check that the \
                        autoscaler runs, and read its log";
            return Some(Explanation::new("no-autoscaler", text));
        }

        if status.autoscaler.cluster_unhealthy {
            let text = "the autoscaler has stopped scaling because too many Nodes are NotReady; \
                        repair or delete those Nodes";
            return Some(Explanation::new("cluster-unhealthy", text));
        }
        None
    }

    /// What keeps the Node from scale-down, however empty it is.
    fn holds(&self) -> Vec<Explanation> {
        let Self { machine, group, .. } = self;
        let mut reasons = Vec::new();

        if let Some(pause) = &group.pause {
            let state = describe_pause(pause, self.now);
            let text = format!("its group is {state}; run `davit resume`");
            reasons.push(Explanation::new("paused", text));
        }

        let protected = &self.facts.status.fleet.protected;
        if let Some(row) = protected.iter().find(|row| row.machine == machine.name) {
            let text = format!(
                "it holds the local volume {} of the claim {}; delete the claim, or discard the data \
                 with `davit remove --force`",
                row.volume, row.claim
            );
            reasons.push(Explanation::new("local-volume", text));
        }

        if let Some(until) = machine.held_until {
            let remaining = span(self.now, until);
            let text = format!(
                "`minLifetime` or `holdPaidHour` holds it from scale-down for another {remaining}"
            );
            reasons.push(Explanation::new("hold", text));
        }

        if machine.held_for_replacement {
            let text =
                "davit holds it from scale-down until a replacement in its group has finished";
            reasons.push(Explanation::new("held-for-replacement", text));
        }

        if let Some(problem) = &machine.problem {
            let text = format!("its machine cannot be deleted: {problem}");
            reasons.push(Explanation::new("undeletable", text));
        }

        if self.is_scale_down_disabled {
            let text = "it has the annotation cluster-autoscaler.kubernetes.io/scale-down-disabled; \
                        remove the annotation";
            reasons.push(Explanation::new("scale-down-disabled", text));
        }
        reasons
    }

    fn minimum_size(&self) -> Option<Explanation> {
        let group = self.group;
        let min_size = group.min_size;
        let remedy = self.remedy_for_minimum();

        if min_size > 0 && group.size <= min_size {
            let text = format!("its group is at its minimum of {min_size}; {remedy}");
            return Some(Explanation::new("minimum", text));
        }

        let member = group
            .members
            .iter()
            .find(|member| member.id == self.machine.member)?;
        if member.min_size == 0 || member.count("running") > member.min_size {
            return None;
        }

        let text = format!(
            "its machine type and location must provide {} of the group's minimum of {min_size}; \
             {remedy}",
            member.min_size
        );
        Some(Explanation::new("minimum", text))
    }

    /// Names whichever of a reservation, the schedule and `minSize` sets the minimum in force.
    fn remedy_for_minimum(&self) -> String {
        let group = self.group;

        if let Some(reservation) = &group.reservation
            && reservation.min_size >= group.min_size
        {
            let remaining = span(self.now, reservation.until);
            return format!(
                "{} has reserved that minimum for another {remaining}",
                reservation.by
            );
        }

        if group.scheduled_min_size >= group.min_size {
            return "an open window of the group's `schedule` sets that minimum".to_owned();
        }
        "lower `minSize`".to_owned()
    }

    fn unevictable_pods(&self) -> Vec<Explanation> {
        let cluster = self.facts.cluster;
        let rules = self.facts.templates.drain_rules;

        let mut reasons = Vec::new();
        for pod in rules.evicted_from(cluster, &self.node.name) {
            if let Some(objection) = rules.objection_to(pod, cluster, self.now) {
                let text = format!("pod {} {objection}", pod.full_name());
                reasons.push(Explanation::new("pod-not-evictable", text));
            }
        }

        if reasons.len() > MAX_PODS_NAMED {
            let more = count(reasons.len() - MAX_PODS_NAMED, "more pod");
            reasons.truncate(MAX_PODS_NAMED);

            let text = format!("{more} cannot be evicted either");
            reasons.push(Explanation::new("pod-not-evictable", text));
        }
        reasons
    }

    fn utilization(&self) -> Option<Explanation> {
        let settings = self.group.scale_down;
        let mut resources = vec![("cpu", "CPU"), ("memory", "memory")];
        let mut threshold = settings.utilization_threshold;

        // The autoscaler judges a Node with GPUs by its GPUs alone.
        for (resource, amount) in self.node.allocatable.iter() {
            if resource.ends_with("/gpu") && amount.as_f64() > 0.0 {
                resources = vec![(resource, "GPUs")];
                threshold = settings.gpu_utilization_threshold;
            }
        }

        for (resource, name) in resources {
            let amount = self.requested(resource);
            if amount.share() >= threshold {
                let text = format!(
                    "its pods request {}% of its {name}, and the autoscaler removes only Nodes below \
                     its utilization threshold of {:.0}%",
                    amount.percent(),
                    threshold * 100.0
                );
                return Some(Explanation::new("utilization", text));
            }
        }
        None
    }

    /// If the autoscaler ignores DaemonSet pods, it also subtracts their requests from what the
    /// Node has.
    fn requested(&self, resource: &str) -> Requested {
        let mut amount = Requested {
            requested: 0.0,
            allocatable: self.node.allocatable.get(resource).as_f64(),
        };

        for pod in self.facts.cluster.pods.on(&self.node.name) {
            let request = pod.spec().requests.get(resource).as_f64();
            if self.group.scale_down.ignores_daemon_sets && pod.spec().runs_on_every_node() {
                amount.allocatable -= request;
            } else {
                amount.requested += request;
            }
        }
        amount
    }

    fn scale_down_timer(&self) -> Explanation {
        let settings = self.group.scale_down;
        let seconds = if self.machine.ready == Some(false) {
            settings.unready_seconds
        } else {
            settings.unneeded_seconds
        };

        let timer = SignedDuration::from_secs(seconds.try_into().unwrap_or(i64::MAX));
        let time_left = |started: Timestamp| {
            let ends = started.checked_add(timer).unwrap_or(Timestamp::MAX);
            span(self.now, ends)
        };

        let text = match self.unneeded_since() {
            Some(since) => format!(
                "nothing blocks its scale-down: the autoscaler has found it unneeded for {}, and \
                 removes it in about {}",
                span(since, self.now),
                time_left(since)
            ),
            None => format!(
                "nothing blocks its scale-down: the autoscaler removes it once it has been unneeded \
                 for {}",
                time_left(self.now)
            ),
        };
        Explanation::new("timer", text)
    }

    fn unneeded_since(&self) -> Option<Timestamp> {
        let seconds = self.taint_value(CANDIDATE_TAINT)?.parse().ok()?;
        Timestamp::from_second(seconds).ok()
    }

    /// What the Node's replacement waits for, or why davit does not replace it.
    fn replacement(&self) -> Option<Explanation> {
        let Self { machine, group, .. } = self;

        if let Some(row) = self.facts.status.replacement_of(&machine.name) {
            let reason = row.reason.name();
            let text = format!(
                "it is to be replaced ({reason}), and waits for {}",
                row.waits_for
            );
            return Some(Explanation::new("replacement", text));
        }

        if let Some(saving) = &machine.small_saving
            && let Some(min_saving) = group.min_saving
        {
            let text = format!(
                "{} could run its pods and save {:.0}%, which is too little: `replace.minSaving` \
                 requires {:.0}% of both this machine's price and its pods' share of the group's cost",
                saving.member,
                saving.share * 100.0,
                min_saving * 100.0
            );
            return Some(Explanation::new("saving-too-small", text));
        }

        if !machine.drift.is_empty() {
            let drifts = machine.drift.iter().map(|drift| drift.name()).join(", ");
            let text = format!(
                "it has drifted ({drifts}), and its group does not replace it for that; set \
                 `replace.drifted`, or run `davit replace`"
            );
            return Some(Explanation::new("drift-not-replaced", text));
        }

        let is_consolidation_off = group.min_saving.is_none() && group.takes_requests;
        if is_consolidation_off && self.has_cheaper_member() {
            let text = "its group has cheaper machine types, but consolidation is off; set \
                        `replace.cheaper`";
            return Some(Explanation::new("consolidation-off", text));
        }
        None
    }

    fn has_cheaper_member(&self) -> bool {
        let Some(own_price) = self.machine.hourly_price else {
            return false;
        };

        self.group
            .members
            .iter()
            .filter(|member| member.closed.is_none())
            .filter_map(|member| member.hourly_price)
            .any(|price| price < own_price)
    }

    fn taint_value(&self, key: &str) -> Option<&str> {
        let taint = self.node.taints.iter().find(|taint| taint.key == key)?;
        Some(&taint.value)
    }
}
