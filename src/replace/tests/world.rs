//! One group as plain data. It produces snapshots, and carries out the resulting plans.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;

use crate::model::{
    self, Image, Key, LaunchConfig, MemberId, Named, Offer, Policy, Quantity, Shape, Template, Text,
};
use crate::replace::{
    self, Group, Machine, Member, Memory, Need, Node, NodeState, Plan, Progress, Read, Snapshot,
    Stage, Wait,
};
use crate::scheduling::{
    self, Cluster, DrainRules, HOSTNAME_LABEL, ObjectName, Pod, PodSpec, PodTemplate, Resources,
};

pub const ZONE: &str = "topology.kubernetes.io/zone";

pub struct World {
    pub now: Timestamp,
    pub spec: model::Group,
    pub user_data: Text,
    pub members: Vec<Offered>,
    pub machines: Vec<Server>,
    pub cluster: Cluster,
    pub is_cloud_failing: bool,
    pub has_failed_order: bool,
    pub is_paused: bool,
    pub other_nodes: Vec<(scheduling::Node, NodeState)>,
    pub restarts: BTreeMap<ObjectName, bool>,
    /// The last plan.
    pub plan: Plan,
}

pub struct Offered {
    id: MemberId,
    pub offer: Offer,
    pub template: Template,
    pub is_configured: bool,
}

pub struct Server {
    member: usize,
    pub stage: Stage,
    pub facts: model::Machine,
    pub state: Option<NodeState>,
    pub is_held: bool,
    capacity: Resources,
}

impl World {
    /// A group that has a member with four CPUs in each location.
    pub fn new(policy: Policy, locations: &[&str]) -> Self {
        let mut world = Self {
            now: "2027-01-01T00:00:00Z".parse().unwrap(),
            spec: model::Group {
                name: "a".into(),
                max_size: 10_000,
                replace: Some(policy),
                ..model::Group::default()
            },
            user_data: "first".into(),
            members: Vec::new(),
            machines: Vec::new(),
            cluster: Cluster::default(),
            is_cloud_failing: false,
            has_failed_order: false,
            is_paused: false,
            other_nodes: Vec::new(),
            restarts: BTreeMap::new(),
            plan: Plan::default(),
        };

        for location in locations {
            world.offer(4, location);
        }
        world
    }

    /// Adds a member whose price is its number of CPUs.
    pub fn offer(&mut self, cpus: u32, location: &str) {
        let offer = Offer {
            machine_type: Named::new(cpus.to_string(), cpus.to_string()),
            location: Named::new(location, location),
            image: Some(Image::default()),
            labels: [(ZONE.to_owned(), location.to_owned())].into(),
            hourly: Some(cpus.into()),
            shape: Some(Shape {
                cpus,
                memory_bytes: 8 << 30,
                ..Shape::default()
            }),
            ..Offer::default()
        };

        self.members.push(Offered {
            id: format!("a-{cpus}-{location}").into(),
            template: Template::new(&self.spec.node, &offer, &Default::default()),
            offer,
            is_configured: true,
        });
    }

    /// Adds machines with a Ready Node and this many pods of one CPU each, and lets an hour pass.
    pub fn fill(&mut self, member: usize, count: usize, pods: usize) {
        for _ in 0..count {
            let index = self.buy(member, format!("old-{}", self.machines.len()), None);
            self.join(index);
            for _ in 0..pods {
                self.run_pod(index, PodSpec::default());
            }
        }
        self.now += Duration::from_hours(1);
    }

    fn buy(&mut self, member: usize, name: String, replaces: Option<Text>) -> usize {
        let offer = &self.members[member].offer;
        let cpus = offer.shape.as_ref().unwrap().cpus;
        let capacity = Resources::from_iter([
            ("cpu", Quantity::units(cpus.into())),
            ("pods", Quantity::units(110)),
        ]);
        self.machines.push(Server {
            member,
            stage: Stage::Running,
            facts: model::Machine {
                id: self.machines.len().to_string().into(),
                name: name.into(),
                machine_type: Arc::new(offer.machine_type.clone()),
                location: Arc::new(offer.location.clone()),
                created: self.now,
                replaces,
                user_data_hash: Some(self.user_data.clone()),
                ..model::Machine::default()
            },
            state: None,
            is_held: false,
            capacity,
        });
        self.machines.len() - 1
    }

    pub fn name(&self, index: usize) -> Text {
        self.machines[index].facts.name.text()
    }

    pub fn join(&mut self, index: usize) {
        let name = self.name(index);
        let server = &mut self.machines[index];

        let labels = [
            (HOSTNAME_LABEL, &*name),
            (ZONE, &*server.facts.location.name),
        ];
        let node = scheduling::Node {
            name: name.clone(),
            labels: labels.into_iter().collect(),
            taints: Vec::new(),
            allocatable: server.capacity.clone(),
        };
        self.cluster.nodes.insert(name, Arc::new(node));

        server.state = Some(NodeState {
            created: self.now,
            ..NodeState::default()
        });
    }

    pub fn state(&mut self, index: usize) -> &mut NodeState {
        self.machines[index].state.as_mut().unwrap()
    }

    /// Changes the Node's Ready condition, as the watch would show it.
    pub fn report(&mut self, index: usize, is_ready: bool) {
        let now = self.now;
        let state = self.state(index);
        let earlier = state.clone();

        if is_ready {
            state.ready_since = Some(now);
            state.unready_since = None;
        } else {
            state.ready_since = None;
            state.unready_since = Some(now);
        }
        state.follow(Some(&earlier), now);
    }

    /// Adds a pod that requests one CPU and has the label `app=web`.
    pub fn run_pod(&mut self, index: usize, spec: PodSpec) {
        self.add_pod(self.name(index), spec, None);
    }

