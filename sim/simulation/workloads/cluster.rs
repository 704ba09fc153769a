//! Pods and Nodes, with a scheduler that shares no code with davit's model of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::fleet::{Kind, Record};
use crate::kubernetes::fake::FakeCluster;
use crate::model::Quantity;
use crate::scheduling::{
    self, Budget, Eviction, HOSTNAME_LABEL, ObjectName, PodSpec, PodTemplate, Requirement,
    Resources, Selector,
};
use crate::sim::SimMachine;

pub const LOCATION_LABEL: &str = "topology.kubernetes.io/region";
const NAMESPACE: &str = "default";
const POD_START: Duration = Duration::from_secs(15);

/// Millicores and MiB.
pub type Size = [u64; 2];

#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub name: String,
    pub size: Size,
    pub replicas: usize,
    /// Its pods may not be evicted.
    pub is_job: bool,
    pub location: Option<&'static str>,
    /// It asks for a spread over locations, with `ScheduleAnyway`.
    pub is_spread: bool,
    pub max_unavailable: Option<usize>,
}

#[derive(Clone)]
pub struct Pod {
    pub workload: usize,
    pub node: Option<String>,
    ready_at: Option<Instant>,
    /// What the API server shows: its Node, and whether it is Ready.
    shown: Option<(Option<String>, bool)>,
}

#[derive(Clone)]
pub struct Node {
    pub provider_id: String,
    pub location: String,
    pub allocatable: Size,
    pub free: Size,
    /// It has davit's hard taint or the autoscaler's.
    pub is_closed: bool,
}

#[derive(Default)]
pub struct Cluster {
    pub api: Arc<FakeCluster>,
    pub workloads: Vec<Workload>,
    pub pods: BTreeMap<String, Pod>,
    pub nodes: BTreeMap<String, Node>,
    /// How many evictions each workload's budget allows, as the API server shows it.
    budgets: BTreeMap<usize, u32>,
    serial: u64,
    pub evictions: u32,
}

impl Node {
    pub fn takes(&self, workload: &Workload) -> bool {
        let is_selected = workload
            .location
            .is_none_or(|location| self.location == location);
        !self.is_closed
            && is_selected
            && self.free[0] >= workload.size[0]
            && self.free[1] >= workload.size[1]
    }

    pub fn add(&mut self, size: Size) {
        self.free = [self.free[0] - size[0], self.free[1] - size[1]];
    }

    pub fn utilisation(&self) -> [f64; 2] {
        [0, 1].map(|at| 1.0 - self.free[at] as f64 / self.allocatable[at] as f64)
    }
}

impl Cluster {
    pub fn new(api: Arc<FakeCluster>) -> Self {
        Self {
            api,
            ..Self::default()
        }
    }

    pub fn workload_of(&self, pod: &Pod) -> &Workload {
        &self.workloads[pod.workload]
    }

    pub fn pending(&self) -> impl Iterator<Item = (&String, &Pod)> {
        self.pods.iter().filter(|(_, pod)| pod.node.is_none())
    }

    pub fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = (&'a String, &'a Pod)> {
        self.pods
            .iter()
            .filter(move |(_, pod)| pod.node.as_deref() == Some(node))
    }

    pub fn allows_eviction(&self, workload: usize) -> bool {
        !self.workloads[workload].is_job && self.budgets.get(&workload) != Some(&0)
    }

    pub fn evict(&mut self, name: &str) {
        if let Some(allowed) = self.budgets.get_mut(&self.pods[name].workload) {
            *allowed -= 1;
        }
        self.evictions += 1;
        self.remove_pod(name);
    }

