//! The demo's story: two groups scale up from zero, meet a sold-out machine type, replace their
//! nodes, and scale back to zero. Each chapter checks its outcome against the simulated clouds.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::ensure;
use tokio::time::{Instant, sleep};

use super::autoscaler::Autoscaler;
use super::sandbox::Sandbox;
use crate::grpc::wire::ExternalGrpcNode;
use crate::scheduling::Pod;
use crate::server::Running;
use crate::sim::{Api, SimMachine};
use crate::status::{FleetReport, Level, Table};
use crate::stdout::print;

const BOOT_TIME: Duration = Duration::from_secs(1);
const SCAN_INTERVAL: Duration = Duration::from_millis(250);

const TABLE_HEADER: &[&str] = &[
    "Member",
    "Cloud",
    "Type",
    "Location",
    "Remaining capacity",
    "Machines",
];

struct Story<'a> {
    sandbox: &'a Sandbox,
    davit: &'a Running,
    autoscaler: Autoscaler,
    start: Instant,
    last_table: String,
}

pub async fn play(sandbox: &Sandbox, davit: &Running) -> anyhow::Result<()> {
    sandbox.hetzner.set_boot_time(BOOT_TIME);
    sandbox.cloudstack.configure(|settings| {
        settings.boot_time = BOOT_TIME;
        settings.stop_time = BOOT_TIME / 2;
    });

    let mut story = Story {
        sandbox,
        davit,
        autoscaler: Autoscaler::connect(&davit.grpc_address).await?,
        start: Instant::now(),
        last_table: String::new(),
    };
    print(&format!(
        "This demo runs davit against two simulated clouds, Hetzner Cloud and CloudStack. A script plays\n\
         the part of Kubernetes' cluster-autoscaler, and calls davit over gRPC at {}.\n\
         Nothing leaves this computer.\n",
        davit.grpc_address
    ))?;

    story.start_empty().await?;
    story.scale_up().await?;
    story.sell_out().await?;
    story.replace_nodes().await?;
    story.scale_to_zero().await?;

    print(&format!(
        "\nDone in {} s. Both clouds are empty again.\n\
         To see the status page or to connect a real autoscaler, run `davit demo --serve`.\n",
        story.start.elapsed().as_secs()
    ))
}

