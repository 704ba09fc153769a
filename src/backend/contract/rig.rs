//! A simulated cloud, and backends for it that are built from config text.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::backend::{Backend, Context, Order, Result, Unfenced};
use crate::clock::Clock;
use crate::config::Config;
use crate::model::{Machine, MemberId, Offer, Rendered};
use crate::settings::{ConfigEnvironment, ConfigErrors, Inputs};
use crate::sim::{Api, Simulator};

/// No real cluster has this name, since the contract is also run in real clouds.
pub const CLUSTER: &str = "davit-test";
pub const GROUP: &str = "pool";
/// Every group's user data, which no error may show.
pub const USER_DATA: &str = "planted-join-secret";
/// Long enough for any machine to boot and any job to end.
pub const A_WHILE: Duration = Duration::from_secs(120);
/// How long the reconciler lets `finish` run.
const FINISH_LIMIT: Duration = Duration::from_secs(300);

/// What the contract has to know about one cloud. Changes to the cloud are made behind the API,
/// as an operator would in its console.
pub trait Fixture {
    type Cloud: Api;

    /// A loopback account as a YAML map in flow style, such as `{hetzner: {tokenFile: token}}`.
    const ACCOUNT: &str;
    /// The simulator's name for the call that makes a machine.
    const CREATE: &str;
    /// The simulator's name for the call that deletes one.
    const DELETE: &str;

    /// The keys that a working group needs beside its name, size, type, location and user data,
    /// as entries of a flow map, such as `image: debian-13, hetzner: {networks: [nodes]}`.
    fn group_keys() -> String;

