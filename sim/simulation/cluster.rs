//! Kubelets and a controller manager: a Node for each running machine, for as long as it exists.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::api_server::ApiServer;
use super::conditions::Conditions;
use super::outages::Outages;
use super::pods::Pods;
use super::scenario::{GroupPlan, Scenario};
use super::trace::Trace;
use super::world::Clouds;
use crate::clock::Clock;
use crate::sim::SimMachine;

/// davit takes a Node that turns unready in its first minute for one that was never Ready.
const TIME_TO_ESTABLISH: Duration = Duration::from_secs(70);

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub provider_id: String,
    pub group: &'static str,
    pub machine_type: String,
    pub location: String,
    joined_at: Instant,
    /// It has been Ready well after it joined.
    pub was_established: bool,
    /// Its machine exists and is not stopped.
    pub runs: bool,
    /// As the autoscaler counts it, so not with a start-up taint.
    pub ready: bool,
    /// Until then it has a start-up taint.
    pub initialised_at: Option<Instant>,
    /// The autoscaler has shown it to davit. Before that, a delete of its machine as unregistered is a
    /// race that nobody without Kubernetes access can win.
    pub shown: bool,
    /// Since when it has had the autoscaler's deletion taint.
    pub tainted: Option<Timestamp>,
    /// Its machine runs, and its kubelet does not.
    pub is_dead: bool,
    /// A pod keeps the autoscaler from draining it.
    pub is_blocked: bool,
    /// Until then its kubelet does not reach the API server.
    pub silent_until: Option<Instant>,
    is_silent: bool,
    /// It runs one share of its group's demand, as davit sees it.
    pub has_pods: bool,
    /// When `has_pods` last changed.
    pub pods_changed_at: Instant,
}

impl Node {
    /// A Node with a start-up taint has it too.
    pub fn has_ready_condition(&self) -> bool {
        self.ready || self.initialised_at.is_some() && !self.is_silent
    }

    pub fn has_been_idle_for(&self, time: Duration) -> bool {
        let is_open = self.ready && self.tainted.is_none();
        is_open && !self.has_pods && self.pods_changed_at.elapsed() >= time
    }

    fn set_pods(&mut self, has_pods: bool, api: &ApiServer) {
        if self.has_pods != has_pods {
            self.has_pods = has_pods;
            self.pods_changed_at = Instant::now();
            api.set_pods(&self.name, has_pods);
        }
    }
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
    api: ApiServer,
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
            api: clouds.api_server.clone(),
            pods: Arc::clone(&clouds.pods),
        }
    }

    pub fn nodes_in<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Node> {
        self.nodes.values().filter(move |node| node.group == group)
    }

    /// When the next silent kubelet reports again.
    pub fn next_return(&self) -> Option<Instant> {
        let returns = self.nodes.values().filter_map(|node| node.silent_until);
        returns.filter(|time| *time > Instant::now()).min()
    }

    /// Gives each share of the demand a Node. Pods stay bound to an unready Node, but do not count.
    pub fn schedule_pods(&mut self, scenario: &Scenario) {
        for group in &scenario.groups {
            self.schedule_pods_of(group);
        }
    }

    fn schedule_pods_of(&mut self, group: &GroupPlan) {
        let mut open = Vec::new();
        for node in self
            .nodes
            .values_mut()
            .filter(|node| node.group == group.name)
        {
            if node.tainted.is_some() {
                node.set_pods(false, &self.api);
            } else if node.ready {
                open.push(node);
            }
        }

        let mut running = open.iter().filter(|node| node.has_pods).count() as u32;
        for node in open {
            let is_wanted = || running < group.demand && !self.api.view(&node.name).is_retiring;
            if !node.has_pods && (node.is_blocked || is_wanted()) {
                node.set_pods(true, &self.api);
                running += 1;
            } else if node.has_pods && !node.is_blocked && running > group.demand {
                node.set_pods(false, &self.api);
                running -= 1;
            }
        }
    }

    /// Whether it has davit's hard taint and no pod, so that it is of no use to the demand.
    pub fn is_vacated(&self, node: &Node) -> bool {
        self.conditions.replaces && !node.has_pods && self.api.view(&node.name).is_retiring
    }

    /// Changes the Node of a machine. An open Node gets a pod at once, and a tainted one is drained.
    pub fn change_node(&mut self, machine: &str, change: impl FnOnce(&mut Node)) {
        let Some(node) = self.nodes.get_mut(machine) else {
            return;
        };
        change(node);
        self.api.put_node(node, self.clock.now());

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
            self.api.remove_node(&node.name);
            self.pods.lock().hosts.remove(machine);
        }
    }

    /// Returns the ids of the machines that have stopped under a pod, and not by an operator's hand.
    pub fn follow(
        &mut self,
        machines: &[SimMachine],
        scenario: &Scenario,
        outages: &Outages,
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
            let is_reachable = machine.running && !outages.is_cut_off(&machine.location);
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
                .take_if(|joins| is_reachable && *joins <= now)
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
                    machine_type: machine.machine_type.clone(),
                    location: machine.location.clone(),
                    joined_at: now,
                    was_established: false,
                    runs: true,
                    ready: true,
                    initialised_at,
                    shown: false,
                    tainted: None,
                    is_dead: false,
                    is_blocked: false,
                    silent_until: None,
                    is_silent: false,
                    has_pods: false,
                    pods_changed_at: now,
                };
                self.nodes.insert(machine.id.clone(), node);
                joined.push(&machine.id);
            }
        }

        let mut lost = Vec::new();
        let mut changed = Vec::from_iter(joined.into_iter().cloned());
        let mut gone = Vec::new();
        for (id, node) in &mut self.nodes {
            let machine = machines.iter().find(|machine| machine.id == *id);
            let known = self.machines.get(id);
            let by_hand = known.is_none_or(|known| known.removed_by_hand || known.stopped_by_hand);
            node.runs = machine.is_some_and(|machine| machine.running);
            if !node.runs && !by_hand && self.pods.lock().hosts.contains(id) {
                lost.push(id.clone());
            }

            let before = (node.ready, node.initialised_at, node.is_silent);
            node.was_established |= node.ready && now >= node.joined_at + TIME_TO_ESTABLISH;
            node.initialised_at.take_if(|time| *time <= now);
            node.silent_until.take_if(|time| *time <= now);
            node.is_silent = node.silent_until.is_some();
            node.ready =
                node.runs && !node.is_dead && !node.is_silent && node.initialised_at.is_none();
            if before != (node.ready, node.initialised_at, node.is_silent) {
                changed.push(id.clone());
            }

            // The controller manager takes its time.
            if machine.is_none() && random.u8(..3) == 0 {
                gone.push(id.clone());
            }
        }
        for id in changed {
            self.change_node(&id, |_| {});
        }
        for id in gone {
            self.remove_node(&id);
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
