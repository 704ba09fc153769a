//! Everything in one history but the autoscaler.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::api_server::ApiServer;
use super::checks::{self, Verdict};
use super::cluster::{Cluster, Node};
use super::conditions::Conditions;
use super::forgery::{self, Forger};
use super::outages::{self, Outages};
use super::pauses::Pauses;
use super::pods::{Creates, Pods};
use super::purchases::{self, Purchases};
use super::recovery::Recovery;
use super::replica::Replica;
use super::scenario::{CKS_CLUSTER, CLUSTER, Kind, OTHER_PROJECTS_TOKEN, PRIMARY_IPS, Scenario};
use super::trace::Trace;
use super::volumes::{self, Volumes};
use super::{replacement, situations};
use crate::clock::Clock;
use crate::fleet::Caller;
use crate::kubernetes::fake::FakeCluster;
use crate::sim::cloudstack::{CloudStack, NewCluster, NewVm, Release};
use crate::sim::hetzner::{Hetzner, NewServer, Quota, RateBudget};
use crate::sim::{Api, SimMachine, Simulator};

/// The cluster follows the clouds at least this often.
const TICK: Duration = Duration::from_secs(20);

pub struct World {
    pub random: Rng,
    pub conditions: Conditions,
    pub scenario: Scenario,
    pub clouds: Clouds,
    pub cluster: Cluster,
    pub replicas: Vec<Replica>,
    /// The replica that the autoscaler calls.
    pub leader: usize,
    /// The autoscaler's connection.
    pub caller: Caller,
    callers: u64,
    pub crashes: u32,
    /// The calling davit has another project's token, and knows of Nodes in the right one.
    pub knows_better: bool,
    pub trace: Trace,
    /// Since when there have been no new faults.
    pub calm_since: Option<Instant>,
    pub purchases: Purchases,
    pub recovery: Recovery,
    pub pauses: Pauses,
    pub outages: Outages,
    pub forgers: Vec<Forger>,
    pub volumes: Volumes,
    /// What the clouds held before davit started.
    pub before: BTreeSet<String>,
    pub replacements: replacement::Memory,
}

pub struct Clouds {
    pub clock: Clock,
    pub hetzner: Simulator<Hetzner>,
    pub cloudstack: Simulator<CloudStack>,
    /// An empty project that refuses every order.
    pub other_project: Simulator<Hetzner>,
    pub pods: Arc<Mutex<Pods>>,
    pub creates: Arc<Mutex<Creates>>,
    /// For its join tokens and its faults. Its Nodes and pods are reached through `api_server`.
    pub kubernetes: Arc<FakeCluster>,
    pub api_server: ApiServer,
}

impl World {
    pub fn new(seed: u64, trace: Trace) -> Self {
        let mut random = Rng::with_seed(seed);
        let conditions = Conditions::new(seed, &mut random);
        let mut scenario = Scenario::new(conditions.fleet_scale, &mut random);
        for group in scenario.groups.iter_mut().filter(|it| it.kind != Kind::Cks) {
            group.replace = (conditions.replaces).then(|| replacement::Plan::new(&mut random));
        }
        let clouds = Clouds::new(&scenario, &conditions, &mut random);
        trace.note(format_args!("{conditions:?} {scenario:?}"));
        let mut world = Self {
            before: clouds.inventory(),
            cluster: Cluster::new(&clouds, &scenario, &conditions),
            random,
            conditions,
            scenario,
            clouds,
            replicas: Vec::new(),
            leader: 0,
            caller: Caller(1),
            callers: 1,
            crashes: 0,
            knows_better: false,
            trace,
            calm_since: None,
            purchases: Purchases::default(),
            recovery: Recovery::default(),
            pauses: Pauses::default(),
            outages: Outages::default(),
            forgers: Vec::new(),
            volumes: Volumes::default(),
            replacements: replacement::Memory::default(),
        };
        for number in 0..world.random.usize(1..=2) {
            let replica = world.start_replica(number);
            world.replicas.push(replica);
        }
        world
    }