    /// A machine type and a location.
    fn pair() -> [&'static str; 2];

    fn clock() -> Clock {
        Clock::simulated()
    }

    fn cloud(clock: Clock) -> Self::Cloud;

    fn connect(config: &Config, context: Context) -> Arc<dyn Backend> {
        config.clouds["main"].account.connect(context)
    }

    /// The names and contents of the files that `ACCOUNT` refers to.
    fn files() -> Vec<(&'static str, String)>;

    /// Adds a machine that has run for a day, and returns its id. `owner` is the cluster and the
    /// group in its ownership labels.
    fn add(cloud: &Self::Cloud, name: &str, owner: Option<(&str, &str)>) -> String;

    fn remove(cloud: &Self::Cloud, id: &str);

    fn stop(cloud: &Self::Cloud, id: &str);

    fn protect(cloud: &Self::Cloud, id: &str);

    /// Removes davit's ownership labels from the machine.
    fn disown(cloud: &Self::Cloud, id: &str);

    /// All that the account holds, in any form that shows a change.
    fn inventory(cloud: &Self::Cloud) -> String;
}

/// What only a simulated cloud can be made to do.
pub trait SimulatedFixture: Fixture {
    /// How many machines the backend reads on one page.
    const PAGE_SIZE: usize;

    /// The credentials in the files, and any password that the cloud hands out.
    fn secrets() -> Vec<String>;

    /// Removes the machine just before a listing's second page is read.
    fn remove_between_pages(cloud: &Self::Cloud, id: &str);

    /// Leaves no stock of the pair.
    fn sell_out(cloud: &Self::Cloud);

    /// Sets the account's limit on machines to zero.
    fn exhaust_quota(cloud: &Self::Cloud);

    fn revoke_credentials(cloud: &Self::Cloud);
}

pub struct Rig<F: Fixture> {
    pub cloud: Simulator<F::Cloud>,
    pub clock: Clock,
}

/// A backend from its start until it is dropped, with its config. It dereferences to the backend.
pub struct Started {
    backend: Arc<dyn Backend>,
    pub config: Config,
    /// By member id. Empty until `refresh`.
    pub offers: BTreeMap<MemberId, Offer>,
}

impl<F: Fixture> Default for Rig<F> {
    fn default() -> Self {
        let clock = F::clock();
        let cloud = Simulator::new(F::cloud(clock));
        cloud.set_latency(Duration::from_millis(100));
        Self { cloud, clock }
    }
}

impl<F: Fixture> Rig<F> {
    /// A config whose groups, each given as the entries of a flow map, default to working ones.
    pub fn config_text(groups: &[&str]) -> String {
        let account = F::ACCOUNT;
        let keys = F::group_keys();
        let [machine_type, location] = F::pair();
        let groups: String = groups
            .iter()
            .map(|group| format!("- {{{group}}}\n"))
            .collect();
        format!(
            "version: 1\ncluster: {CLUSTER}\nclouds: {{main: {account}}}\n\
             defaults: {{maxSize: 10, machineType: {machine_type:?}, location: {location:?}, \
             userData: {USER_DATA}, {keys}}}\nnodeGroups:\n{groups}"
        )
    }

    pub fn parse(text: &str) -> std::result::Result<Config, ConfigErrors> {
        let directory = tempfile::tempdir().unwrap();
        for (name, contents) in F::files() {
            std::fs::write(directory.path().join(name), contents).unwrap();
        }

        let surroundings = ConfigEnvironment {
            directory: directory.path().to_owned(),
            variables: BTreeMap::new(),
        };
        Config::parse(text, &surroundings, &Inputs::default())
    }

    /// A new backend, which has made no call.
    pub fn connect_to(&self, config_text: &str) -> Started {
        let config = Self::parse(config_text).unwrap_or_else(|faults| panic!("{faults}"));
        let context = Context {
            cluster: config.cluster.clone(),
            transport: Arc::new(self.cloud.clone()),
            clock: self.clock,
        };
        let backend = F::connect(&config, context);

        Started {
            backend,
            config,
            offers: BTreeMap::new(),
        }
    }

    pub fn connect_with(&self, groups: &[&str]) -> Started {
        self.connect_to(&Self::config_text(groups))
    }

    pub fn connect(&self) -> Started {
        self.connect_with(&[&format!("name: {GROUP}")])
    }

    /// A new backend that has resolved and listed, with the call counts back at zero.
    pub async fn start_with(&self, groups: &[&str]) -> Started {
        let mut started = self.connect_with(groups);
        started.refresh().await;
        started.list().await.unwrap();
        self.cloud.reset_calls();
        started
    }

    pub async fn start(&self) -> Started {
        self.start_with(&[&format!("name: {GROUP}")]).await
    }

    /// Adds a running machine of ours.
    pub fn add(&self, name: &str) -> String {
        F::add(&self.cloud, name, Some((CLUSTER, GROUP)))
    }

    pub fn inventory(&self) -> String {
        F::inventory(&self.cloud)
    }

    /// The names of the machines in the cloud, and whether each runs.
    pub fn machines(&self) -> Vec<(String, bool)> {
        let machines = self.cloud.machines().into_iter();
        machines
            .map(|machine| (machine.name, machine.running))
            .collect()
    }
}

impl Started {
    pub async fn refresh(&mut self) {
        self.offers = self.resolve(None).await.unwrap().members;
    }

    /// An order of the first member of the first group.
    pub fn order(&self, name: &str) -> Order {
        self.order_of(&self.config.groups[0].pairs[0].member, name)
    }

    pub fn order_of(&self, member: &str, name: &str) -> Order {
        let mut groups = self.config.groups.iter();
        let group = groups.find(|group| group.pairs.iter().any(|pair| *pair.member == *member));
        let group = group.expect("the member is configured");

        Order {
            name: name.into(),
            group: Arc::clone(group),
            member: member.into(),
            replaces: None,
            user_data: Rendered {
                bytes: group.user_data.sample(group),
                fingerprint: "0123456789abcdef".into(),
            },
        }
    }

    /// Creates and finishes a machine. What the cloud refuses late is deleted, as the core does.
    pub async fn launch(&self, order: &Order) -> Result<Machine> {
        let machine = self.create(order).await?;
        let finished = self.finish_in_time(&machine).await;
        if finished
            .as_ref()
            .is_err_and(|error| !error.class.is_transient())
        {
            persist(|| self.delete(&machine, &Unfenced)).await.unwrap();
        }
        finished
    }

    pub async fn finish_in_time(&self, machine: &Machine) -> Result<Machine> {
        let finished = timeout(FINISH_LIMIT, self.finish(machine)).await;
        finished.expect("`finish` comes to an end")
    }

    /// The machines of a listing, by name.
    pub async fn listed(&self) -> BTreeMap<String, Machine> {
        let machines = self.list().await.unwrap().machines;
        let count = machines.len();
        let by_name: BTreeMap<_, _> = machines
            .into_iter()
            .map(|machine| (machine.name.to_string(), machine))
            .collect();

        assert_eq!(by_name.len(), count, "a machine is listed twice");
        by_name
    }
}

impl Deref for Started {
    type Target = dyn Backend;

    fn deref(&self) -> &Self::Target {
        &*self.backend
    }
}

/// Repeats a call while it fails with a transient error, as the reconciler does.
pub async fn persist<T, C: Future<Output = Result<T>>>(call: impl Fn() -> C) -> Result<T> {
    for _ in 0..40 {
        match call().await {
            Err(error) if error.class.is_transient() => sleep(Duration::from_secs(5)).await,
            result => return result,
        }
    }
    call().await
}
