//! A fleet whose reads are answered from a list of machines, and whose writes the test answers.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::backend::Listing;
pub use crate::fleet::*;
pub use crate::model::*;

pub const MINUTE: u64 = 60;

static DIALECT: Dialect = Dialect {
    kind: "test",
    provider_id: "test://{id}",
    afterburn_id: "TEST_INSTANCE_ID",
    claim: |provider_id| match provider_id.strip_prefix("test://") {
        Some(id) => Claim::Machine(id.to_owned()),
        None if provider_id.starts_with("robot://") => Claim::Foreign,
        None => Claim::Nothing,
    },
    late_refusal: Duration::ZERO,
};

pub struct Rig {
    pub fleet: Fleet,
    pub now: Instant,
    /// The connection that calls come on.
    pub caller: Caller,
    /// The Nodes that the Kubernetes API shows, each with the time of its deletion taint.
    pub api: Vec<(NodeRef, Option<Instant>)>,
    /// What the cloud has.
    pub cloud: Vec<Machine>,
    /// Ids that listings miss.
    pub unlisted: Vec<Text>,
    /// Ids that the cloud has, though not as ours.
    pub foreign: Vec<Text>,
    pub down: bool,
    /// Writes and finishes that wait for the test's answer.
    pub calls: Vec<Action>,
    /// The reads that were answered.
    pub reads: Vec<&'static str>,
    pub events: Vec<Happening>,
    groups: Vec<Arc<Group>>,
    made: u32,
}

/// Types and locations are separated by spaces. A type's name ends in its number of CPUs.
pub fn group(name: &str, (min_size, max_size): (u32, u32), types: &str, locations: &str) -> Group {
    let words = |text: &str| text.split(' ').map(str::to_owned).collect::<Vec<_>>();
    Group {
        name: name.into(),
        cloud: "main".into(),
        min_size,
        max_size,
        pairs: Pair::all(name, &words(types), &words(locations)),
        provider_id: DIALECT.provider_id.to_owned(),
        ..Group::default()
    }
}

pub fn simple() -> Group {
    group("a", (0, 5), "c2", "x")
}

pub fn machine(id: &str, group: &str, machine_type: &str, location: &str) -> Machine {
    Machine {
        id: id.into(),
        name: format!("host-{id}").into(),
        group: group.into(),
        machine_type: Arc::new(Named::new(machine_type, machine_type)),
        location: Arc::new(Named::new(location, location)),
        phase: Phase::Running,
        created: jiff::Timestamp::UNIX_EPOCH,
        image: None,
        recipe: None,
        hourly: None,
        undeletable: None,
        adopted: false,
    }
}

/// Running machines of the simple group, with ids from 1.
pub fn running(count: u32) -> Vec<Machine> {
    (1..=count)
        .map(|id| machine(&id.to_string(), "a", "c2", "x"))
        .collect()
}

pub fn node(name: &str, provider_id: &str) -> NodeRef {
    NodeRef {
        name: name.into(),
        provider_id: provider_id.into(),
        ..NodeRef::default()
    }
}

/// The Node of `machine(id, ..)`, as a controller manager leaves it.
pub fn node_of(id: &str) -> NodeRef {
    node(&format!("host-{id}"), &format!("test://{id}"))
}

pub fn fake(id: &str) -> NodeRef {
    NodeRef {
        fake: true,
        ..node(id, id)
    }
}

pub fn error(class: Class) -> CloudError {
    CloudError::new(class, "the cloud's words")
}

fn layout(groups: &[Arc<Group>], credentials: u32) -> Layout {
    let info = CloudInfo {
        dialect: &DIALECT,
        prices: Prices::default(),
        credentials,
    };
    Layout {
        clouds: groups
            .iter()
            .map(|it| (it.cloud.clone(), info.clone()))
            .collect(),
        groups: groups.to_vec(),
    }
}

