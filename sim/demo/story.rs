//! From zero, through a stock-out and a roll, and back. Each chapter is held against what the clouds have.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::ensure;
use tokio::time::{Instant, sleep};

use super::autoscaler::Autoscaler;
use super::stage::Stage;
use crate::scheduling::Pod;
use crate::server::Running;
use crate::sim::Api;
use crate::status::{Level, Report, Table};
use crate::stdout::print;

const BOOT_TIME: Duration = Duration::from_secs(1);
const SCAN_INTERVAL: Duration = Duration::from_millis(250);

struct Story<'a> {
    stage: &'a Stage,
    davit: &'a Running,
    autoscaler: Autoscaler,
    start: Instant,
    last_table: String,
}

pub async fn tell(stage: &Stage, davit: &Running) -> anyhow::Result<()> {
    stage.hetzner.set_boot_time(BOOT_TIME);
    stage.cloudstack.configure(|settings| {
        settings.boot_time = BOOT_TIME;
        settings.stop_time = BOOT_TIME / 2;
    });
    let mut story = Story {
        stage,
        davit,
        autoscaler: Autoscaler::connect(&davit.grpc_address).await?,
        start: Instant::now(),
        last_table: String::new(),
    };
    print(&format!(
        "davit is serving a simulated Hetzner Cloud and a simulated CloudStack, and a scripted\n\
         autoscaler calls it over gRPC at {}. Nothing leaves this machine.\n",
        davit.grpc_address
    ))?;

    story
        .chapter("1. Two groups, and no machines", 0, 0)
        .await?;

    let title = "2. From zero: pending pods need 3 general nodes and 2 batch nodes";
    story.chapter(title, 3, 2).await?;
    story.expect_servers(&[("cx33", "fsn1"); 3])?;

    stage.hetzner.set_sold_out("cx33", "fsn1", true);
    let title = "3. A stock-out: pods need 2 more general nodes, and cx33 is sold out in fsn1";
    story.chapter(title, 5, 2).await?;
    let (first, second) = (("cx33", "fsn1"), ("cx33", "nbg1"));
    story.expect_servers(&[first, first, first, second, second])?;
    let refused = stage.hetzner.refused_create_count();
    ensure!(refused == 1, "Hetzner refused {refused} creates, not 1");

    story
        .roll("4. A roll: the batch group has new user data, and replaces one node at a time")
        .await?;

    story
        .chapter("5. Back to zero: the pods are gone", 0, 0)
        .await?;
    print(&format!(
        "\nDone in {} s. Both clouds are empty again, and the stock-out cost one refused call.\n\
         `davit demo --serve` keeps all this up for a browser or a real autoscaler.\n",
        story.start.elapsed().as_secs()
    ))
}

impl Story<'_> {
    /// Runs the autoscaler until the clouds hold this many machines, and davit agrees.
    async fn chapter(&mut self, title: &str, general: usize, batch: usize) -> anyhow::Result<()> {
        announce(title)?;
        self.autoscaler.demand = [("general", general), ("batch", batch)].into();
        loop {
            let report = self.run_once().await?;
            self.show(&report)?;
            let held = [
                self.stage.hetzner.machines(),
                self.stage.cloudstack.machines(),
            ];
            if held.map(|machines| machines.len()) == [general, batch]
                && all_running(&report) == Some(general + batch)
            {
                return Ok(());
            }
        }
    }

    /// Runs the autoscaler until no VM is left of those that there are now.
    async fn roll(&mut self, title: &str) -> anyhow::Result<()> {
        announce(title)?;
        let cloud = &self.stage.cloudstack;
        let (old, mut told) = (cloud.machines(), BTreeSet::new());
        self.davit.engine.reload(self.stage.next_config()?)?;
        loop {
            let report = self.run_once().await?;
            for row in report.replacements.iter().filter(|it| it.began.is_some()) {
                if told.insert((row.machine.clone(), row.step.clone())) {
                    let time = self.start.elapsed().as_secs_f64();
                    let successor = row.successor.as_deref().unwrap_or_default();
                    print(&format!(
                        "{time:4.1} s  davit: {} -> {successor}: {}\n",
                        row.machine, row.step
                    ))?;
                }
            }
            let now = cloud.machines();
            let running = now.iter().filter(|it| it.running).count();
            ensure!(
                old.len() <= running && now.len() <= old.len() + 1,
                "CloudStack has {} VMs, of which {running} run",
                now.len()
            );
            if !now.iter().any(|vm| old.iter().any(|it| it.id == vm.id)) {
                return Ok(());
            }
        }
    }

    async fn run_once(&mut self) -> anyhow::Result<Report> {
        let nodes = self.stage.nodes();
        {
            let mut api = self.stage.cluster.world();
            api.nodes
                .retain(|name, _| nodes.iter().any(|it| it.name == *name));
            for node in &nodes {
                api.put_node(&node.name, &node.provider_id);
                api.put_pod(Pod {
                    name: node.name.as_str().into(),
                    node: node.name.as_str().into(),
                    ..Pod::default()
                });
            }
        }
        let deeds = self.autoscaler.run_once(nodes).await?;
        let time = self.start.elapsed().as_secs_f64();
        for (index, deed) in deeds.iter().enumerate() {
            let gap = if index == 0 { "\n" } else { "" };
            print(&format!("{gap}{time:4.1} s  autoscaler: {deed}\n"))?;
        }
        sleep(SCAN_INTERVAL).await;
        Ok(Report::of(&self.davit.engine))
    }

    fn show(&mut self, report: &Report) -> anyhow::Result<()> {
        let mut table = Table::new(
            "",
            &["Member", "Cloud", "Type", "Location", "Room", "Machines"],
        );
        for group in &report.groups {
            for member in &group.members {
                let closed = member.closed.as_ref().map(|closed| closed.reason.clone());
                let room = closed.unwrap_or_else(|| member.room.to_string());
                let (of, at) = (&member.machine_type, &member.location);
                table.add(
                    Level::Ok,
                    &[&member.id, &group.cloud, of, at, &room, &member.census()],
                );
            }
        }
        let table = table.text();
        if table != self.last_table {
            print(&table)?;
            self.last_table = table;
        }
        Ok(())
    }

    fn expect_servers(&self, expected: &[(&str, &str)]) -> anyhow::Result<()> {
        let servers = self.stage.hetzner.machines();
        let found = servers
            .iter()
            .map(|server| (&*server.machine_type, &*server.location));
        let found: Vec<_> = found.collect();
        ensure!(found == expected, "Hetzner has {found:?}, not {expected:?}");
        Ok(())
    }
}

fn announce(title: &str) -> anyhow::Result<()> {
    print(&format!("\n{title}\n{}\n", "=".repeat(title.len())))
}

/// The number of machines, unless some are in another state.
fn all_running(report: &Report) -> Option<usize> {
    let members = report.groups.iter().flat_map(|group| &group.members);
    let counts = members.flat_map(|member| &member.machines);
    counts
        .map(|(state, count)| (state == "running").then_some(*count as usize))
        .sum()
}
