//! One group with requirements, its cloud, its cluster and the programs between them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::autoscaler::Autoscaler;
use super::cluster::Cluster;
use crate::config::Config;
use crate::fleet::Caller;
use crate::settings::{ConfigEnvironment, Inputs};
use crate::sim::{SimMachine, cloudstack, hetzner};
use crate::simulation::checks::{Verdict, ensure};
use crate::simulation::replica::Replica;
use crate::simulation::scenario::{CLUSTER, Kind};
use crate::simulation::trace::Trace;
use crate::simulation::world::Clouds;

const TICK: Duration = Duration::from_secs(10);
/// More loops in a row that order something mean that the orders come to nothing.
const MOST_LOOPS_IN_A_ROW: usize = 40;

#[derive(Clone, Debug)]
pub struct Setup {
    pub kind: Kind,
    pub locations: Vec<&'static str>,
    /// Further keys of the group.
    pub keys: Value,
    pub unneeded_time: Duration,
    pub boot_time: Duration,
}

/// A machine that has run. It is billed for its boot too.
pub struct Purchase {
    pub machine: SimMachine,
    pub from: Instant,
    pub until: Instant,
}

pub struct World {
    pub setup: Setup,
    pub random: Rng,
    pub trace: Trace,
    pub clouds: Clouds,
    pub cluster: Cluster,
    pub davit: Replica,
    pub machines: Vec<SimMachine>,
    /// By the machine's name.
    pub purchases: BTreeMap<String, Purchase>,
    autoscaler: Autoscaler,
}

impl Setup {
    pub fn types(&self) -> &'static [&'static str] {
        match self.kind {
            Kind::Hetzner => &["cx23", "cx33", "cx43", "cx53", "ccx13"],
            _ => &["Small Instance", "Medium Instance", "Large Instance"],
        }
    }

    fn config(&self) -> Config {
        let (cloud, image) = match self.kind {
            Kind::Hetzner => (
                json!({"hetzner": {"endpoint": "http://127.0.0.1:9/v1"}}),
                "ubuntu-24.04",
            ),
            _ => (json!({"cloudstack": {}}), cloudstack::TEMPLATE),
        };
        let mut group = json!({
            "name": "general",
            "requirements": {"include": self.types()},
            "location": self.locations,
            "image": image,
            "userData": "#cloud-config\n",
        });
        if self.kind != Kind::Hetzner {
            group["cloudstack"] = json!({"networks": ["nodes"]});
        }
        let keys = self.keys.as_object().unwrap().clone();
        group.as_object_mut().unwrap().extend(keys);

        let name = cloud.as_object().unwrap().keys().next().unwrap().clone();
        let text = json!({"version": 1, "cluster": CLUSTER, "clouds": {name: cloud}, "nodeGroups": [group]});
        let surroundings = ConfigEnvironment {
            directory: Path::new(env!("CARGO_MANIFEST_DIR")).join("sim/simulation/files"),
            variables: [("HCLOUD_TOKEN".to_owned(), hetzner::TOKEN.to_owned())].into(),
        };
        Config::parse(&text.to_string(), &surroundings, &Inputs::default()).unwrap()
    }
}

impl World {
    pub fn new(setup: Setup, mut random: Rng, trace: Trace) -> Self {
        trace.note(format_args!("{setup:?}"));
        let clouds = Clouds::empty(setup.boot_time);
        let cluster = Cluster::new(Arc::clone(&clouds.kubernetes));

        Self {
            davit: Replica::start(0, setup.config(), &clouds, &trace, random.u64(..)),
            autoscaler: Autoscaler::start(Caller(1), setup.unneeded_time, &cluster),
            machines: Vec::new(),
            purchases: BTreeMap::new(),
            setup,
            random,
            trace,
            clouds,
            cluster,
        }
    }

    pub fn crash_davit(&mut self) {
        self.trace.note(format_args!("davit crashes"));
        let seed = self.random.u64(..);
        self.davit = Replica::start(0, self.setup.config(), &self.clouds, &self.trace, seed);
    }

    pub fn restart_autoscaler(&mut self) {
        self.trace.note(format_args!("another autoscaler leads"));
        let Caller(number) = self.autoscaler.caller;
        self.davit.service.0.hang_up(Caller(number));
        self.autoscaler =
            Autoscaler::start(Caller(number + 1), self.setup.unneeded_time, &self.cluster);
    }

    pub async fn tick(&mut self) -> Verdict {
        self.trace.count_tick();
        self.machines = self.clouds.machines();
        self.note_purchases();

        let provider = match self.setup.kind {
            Kind::Hetzner => "hcloud",
            _ => "external-cloudstack",
        };
        let lost = self
            .cluster
            .follow(&self.machines, provider, self.clouds.clock.now());
        ensure!(lost.is_empty(), "{lost:?} went with pods on them");
        self.cluster.reconcile(&mut self.random);

        // The watches are a second behind.
        sleep(Duration::from_secs(2)).await;
        let mut loops = 0;
        while self.run_loop().await {
            loops += 1;
            ensure!(
                loops < MOST_LOOPS_IN_A_ROW,
                "the autoscaler orders in every loop"
            );
        }
        sleep(TICK - Duration::from_secs(2)).await;
        Ok(())
    }

    async fn run_loop(&mut self) -> bool {
        let (engine, now) = (&self.davit.service.0, self.clouds.clock.now());
        let result = self
            .autoscaler
            .run_loop(engine, &mut self.cluster, now)
            .await;
        result.unwrap_or(false)
    }

    fn note_purchases(&mut self) {
        let now = Instant::now();
        for machine in self.machines.iter().filter(|machine| machine.running) {
            if let Some(purchase) = self.purchases.get_mut(&machine.name) {
                purchase.until = now;
                continue;
            }
            let purchase = Purchase {
                machine: machine.clone(),
                from: now,
                until: now,
            };
            self.purchases.insert(machine.name.clone(), purchase);
        }
    }

    /// In cents a month with an address, or on CloudStack in CPUs.
    pub fn price_of(machine: &SimMachine) -> u32 {
        match &*machine.machine_type {
            "cx23" => 609,
            "cx33" => 909,
            "cx43" => 1659,
            "cx53" => 3009,
            "ccx13" => 4359,
            _ => machine.cpus,
        }
    }

    pub fn bill(&self) -> u32 {
        self.machines.iter().map(Self::price_of).sum()
    }
}