    /// Registers the Nodes of running machines. Returns those that went with pods on them.
    pub fn follow(
        &mut self,
        machines: &[SimMachine],
        provider: &str,
        now: Timestamp,
    ) -> Vec<String> {
        let mut lost = Vec::new();
        for name in Vec::from_iter(self.nodes.keys().cloned()) {
            if !machines
                .iter()
                .any(|machine| machine.name == name && machine.running)
            {
                lost.extend(self.pods_on(&name).next().map(|_| name.clone()));
                self.nodes.remove(&name);
                self.api.world().nodes.remove(&name);
            }
        }

        for machine in machines.iter().filter(|machine| machine.running) {
            if !self.nodes.contains_key(&machine.name) {
                self.register(machine, format!("{provider}://{}", machine.id), now);
            }
        }

        for (name, shown) in self.api.node_states() {
            if let Some(node) = self.nodes.get_mut(&name) {
                node.is_closed =
                    shown.replacement.is_retiring || shown.tainted_for_deletion.is_some();
            }
        }
        lost
    }

    fn register(&mut self, machine: &SimMachine, provider_id: String, now: Timestamp) {
        let capacity = [
            u64::from(machine.cpus) * 1000,
            machine.memory_mib * 94 / 100,
        ];
        let allocatable = [capacity[0], capacity[1] - 100];

        let mut api = self.api.world();
        let state = api.put_node(&machine.name, &provider_id);
        state.created = now;
        state.ready_since = Some(now);
        api.edit_node(&machine.name, |node| {
            let labels = [
                (HOSTNAME_LABEL, &*machine.name),
                (LOCATION_LABEL, &*machine.location),
            ];
            node.labels = labels.into_iter().collect();
            node.allocatable = resources(allocatable, 110);
        });
        api.nodes.get_mut(&machine.name).unwrap().capacity = resources(capacity, 110);

        let node = Node {
            provider_id,
            location: machine.location.clone(),
            allocatable,
            free: allocatable,
            is_closed: false,
        };
        self.nodes.insert(machine.name.clone(), node);
    }

    /// Does what the controllers, the scheduler and the kubelets do.
    pub fn reconcile(&mut self, random: &mut Rng) {
        let mut by_workload = vec![Vec::new(); self.workloads.len()];
        for (name, pod) in &self.pods {
            by_workload[pod.workload].push(name);
        }
        let counts = Vec::from_iter(by_workload.iter().map(Vec::len));

        let mut surplus = Vec::new();
        for (names, workload) in by_workload.iter_mut().zip(&self.workloads) {
            if names.len() > workload.replicas {
                random.shuffle(names);
                surplus.extend(names.drain(workload.replicas..).cloned());
            }
        }
        for name in surplus {
            self.remove_pod(&name);
        }
        for (workload, count) in counts.into_iter().enumerate() {
            for _ in count..self.workloads[workload].replicas {
                self.create_pod(workload);
            }
        }

        let mut pending = Vec::from_iter(self.pending().map(|(name, _)| name.clone()));
        random.shuffle(&mut pending);
        for name in pending {
            self.schedule(&name);
        }
        self.publish();
    }

    fn create_pod(&mut self, workload: usize) {
        self.serial += 1;
        let pod = Pod {
            workload,
            node: None,
            ready_at: None,
            shown: None,
        };
        self.pods.insert(
            format!("{}-{}", self.workloads[workload].name, self.serial),
            pod,
        );
    }

    fn remove_pod(&mut self, name: &str) {
        let pod = self.pods.remove(name).unwrap();
        let size = self.workload_of(&pod).size;
        if let Some(node) = pod.node.and_then(|node| self.nodes.get_mut(&node)) {
            node.free = [node.free[0] + size[0], node.free[1] + size[1]];
        }
        self.api
            .world()
            .remove(Kind::Pods, &ObjectName::new(NAMESPACE, name));
    }

