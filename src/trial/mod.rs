//! Orders one machine of a group, follows it to a Node that runs pods, and removes it again.
//!
//! The machine is marked for a group that is not configured, so a running davit reports it as a
//! leftover and leaves it alone. The backend here is the only one that knows that group.

mod compare;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures::StreamExt;
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use crate::backend::persist::{READ_PAUSES, WRITE_PAUSES, persist};
use crate::backend::{Backend, Find, Order, Unfenced};
use crate::engine::{create, without_quotations};
use crate::kubernetes::{Cluster, PodTest, TrialNode};
use crate::model::{
    Dialect, Effect, Group, Machine, MachineName, MemberId, Offer, Phase, Subject, Taint, Template,
};
pub use compare::Difference;
use compare::Expected;

const TAINT_KEY: &str = "davit/trial";
/// Controllers still label a Node and lift its taints when it is Ready.
const SETTLING: Duration = Duration::from_secs(30);
/// How long the clean-up goes on after a signal. A delete that works takes less.
const LAST_CHANCE: Duration = Duration::from_secs(10);

pub struct Trial<'a> {
    /// As it is configured.
    pub group: &'a Group,
    pub offer: &'a Offer,
    pub dialect: &'a Dialect,
    /// These three know the group by its trial name.
    pub backend: &'a dyn Backend,
    pub marked_group: Arc<Group>,
    pub member: MemberId,
    pub cluster: Option<&'a Cluster>,
    pub pod_test: Option<PodTest<'a>>,
    pub name: MachineName,
    pub timeout: Duration,
    /// A machine that fails is left running.
    pub keep: bool,
    pub on_step: &'a dyn Fn(&Step),
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub steps: Vec<Step>,
    pub differences: Vec<Difference>,
    /// The other Node whose pod the test pod has reached.
    pub reached: Option<String>,
    /// Why it did not come to its end.
    pub failure: Option<String>,
    /// What is still there, with the reason.
    pub left: Vec<String>,
}

#[derive(Serialize)]
pub struct Step {
    pub name: &'static str,
    /// Since the order.
    pub seconds: f64,
}

/// How far a trial has come. It outlives the wait, which a signal or the deadline may end.
struct Progress {
    start: Instant,
    report: Report,
    is_ordered: bool,
    machine: Option<Machine>,
    node: Option<TrialNode>,
}

impl Report {
    pub fn has_reached(&self, step: &str) -> bool {
        self.steps.iter().any(|reached| reached.name == step)
    }

    pub fn has_passed(&self) -> bool {
        self.failure.is_none() && !self.differences.iter().any(|it| it.is_mismatch)
    }
}