    fn start_replica(&mut self, number: usize) -> Replica {
        let seed = self.random.u64(..);
        Replica::start(
            number,
            self.scenario.config(),
            &self.clouds,
            &self.trace,
            seed,
        )
    }

    pub fn crash(&mut self, number: usize) {
        self.trace
            .note(format_args!("davit {number} is killed and starts again"));
        self.crashes += 1;
        if number == self.leader {
            self.interrupt();
        }
        self.replicas[number] = self.start_replica(number);
    }

    pub fn interrupt(&mut self) {
        self.recovery.interrupt();
        self.knows_better = false;
    }

    pub fn leader(&self) -> &Replica {
        &self.replicas[self.leader]
    }

    /// Picks a Node that is not CKS's, and returns it after the id of its machine.
    pub fn choose_node(&mut self) -> Option<(String, Node)> {
        let (machine, node) = self.random.choice(&self.cluster.nodes)?;
        let is_cks = self.scenario.group_with(node.group).kind == Kind::Cks;
        (!is_cks).then(|| (machine.clone(), node.clone()))
    }

    pub fn freeze(&mut self, number: usize, length: Duration) {
        let replica = &self.replicas[number];
        if replica.thaws_at().is_none() {
            self.trace
                .note(format_args!("davit {number} freezes for {length:?}"));
            *replica.frozen_until.lock() = Instant::now() + length;
        }
    }

    /// An autoscaler that has reconnected leads once its old connection has closed.
    pub fn caller_leads(&self) -> bool {
        let davit = &self.replicas[self.leader].service;
        davit.0.is_leader(self.caller)
    }

    pub fn new_caller(&mut self) -> Caller {
        self.callers += 1;
        Caller(self.callers)
    }

    pub fn reload(&mut self) {
        self.trace
            .note(format_args!("reload: {:?}", self.scenario.groups));
        for replica in &self.replicas {
            replica.service.0.reload(self.scenario.config()).unwrap();
        }
    }

    /// Lets time pass, lets the cluster follow the clouds, and checks what came of it.
    pub async fn pass(&mut self, time: Duration) -> Verdict {
        let end = Instant::now() + time;
        while Instant::now() < end {
            // Nodes return from a partition a few seconds apart, and davit has to see them so.
            let until = self.cluster.next_return().map_or(end, |next| next.min(end));
            self.tick(TICK.min(until - Instant::now())).await?;
        }
        Ok(())
    }

    async fn tick(&mut self, time: Duration) -> Verdict {
        sleep(time).await;
        self.trace.count_tick();
        if self.calm_since.is_none() {
            let refill = f64::from(self.conditions.budget) * time.as_secs_f64() / 3600.0;
            let calls = refill * self.conditions.neighbour + self.random.f64();
            (self.clouds.hetzner).spend_budget(RateBudget::General, calls as u32);
        }

        outages::advance(self);
        let machines = self.clouds.machines();
        let calm = self.calm_since.is_some();
        let lost = self.cluster.follow(
            &machines,
            &self.scenario,
            &self.outages,
            calm,
            &mut self.random,
            &self.trace,
        );
        if self.conditions.replaces {
            self.cluster.schedule_pods(&self.scenario);
        }
        if self.scenario.has(Kind::Cks) {
            let nodes = self.clouds.api_server.nodes_for_cks();
            self.clouds.cloudstack.set_kubernetes_nodes(&nodes);
        }

        situations::after_step(self);
        replacement::after_step(self, &machines)?;
        purchases::after_step(self, &machines)?;
        checks::after_step(self, &machines, &lost)?;

        // This comes last, so that the checks see davit's steps before a Node overwrites them.
        volumes::after_step(self)?;
        forgery::advance(self);
        Ok(())
    }
}