    /// The scores are added up as the scheduler's are, with twice the weight for the spread.
    fn schedule(&mut self, name: &str) {
        let index = self.pods[name].workload;
        let workload = &self.workloads[index];
        let feasible = Vec::from_iter(self.nodes.iter().filter(|(_, node)| node.takes(workload)));
        if feasible.is_empty() {
            return;
        }

        let siblings = self.pods.values().filter(|pod| pod.workload == index);
        let hosts = Vec::from_iter(siblings.filter_map(|pod| pod.node.as_ref()));
        let crowding = |(name, node): (&String, &Node)| {
            let is_near = |host: &&&String| {
                **host == name || workload.is_spread && self.nodes[**host].location == node.location
            };
            hosts.iter().filter(is_near).count() as f64
        };
        let most = feasible.iter().copied().map(crowding).fold(0.0, f64::max);
        let penalty = |candidate: &(&String, &Node)| {
            let [cpu, memory] = candidate.1.utilisation();
            2.0 * crowding(*candidate) / (most + 2.0) + (cpu + memory) / 2.0
        };

        let best = feasible
            .iter()
            .min_by(|one, other| penalty(one).total_cmp(&penalty(other)));
        let (node, size) = (best.unwrap().0.clone(), workload.size);
        self.nodes.get_mut(&node).unwrap().add(size);

        let pod = self.pods.get_mut(name).unwrap();
        pod.node = Some(node);
        pod.ready_at = Some(Instant::now() + POD_START);
    }

    fn publish(&mut self) {
        let now = Instant::now();
        let mut unready = vec![0; self.workloads.len()];

        for (name, pod) in &mut self.pods {
            let is_ready = pod.ready_at.is_some_and(|at| at <= now);
            unready[pod.workload] += usize::from(!is_ready);

            let shown = pod.shown.as_ref();
            if shown.is_none_or(|(node, was_ready)| *node != pod.node || *was_ready != is_ready) {
                pod.shown = Some((pod.node.clone(), is_ready));
                self.api.world().put_pod(record(
                    name,
                    pod,
                    &self.workloads[pod.workload],
                    is_ready,
                ));
            }
        }

        for (index, workload) in self.workloads.iter().enumerate() {
            let Some(most) = workload.max_unavailable else {
                continue;
            };
            let allowed = most.saturating_sub(unready[index]) as u32;
            if self.budgets.insert(index, allowed) != Some(allowed) {
                let budget = Budget {
                    selector: Selector(vec![Requirement::one_of("app", [&*workload.name])]),
                    disruptions_allowed: allowed,
                };
                let name = ObjectName::new(NAMESPACE, &*workload.name);
                self.api
                    .world()
                    .put(Kind::PodDisruptionBudgets, name, Record::Budget(budget));
            }
        }
    }
}

fn resources([cpu, memory]: Size, pods: u64) -> Resources {
    Resources::from_iter([
        ("cpu", format!("{cpu}m").parse().unwrap()),
        ("memory", Quantity::mebibytes(memory)),
        ("pods", Quantity::units(pods)),
    ])
}

fn record(name: &str, pod: &Pod, workload: &Workload, is_ready: bool) -> scheduling::Pod {
    let selector = workload
        .location
        .map(|location| Requirement::one_of(LOCATION_LABEL, [location]));
    let spec = PodSpec {
        requests: resources(workload.size, 1),
        node_selector: Selector(selector.into_iter().collect()),
        soft_spread_keys: workload
            .is_spread
            .then(|| LOCATION_LABEL.into())
            .into_iter()
            .collect(),
        eviction: if workload.is_job {
            Eviction::Unsafe
        } else {
            Eviction::Unstated
        },
        ..PodSpec::default()
    };
    let template = PodTemplate {
        namespace: NAMESPACE.into(),
        labels: [("app", &*workload.name)].into_iter().collect(),
        workload: (!workload.is_job).then(|| workload.name.as_str().into()),
        is_terminating: false,
        is_unready: !is_ready,
        awaits_binding: false,
        is_unschedulable: pod.node.is_none(),
        spec: Arc::new(spec),
    };
    scheduling::Pod {
        name: name.into(),
        node: pod.node.as_deref().unwrap_or_default().into(),
        template: Arc::new(template),
        ..scheduling::Pod::default()
    }
}

pub fn pod_name(name: &str) -> ObjectName {
    ObjectName::new(NAMESPACE, name)
}
