//! Why a Node is not removed or replaced: everything that keeps it.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{Facts, Reason};
use crate::scheduling::{DELETION_TAINT, Misfit, Node, Packing, Scene};
use crate::status::words::{count, span};
use crate::status::{GroupReport, MachineReport, Requested, describe_pause, printable};

/// The autoscaler sets it on a Node that it finds unneeded, with the time in seconds since 1970.
const CANDIDATE_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";
const MOST_PODS_NAMED: usize = 5;

#[derive(Debug, Serialize)]
pub struct NodeAnswer {
    pub node: String,
    pub summary: String,
    pub reasons: Vec<Reason>,
}

/// One of davit's machines, with its Node.
struct Subject<'a> {
    facts: Facts<'a>,
    now: Timestamp,
    group: &'a GroupReport,
    machine: &'a MachineReport,
    node: &'a Node,
}

impl NodeAnswer {
    /// `is_scale_down_disabled` is what the Node's annotation says. `None` is an unknown name.
    pub fn of(facts: Facts, name: &str, is_scale_down_disabled: bool) -> Option<Self> {
        let answer = |summary: String, reasons| {
            let node = name.to_owned();
            Some(Self {
                node,
                summary,
                reasons,
            })
        };

        let Some(machine) = facts.status.machine(name) else {
            facts.cluster.nodes.get(name)?;
            let text = "neither davit nor the autoscaler removes it";
            let summary = "is in none of davit's groups".to_owned();
            return answer(summary, vec![Reason::new("unmanaged", text)]);
        };
        let group = facts.status.group(&machine.group)?;
        let summary = format!("is in group {}", group.name);

        let node = facts
            .cluster
            .nodes
            .get(machine.node.as_deref().unwrap_or(name));
        let Some(node) = node else {
            return answer(summary, vec![without_node(machine)]);
        };
        let subject = Subject {
            facts,
            now: facts.status.fleet.time,
            group,
            machine,
            node,
        };
        answer(summary, subject.reasons(is_scale_down_disabled))
    }

    pub fn text(&self) -> String {
        let mut lines = vec![format!("Node {} {}.", self.node, self.summary)];
        for Reason { text, .. } in &self.reasons {
            lines.push(format!("  - {text}"));
        }
        lines.iter().map(|line| printable(line) + "\n").join("")
    }
}

fn without_node(machine: &MachineReport) -> Reason {
    if machine.node_deleted {
        let text = "its Node has been deleted, so its machine goes next, unless its group is paused \
                    or it has a local volume";
        return Reason::new("node-deleted", text);
    }
    let text = format!(
        "its machine is {}, and has no Node; the autoscaler waits for one until its provision time \
         is over",
        machine.state
    );
    Reason::new("no-node", text)
}

/// A misfit's own text is about a new Node, and these Nodes exist.
fn cause_of(misfit: &Misfit) -> String {
    match misfit {
        Misfit::Unknown(what) => format!("all that davit can tell of {what}"),
        Misfit::NodeSelector(key) => format!("its node selector on {key}"),
        Misfit::Taint(taint) => format!("the taint {taint}"),
        Misfit::Resource {
            resource,
            requested,
            free,
        } => format!("its request of {requested} of {resource}, where at most {free} is free"),
        Misfit::HostPort(port) => format!("its host port {port}"),
        Misfit::UnboundClaim(claim) | Misfit::TerminatingClaim(claim) => {
            format!("its claim {claim}")
        }
        Misfit::VolumeTopology(volume) => format!("the location of its volume {volume}"),
        Misfit::VolumeLimit { driver, .. } => format!("the limit on volumes of {driver}"),
        Misfit::Affinity(key) => format!("its pod affinity over {key}"),
        Misfit::AntiAffinity(key) => format!("a pod anti-affinity over {key}"),
        Misfit::Spread(key) | Misfit::SpreadLabel(key) | Misfit::SpreadCountsDrainedNode(key) => {
            format!("its topology spread over {key}")
        }
    }
}

