//! Follows the trial's machine until it runs and its Node is Ready.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::StreamExt;
use tokio::time::{Instant, sleep_until};

use super::compare::Expected;
use super::{Progress, Stage, Trial};
use crate::backend::persist::{READ_PAUSES, WRITE_PAUSES, persist};
use crate::engine::redact_user_data;
use crate::kubernetes::{Cluster, TrialNode};
use crate::model::{Machine, Phase, Template};

/// Controllers still add labels to a Node and remove its taints after it has become Ready, so a
/// mismatch counts only if it lasts this long.
const SETTLING_TIME: Duration = Duration::from_secs(30);

impl Trial<'_> {
    pub(super) async fn follow(
        &self,
        machine: &Machine,
        progress: &mut Progress,
    ) -> anyhow::Result<()> {
        if let Some(cluster) = self.cluster {
            return self.follow_into(cluster, machine, progress).await;
        }

        progress.machine = Some(self.wait_until_running(machine).await?);
        self.reach(Stage::Running, progress);
        Ok(())
    }

    /// Waits for the cloud and for the cluster at the same time, because the Node may register, and
    /// must be cordoned, before the cloud reports the machine as running.
    async fn follow_into(
        &self,
        cluster: &Cluster,
        machine: &Machine,
        progress: &mut Progress,
    ) -> anyhow::Result<()> {
        let template = Template::new(&self.group.node, self.offer, &Default::default());
        let expected = Expected {
            group: self.group,
            template: &template,
            machine,
            dialect: self.dialect,
        };

        let mut nodes = cluster.watch();
        let mut startup = pin!(self.wait_until_running(machine));
        let mut is_running = false;
        let mut settled_at = None;

        loop {
            let settling = sleep_until(settled_at.unwrap_or(progress.start));
            tokio::select! {
                running = &mut startup, if !is_running => {
                    progress.machine = Some(running?);
                    is_running = true;
                    self.reach(Stage::Running, progress);
                }
                Some(node) = nodes.next() => {
                    let node = node?;
                    if !expected.is_node_of_machine(&node) {
                        continue;
                    }

                    self.record_and_cordon(cluster, &node, progress).await?;
                    if node.not_ready_message.is_none() {
                        self.reach(Stage::Ready, progress);
                        settled_at.get_or_insert(Instant::now() + SETTLING_TIME);
                        progress.report.differences = expected.differences(&node);
                    }
                }
                () = settling, if is_running && settled_at.is_some() => return Ok(()),
            }

            if is_running && settled_at.is_some() && progress.report.has_passed() {
                return Ok(());
            }
        }
    }

    async fn record_and_cordon(
        &self,
        cluster: &Cluster,
        node: &TrialNode,
        progress: &mut Progress,
    ) -> anyhow::Result<()> {
        progress.node = Some(node.clone());

        if !node.is_cordoned {
            // A kubelet may not set its own role labels, and no running davit sets them on this Node.
            let role_labels = self
                .group
                .node
                .role_labels()
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect();
            persist(READ_PAUSES, || cluster.cordon(node, &role_labels)).await?;
        }

        self.reach(Stage::Registered, progress);
        Ok(())
    }

    async fn wait_until_running(&self, machine: &Machine) -> anyhow::Result<Machine> {
        // The cloud's error may quote the user data, which holds secrets.
        let user_data = || self.group.user_data.sample(self.group);
        let machine = persist(WRITE_PAUSES, || self.backend.finish(machine))
            .await
            .map_err(|error| redact_user_data(error, &user_data()))
            .context("the machine did not start")?;

        ensure!(
            machine.phase == Phase::Running,
            "the machine was stopped or deleted"
        );
        Ok(machine)
    }
}
