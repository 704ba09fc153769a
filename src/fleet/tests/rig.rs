//! A fleet whose reads are answered from a list of machines, and whose writes the test answers.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub use super::fixtures::*;
pub use crate::fleet::*;
pub use crate::model::*;

pub const MINUTE: u64 = 60;

pub struct Rig {
    pub fleet: Fleet,
    pub now: Instant,
    /// The connection that calls come on.
    pub caller: Caller,
    /// The Nodes that the Kubernetes API shows, each with the time of its deletion taint.
    pub api: Vec<(NodeRef, Option<Instant>)>,
    /// The machines that the cloud has.
    pub cloud: Vec<Machine>,
    /// Ids that listings miss.
    pub unlisted: Vec<MachineId>,
    /// Ids of machines that the cloud has, but that davit no longer owns.
    pub foreign: Vec<MachineId>,
    pub down: bool,
    /// Writes and finishes that wait for the test's answer.
    pub calls: Vec<Action>,
    /// The reads that were answered.
    pub reads: Vec<&'static str>,
    pub events: Vec<EventKind>,
    pub groups: Vec<Arc<Group>>,
    /// The id of the machine that was created last.
    pub last_id: u32,
    /// The types that requirements choose from.
    pub catalogue: Vec<&'static str>,
    /// The types that the cloud's hints show as sold out.
    pub sold_out: Vec<&'static str>,
    pub max_hourly_cost: Option<f64>,
}

impl Rig {
    /// A davit that has started and has not been called.
    pub fn standby(groups: impl IntoIterator<Item = Group>, cloud: Vec<Machine>) -> Self {
        let groups: Vec<_> = groups.into_iter().map(Arc::new).collect();
        let now = Instant::now();
        Self {
            fleet: Fleet::new(layout(&groups, 1), 7, now),
            now,
            caller: Caller(1),
            api: Vec::new(),
            foreign: Vec::new(),
            cloud,
            unlisted: Vec::new(),
            down: false,
            calls: Vec::new(),
            reads: Vec::new(),
            events: Vec::new(),
            groups,
            last_id: 100,
            catalogue: vec!["c2", "c4", "c8"],
            sold_out: Vec::new(),
            max_hourly_cost: None,
        }
    }

    /// A davit that has seen one whole loop.
    pub fn new(groups: impl IntoIterator<Item = Group>, cloud: Vec<Machine>) -> Self {
        let mut rig = Self::standby(groups, cloud);
        rig.refresh().unwrap();
        rig.refresh().unwrap();
        rig
    }

    pub fn view(&self) -> View<'_> {
        self.fleet.view()
    }

    pub fn reload(&mut self, groups: impl IntoIterator<Item = Group>) {
        self.groups = groups.into_iter().map(Arc::new).collect();
        self.change_credentials(1);
    }

    pub fn change_credentials(&mut self, credentials: u32) {
        let layout = Layout {
            max_hourly_cost: self.max_hourly_cost,
            ..layout(&self.groups, credentials)
        };
        self.fleet.configure(layout);
        self.refresh().unwrap();
    }

    /// The autoscaler exits. Later calls come on a new connection.
    pub fn hang_up(&mut self) {
        self.fleet.hang_up(self.caller);
        self.caller.0 += 1;
        self.settle();
    }

    /// What any call but Refresh begins with.
    pub fn call(&mut self) {
        self.fleet.note_call(self.caller);
        self.settle();
        self.fleet.publish_early(self.caller).unwrap();
    }

    /// Asks the fence about the oldest delete in flight, as its backend does.
    pub fn fence(&mut self) -> Clearance {
        let key = self.calls.iter().find_map(|action| match action.call {
            CloudCall::Delete { key, .. } => Some(key),
            _ => None,
        });
        let key = key.expect("a delete is in flight");

        let name = self.view().machines.get(key).unwrap().node_name();
        let found = self.api.iter().find(|(node, _)| *node.name == *name);
        let evidence = found.map(|(node, tainted)| Evidence {
            node: node.clone(),
            tainted_for: tainted.map(|at| self.now - at),
            is_detaching: false,
        });

        self.fleet.clear_deletes(&[(key, evidence)], true)
    }

    pub fn refresh(&mut self) -> Result<(), Refusal> {
        self.fleet.note_call(self.caller);
        let leads = self.fleet.begin_refresh(self.caller);
        self.settle();
        if !leads {
            return self.fleet.publish_early(self.caller);
        }

        let result = self.fleet.finish_refresh();
        self.settle();
        result
    }

    /// Lets time pass with no call.
    pub fn idle(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            let calendar = self.view().calendar + Duration::from_secs(1);
            self.fleet.advance(self.now, calendar);
            self.settle();
        }
    }

    /// Lets time pass with a loop each ten seconds, in which the autoscaler shows `nodes`.
    pub fn run(&mut self, seconds: u64, nodes: &[NodeRef]) {
        for _ in 0..seconds.div_ceil(10) {
            self.idle(10);
            self.refresh().unwrap();
            for node in nodes {
                self.group_of(node);
            }
        }
    }

    /// Plans, and answers reads, until only writes are left.
    pub fn settle(&mut self) {
        for _ in 0..1000 {
            let actions = self.fleet.plan().actions;
            let events = self.fleet.take_events();
            self.events
                .extend(events.into_iter().map(|event| event.kind));
            if actions.is_empty() {
                return;
            }

            for action in actions {
                match self.read(&action.call) {
                    Some(answer) => self.record(&action, answer),
                    None => self.calls.push(action),
                }
            }
        }
        panic!("the planner never runs out of calls");
    }

    pub fn increase(&mut self, id: &str, delta: u32) -> Result<(), Refusal> {
        self.call();
        let result = self
            .fleet
            .increase(self.caller, id, delta.try_into().unwrap());
        self.settle();
        result.map(drop)
    }

    pub fn decrease(&mut self, id: &str, count: u32) {
        self.fleet.decrease(id, count.try_into().unwrap());
        self.settle();
    }

    pub fn delete(&mut self, id: &str, nodes: &[NodeRef]) -> Result<(), Refusal> {
        self.call();
        let result = self.fleet.delete_nodes(self.caller, id, nodes);
        self.settle();
        result
    }

    pub fn group_of(&mut self, node: &NodeRef) -> Option<String> {
        self.call();
        let view = self.fleet.observe_node(self.caller, node);
        self.settle();
        view.map(|view| view.id.to_string())
    }

    /// Each member as `id min..max`.
    pub fn bounds(&mut self) -> Vec<String> {
        let views = self.fleet.advertise_all();
        views
            .iter()
            .map(|view| format!("{} {}..{}", view.id, view.min_size, view.max_size))
            .collect()
    }

    pub fn ids(&self, id: &str) -> Vec<String> {
        self.view()
            .instances(id)
            .into_iter()
            .map(|instance| instance.id)
            .collect()
    }

    /// The instances' states. It also checks the target size against them.
    pub fn states(&self, id: &str) -> Vec<&'static str> {
        let instances = self.view().instances(id);
        let states: Vec<_> = instances
            .iter()
            .map(|instance| match &instance.state {
                InstanceState::Creating => "creating",
                InstanceState::Running => "running",
                InstanceState::Deleting => "deleting",
                InstanceState::Failed(error) => error.class.name(),
            })
            .collect();

        let counted = states.iter().filter(|state| **state != "deleting").count();
        assert_eq!(self.view().target_size(id) as usize, counted);
        states
    }

    pub fn count_events(&self, test: fn(&EventKind) -> bool) -> usize {
        self.events.iter().filter(|kind| test(kind)).count()
    }
}
