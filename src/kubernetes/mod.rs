//! All that davit does through the Kubernetes API, none of which its main job depends on.
//!
//! Each [`Job`] runs in a loop of its own, so that a missing right holds up only the job that needs
//! it. A job reads the config and the fleet afresh on each turn, and makes no call unless its
//! feature is on and there is work.

mod api;
mod autoscaler;
mod certificates;
mod client;
mod credentials;
mod discovery;
mod events;
#[cfg(any(test, feature = "sim"))]
#[cfg_attr(not(test), allow(dead_code, reason = "the demo needs only a part"))]
pub mod fake;
mod firewalls;
mod kubeconfig;
mod link;
mod nodes;
mod operator;
mod ownership;
mod priorities;
mod profile;
mod records;
mod removals;
mod replacement;
mod roles;
mod stream;
mod taints;
#[cfg(test)]
mod tests;
mod tokens;
mod trial;
mod vacancies;
mod version;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ring::hmac;
use strum::VariantArray;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::config::file::KubernetesFile;
use crate::engine::{Engine, Wiring};
use crate::fleet::{Kind, Node};
use crate::model::CloudError;
use crate::scheduling::DrainRules;
use api::{Api, Result};
pub use autoscaler::StatusMap;
pub use certificates::CertificateRequest;
pub use client::is_configured;
pub use credentials::Credentials;
pub use kubeconfig::Connection;
use link::Link;
pub use operator::{Replica, Request};
pub use priorities::{CONFIG_MAP as PRIORITIES_CONFIG_MAP, Priorities};
pub use profile::{Profile, Worker};
pub use trial::{Cluster, PodTest, TrialNode};
pub use version::cluster_version;
use watch::Watch;

const TURN_EVERY: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How long the start waits for the cluster's version.
const VERSION_WAIT: Duration = Duration::from_secs(2);

#[async_trait]
trait Job: Send {
    /// Work that fails is kept for the next turn.
    async fn turn(&mut self, context: &Context) -> Result<()>;

    fn starts_at_once(&self) -> bool {
        false
    }
}

struct Context {
    engine: Arc<Engine>,
    link: Arc<Link>,
    /// The watch has shown a Node with the autoscaler's deletion taint.
    drain_begins: Notify,
    /// It has shown any change of a Node or a disruption budget.
    changed: Notify,
    /// It has shown any change of a Node. Each of these three wakes one job.
    node_changed: Notify,
}

impl Context {
    fn features(&self) -> KubernetesFile {
        self.engine.config().kubernetes
    }

    /// It is on by default, and running outside a cluster is no cause for a warning.
    fn deletes_nodes(&self) -> bool {
        self.features().delete_nodes && self.link.api.is_configured()
    }

    /// The same goes for the consolidation that a group with requirements has by default. Other
    /// groups need no plan until an operator asks for something.
    fn replaces_machines(&self) -> bool {
        let config = self.engine.config();
        let has_requests = || self.engine.inspect(|fleet| fleet.cluster.has_requests());
        config.has_replace_section()
            || config.replaces_machines() && self.link.api.is_configured()
            || config.kubernetes.controls && has_requests()
    }

    /// Asked before each write, since another replica may take over in the middle of a turn.
    fn is_active(&self) -> bool {
        self.engine.is_active()
    }

    /// Takes the reply to a patch, so that the next turn need not wait for the watch.
    fn note_node(&self, node: Node) {
        self.engine
            .update_cluster(|cluster, now| cluster.update_node(node, now));
    }
}

/// Looks after the cluster's side of each machine.
pub struct Controllers {
    link: Arc<Link>,
    jobs: Vec<Box<dyn Job>>,
    rules: DrainRules,
}

impl Controllers {
    /// For the cluster that davit runs in, or that of `KUBECONFIG`. It makes no call.
    pub fn attach(cluster: &str, rules: DrainRules, wiring: &mut Wiring) -> anyhow::Result<Self> {
        let key = tokens::random_key()?;
        let client = Arc::new(client::Client::default());
        Ok(Self::attach_to(client, key, cluster, rules, wiring))
    }

