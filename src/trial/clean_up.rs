//! Removes what a trial has created, and records anything that is left.

use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::{Progress, Stage, Trial};
use crate::backend::persist::{READ_PAUSES, WRITE_PAUSES, persist};
use crate::backend::{Find, Unfenced};

/// How long the clean-up goes on after an interrupt. A delete that works takes less.
const GRACE_PERIOD: Duration = Duration::from_secs(10);

impl Progress {
    fn leave_behind(&mut self, leftover: String) {
        self.report.leftovers.push(leftover);
    }
}

impl Trial<'_> {
    pub(super) async fn clean_up(
        &self,
        keeps_machine: bool,
        interrupt: &Notify,
        progress: &mut Progress,
    ) {
        let give_up = async {
            interrupt.notified().await;
            sleep(GRACE_PERIOD).await;
        };

        tokio::select! {
            () = self.remove_all(keeps_machine, progress) => {}
            () = give_up => {
                let name = &self.name;
                let leftover = format!("machine {name}, or its Node: the clean-up was interrupted");
                progress.leave_behind(leftover);
            }
        }
    }

    async fn remove_all(&self, keeps_machine: bool, progress: &mut Progress) {
        if let Some(pod_test) = &self.pod_test
            && let Err(error) = pod_test.remove_pods().await
        {
            progress.leave_behind(format!("a test pod: {error}"));
        }

        if keeps_machine {
            progress.leave_behind(format!("machine {}: kept because of --keep", self.name));
        } else if progress.is_ordered {
            self.remove_machine_and_dependents(progress).await;
        }

        if let Some(cluster) = self.cluster
            && self.group.user_data.needs_credentials().is_some()
            && let Err(error) = cluster.delete_token(&self.name).await
        {
            let leftover = format!("the machine's join token, until it expires: {error}");
            progress.leave_behind(leftover);
        }
    }

    async fn remove_machine_and_dependents(&self, progress: &mut Progress) {
        if let Err(error) = self.remove_machine(progress).await {
            progress.leave_behind(format!("machine {}: {error}", self.name));
            return;
        }

        if let Err(error) = self.remove_node(progress).await {
            progress.leave_behind(format!("the machine's Node: {error}"));
        }
        if let Err(error) = self.release_side_resources().await {
            progress.leave_behind(format!("an address, placement group or firewall: {error}"));
        }
    }

    async fn remove_machine(&self, progress: &mut Progress) -> anyhow::Result<()> {
        // An order that seemed to fail may still have created the machine.
        if progress.machine.is_none() {
            let find = || self.backend.find(Find::Name(&self.name));
            progress.machine = persist(WRITE_PAUSES, find).await?;
        }

        if let Some(machine) = &progress.machine {
            persist(WRITE_PAUSES, || self.backend.delete(machine, &Unfenced)).await?;
            self.reach(Stage::Removed, progress);
        }
        Ok(())
    }

    async fn remove_node(&self, progress: &Progress) -> anyhow::Result<()> {
        let Some(cluster) = self.cluster else {
            return Ok(());
        };

        // A Node that the trial never saw may have registered while its machine was being deleted.
        let name: &str = match &progress.node {
            Some(node) => &node.name,
            None => &self.name,
        };
        if let Some(node) = persist(READ_PAUSES, || cluster.node(name)).await? {
            persist(READ_PAUSES, || cluster.delete_node(&node)).await?;
        }
        Ok(())
    }

    async fn release_side_resources(&self) -> anyhow::Result<()> {
        let Some(resources) = self.backend.side_resources() else {
            return Ok(());
        };

        for resource in persist(READ_PAUSES, || resources.list()).await? {
            if resource.group == self.trial_group.name && !resource.in_use {
                persist(WRITE_PAUSES, || resources.release(&resource)).await?;
            }
        }
        Ok(())
    }
}