impl Trial<'_> {
    /// A first signal on `interrupt` ends the wait, and one during the clean-up ends that.
    pub async fn run(&self, interrupt: &Notify) -> Report {
        let mut progress = Progress {
            start: Instant::now(),
            report: Report::default(),
            is_ordered: false,
            machine: None,
            node: None,
        };
        // An order is never cut short: its machine could appear after the clean-up.
        let outcome = match self.order(&mut progress).await {
            Ok(machine) => {
                let deadline = progress.start + self.timeout;
                tokio::select! {
                    result = timeout_at(deadline, self.examine(&machine, &mut progress)) => {
                        Some(result.unwrap_or_else(|_| Err(self.overdue(&progress))))
                    }
                    () = interrupt.notified() => None,
                }
            }
            Err(error) => Some(Err(error)),
        };
        let may_keep = self.keep && outcome.is_some() && progress.machine.is_some();
        let outcome = outcome.unwrap_or_else(|| Err(anyhow!("interrupted")));
        progress.report.failure = outcome.err().map(|error| format!("{error:#}"));
        let keeps = may_keep && !progress.report.has_passed();

        let given_up = async {
            interrupt.notified().await;
            sleep(LAST_CHANCE).await;
        };
        tokio::select! {
            () = self.clean_up(keeps, &mut progress) => {}
            () = given_up => {
                let left = format!("machine {}, or its Node: the clean-up was interrupted", self.name);
                progress.report.left.push(left);
            }
        }
        progress.report
    }

    async fn clean_up(&self, keeps_machine: bool, progress: &mut Progress) {
        if let Some(test) = &self.pod_test
            && let Err(error) = test.remove_pods().await
        {
            progress.report.left.push(format!("a test pod: {error}"));
        }

        if keeps_machine {
            let kept = format!("machine {}: kept as asked", self.name);
            progress.report.left.push(kept);
        } else {
            self.remove(progress).await;
        }

        if let Some(cluster) = self.cluster
            && self.group.user_data.needs_credentials().is_some()
            && let Err(error) = cluster.delete_token(&self.name).await
        {
            let token = format!("its join token, until it expires: {error}");
            progress.report.left.push(token);
        }
    }

    fn reach(&self, name: &'static str, progress: &mut Progress) {
        let steps = &mut progress.report.steps;
        if steps.iter().all(|it| it.name != name) {
            let seconds = progress.start.elapsed().as_millis() as f64 / 1000.0;
            let step = Step { name, seconds };
            (self.on_step)(&step);
            steps.push(step);
        }
    }

    async fn order(&self, progress: &mut Progress) -> anyhow::Result<Machine> {
        let mut tainted = self.group.clone();
        tainted.node.taints.push(Taint {
            key: TAINT_KEY.to_owned(),
            value: String::new(),
            effect: Effect::NoSchedule,
        });
        let credentials = match self.cluster.zip(self.group.user_data.needs_credentials()) {
            Some((cluster, distribution)) => Some(
                cluster
                    .issuer()
                    .issue(&self.name, distribution, self.timeout)
                    .await?,
            ),
            None => None,
        };
        if let Some(cluster) = self.cluster {
            // The kubeconfig could be another cluster's, so the running groups' firewalls are left alone.
            let peers = cluster.peers().await?;
            persist(READ_PAUSES, || {
                self.backend.admit(&peers, Some(&self.marked_group))
            })
            .await?;
        } else {
            self.backend
                .admit(&Default::default(), Some(&self.marked_group))
                .await?;
        }

        let order = Order {
            name: self.name.clone(),
            group: Arc::clone(&self.marked_group),
            member: self.member.clone(),
            user_data: self.group.user_data.render(&Subject {
                name: &self.name,
                group: &tainted,
                offer: self.offer,
                credentials: credentials.as_ref(),
            })?,
            replaces: None,
        };
        progress.is_ordered = true;
        let is_repeat = Cell::new(false);
        let send = || {
            let order = async { Ok(order.clone()) };
            create(self.backend, &self.name, order, is_repeat.replace(true))
        };
        let machine = (persist(WRITE_PAUSES, send).await).context("the order failed")?;
        progress.machine = Some(machine.clone());
        self.reach("accepted", progress);
        Ok(machine)
    }

    async fn examine(&self, machine: &Machine, progress: &mut Progress) -> anyhow::Result<()> {
        self.follow(machine, progress).await?;

        if let Some((test, node)) = self.pod_test.as_ref().zip(progress.node.clone())
            && progress.report.has_passed()
        {
            progress.report.reached = test.run(&node.name).await?;
            self.reach("tested", progress);
        }
        Ok(())
    }

    async fn follow(&self, machine: &Machine, progress: &mut Progress) -> anyhow::Result<()> {
        let Some(cluster) = self.cluster else {
            progress.machine = Some(self.finish(machine).await?);
            self.reach("running", progress);
            return Ok(());
        };
        let template = Template::new(&self.group.node, self.offer, &Default::default());
        let expected = self.expected(&template, machine);
        let roles = self.group.node.role_labels();
        let roles = roles
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();

        // The Node may register, and has to be cordoned, before the cloud calls the machine done.
        let (mut nodes, mut finish) = (cluster.watch(), Box::pin(self.finish(machine)));
        let (mut is_running, mut settled) = (false, None);
        loop {
            let settling = tokio::time::sleep_until(settled.unwrap_or(progress.start));
            tokio::select! {
                finished = &mut finish, if !is_running => {
                    (progress.machine, is_running) = (Some(finished?), true);
                    self.reach("running", progress);
                }
                Some(node) = nodes.next() => {
                    let node = node?;
                    if !expected.is_about(&node) {
                        continue;
                    }
                    progress.node = Some(node.clone());
                    if !node.is_cordoned {
                        persist(READ_PAUSES, || cluster.cordon(&node, &roles)).await?;
                    }
                    self.reach("registered", progress);
                    if node.why_unready.is_none() {
                        self.reach("ready", progress);
                        settled.get_or_insert(Instant::now() + SETTLING);
                        progress.report.differences = expected.differences(&node);
                    }
                }
                () = settling, if is_running && settled.is_some() => return Ok(()),
            }
            if is_running && settled.is_some() && progress.report.has_passed() {
                return Ok(());
            }
        }
    }

    fn expected<'a>(&'a self, template: &'a Template, machine: &'a Machine) -> Expected<'a> {
        Expected {
            group: self.group,
            template,
            machine,
            dialect: self.dialect,
        }
    }

    async fn finish(&self, machine: &Machine) -> anyhow::Result<Machine> {
        let finished = persist(WRITE_PAUSES, || self.backend.finish(machine)).await;
        let sample = || self.group.user_data.sample(self.group);
        let finished = finished.map_err(|error| without_quotations(error, &sample()));
        let finished = finished.context("the machine did not start")?;
        if finished.phase != Phase::Running {
            bail!("the machine was stopped or deleted");
        }
        Ok(finished)
    }

    fn overdue(&self, progress: &Progress) -> anyhow::Error {
        let seconds = self.timeout.as_secs();
        if let Some(awaited) = self.pod_test.as_ref().and_then(PodTest::awaited) {
            return anyhow!("after {seconds} s, {awaited}");
        }

        let has_run = progress.report.has_reached("running");
        match progress.node.as_ref().map(|it| &it.why_unready) {
            _ if !has_run => anyhow!("the machine is not running after {seconds} s"),
            Some(Some(why)) => anyhow!("the Node is not Ready after {seconds} s: {why}"),
            Some(None) => anyhow!("the Node has not settled after {seconds} s"),
            None => anyhow!(
                "no Node has the machine's name or id after {seconds} s; pass --keep, and read \
                 the machine's console or log"
            ),
        }
    }

    async fn remove(&self, progress: &mut Progress) {
        if !progress.is_ordered {
            return;
        }
        if let Err(error) = self.remove_machine(progress).await {
            let machine = format!("machine {}: {error}", self.name);
            return progress.report.left.push(machine);
        }
        if let Err(error) = self.remove_node(progress).await {
            (progress.report.left).push(format!("the machine's Node: {error}"));
        }
        if let Err(error) = self.release_side_resources().await {
            (progress.report.left)
                .push(format!("an address, placement group or firewall: {error}"));
        }
    }

    async fn remove_machine(&self, progress: &mut Progress) -> anyhow::Result<()> {
        if progress.machine.is_none() {
            let find = || self.backend.find(Find::Name(&self.name));
            progress.machine = persist(WRITE_PAUSES, find).await?;
        }
        if let Some(machine) = &progress.machine {
            persist(WRITE_PAUSES, || self.backend.delete(machine, &Unfenced)).await?;
            self.reach("removed", progress);
        }
        Ok(())
    }

    async fn remove_node(&self, progress: &Progress) -> anyhow::Result<()> {
        let Some(cluster) = self.cluster else {
            return Ok(());
        };
        // It may have registered while its machine was being deleted.
        let name = progress.node.as_ref().map_or(&*self.name, |it| &it.name);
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
            if resource.group == self.marked_group.name && !resource.in_use {
                persist(WRITE_PAUSES, || resources.release(&resource)).await?;
            }
        }
        Ok(())
    }
}
