//! Keeps the fleet's view of one kind of object current, for as long as a feature needs it.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::api::{ApiError, Result};
use super::job::{Context, JOB_INTERVAL, Job};
use super::permission::Permission;
use crate::config::Config;
use crate::fleet::{Change, Freshness, Kind, Record};

/// How long a new process treats every group as paused while it cannot read the controls.
const CONTROLS_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Watch {
    kind: Kind,
    /// Whether the fleet's view may hold records of this kind.
    has_run: bool,
    first_failure: Option<Instant>,
}

#[async_trait]
impl Job for Watch {
    /// Without the permission to watch, each run is a listing that ends with an error.
    async fn run(&mut self, context: &Context) -> Result<()> {
        let Context { engine, link, .. } = context;

        if !self.is_needed(context) {
            if self.has_run {
                self.has_run = false;
                Self::reset(self.kind, context);
            }
            return Ok(());
        }

        self.has_run = true;
        let (permission, error) = tokio::select! {
            biased;
            ended = self.follow(context) => ended,
            () = self.until_not_needed(context) => {
                Self::reset(self.kind, context);
                return Ok(());
            }
        };

        // Running outside a cluster is supported, so it causes a warning only for an opt-in feature.
        if link.api.is_configured() || self.is_needed_by_opt_in_feature(context) {
            link.log_outcome(permission, Some(&error));
        }
        if self.keeps_waiting_for_controls(&error, context) {
            return Ok(());
        }

        let freshness = Freshness::Failed {
            problem: permission.explain(&error).message,
            is_denied: !error.is_unreachable(),
        };
        engine.update_cluster(|cluster, _| cluster.set_freshness(self.kind, freshness));

        // The controls are retried with no backoff. After an outage, davit has to know them before
        // the autoscaler is back.
        if self.is_for_controls() && error.is_unreachable() {
            return Ok(());
        }
        Err(error)
    }

    fn starts_at_once(&self) -> bool {
        self.is_for_controls()
    }
}

impl Watch {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            has_run: false,
            first_failure: None,
        }
    }

    /// Forgets the objects of a kind. If they can be listed, whatever depends on them then waits for
    /// the next listing.
    pub fn reset(kind: Kind, context: &Context) {
        let is_turned_off = kind == Kind::ConfigMaps && !context.features().controls;
        let freshness = if context.link.api.is_configured() && !is_turned_off {
            Freshness::Awaited
        } else {
            Freshness::Unwatched
        };

        context.engine.update_cluster(|cluster, _| {
            cluster.forget(kind);
            cluster.set_freshness(kind, freshness);
        });
    }

    fn is_for_controls(&self) -> bool {
        self.kind == Kind::ConfigMaps
    }

    /// The chart grants its RBAC permissions by the same rules, which `tests::chart` verifies.
    fn is_needed(&self, context: &Context) -> bool {
        let config = context.engine.config();

        // A standby watches the controls too, because it has to know of a pause at its first call.
        if self.is_for_controls() {
            return config.kubernetes.controls;
        }

        context.is_active()
            && (self.is_needed_by_default_feature(&config)
                || self.is_needed_by_opt_in_feature(context))
    }

    fn is_needed_by_default_feature(&self, config: &Config) -> bool {
        let kind = self.kind;
        let features = config.kubernetes;
        let follows_nodes = features.learn_capacity
            || features.delete_nodes
            || features.controls
            || config.manages_firewalls();

        (kind == Kind::Nodes && follows_nodes)
            || (Kind::FOR_LOCAL_VOLUMES.contains(&kind) && config.protects_local_volumes())
            || (Kind::FOR_PURCHASES.contains(&kind) && config.has_choice_of_members())
            || (Kind::FOR_PENDING_PODS.contains(&kind) && features.count_pods)
    }

    fn is_needed_by_opt_in_feature(&self, context: &Context) -> bool {
        let engine = &context.engine;
        let config = engine.config();

        if context.replaces_machines() && Kind::FOR_REPLACEMENT.contains(&self.kind) {
            return true;
        }
        if self.kind != Kind::Nodes {
            return false;
        }

        // After replacement is turned off, the Nodes are still watched until its taints are gone.
        config.kubernetes.label_drift
            || config.has_role_labels()
            || engine.inspect(|fleet| fleet.cluster.has_replacement_states())
    }

    async fn until_not_needed(&self, context: &Context) {
        while self.is_needed(context) {
            sleep(JOB_INTERVAL).await;
        }
    }

    /// Lists and watches until a call fails. Returns the permission that the call needed, and its error.
    async fn follow(&self, context: &Context) -> (Permission, ApiError) {
        let Context { engine, link, .. } = context;
        let mut permission = Permission::list(self.kind);

        let mut on_change = |change: Change| {
            if matches!(change, Change::ListingEnds | Change::Following) {
                link.log_outcome(permission, None);
                permission = Permission::watch(self.kind);
            }

            self.wake_other_jobs(&change, context);
            engine.update_cluster(|cluster, now| cluster.apply(self.kind, change, now));
        };

        let error = link.api.watch(self.kind, &mut on_change).await;
        (permission, error)
    }

    fn wake_other_jobs(&self, change: &Change, context: &Context) {
        if let Change::Put(_, Record::Node(node)) = change
            && node.state.tainted_for_deletion.is_some()
            && !node.state.replacement.is_excluded
        {
            context.drain_begins.notify_one();
        }
        if matches!(self.kind, Kind::Nodes | Kind::PodDisruptionBudgets) {
            context.node_or_budget_changed.notify_one();
        }
        if self.kind == Kind::Nodes {
            context.node_changed.notify_one();
        }
    }

    /// Until the controls have been read, every group counts as paused. One failed call must not end
    /// that, since it could lift a real pause. A lasting outage must, or it would stop all scaling.
    fn keeps_waiting_for_controls(&mut self, error: &ApiError, context: &Context) -> bool {
        let Context { engine, link, .. } = context;
        let first_failure = *self.first_failure.get_or_insert_with(Instant::now);

        self.is_for_controls()
            && error.is_unreachable()
            && first_failure.elapsed() < CONTROLS_TIMEOUT
            && link.api.is_configured()
            && engine.inspect(|fleet| fleet.cluster.awaits_controls())
    }
}
