//! Counts API calls over hours and weeks, on a paused clock.

use std::sync::Arc;
use std::time::Duration;

use davit::testing::wire::cloud_provider_client::CloudProviderClient;
use davit::testing::wire::instance_status::InstanceState;
use davit::testing::wire::*;
use davit::testing::{Clock, Simulator, embed};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;

use crate::cloud::{Cloud, GROUPS, group};
use crate::process;

pub const HEADER: &str = "\
| Cloud | Machines | Calls an hour, idle | Delete by hand noticed within | Calls a machine, 50 at once |
|---|---|---|---|---|";
pub const MONTH_HEADER: &str = "\
| Cloud | Machines | Replaced | RSS in MiB after day 2, 9, 16, 23 and 30 |
|---|---|---|---|";
const HOUR: Duration = Duration::from_secs(3600);

struct Site<C> {
    cloud: Simulator<C>,
    davit: CloudProviderClient<Routes>,
    _reconciler: AbortOnDropHandle<()>,
}

impl<C: Cloud> Site<C> {
    async fn start(size: usize) -> Self {
        let (clock, directory) = (Clock::simulated(), tempfile::tempdir().unwrap());
        let cloud = C::with_fleet(size, clock);
        let config = C::write_config(
            &format!("http://127.0.0.1:9{}", C::BASE_PATH),
            directory.path(),
        );
        let (routes, _reconciler) = embed(&config, Arc::new(cloud.clone()), clock)
            .await
            .unwrap();
        let mut site = Self {
            cloud,
            davit: CloudProviderClient::new(routes),
            _reconciler,
        };
        site.run(HOUR / 60).await;
        site
    }

    /// Lets time pass with davit active.
    async fn run(&mut self, time: Duration) {
        let end = Instant::now() + time;
        while Instant::now() < end {
            // It fails while the first listing is under way.
            let _ = self.davit.refresh(RefreshRequest {}).await;
            sleep((end - Instant::now()).min(Duration::from_secs(50))).await;
        }
    }

    async fn running(&mut self, id: &str) -> usize {
        let reply = self
            .davit
            .node_group_nodes(NodeGroupNodesRequest { id: id.to_owned() })
            .await;
        let statuses = reply
            .unwrap()
            .into_inner()
            .instances
            .into_iter()
            .filter_map(|instance| instance.status);
        statuses
            .filter(|status| status.instance_state() == InstanceState::InstanceRunning)
            .count()
    }

    /// Returns how long it took for the group to have `count` running machines.
    async fn until_running(&mut self, id: &str, count: usize) -> Duration {
        let start = Instant::now();
        while self.running(id).await != count {
            assert!(
                start.elapsed() < HOUR,
                "{id} never reaches {count} running machines"
            );
            self.run(Duration::from_millis(500)).await;
        }
        start.elapsed()
    }

    async fn increase(&mut self, id: &str, delta: i32) {
        let request = NodeGroupIncreaseSizeRequest {
            id: id.to_owned(),
            delta,
        };
        self.davit.node_group_increase_size(request).await.unwrap();
    }
}

pub async fn measure<C: Cloud>(size: usize) {
    let mut site = Site::<C>::start(size).await;
    site.cloud.reset_calls();
    site.run(HOUR * 4).await;
    let idle = site.cloud.total_calls() as f64 / 4.0;

    // Each delete comes right after davit has noticed the last, which is the worst moment.
    let mut slowest = Duration::ZERO;
    for (index, machine) in site.cloud.machines().iter().enumerate().take(5) {
        site.cloud.remove(&machine.id);
        slowest = slowest.max(site.until_running(&group(index), size / GROUPS - 1).await);
    }

    let id = group(GROUPS - 1);
    site.cloud.reset_calls();
    site.increase(&id, 50).await;
    site.until_running(&id, size / GROUPS + 50).await;
    let each = site.cloud.total_calls() as f64 / 50.0;
    println!(
        "| {} | {size} | {idle:.0} | {} s | {each:.2} |",
        C::NAME,
        slowest.as_secs_f64().ceil()
    );
}

/// Each hour one group gains ten machines and loses its oldest ones.
pub async fn month<C: Cloud>(size: usize) {
    let mut site = Site::<C>::start(size).await;
    let (mut samples, mut replaced) = (Vec::new(), 0);
    for hour in 1..=30 * 24 {
        let id = group(hour % GROUPS);
        site.increase(&id, 10).await;
        site.run(HOUR / 2).await;
        let machines = site.cloud.machines();
        let of_group = machines
            .iter()
            .filter(|machine| machine.name.starts_with(&id));
        let mut nodes: Vec<ExternalGrpcNode> = of_group.map(C::node).collect();
        for node in nodes.iter().cloned() {
            site.davit
                .node_group_for_node(NodeGroupForNodeRequest { node: Some(node) })
                .await
                .unwrap();
        }
        nodes.truncate(nodes.len() - size / GROUPS);
        replaced += nodes.len();
        site.davit
            .node_group_delete_nodes(NodeGroupDeleteNodesRequest { id, nodes })
            .await
            .unwrap();
        site.run(HOUR / 2).await;
        if hour % (7 * 24) == 2 * 24 {
            samples.push(format!(
                "{:.1}",
                process::memory(std::process::id(), "VmRSS")
            ));
        }
    }
    println!(
        "| {} | {size} | {replaced} | {} |",
        C::NAME,
        samples.join(", ")
    );
}
