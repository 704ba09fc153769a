//! Everything that davit does through the Kubernetes API. Plain scaling depends on none of it.
//!
//! The server runs [`Controllers`], each in a loop of its own, so that a missing RBAC permission
//! stops only the controller that needs it. The commands that a person runs use a [`Connection`].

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
mod job;
mod kubeconfig;
mod link;
mod manifests;
mod node_reader;
mod node_removal;
mod node_sync;
mod operator;
mod orphaned_nodes;
mod ownership;
mod permission;
mod priorities;
mod profile;
mod records;
mod replacement;
mod roles;
mod stream;
#[cfg(test)]
mod tests;
mod tokens;
mod trial;
mod version;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ring::hmac;
use strum::VariantArray;
use tokio::time::timeout;

use crate::engine::{Engine, Wiring};
use crate::fleet::{Kind, Node};
use crate::model::CloudError;
use crate::scheduling::DrainRules;
use api::Api;
pub use autoscaler::StatusMap;
pub use certificates::CertificateRequest;
pub use credentials::Credentials;
use job::{Context, Job};
pub use kubeconfig::Connection;
use link::Link;
pub use operator::{Replica, Request};
use permission::Permission;
pub use priorities::{CONFIG_MAP as PRIORITIES_CONFIG_MAP, Priorities};
pub use profile::{Profile, Worker};
pub use trial::{Cluster, PodTest, TrialNode};
pub use version::cluster_version;
use watch::Watch;

/// How long the start waits for the cluster's version.
const VERSION_WAIT: Duration = Duration::from_secs(2);

/// The controllers that look after the cluster's side of each machine.
pub struct Controllers {
    link: Arc<Link>,
    jobs: Vec<Box<dyn Job>>,
    rules: DrainRules,
}

impl Controllers {
    /// Creates the controllers for the cluster that davit runs in, or the one in `KUBECONFIG`.
    /// They make no call until they are started.
    pub fn attach(cluster: &str, rules: DrainRules, wiring: &mut Wiring) -> anyhow::Result<Self> {
        let token_key = tokens::random_key()?;
        let client = Arc::new(client::Client::default());
        Ok(Self::attach_to(client, token_key, cluster, rules, wiring))
    }

    /// Gives the wiring its Node reader, its token issuer and the observers that the jobs need.
    fn attach_to(
        api: Arc<dyn Api>,
        token_key: hmac::Key,
        cluster: &str,
        rules: DrainRules,
        wiring: &mut Wiring,
    ) -> Self {
        let clock = wiring.clock;
        let node_reader = Arc::new(node_reader::ApiNodeReader::new(Arc::clone(&api)));
        let link = Arc::new(Link::new(api));

        let tokens = tokens::Tokens::new(Arc::clone(&link), clock, token_key, cluster);
        let tokens = Arc::new(tokens);
        let node_removal = Arc::new(node_removal::NodeRemoval::new(clock));
        let orphaned_nodes = Arc::new(orphaned_nodes::OrphanedNodes::default());
        let events = Arc::new(events::Events::new(clock));

        wiring.node_reader = Some(node_reader);
        wiring.issuer = Some(tokens.clone());
        wiring.observers.push(tokens.clone());
        wiring.observers.push(node_removal.clone());
        wiring.observers.push(orphaned_nodes.clone());
        wiring.observers.push(events.clone());

        let mut jobs: Vec<Box<dyn Job>> = vec![
            Box::new(tokens),
            Box::new(node_removal),
            Box::new(orphaned_nodes),
            Box::new(events),
        ];
        for kind in Kind::VARIANTS {
            jobs.push(Box::new(Watch::new(*kind)));
        }
        jobs.push(Box::new(replacement::Replacement));
        jobs.push(Box::new(node_sync::NodeSync::default()));
        jobs.push(Box::new(roles::Roles));
        jobs.push(Box::new(firewalls::Firewalls::default()));

        Self { link, jobs, rules }
    }

    /// Adds the job that writes the ranking to the priority expander's ConfigMap.
    pub fn keep_priorities(&mut self, priorities: Priorities, wiring: &mut Wiring) {
        let priorities = Arc::new(priorities);
        wiring.observers.push(priorities.clone());
        self.jobs.push(Box::new(priorities));
    }

    /// Adds the job that reads the autoscaler's status. `report` receives the text of that status,
    /// or the message to show in its place.
    pub fn read_status(
        &mut self,
        map: StatusMap,
        report: impl Fn(Result<String, String>) + Send + Sync + 'static,
    ) {
        let reader = autoscaler::StatusReader { map, report };
        self.jobs.push(Box::new(reader));
    }

    /// The future ends only with an error, if the Nodes' machines belong to another `cluster`.
    pub fn guard_ownership(
        &self,
        engine: &Arc<Engine>,
    ) -> impl Future<Output = anyhow::Result<()>> + use<> {
        ownership::guard(Arc::clone(&self.link.api), Arc::clone(engine))
    }

    /// Reads the cluster's version, which the engine's first look-up of images needs. Returns a
    /// future that runs all jobs until it is dropped.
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
        let context = Context::new(Arc::clone(engine), link);
        for kind in Kind::VARIANTS {
            Watch::reset(*kind, &context);
        }

        // An error needs no handling here. It has been logged, and the job's loop tries again.
        let mut version = version::Version::default();
        let _ = timeout(VERSION_WAIT, version.run(&context)).await;
        jobs.push(Box::new(version));

        async move {
            let loops = jobs.into_iter().map(|job| job::repeat(job, &context));
            FuturesUnordered::from_iter(loops).collect::<()>().await;
        }
    }
}

/// Lists the Nodes once, with the credentials that the server would use.
pub async fn list_nodes(cluster: Option<&Connection>) -> Result<Vec<Node>, CloudError> {
    let nodes = link::with_timeout(client::Client::of(cluster).nodes()).await;
    nodes.map_err(|error| Permission::LIST_NODES.explain(&error))
}
