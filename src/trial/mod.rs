//! Orders one machine of a group, follows it until its Node runs pods, and removes it again.
//!
//! The machine's ownership labels name a group that is not in the config. A running davit therefore
//! reports it as a leftover and leaves it alone. Only the trial's own backend knows that group.

mod clean_up;
mod compare;
mod follow;
mod report;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::backend::persist::{READ_PAUSES, WRITE_PAUSES, persist};
use crate::backend::{Backend, Order};
use crate::engine::create;
use crate::kubernetes::{Cluster, PodTest, TrialNode};
use crate::model::{Dialect, Effect, Group, Machine, MachineName, MemberId, Offer, Subject, Taint};
pub use report::{Milestone, Stage, TrialReport};

/// The taint that keeps the cluster's pods off the trial's Node.
const TAINT_KEY: &str = "davit/trial";

pub struct Trial<'a> {
    /// The group as it is in the config.
    pub group: &'a Group,
    pub offer: &'a Offer,
    pub dialect: &'a Dialect,
    /// A backend that knows the group only by its trial name.
    pub backend: &'a dyn Backend,
    /// The group under its trial name.
    pub trial_group: Arc<Group>,
    /// The member of `trial_group` to order.
    pub member: MemberId,
    /// Without a cluster, the trial ends once the machine runs.
    pub cluster: Option<&'a Cluster>,
    pub pod_test: Option<PodTest<'a>>,
    pub name: MachineName,
    pub timeout: Duration,
    pub keeps_failed_machine: bool,
    pub on_milestone: &'a dyn Fn(&Milestone),
}

/// How far a trial has come. A signal or the deadline can cancel the future that follows the machine,
/// so everything that the clean-up needs is kept here.
struct Progress {
    start: Instant,
    report: TrialReport,
    /// Whether the order may have reached the cloud, even if no machine is known.
    is_ordered: bool,
    machine: Option<Machine>,
    node: Option<TrialNode>,
}

enum Ending {
    Completed,
    Failed(anyhow::Error),
    Interrupted,
}

impl Trial<'_> {
    /// Runs the trial. A notification on `interrupt` starts the clean-up at once, and one during the
    /// clean-up limits how long that goes on.
    pub async fn run(&self, interrupt: &Notify) -> TrialReport {
        let mut progress = Progress {
            start: Instant::now(),
            report: TrialReport::default(),
            is_ordered: false,
            machine: None,
            node: None,
        };

        let ending = self.order_and_test(interrupt, &mut progress).await;
        progress.report.failure = match &ending {
            Ending::Completed => None,
            Ending::Failed(error) => Some(format!("{error:#}")),
            Ending::Interrupted => Some("interrupted".to_owned()),
        };

        let keeps_machine = self.keeps_failed_machine
            && progress.machine.is_some()
            && !progress.report.has_passed()
            && !matches!(ending, Ending::Interrupted);
        self.clean_up(keeps_machine, interrupt, &mut progress).await;

        progress.report
    }

    async fn order_and_test(&self, interrupt: &Notify, progress: &mut Progress) -> Ending {
        // The order is never cancelled, because its machine could then appear after the clean-up.
        let machine = match self.order(progress).await {
            Ok(machine) => machine,
            Err(error) => return Ending::Failed(error),
        };

        let deadline = progress.start + self.timeout;
        let result = tokio::select! {
            result = timeout_at(deadline, self.test(&machine, progress)) => result,
            () = interrupt.notified() => return Ending::Interrupted,
        };

        match result {
            Ok(Ok(())) => Ending::Completed,
            Ok(Err(error)) => Ending::Failed(error),
            Err(_) => Ending::Failed(self.timeout_error(progress)),
        }
    }

    async fn order(&self, progress: &mut Progress) -> anyhow::Result<Machine> {
        let order = self.prepare_order().await?;
        progress.is_ordered = true;

        let has_tried = Cell::new(false);
        let send = || {
            let is_repeat = has_tried.replace(true);
            let order = async { Ok(order.clone()) };
            create(self.backend, &self.name, order, is_repeat)
        };
        let machine = persist(WRITE_PAUSES, send)
            .await
            .context("the order failed")?;

        progress.machine = Some(machine.clone());
        self.reach(Stage::Accepted, progress);
        Ok(machine)
    }

    /// Creates the join token and the firewall that the machine needs, and renders its user data.
    async fn prepare_order(&self) -> anyhow::Result<Order> {
        let mut credentials = None;
        if let Some(cluster) = self.cluster
            && let Some(distribution) = self.group.user_data.needs_credentials()
        {
            let issuer = cluster.issuer();
            credentials = Some(issuer.issue(&self.name, distribution, self.timeout).await?);
        }
        self.admit_cluster_nodes().await?;

        let mut tainted_group = self.group.clone();
        tainted_group.node.taints.push(Taint {
            key: TAINT_KEY.to_owned(),
            value: String::new(),
            effect: Effect::NoSchedule,
        });
        let user_data = self.group.user_data.render(&Subject {
            name: &self.name,
            group: &tainted_group,
            offer: self.offer,
            credentials: credentials.as_ref(),
        })?;

        Ok(Order {
            name: self.name.clone(),
            group: Arc::clone(&self.trial_group),
            member: self.member.clone(),
            user_data,
            replaces: None,
        })
    }

    /// Opens the trial group's managed firewall to the cluster's Nodes. The firewalls of the other
    /// groups are left alone, because the kubeconfig could be for another cluster.
    async fn admit_cluster_nodes(&self) -> anyhow::Result<()> {
        let Some(cluster) = self.cluster else {
            let no_peers = Default::default();
            self.backend
                .admit(&no_peers, Some(&self.trial_group))
                .await?;
            return Ok(());
        };

        let peers = cluster.peers().await?;
        let admit = || self.backend.admit(&peers, Some(&self.trial_group));
        persist(READ_PAUSES, admit).await?;
        Ok(())
    }

    async fn test(&self, machine: &Machine, progress: &mut Progress) -> anyhow::Result<()> {
        self.follow(machine, progress).await?;

        if let Some(pod_test) = &self.pod_test
            && let Some(node) = &progress.node
            && progress.report.has_passed()
        {
            progress.report.reached_node = pod_test.run(&node.name).await?;
            self.reach(Stage::Tested, progress);
        }
        Ok(())
    }

    /// Records the first time that the trial reaches a stage.
    fn reach(&self, stage: Stage, progress: &mut Progress) {
        if progress.report.has_reached(stage) {
            return;
        }

        let seconds = progress.start.elapsed().as_millis() as f64 / 1000.0;
        let milestone = Milestone { stage, seconds };
        (self.on_milestone)(&milestone);
        progress.report.milestones.push(milestone);
    }

    /// Says what the trial was waiting for when it ran out of time.
    fn timeout_error(&self, progress: &Progress) -> anyhow::Error {
        let seconds = self.timeout.as_secs();
        if let Some(awaited) = self.pod_test.as_ref().and_then(PodTest::awaited) {
            return anyhow!("after {seconds} s, {awaited}");
        }
        if !progress.report.has_reached(Stage::Running) {
            return anyhow!("the machine is not running after {seconds} s");
        }

        let Some(node) = &progress.node else {
            return anyhow!(
                "no Node with the machine's name or id has registered after {seconds} s; pass \
                 --keep, and read the machine's console or log"
            );
        };
        match &node.not_ready_message {
            Some(reason) => anyhow!("the Node is not Ready after {seconds} s: {reason}"),
            None => anyhow!("the Node is Ready, but has not passed its checks after {seconds} s"),
        }
    }
}
