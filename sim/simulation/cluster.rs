//! Kubelets and a controller manager: a Node for each running machine, for as long as it exists.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::conditions::Conditions;
use super::pods::Pods;
use super::replica::Trace;
use super::scenario::Scenario;
use super::world::Clouds;
use crate::clock::Clock;
use crate::kubernetes::fake::FakeCluster;
use crate::sim::SimMachine;

const UNINITIALISED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub provider_id: String,
    pub group: &'static str,
    /// As the autoscaler counts it, so not with a start-up taint.
    pub ready: bool,
    /// Until then it has a start-up taint.
    initialised_at: Option<Instant>,
    /// The autoscaler has shown it to davit. Before that, a delete of its machine as unregistered is a
    /// race that nobody without Kubernetes access can win.
    pub shown: bool,
    /// Since when it has had the autoscaler's deletion taint.
    pub tainted: Option<Timestamp>,
    /// Its machine runs, and its kubelet does not.
    pub is_dead: bool,
    /// A pod keeps the autoscaler from draining it.
    pub is_blocked: bool,
}

/// What the test knows of a machine of ours.
pub struct Known {
    pub name: String,
    /// `None` if it will never join.
    joins: Option<Instant>,
    /// Someone other than davit has removed it.
    pub removed_by_hand: bool,
    pub stopped_by_hand: bool,
}

impl Known {
    pub fn is_on_its_way(&self) -> bool {
        self.joins.is_some() && !self.removed_by_hand && !self.stopped_by_hand
    }
}

pub struct Cluster {
    /// By the id of the machine.
    pub nodes: BTreeMap<String, Node>,
    /// By id.
    pub machines: BTreeMap<String, Known>,
    pub foreign: BTreeSet<String>,
    /// The names of all machines that were made during the history.
    pub made: BTreeSet<String>,
    at_start: BTreeSet<String>,
    conditions: Conditions,
    clock: Clock,
    api: Arc<FakeCluster>,
    pods: Arc<Mutex<Pods>>,
}

impl Cluster {
    pub fn new(clouds: &Clouds, scenario: &Scenario, conditions: &Conditions) -> Self {
        let machines = clouds.machines();
        let foreign = machines
            .iter()
            .filter(|machine| scenario.group_of(machine).is_none());
        Self {
            nodes: BTreeMap::new(),
            machines: BTreeMap::new(),
            foreign: foreign.map(|machine| machine.id.clone()).collect(),
            made: BTreeSet::new(),
            at_start: machines.iter().map(|machine| machine.id.clone()).collect(),
            conditions: *conditions,
            clock: clouds.clock,
            api: Arc::clone(&clouds.kubernetes),
            pods: Arc::clone(&clouds.pods),
        }
    }

    /// Changes the Node of a machine. An open Node gets a pod at once, and a tainted one is drained.
    pub fn change_node(&mut self, machine: &str, change: impl FnOnce(&mut Node)) {
        let Some(node) = self.nodes.get_mut(machine) else {
            return;
        };
        change(node);
        let api = &mut self.api.world();
        let state = api.put_node(&node.name, &node.provider_id);
        state.tainted_for_deletion = node.tainted;
        let now = self.clock.now();
        state.taints = Vec::from_iter(node.initialised_at.map(|_| UNINITIALISED.to_owned()));
        let is_ready = node.ready || node.initialised_at.is_some();
        state.unready_since = (!is_ready).then(|| state.unready_since.unwrap_or(now));
        if state.created == Timestamp::default() {
            state.created = now;
        }
        let hosts = &mut self.pods.lock().hosts;
        if node.ready && node.shown && node.tainted.is_none() {
            hosts.insert(machine.to_owned());
        } else {
            hosts.remove(machine);
        }
    }

    /// A machine that would never have joined then does.
    pub fn restart_kubelet(&mut self, machine: &str) {
        if let Some(known) = self.machines.get_mut(machine)
            && !self.nodes.contains_key(machine)
        {
            known.joins.get_or_insert_with(Instant::now);
        }
    }

    pub fn remove_node(&mut self, machine: &str) {
        if let Some(node) = self.nodes.remove(machine) {
            self.api.world().nodes.remove(&node.name);
            self.pods.lock().hosts.remove(machine);
        }
    }

    /// Returns the ids of the machines that have stopped under a pod, and not by an operator's hand.
    pub fn follow(
        &mut self,
        machines: &[SimMachine],
        scenario: &Scenario,
        calm: bool,
        random: &mut Rng,
        trace: &Trace,
    ) -> Vec<String> {
        let (now, mut joined) = (Instant::now(), Vec::new());
        let provision_time = self.conditions.provision_time().as_secs();
        for machine in machines {
            let Some(group) = scenario.group_of(machine) else {
                continue;
            };
            let known = self.machines.entry(machine.id.clone()).or_insert_with(|| {
                trace.note(format_args!(
                    "cloud: {} exists as {}",
                    machine.name, machine.id
                ));
                if !self.at_start.contains(&machine.id) {
                    self.made.insert(machine.name.clone());
                }
                let delay = match random.u8(..20) {
                    // A running CKS cluster's first worker has joined.
                    _ if self.at_start.contains(&machine.id) => Some(0),
                    0 if !calm => None,
                    _ if group.replace.as_ref().is_some_and(|it| it.is_broken) => None,
                    // About when the autoscaler gives up on it.
                    1 if !calm => Some(provision_time - 30 + random.u64(..100)),
                    _ => Some(random.u64(..30)),
                };
                Known {
                    name: machine.name.clone(),
                    joins: delay.map(|delay| now + Duration::from_secs(delay)),
                    removed_by_hand: false,
                    stopped_by_hand: false,
                }
            });
            if known
                .joins
                .take_if(|joins| machine.running && *joins <= now)
                .is_some()
            {
                trace.note(format_args!("cluster: {} joins", machine.name));
                let initialised_at = (self.conditions.has_start_up_taints && !calm).then(|| {
                    let longest = [30, 30, 30, 2 * provision_time][random.usize(..4)];
                    now + Duration::from_secs(random.u64(..longest))
                });
                let node = Node {
                    name: machine.name.clone(),
                    provider_id: group.provider_id(machine),
                    group: group.name,
                    ready: true,
                    initialised_at,
                    shown: false,
                    tainted: None,
                    is_dead: false,
                    is_blocked: false,
                };
                self.nodes.insert(machine.id.clone(), node);
                joined.push(&machine.id);
            }
        }

        let mut lost = Vec::new();
        for (id, node) in self.nodes.clone() {
            let machine = machines.iter().find(|machine| machine.id == id);
            let known = self.machines.get(&id);
            let by_hand = known.is_none_or(|known| known.removed_by_hand || known.stopped_by_hand);
            let running = machine.is_some_and(|machine| machine.running);
            if !running && !by_hand && self.pods.lock().hosts.contains(&id) {
                lost.push(id.clone());
            }
            let initialised_at = node.initialised_at.filter(|it| now < *it);
            let next = (
                running && !node.is_dead && initialised_at.is_none(),
                initialised_at,
            );
            if (node.ready, node.initialised_at) != next || joined.contains(&&id) {
                self.change_node(&id, |node| (node.ready, node.initialised_at) = next);
            }
            // The controller manager takes its time.
            if machine.is_none() && random.u8(..3) == 0 {
                self.remove_node(&id);
            }
        }
        self.machines.retain(|id, known| {
            let exists = machines.iter().any(|machine| machine.id == *id);
            if !exists {
                trace.note(format_args!("cloud: {} is gone", known.name));
            }
            exists
        });
        lost
    }
}
