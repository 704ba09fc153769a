//! Keeps the fleet's view of one kind of object fresh, for as long as a feature needs it.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::api::{Failure, Result};
use super::link::Right;
use super::{Context, Job, TURN_EVERY};
use crate::fleet::{Change, Freshness, Kind, Record};

/// For how long a new process takes every group as paused while it cannot read the controls.
const PATIENCE_FOR_CONTROLS: Duration = Duration::from_secs(30);

pub struct Watch {
    kind: Kind,
    /// The view may hold records of the kind.
    has_run: bool,
    first_failure: Option<Instant>,
}

impl Watch {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            has_run: false,
            first_failure: None,
        }
    }

    /// Whether a feature that is off by default needs the kind.
    fn is_asked_for(&self, context: &Context) -> bool {
        let config = context.engine.config();
        if context.replaces_machines() && Kind::FOR_REPLACEMENT.contains(&self.kind) {
            return true;
        }

        // When replacement is switched off, the Nodes are watched until its taints are gone.
        let has_markings = || context.engine.inspect(|fleet| fleet.cluster.has_markings());
        self.kind == Kind::Nodes
            && (config.kubernetes.label_drift || config.has_role_labels() || has_markings())
    }

    fn is_wanted(&self, context: &Context) -> bool {
        let config = context.engine.config();
        // A standby has to know of a pause by the time that it is first called.
        if self.kind == Kind::ConfigMaps {
            return config.kubernetes.controls;
        }

        let guards_data =
            Kind::FOR_LOCAL_VOLUMES.contains(&self.kind) && config.protects_local_volumes();
        let follows_nodes = self.kind == Kind::Nodes
            && (config.kubernetes.learn_capacity
                || config.kubernetes.delete_nodes
                || config.kubernetes.controls
                || config.manages_firewalls());
        let guides_purchases =
            Kind::FOR_PURCHASES.contains(&self.kind) && config.has_choice_of_members();

        let counts_pods =
            Kind::FOR_PENDING_PODS.contains(&self.kind) && config.kubernetes.count_pods;

        let is_default = guards_data || follows_nodes || guides_purchases || counts_pods;
        context.is_active() && (is_default || self.is_asked_for(context))
    }

    /// Ends only with a failure, and tells which permission that concerns.
    async fn follow(&self, context: &Context) -> (Right, Failure) {
        let Context { engine, link, .. } = context;
        let mut right = Right::list(self.kind);

        let mut on_change = |change: Change| {
            if matches!(change, Change::ListingEnds | Change::Following) {
                link.note(right, None);
                right = Right::watch(self.kind);
            }
            if let Change::Put(_, Record::Node(node)) = &change
                && node.state.tainted_for_deletion.is_some()
                && !node.state.marking.is_excluded
            {
                context.drain_begins.notify_one();
            }
            if matches!(self.kind, Kind::Nodes | Kind::PodDisruptionBudgets) {
                context.changed.notify_one();
            }
            if self.kind == Kind::Nodes {
                context.node_changed.notify_one();
            }
            engine.update_cluster(|cluster, now| cluster.apply(self.kind, change, now));
        };
        let failure = link.api.watch(self.kind, &mut on_change).await;
        (right, failure)
    }

    /// One failed call must not lift a pause, and a lasting outage must not stop all scaling.
    fn keeps_waiting(&mut self, failure: &Failure, context: &Context) -> bool {
        let first_failure = *self.first_failure.get_or_insert_with(Instant::now);
        self.kind == Kind::ConfigMaps
            && matches!(failure, Failure::Unreachable(_))
            && first_failure.elapsed() < PATIENCE_FOR_CONTROLS
            && context.link.api.is_configured()
            && context
                .engine
                .inspect(|fleet| fleet.cluster.awaits_controls())
    }

    async fn until_unwanted(&self, context: &Context) {
        while self.is_wanted(context) {
            sleep(TURN_EVERY).await;
        }
    }

    /// Has what depends on the kind wait for the first listing, if there is a cluster to list.
    pub fn reset(kind: Kind, context: &Context) {
        let is_off = kind == Kind::ConfigMaps && !context.features().controls;
        let freshness = if context.link.api.is_configured() && !is_off {
            Freshness::Awaited
        } else {
            Freshness::Unwatched
        };
        context.engine.update_cluster(|cluster, _| {
            cluster.forget(kind);
            cluster.set_freshness(kind, freshness);
        });
    }
}

#[async_trait]
impl Job for Watch {
    /// Without the permission to watch, each turn is a listing that ends in an error.
    async fn turn(&mut self, context: &Context) -> Result<()> {
        if !self.is_wanted(context) {
            if std::mem::take(&mut self.has_run) {
                Self::reset(self.kind, context);
            }
            return Ok(());
        }

        self.has_run = true;
        let (right, failure) = tokio::select! {
            biased;
            ended = self.follow(context) => ended,
            () = self.until_unwanted(context) => {
                Self::reset(self.kind, context);
                return Ok(());
            }
        };

        // Running outside a cluster is supported, so by default that is no cause for a warning.
        if context.link.api.is_configured() || self.is_asked_for(context) {
            context.link.note(right, Some(&failure));
        }
        if self.keeps_waiting(&failure, context) {
            return Ok(());
        }

        let freshness = Freshness::Failed {
            problem: right.explain(&failure).message,
            is_denied: !matches!(failure, Failure::Unreachable(_)),
        };
        let engine = &context.engine;
        engine.update_cluster(|cluster, _| cluster.set_freshness(self.kind, freshness));
        // After an outage, the controls have to be known before the autoscaler is back.
        if self.kind == Kind::ConfigMaps && matches!(failure, Failure::Unreachable(_)) {
            return Ok(());
        }
        Err(failure)
    }

    fn starts_at_once(&self) -> bool {
        self.kind == Kind::ConfigMaps
    }
}