    /// If the name of the Node is empty, the pod is unschedulable.
    pub fn add_pod(&mut self, node: Text, mut spec: PodSpec, workload: Option<&str>) {
        spec.requests = Resources::from_iter([("cpu", Quantity::units(1))]);
        let template = PodTemplate {
            workload: workload.map(Text::from),
            is_unschedulable: node.is_empty(),
            namespace: "shop".into(),
            labels: [("app", "web")].into_iter().collect(),
            spec: Arc::new(spec),
            ..PodTemplate::default()
        };

        self.cluster.pods.put(Pod {
            name: format!("{node}-{}", self.cluster.pods.on(&node).len()).into(),
            node,
            template: Arc::new(template),
            ..Pod::default()
        });
    }

    pub fn remove(&mut self, index: usize) {
        let name = self.name(index);
        for pod in self.cluster.pods.on(&name).to_vec() {
            self.cluster.pods.remove(&pod.full_name());
        }
        self.cluster.nodes.remove(&name);
        self.machines[index].stage = Stage::Gone;
        self.machines[index].state = None;
    }

    /// Moves the pods of one machine to another, and removes it.
    pub fn drain(&mut self, index: usize, onto: usize) {
        for pod in self.cluster.pods.on(&self.name(index)).to_vec() {
            let node = self.name(onto);
            self.cluster.pods.put(Pod { node, ..pod });
        }
        self.remove(index);
    }

    pub fn restart(&mut self) {
        self.plan.memory = Memory::default();
    }

    /// Lets the time pass, and then plans until nothing more is written or ordered.
    pub fn pass(&mut self, time: Duration) {
        self.now += time;
        for _ in 0..20 {
            self.plan_once();
            if self.plan.replacement_states.is_empty() && self.plan.needs.is_empty() {
                return self.plan_once();
            }
        }
        panic!("the plans never settle: {:?}", self.plan.replacement_states);
    }

    pub fn settle(&mut self) {
        self.pass(Duration::from_secs(1));
    }

    pub fn plan_once(&mut self) {
        self.plan = replace::plan(&self.snapshot());

        for server in &mut self.machines {
            if let Some(replacement) = self.plan.replacement_states.get(&*server.facts.name) {
                server.state.as_mut().unwrap().replacement = replacement.clone();
            }
        }

        for (Key(old), need) in self.plan.needs.clone() {
            if let Need::Order(id, name) = need {
                let member = self
                    .members
                    .iter()
                    .position(|member| member.id == id)
                    .unwrap();
                self.buy(member, name.to_string(), Some(self.name(old as usize)));
            }
        }
    }

    /// The indexes of the successors, in the order in which they were bought.
    pub fn successors(&self) -> Vec<usize> {
        self.machines
            .iter()
            .positions(|server| server.facts.replaces.is_some())
            .collect()
    }

    pub fn wait(&self, index: usize) -> &Wait {
        &self.plan.rows[&Key(index as u64)].wait
    }

    pub fn progress(&mut self, index: usize) -> Option<Progress> {
        self.state(index).replacement.progress.as_deref().cloned()
    }

    pub fn retiring(&self) -> Vec<usize> {
        self.plan
            .overlay
            .retiring
            .iter()
            .map(|key| key.0 as usize)
            .collect()
    }

    pub fn is_held(&self, index: usize) -> bool {
        self.plan.overlay.held.contains(&Key(index as u64))
    }

    pub fn snapshot(&self) -> Snapshot<'_> {
        let members = self.members.iter().map(|member| Member {
            id: &member.id,
            launch_config: LaunchConfig {
                group: &self.spec,
                offer: Some(&member.offer),
                user_data_hash: Some(&self.user_data),
                is_configured: member.is_configured,
                is_ruled_out: false,
            },
            template: &member.template,
            hourly: member.offer.hourly,
            unavailable: member
                .offer
                .problem
                .as_ref()
                .map(|problem| &*problem.message),
            has_failed_order: self.has_failed_order,
        });

        let machines = self.machines.iter().zip(0..).map(|(server, key)| Machine {
            key: Key(key),
            name: &server.facts.name,
            stage: server.stage,
            member: server.member,
            facts: Some(&server.facts),
            replaces: server.facts.replaces.as_ref(),
            node: server.state.as_ref().map(|state| Node {
                spec: &self.cluster.nodes[&*server.facts.name],
                state,
                capacity: &server.capacity,
            }),
            has_had_node: server.state.is_some(),
            is_released: server.stage == Stage::Gone,
            is_held: server.is_held,
            local_volume: None,
            read: Read::Fresh,
            is_patch_refused: false,
        });

        let live = self
            .machines
            .iter()
            .filter(|server| server.stage != Stage::Gone)
            .count() as u32;
        let group = Group {
            spec: &self.spec,
            is_current: true,
            is_cloud_failing: self.is_cloud_failing,
            provision_time: Duration::from_mins(15),
            unneeded_time: Duration::from_mins(10),
            is_paused: self.is_paused,
            min_size: self.spec.min_size,
            live,
            billed: live,
            allowance: u32::MAX,
            budget_left: self.spec.max_hourly_cost,
            limits_left: self.spec.limits,
            members: members.collect(),
            machines: machines.collect(),
        };

        let other_nodes = self
            .other_nodes
            .iter()
            .map(|(spec, state)| replace::OtherNode {
                node: Node {
                    spec,
                    state,
                    capacity: &spec.allocatable,
                },
                may_be_ours: false,
            });

        Snapshot {
            now: self.now,
            cluster: &self.cluster,
            rules: DrainRules::default(),
            groups: vec![group],
            other_nodes: other_nodes.collect(),
            budget_left: None,
            restarts: &self.restarts,
            memory: &self.plan.memory,
        }
    }
}