impl Story<'_> {
    async fn start_empty(&mut self) -> anyhow::Result<()> {
        announce(
            "1. Two node groups with no nodes",
            "The group `general` is on Hetzner Cloud, and the group `batch` is on CloudStack. Each row is a\n\
             member of a group: one machine type in one location. The autoscaler scales each member.",
        )?;
        self.scale_to(0, 0).await
    }

    async fn scale_up(&mut self) -> anyhow::Result<()> {
        announce(
            "2. Scaling up from zero",
            "Pending pods need 3 nodes in `general` and 2 nodes in `batch`.",
        )?;
        self.scale_to(3, 2).await?;

        self.expect_servers(&[("cx33", "fsn1"); 3])
    }

    async fn sell_out(&mut self) -> anyhow::Result<()> {
        self.sandbox.hetzner.set_sold_out("cx33", "fsn1", true);
        announce(
            "3. A machine type sells out",
            "Pods need 2 more nodes in `general`, but cx33 is now sold out in fsn1. After one refused request,\n\
             davit reports that member as unavailable, and the autoscaler moves on to the next one.",
        )?;
        self.scale_to(5, 2).await?;

        let preferred = ("cx33", "fsn1");
        let fallback = ("cx33", "nbg1");
        self.expect_servers(&[preferred, preferred, preferred, fallback, fallback])?;

        let refused = self.sandbox.hetzner.refused_create_count();
        ensure!(
            refused == 1,
            "the demo expected Hetzner to refuse 1 request for a server, but it refused {refused}"
        );
        Ok(())
    }

    /// Runs the autoscaler until no VM is left of those that there are now.
    async fn replace_nodes(&mut self) -> anyhow::Result<()> {
        announce(
            "4. Replacing nodes after a config change",
            "The group `batch` gets new user data, so davit replaces its nodes one at a time. When a new node\n\
             is ready, davit moves the old one to `batch-retiring`, from which the autoscaler removes it.",
        )?;

        let old_vms = self.sandbox.cloudstack.machines();
        let config = self.sandbox.config_with_new_user_data()?;
        self.davit.engine.reload(config)?;

        let mut printed = BTreeSet::new();
        loop {
            let report = self.run_once().await?;
            self.print_replacement_steps(&report, &mut printed)?;

            let vms = self.sandbox.cloudstack.machines();
            expect_one_at_a_time(&vms, old_vms.len())?;

            let is_old = |vm: &SimMachine| old_vms.iter().any(|old| old.id == vm.id);
            if !vms.iter().any(is_old) {
                return Ok(());
            }
        }
    }

    async fn scale_to_zero(&mut self) -> anyhow::Result<()> {
        announce(
            "5. Scaling down to zero",
            "The pods are gone, so the autoscaler removes every node, and davit deletes the machines.",
        )?;
        self.scale_to(0, 0).await
    }

    /// Runs the autoscaler until the clouds have this many machines, and davit sees them all running.
    async fn scale_to(&mut self, general: usize, batch: usize) -> anyhow::Result<()> {
        self.autoscaler.demand = [("general", general), ("batch", batch)].into();

        loop {
            let report = self.run_once().await?;
            self.print_table_if_changed(&report)?;

            let servers = self.sandbox.hetzner.machines().len();
            let vms = self.sandbox.cloudstack.machines().len();
            if servers == general && vms == batch && all_running(&report, general + batch) {
                return Ok(());
            }
        }
    }

    /// Runs one loop of the autoscaler, prints what it did, and returns davit's status afterwards.
    async fn run_once(&mut self) -> anyhow::Result<FleetReport> {
        let nodes = self.sandbox.nodes();
        self.register(&nodes);

        let actions = self.autoscaler.run_once(nodes).await?;
        let time = self.start.elapsed().as_secs_f64();
        if !actions.is_empty() {
            print("\n")?;
        }
        for action in actions {
            print(&format!("{time:4.1} s  autoscaler: {action}\n"))?;
        }

        sleep(SCAN_INTERVAL).await;
        Ok(FleetReport::of(&self.davit.engine))
    }

    /// Gives the cluster exactly these Nodes, with one pod on each.
    fn register(&self, nodes: &[ExternalGrpcNode]) {
        let mut cluster = self.sandbox.cluster.world();
        cluster
            .nodes
            .retain(|name, _| nodes.iter().any(|node| node.name == *name));

        for node in nodes {
            cluster.put_node(&node.name, &node.provider_id);
            cluster.put_pod(Pod {
                name: node.name.as_str().into(),
                node: node.name.as_str().into(),
                ..Pod::default()
            });
        }
    }

    /// Prints the step of each replacement that has begun, unless it is in `printed` already.
    fn print_replacement_steps(
        &self,
        report: &FleetReport,
        printed: &mut BTreeSet<String>,
    ) -> anyhow::Result<()> {
        for row in &report.replacements {
            if row.began.is_none() {
                continue;
            }
            let is_new = printed.insert(format!("{} {}", row.machine, row.step));
            if !is_new {
                continue;
            }

            let time = self.start.elapsed().as_secs_f64();
            let machines = match &row.successor {
                Some(successor) => format!("{} with {successor}", row.machine),
                None => row.machine.to_string(),
            };
            print(&format!(
                "{time:4.1} s  davit: replacing {machines}: {}\n",
                row.step
            ))?;
        }
        Ok(())
    }

    fn print_table_if_changed(&mut self, report: &FleetReport) -> anyhow::Result<()> {
        let mut table = Table::new("", TABLE_HEADER);
        for group in &report.groups {
            for member in &group.members {
                let capacity = match &member.closed {
                    Some(unavailable) => unavailable.reason.clone(),
                    None => member.room.to_string(),
                };
                table.add(
                    Level::Ok,
                    &[
                        &member.id,
                        &group.cloud,
                        &member.machine_type,
                        &member.location,
                        &capacity,
                        &member.machine_counts(),
                    ],
                );
            }
        }

        let text = table.text();
        if text != self.last_table {
            print(&text)?;
            self.last_table = text;
        }
        Ok(())
    }

    /// Checks the type and the location of each Hetzner server, in order of creation.
    fn expect_servers(&self, expected: &[(&str, &str)]) -> anyhow::Result<()> {
        let servers = self.sandbox.hetzner.machines();
        let found: Vec<_> = servers
            .iter()
            .map(|server| (server.machine_type.as_str(), server.location.as_str()))
            .collect();

        ensure!(
            found == expected,
            "the demo expected the Hetzner servers {expected:?}, but found {found:?}"
        );
        Ok(())
    }
}

fn announce(title: &str, explanation: &str) -> anyhow::Result<()> {
    let underline = "=".repeat(title.len());
    print(&format!("\n{title}\n{underline}\n{explanation}\n"))
}

/// Checks that a group of `size` VMs has lost no capacity, and has at most one extra VM.
fn expect_one_at_a_time(vms: &[SimMachine], size: usize) -> anyhow::Result<()> {
    let running = vms.iter().filter(|vm| vm.running).count();
    ensure!(
        size <= running && vms.len() <= size + 1,
        "the demo expected davit to replace one of {size} VMs at a time, \
         but CloudStack has {} VMs, of which {running} are running",
        vms.len()
    );
    Ok(())
}

/// Whether davit reports exactly `expected` machines, all of them running.
fn all_running(report: &FleetReport, expected: usize) -> bool {
    let members = report.groups.iter().flat_map(|group| &group.members);

    let mut running = 0;
    for (state, count) in members.flat_map(|member| &member.machines) {
        if state != "running" {
            return false;
        }
        running += *count as usize;
    }
    running == expected
}