fn offer(pair: &Pair) -> Offer {
    let cpus: u32 = pair
        .machine_type
        .trim_start_matches('c')
        .parse()
        .unwrap_or(0);
    Offer {
        machine_type: Named::new(&*pair.machine_type, &*pair.machine_type),
        location: Named::new(&*pair.location, &*pair.location),
        shape: Some(Shape {
            cpus,
            memory_bytes: 4 << 30,
            ..Shape::default()
        }),
        labels: [("zone".to_owned(), pair.location.clone())].into(),
        draws: [("cores".to_owned(), cpus.into())].into(),
        problem: (pair.machine_type == "typo").then(|| error(Class::Invalid)),
        ..Offer::default()
    }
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
            made: 100,
        }
    }

    /// A davit that has seen one whole loop.
    pub fn new(groups: impl IntoIterator<Item = Group>, cloud: Vec<Machine>) -> Self {
        let mut rig = Self::standby(groups, cloud);
        rig.refresh().unwrap();
        rig.refresh().unwrap();
        rig
    }

    pub fn reload(&mut self, groups: impl IntoIterator<Item = Group>) {
        self.groups = groups.into_iter().map(Arc::new).collect();
        self.change_credentials(1);
    }

    pub fn change_credentials(&mut self, credentials: u32) {
        let layout = layout(&self.groups, credentials);
        self.fleet.configure(layout, self.now);
        self.refresh().unwrap();
    }

    /// The autoscaler exits. Later calls come on a new connection.
    pub fn hang_up(&mut self) {
        self.fleet.hang_up(self.caller, self.now);
        self.caller.0 += 1;
        self.settle();
    }

    /// What any call but Refresh begins with.
    pub fn call(&mut self) {
        self.fleet.hear(self.caller, self.now);
        self.settle();
        self.fleet.prepare_view(self.caller, self.now).unwrap();
    }

    /// Asks the fence about the oldest delete in flight, as its backend does.
    pub fn fence(&mut self) -> Clearance {
        let key = self.calls.iter().find_map(|action| match action.step {
            Step::Delete { key, .. } => Some(key),
            _ => None,
        });
        let key = key.expect("a delete is in flight");
        let name = self.fleet.node_name_of(key).unwrap();
        let found = self.api.iter().find(|(node, _)| *node.name == *name);
        let evidence = found.map_or(Evidence::None, |(node, tainted)| Evidence::Node {
            node: node.clone(),
            tainted_for: tainted.map(|at| self.now - at),
        });
        self.fleet.clear_deletes(&[(key, evidence)], self.now)
    }

    pub fn refresh(&mut self) -> Result<(), Refusal> {
        self.fleet.hear(self.caller, self.now);
        let leads = self.fleet.begin_refresh(self.caller, self.now);
        self.settle();
        if !leads {
            return self.fleet.prepare_view(self.caller, self.now);
        }
        let result = self.fleet.finish_refresh(self.now);
        self.settle();
        result
    }

    /// Lets time pass with no call.
    pub fn idle(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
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
            let actions = self.fleet.plan(self.now).actions;
            self.events.extend(
                self.fleet
                    .take_events()
                    .into_iter()
                    .map(|event| event.happening),
            );
            if actions.is_empty() {
                return;
            }
            for action in actions {
                match self.read(&action.step) {
                    Some(answer) => self.record(&action, answer),
                    None => self.calls.push(action),
                }
            }
        }
        panic!("the planner never comes to rest");
    }

    fn read(&mut self, step: &Step) -> Option<Answer> {
        let up = if self.down {
            Err(error(Class::Unknown))
        } else {
            Ok(())
        };
        let (name, answer) = match step {
            Step::Resolve { .. } => {
                let pairs = self.groups.iter().flat_map(|group| &group.pairs);
                let offers = pairs
                    .map(|pair| (pair.member.clone(), offer(pair)))
                    .collect();
                ("resolve", Answer::Resolved(up.map(|()| offers)))
            }
            Step::List { .. } => {
                let mut machines = self.cloud.clone();
                machines.retain(|machine| !self.unlisted.contains(&machine.id));
                (
                    "list",
                    Answer::Listed(up.map(|()| Listing {
                        machines,
                        ..Listing::default()
                    })),
                )
            }
            Step::Probe => ("probe", Answer::Probed(up.map(|()| true))),
            Step::Tidy => ("tidy", Answer::Tidied(up)),
            Step::Survey => ("survey", Answer::Surveyed(up.map(|()| Vec::new()))),
            Step::Confirm {
                key,
                identity: Identity::Id(id),
            } if self.foreign.contains(id) => ("confirm", Answer::Disowned(*key)),
            Step::Confirm { key, identity } => {
                let found = self.cloud.iter().find(|machine| match identity {
                    Identity::Id(id) => machine.id == *id,
                    Identity::Name(name) => machine.name == *name,
                });
                (
                    "confirm",
                    Answer::Confirmed(*key, up.map(|()| found.cloned())),
                )
            }
            _ => return None,
        };
        self.reads.push(name);
        Some(answer)
    }

    pub fn record(&mut self, action: &Action, answer: Answer) {
        let (cloud, stamp) = (action.cloud.clone(), action.stamp);
        self.fleet.record(
            Outcome {
                cloud,
                stamp,
                answer,
            },
            self.now,
        );
    }

    /// The kinds of the calls in flight.
    pub fn in_flight(&self) -> Vec<&'static str> {
        self.calls.iter().map(|action| kind(&action.step)).collect()
    }

    pub fn take(&mut self, wanted: &str) -> Action {
        let position = self
            .calls
            .iter()
            .position(|action| kind(&action.step) == wanted);
        self.calls
            .remove(position.unwrap_or_else(|| panic!("no {wanted} is in flight")))
    }

    /// Makes the machine of a create, without answering it.
    pub fn make(&mut self, action: &Action) -> Machine {
        let Step::Create { draft, .. } = &action.step else {
            panic!("not a create")
        };
        self.made += 1;
        let (machine_type, location) = (&draft.offer.machine_type.id, &draft.offer.location.id);
        let made = Machine {
            name: draft.name.clone(),
            phase: Phase::Unfinished,
            ..machine(
                &self.made.to_string(),
                &draft.group.name,
                machine_type,
                location,
            )
        };
        self.cloud.push(made.clone());
        made
    }

    /// Lets the oldest call of a kind succeed.
    pub fn accept(&mut self, kind: &str) {
        let action = self.take(kind);
        let answer = match &action.step {
            Step::Create { key, .. } => Answer::Created(*key, Ok(self.make(&action))),
            Step::Finish { key, machine } => {
                let stored = self
                    .cloud
                    .iter_mut()
                    .find(|stored| stored.id == machine.id)
                    .unwrap();
                stored.phase = Phase::Running;
                Answer::Finished(*key, Ok(stored.clone()))
            }
            Step::Delete { key, machine } => {
                self.cloud.retain(|stored| stored.id != machine.id);
                Answer::Deleted(*key, Ok(()))
            }
            Step::Resize { keys, group, .. } => {
                let (keys, group) = (keys.clone(), group.name.clone());
                Answer::Resized {
                    keys,
                    group,
                    result: Ok(self.cloud.clone()),
                }
            }
            _ => unreachable!(),
        };
        self.record(&action, answer);
        self.settle();
    }

    /// Lets the oldest call of a kind fail.
    pub fn refuse(&mut self, kind: &str, error: CloudError) {
        let action = self.take(kind);
        self.fail(&action, error);
    }

    pub fn fail(&mut self, action: &Action, error: CloudError) {
        let answer = match &action.step {
            Step::Create { key, .. } => Answer::Created(*key, Err(error)),
            Step::Finish { key, .. } => Answer::Finished(*key, Err(error)),
            Step::Delete { key, .. } => Answer::Deleted(*key, Err(error)),
            Step::Resize { keys, group, .. } => Answer::Resized {
                keys: keys.clone(),
                group: group.name.clone(),
                result: Err(error),
            },
            _ => unreachable!(),
        };
        self.record(action, answer);
        self.settle();
    }

    pub fn increase(&mut self, id: &str, delta: u32) -> Result<(), Refusal> {
        self.call();
        let result = self
            .fleet
            .increase(self.caller, id, delta.try_into().unwrap(), self.now);
        self.settle();
        result.map(drop)
    }

    pub fn decrease(&mut self, id: &str, count: u32) {
        self.fleet.decrease(id, count.try_into().unwrap(), self.now);
        self.settle();
    }

    pub fn delete(&mut self, id: &str, nodes: &[NodeRef]) -> Result<(), Refusal> {
        self.call();
        let result = self.fleet.delete_nodes(self.caller, id, nodes, self.now);
        self.settle();
        result
    }

    pub fn group_of(&mut self, node: &NodeRef) -> Option<String> {
        self.call();
        let view = self.fleet.node_group_for(self.caller, node, self.now);
        self.settle();
        view.map(|view| view.id.to_string())
    }

    /// Each member as `id min..max`.
    pub fn bounds(&mut self) -> Vec<String> {
        let views = self.fleet.node_groups(self.now);
        views
            .iter()
            .map(|view| format!("{} {}..{}", view.id, view.min_size, view.max_size))
            .collect()
    }

    pub fn ids(&self, id: &str) -> Vec<String> {
        self.fleet
            .instances(id)
            .into_iter()
            .map(|instance| instance.id)
            .collect()
    }

    /// The instances' states. It also checks the target size against them.
    pub fn states(&self, id: &str) -> Vec<&'static str> {
        let states: Vec<_> = (self.fleet.instances(id).iter())
            .map(|instance| match &instance.state {
                InstanceState::Creating => "creating",
                InstanceState::Running => "running",
                InstanceState::Deleting => "deleting",
                InstanceState::Failed(error) => error.class.name(),
            })
            .collect();
        let counted = states.iter().filter(|state| **state != "deleting").count();
        assert_eq!(self.fleet.target_size(id) as usize, counted);
        states
    }

    pub fn told(&self, test: fn(&Happening) -> bool) -> usize {
        self.events
            .iter()
            .filter(|happening| test(happening))
            .count()
    }
}

fn kind(step: &Step) -> &'static str {
    match step {
        Step::Create { repeat: false, .. } => "create",
        Step::Create { repeat: true, .. } => "repeat",
        Step::Finish { .. } => "finish",
        Step::Delete { .. } => "delete",
        Step::Resize { .. } => "resize",
        _ => "read",
    }
}