impl Subject<'_> {
    fn reasons(&self, is_scale_down_disabled: bool) -> Vec<Reason> {
        if self.machine.state == "deleting" || self.taint(DELETION_TAINT).is_some() {
            let text = "nothing keeps it: the autoscaler is removing it";
            return vec![Reason::new("leaving", text)];
        }

        let mut reasons = Vec::from_iter(self.autoscaler());
        reasons.extend(self.holds());
        if is_scale_down_disabled {
            let text = "it has the annotation cluster-autoscaler.kubernetes.io/scale-down-disabled; \
                        remove that";
            reasons.push(Reason::new("scale-down-disabled", text));
        }
        reasons.extend(self.minimum());
        reasons.extend(self.objections());
        reasons.extend(self.utilization());
        reasons.extend(self.stranded_pod());

        if reasons.is_empty() {
            reasons.push(self.timer());
        }
        reasons.extend(self.replacement());
        reasons
    }

    fn holds(&self) -> Vec<Reason> {
        let Self { machine, group, .. } = self;
        let mut reasons = Vec::new();

        if let Some(pause) = &group.pause {
            let state = describe_pause(pause, self.now);
            let text = format!("its group is {state}; `davit resume` ends that");
            reasons.push(Reason::new("paused", text));
        }

        let mut protected = self.facts.status.fleet.protected.iter();
        if let Some(row) = protected.find(|row| row.machine == machine.name) {
            let text = format!(
                "it holds the local volume {} of the claim {}; delete the claim, or give the data up \
                 with `davit remove --force`",
                row.volume, row.claim
            );
            reasons.push(Reason::new("local-volume", text));
        }

        if let Some(until) = machine.held_until {
            let rest = span(self.now, until);
            let text = format!("`minLifetime` or `holdPaidHour` holds it for another {rest}");
            reasons.push(Reason::new("hold", text));
        }
        if machine.held_for_replacement {
            let text = "davit holds it until a replacement in its group is over";
            reasons.push(Reason::new("held-for-replacement", text));
        }
        if let Some(problem) = &machine.problem {
            let text = format!("its machine cannot be deleted: {problem}");
            reasons.push(Reason::new("undeletable", text));
        }
        reasons
    }

    fn minimum(&self) -> Option<Reason> {
        let group = self.group;
        let min_size = group.min_size;
        let reserved = group.reservation.as_ref();
        let remedy = match reserved.filter(|reservation| reservation.min_size >= min_size) {
            Some(reservation) => format!(
                "{} has reserved that for another {}",
                reservation.by,
                span(self.now, reservation.until)
            ),
            None if group.scheduled_min_size >= min_size => {
                "a window of its `schedule` is open".into()
            }
            None => "lower `minSize`".to_owned(),
        };

        if min_size > 0 && group.size <= min_size {
            let text = format!("its group is at its minimum of {min_size}; {remedy}");
            return Some(Reason::new("minimum", text));
        }

        let mut members = group.members.iter();
        let member = members.find(|member| member.id == self.machine.member)?;
        let text = format!(
            "its type and location carry {} of the group's minimum of {min_size}; {remedy}",
            member.min_size
        );
        let is_needed = member.min_size > 0 && member.count("running") <= member.min_size;
        is_needed.then(|| Reason::new("minimum", text))
    }

    /// The pods that the autoscaler will not evict.
    fn objections(&self) -> Vec<Reason> {
        let Facts {
            cluster, templates, ..
        } = self.facts;
        let rules = templates.drain_rules;

        let mut reasons = Vec::new();
        for pod in rules.evicted_from(cluster, &self.node.name) {
            if let Some(objection) = rules.objection_to(pod, cluster, self.now) {
                let text = format!("pod {} {objection}", pod.full_name());
                reasons.push(Reason::new("pod-not-evictable", text));
            }
        }

        if reasons.len() > MOST_PODS_NAMED {
            let more = count(reasons.drain(MOST_PODS_NAMED..).count(), "more pod");
            let text = format!("{more} cannot be evicted either");
            reasons.push(Reason::new("pod-not-evictable", text));
        }
        reasons
    }

    fn autoscaler(&self) -> Option<Reason> {
        let status = self.facts.status;
        if !status.fleet.active {
            let text = "no autoscaler is calling davit, so nothing is removed; read the \
                        autoscaler's log";
            return Some(Reason::new("no-autoscaler", text));
        }

        let text = "the autoscaler removes nothing while so many Nodes are unready; repair or \
                    delete them";
        let is_halted = status.autoscaler.cluster_unhealthy;
        is_halted.then(|| Reason::new("cluster-unhealthy", text))
    }

    /// The autoscaler judges a Node with GPUs by those alone.
    fn utilization(&self) -> Option<Reason> {
        let settings = self.group.scale_down;
        let mut resources = vec![("cpu", "CPU"), ("memory", "memory")];
        let mut threshold = settings.utilization_threshold;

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
                    "its pods request {}% of its {name}, and the autoscaler removes only a Node \
                     below {:.0}%",
                    amount.percent(),
                    threshold * 100.0
                );
                return Some(Reason::new("utilization", text));
            }
        }
        None
    }

    /// What the ignored pods request is also taken off what the Node has.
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

    fn stranded_pod(&self) -> Option<Reason> {
        let cluster = self.facts.cluster;
        let rules = self.facts.templates.drain_rules;
        let others = cluster.nodes.values().map(AsRef::as_ref);
        let others = Vec::from_iter(others.filter(|other| other.name != self.node.name));

        let (first, rest) = others.split_first().unwrap_or((&self.node, &[]));
        let pod = rules
            .drain(cluster, &[self.node])
            .exhaustive()
            .onto(first, rest)
            .err()?
            .pod;

        // The Node that comes closest to taking it tells the most.
        let alone = Packing::new(Scene::new(cluster, rules, vec![self.node]), vec![pod]);
        let misfits: Option<Vec<Misfit>> =
            others.iter().map(|other| alone.misfit_on(other)).collect();
        let cause = match misfits.map(|misfits| misfits.into_iter().max_by(Misfit::by_closeness)) {
            Some(Some(misfit)) => format!(", for {}", cause_of(&misfit)),
            Some(None) => String::new(),
            None => " once the other pods here have moved".to_owned(),
        };

        let text = format!("pod {} has no other Node to go to{cause}", pod.full_name());
        Some(Reason::new("pod-fits-nowhere", text))
    }

    fn timer(&self) -> Reason {
        let settings = self.group.scale_down;
        let seconds = match self.machine.ready {
            Some(false) => settings.unready_seconds,
            _ => settings.unneeded_seconds,
        };
        let wait = SignedDuration::from_secs(seconds.try_into().unwrap_or(i64::MAX));
        let after = |time: Timestamp| time.checked_add(wait).unwrap_or(Timestamp::MAX);

        let since = self.taint(CANDIDATE_TAINT);
        let since = since.and_then(|value| Timestamp::from_second(value.parse().ok()?).ok());
        let text = match since {
            Some(since) => format!(
                "only a timer keeps it: the autoscaler has found it unneeded for {}, and removes it \
                 in about {}",
                span(since, self.now),
                span(self.now, after(since))
            ),
            None => format!(
                "only a timer keeps it: the autoscaler removes it once it has been unneeded for {}",
                span(self.now, after(self.now))
            ),
        };
        Reason::new("timer", text)
    }

    /// What davit's own planner makes of it.
    fn replacement(&self) -> Option<Reason> {
        let Self { machine, group, .. } = self;
        if let Some(row) = self.facts.status.replacement_of(&machine.name) {
            let reason = row.reason.name();
            let text = format!(
                "it is to be replaced ({reason}), and waits for {}",
                row.waits_for
            );
            return Some(Reason::new("replacement", text));
        }

        if let Some((saving, least)) = machine.small_saving.as_ref().zip(group.min_saving) {
            let text = format!(
                "{} would hold its pods and save {:.0}%, which is too little: `replace.minSaving` \
                 asks for {:.0}% of its price, and of its pods' share of the bill",
                saving.member,
                saving.share * 100.0,
                least * 100.0
            );
            return Some(Reason::new("saving-too-small", text));
        }

        if !machine.drift.is_empty() {
            let reasons = machine.drift.iter().map(|drift| drift.name()).join(", ");
            let text = format!(
                "it has drifted ({reasons}), and its group does not replace it for that; set \
                 `replace.drifted`, or run `davit replace`"
            );
            return Some(Reason::new("drift-not-replaced", text));
        }

        let has_cheaper = group.members.iter().any(|member| {
            let prices = member.hourly_price.zip(machine.hourly_price);
            member.closed.is_none() && prices.is_some_and(|(other, own)| other < own)
        });
        let text = "its group has cheaper types, and davit does not move pods to them; set \
                    `replace.cheaper`";
        let is_off = group.min_saving.is_none() && group.takes_requests;
        (has_cheaper && is_off).then(|| Reason::new("consolidation-off", text))
    }

    fn taint(&self, key: &str) -> Option<&str> {
        let taint = self.node.taints.iter().find(|taint| taint.key == key)?;
        Some(&taint.value)
    }
}