impl Clouds {
    pub fn empty(boot_time: Duration) -> Self {
        let clock = Clock::simulated();
        let kubernetes = Arc::<FakeCluster>::default();
        let clouds = Self {
            clock,
            hetzner: Simulator::new(Hetzner::new(clock)),
            cloudstack: Simulator::new(CloudStack::new(clock)),
            other_project: Simulator::new(Hetzner::new(clock)),
            pods: Arc::default(),
            creates: Arc::default(),
            api_server: ApiServer(Arc::clone(&kubernetes)),
            kubernetes,
        };
        clouds.hetzner.set_boot_time(boot_time);
        clouds
            .cloudstack
            .configure(|settings| settings.boot_time = boot_time);
        clouds
    }

    /// Each cloud starts with machines that look nearly like ours.
    fn new(scenario: &Scenario, conditions: &Conditions, random: &mut Rng) -> Self {
        let clouds = Self::empty(conditions.boot_time);
        let Self {
            hetzner,
            cloudstack,
            other_project,
            kubernetes,
            api_server,
            ..
        } = &clouds;

        other_project.set_token(OTHER_PROJECTS_TOKEN);
        other_project.set_quota(Quota::Servers, Some(0));
        if !conditions.has_witness {
            kubernetes.world().forbidden.insert("node");
        }
        hetzner.set_rate_limit(RateBudget::General, conditions.budget);
        if scenario.has(Kind::Hetzner) {
            let of_other = [("davit/cluster", "other"), ("davit/node-group", "a")];
            let of_in_tree = [("hcloud/node-group", "a")];
            for (name, labels) in [
                ("a-0123456789ab", &of_other[..]),
                ("a-plain", &of_in_tree[..]),
            ] {
                hetzner.add_server(NewServer {
                    labels,
                    ..NewServer::named(name)
                });
            }
            for name in PRIMARY_IPS {
                hetzner.add_primary_ip(name, "fsn1", &[]);
            }
            hetzner.set_name_checked_last(random.bool());
        }
        if scenario.has(Kind::CloudStack) || scenario.has(Kind::Cks) {
            for (name, cluster, marked_as) in [
                ("a-other", "other", "a-other"),
                ("a-copy", CLUSTER, "a-original"),
            ] {
                let vm = NewVm::new(name)
                    .detail("davit/cluster", cluster)
                    .detail("davit/node-group", "a");
                cloudstack.add_vm(vm.detail("davit/name", marked_as));
            }
            cloudstack.configure(|settings| {
                settings.release =
                    [Release::V4_17, Release::V4_20, Release::V4_22][random.usize(..3)];
                settings.may_expunge = random.bool();
                settings.may_view_destroyed = random.bool();
                settings.quota_in_job = random.bool();
                // Small pages make listings shift.
                settings.page_limit = [3, 500][random.usize(..2)];
            });
        }
        if scenario.has(Kind::Cks) {
            cloudstack.add_cluster(NewCluster::new(CKS_CLUSTER, 1));
            let machines = cloudstack.machines();
            let control = machines.iter().find(|it| it.name.contains("-control-"));
            api_server.add_control_node(&control.unwrap().name);
            if !conditions.has_witness && !conditions.replaces {
                kubernetes.world().forbidden.insert("nodes");
            }
        }
        clouds
    }

    pub fn machines(&self) -> Vec<SimMachine> {
        let mut machines = self.hetzner.machines();
        machines.extend(self.cloudstack.machines());
        machines
    }

    /// All but a CKS cluster's own parts, whose last worker need not be the first one.
    pub fn inventory(&self) -> BTreeSet<String> {
        let mut lines = self.cloudstack.inventory();
        lines.retain(|line| !line.contains(CKS_CLUSTER));
        lines.extend(
            self.hetzner
                .inventory()
                .iter()
                .map(|(key, value)| format!("{key} {value}")),
        );
        lines
    }
}
