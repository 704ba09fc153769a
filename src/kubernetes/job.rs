//! The loop in which each controller runs, and what the controllers share.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::api::Result;
use super::link::Link;
use crate::config::file::KubernetesFile;
use crate::engine::Engine;
use crate::fleet::Node;

/// The pause between two runs of a job that succeeds.
pub const JOB_INTERVAL: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// One controller. It reads the config and the fleet afresh in each run, and calls the API server
/// only if its feature is on and there is work to do.
#[async_trait]
pub trait Job: Send {
    /// A job keeps any work that fails for its next run, which an error delays by a backoff.
    async fn run(&mut self, context: &Context) -> Result<()>;

    /// Whether the first run skips the usual pause.
    fn starts_at_once(&self) -> bool {
        false
    }
}

pub struct Context {
    pub engine: Arc<Engine>,
    pub link: Arc<Link>,

    // The watches signal these. Each of them wakes exactly one job.
    /// A Node has the autoscaler's deletion taint.
    pub drain_begins: Notify,
    pub node_or_budget_changed: Notify,
    pub node_changed: Notify,
}

impl Context {
    pub fn new(engine: Arc<Engine>, link: Arc<Link>) -> Self {
        Self {
            engine,
            link,
            drain_begins: Notify::new(),
            node_or_budget_changed: Notify::new(),
            node_changed: Notify::new(),
        }
    }

    pub fn features(&self) -> KubernetesFile {
        self.engine.config().kubernetes
    }

    /// `deleteNodes` is on by default. It therefore counts only if there is a cluster, so that
    /// running without one causes no warnings.
    pub fn deletes_nodes(&self) -> bool {
        self.features().delete_nodes && self.link.api.is_configured()
    }

    /// Whether davit has to plan replacements.
    pub fn replaces_machines(&self) -> bool {
        let config = self.engine.config();
        if config.has_replace_section() {
            return true;
        }

        // A group with requirements consolidates by default, which likewise needs a cluster.
        if config.replaces_machines() && self.link.api.is_configured() {
            return true;
        }

        // Other groups need no plan until an operator asks for a Node to be replaced or removed.
        config.kubernetes.controls && self.engine.inspect(|fleet| fleet.cluster.has_requests())
    }

    /// Jobs check this before each write, because another replica may take over during a run.
    pub fn is_active(&self) -> bool {
        self.engine.inspect(|fleet| fleet.is_active())
    }

    /// Stores the Node that a patch returned, so that the next run need not wait for the watch.
    pub fn store_patched_node(&self, node: Node) {
        self.engine
            .update_cluster(|cluster, now| cluster.update_node(node, now));
    }
}

/// Runs a job for ever, with an exponential backoff while it fails.
pub async fn repeat(mut job: Box<dyn Job>, context: &Context) {
    let mut pause = if job.starts_at_once() {
        Duration::ZERO
    } else {
        JOB_INTERVAL
    };

    loop {
        sleep(pause).await;

        let began = Instant::now();
        let result = job.run(context).await;

        // A watch always ends with an error, so one that lasted long counts as a success.
        let has_worked = result.is_ok() || began.elapsed() > MAX_BACKOFF;
        pause = if has_worked {
            JOB_INTERVAL
        } else {
            (pause * 2).clamp(JOB_INTERVAL, MAX_BACKOFF)
        };
    }
}