    /// Becomes the wiring's issuer and witness, and observes it. Join tokens are as secret as `key`.
    fn attach_to(
        api: Arc<dyn Api>,
        key: hmac::Key,
        cluster: &str,
        rules: DrainRules,
        wiring: &mut Wiring,
    ) -> Self {
        wiring.witness = Some(Arc::new(taints::Taints::new(Arc::clone(&api))));
        let (link, clock) = (Arc::new(Link::new(api)), wiring.clock);
        let tokens = Arc::new(tokens::Tokens::new(Arc::clone(&link), clock, key, cluster));
        let removals = Arc::new(removals::Removals::new(clock));
        let vacancies = Arc::new(vacancies::Vacancies::default());
        let events = Arc::new(events::Events::new(clock));
        wiring.issuer = Some(tokens.clone());
        wiring.observers.push(tokens.clone());
        wiring.observers.push(removals.clone());
        wiring.observers.push(vacancies.clone());
        wiring.observers.push(events.clone());
        let mut jobs: Vec<Box<dyn Job>> = vec![
            Box::new(tokens),
            Box::new(removals),
            Box::new(vacancies),
            Box::new(events),
        ];
        for kind in Kind::VARIANTS {
            jobs.push(Box::new(Watch::new(*kind)));
        }
        jobs.push(Box::new(replacement::Replacement));
        jobs.push(Box::new(nodes::Review::default()));
        jobs.push(Box::new(roles::Roles));
        jobs.push(Box::new(firewalls::Firewalls::default()));
        Self { link, jobs, rules }
    }

    pub fn keep_priorities(&mut self, priorities: Priorities, wiring: &mut Wiring) {
        let priorities = Arc::new(priorities);
        wiring.observers.push(priorities.clone());
        self.jobs.push(Box::new(priorities));
    }

    /// `report` is given the text of the autoscaler's status, or why there is none.
    pub fn read_status(
        &mut self,
        map: StatusMap,
        report: impl Fn(Result<String, String>) + Send + Sync + 'static,
    ) {
        self.jobs
            .push(Box::new(autoscaler::StatusReader { map, report }));
    }

    /// Ends, with an error, only if the machines of the cluster's Nodes have another `cluster`.
    pub fn guard_ownership(
        &self,
        engine: &Arc<Engine>,
    ) -> impl Future<Output = anyhow::Result<()>> + use<> {
        ownership::guard(Arc::clone(&self.link.api), Arc::clone(engine))
    }

    /// Learns the version that the engine's first look-up needs, and returns the work that goes on
    /// until it is dropped.
    pub async fn start(self, engine: &Arc<Engine>) -> impl Future<Output = ()> + Send + use<> {
        let Self {
            link,
            mut jobs,
            rules,
        } = self;
        engine.update_cluster(|cluster, _| {
            cluster.rules = rules;
            cluster.is_configured = link.api.is_configured();
        });
        let context = Context {
            engine: Arc::clone(engine),
            link,
            drain_begins: Notify::new(),
            changed: Notify::new(),
            node_changed: Notify::new(),
        };
        for kind in Kind::VARIANTS {
            Watch::reset(*kind, &context);
        }

        let mut version = version::Version::default();
        // A failure has been logged, and the loop tries again.
        let _ = timeout(VERSION_WAIT, version.turn(&context)).await;
        jobs.push(Box::new(version));
        async move {
            let loops = jobs.into_iter().map(|job| repeat(job, &context));
            FuturesUnordered::from_iter(loops).collect::<()>().await;
        }
    }
}

/// For the commands that run once.
pub async fn list_nodes() -> Result<Vec<Node>, CloudError> {
    let listing = link::bounded(client::Client::default().nodes()).await;
    listing.map_err(|failure| link::Right::LIST_NODES.explain(&failure))
}

async fn repeat(mut job: Box<dyn Job>, context: &Context) {
    let mut pause = match job.starts_at_once() {
        true => Duration::ZERO,
        false => TURN_EVERY,
    };
    loop {
        sleep(pause).await;

        let began = Instant::now();
        let result = job.turn(context).await;
        // A watch ends only in a failure, however long it has worked.
        let has_worked = result.is_ok() || began.elapsed() > LONGEST_PAUSE;
        pause = if has_worked {
            TURN_EVERY
        } else {
            (pause * 2).clamp(TURN_EVERY, LONGEST_PAUSE)
        };
    }
}
