//! CPU, memory and latency of the real binary, over loopback.

use std::net::TcpListener;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use davit::testing::Clock;
use davit::testing::wire::cloud_provider_client::CloudProviderClient;
use davit::testing::wire::instance_status::InstanceState;
use davit::testing::wire::*;
use tokio::process::{Child, Command};
use tokio::runtime::Handle;
use tokio::time::sleep;
use tonic::transport::{Channel, Endpoint};

use crate::cloud::{Cloud, GROUPS, group};
use crate::process;

pub const HEADER: &str = "\
| Cloud | Machines | CPU a loop | Peak RSS | IncreaseSize of 1,000 | Reads meanwhile, p99 | Peak RSS after it |
|---|---|---|---|---|---|---|";
pub const LOOPS: u32 = 10;
const SCALE_UP: usize = 1000;

type Davit = CloudProviderClient<Channel>;

pub async fn measure<C: Cloud>(size: usize, simulator: &Handle) {
    let (cloud, directory) = (
        C::with_fleet(size, Clock::System),
        tempfile::tempdir().unwrap(),
    );
    let served = cloud.clone();
    let served = simulator
        .spawn(async move { served.serve().await })
        .await
        .unwrap()
        .unwrap();
    let config = C::write_config(&served.endpoint, directory.path());
    let (child, mut davit) = start(&config, None).await;
    let pid = child.id().unwrap();

    let nodes: Vec<ExternalGrpcNode> = cloud.machines().iter().map(C::node).collect();
    one_loop(&mut davit, &nodes).await;
    let before = process::cpu_time(pid);
    for _ in 0..LOOPS {
        one_loop(&mut davit, &nodes).await;
    }
    let cpu = (process::cpu_time(pid) - before) / LOOPS;
    let peak = process::memory(pid, "VmHWM");

    let (increase, mut reads) = scale_up(&mut davit, &nodes).await;
    reads.sort_unstable();
    println!(
        "| {} | {size} | {:.1} ms | {peak:.1} MiB | {:.2} s | {:.1} ms | {:.1} MiB |",
        C::NAME,
        cpu.as_secs_f64() * 1e3,
        increase.as_secs_f64(),
        reads[reads.len() * 99 / 100].as_secs_f64() * 1e3,
        process::memory(pid, "VmHWM"),
    );
}

/// Starts the release binary, and waits until it shows every group.
pub async fn start(config: &Path, kubeconfig: Option<&Path>) -> (Child, Davit) {
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let binary = std::env::var("DAVIT_BIN").expect("DAVIT_BIN must name a release build of davit");
    let child = Command::new(binary)
        .args([
            "serve",
            "--listen",
            &address.to_string(),
            "--http-listen",
            "127.0.0.1:0",
            "--config",
        ])
        .arg(config)
        .env_clear()
        .envs(kubeconfig.map(|path| ("KUBECONFIG", path)))
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut davit = Davit::new(
        Endpoint::from_shared(format!("http://{address}"))
            .unwrap()
            .connect_lazy(),
    );
    await_groups(&mut davit).await;
    (child, davit)
}

async fn await_groups(davit: &mut Davit) {
    for _ in 0..600 {
        if davit.refresh(RefreshRequest {}).await.is_ok() {
            let groups = davit.node_groups(NodeGroupsRequest {}).await.unwrap();
            if groups.get_ref().node_groups.len() == GROUPS {
                return;
            }
        }
        sleep(Duration::from_millis(200)).await;
    }
    panic!("davit does not come up");
}

pub async fn one_loop(davit: &mut Davit, nodes: &[ExternalGrpcNode]) {
    davit.refresh(RefreshRequest {}).await.unwrap();
    for NodeGroup { id, .. } in davit
        .node_groups(NodeGroupsRequest {})
        .await
        .unwrap()
        .into_inner()
        .node_groups
    {
        davit
            .node_group_target_size(NodeGroupTargetSizeRequest { id: id.clone() })
            .await
            .unwrap();
        davit
            .node_group_nodes(NodeGroupNodesRequest { id })
            .await
            .unwrap();
    }
    for node in nodes {
        group_for(davit, node).await;
    }
}

async fn group_for(davit: &mut Davit, node: &ExternalGrpcNode) {
    let request = NodeGroupForNodeRequest {
        node: Some(node.clone()),
    };
    let reply = davit
        .node_group_for_node(request)
        .await
        .unwrap()
        .into_inner();
    assert!(!reply.node_group.unwrap().id.is_empty());
}

/// Times the order, and reads until all of its machines run.
async fn scale_up(davit: &mut Davit, nodes: &[ExternalGrpcNode]) -> (Duration, Vec<Duration>) {
    let (id, start) = (group(0), Instant::now());
    let request = NodeGroupIncreaseSizeRequest {
        id: id.clone(),
        delta: SCALE_UP as i32,
    };
    davit.node_group_increase_size(request).await.unwrap();
    let (increase, mut reads) = (start.elapsed(), Vec::new());
    loop {
        assert!(
            start.elapsed() < Duration::from_secs(600),
            "the scale-up does not end"
        );
        davit.refresh(RefreshRequest {}).await.unwrap();
        for node in nodes.iter().take(100) {
            let sent = Instant::now();
            group_for(davit, node).await;
            reads.push(sent.elapsed());
            sleep(Duration::from_millis(2)).await;
        }
        let sent = Instant::now();
        let reply = davit
            .node_group_nodes(NodeGroupNodesRequest { id: id.clone() })
            .await
            .unwrap();
        reads.push(sent.elapsed());
        let mut statuses = reply
            .get_ref()
            .instances
            .iter()
            .filter_map(|instance| instance.status.as_ref());
        assert!(
            statuses.clone().all(|status| status.error_info.is_none()),
            "the cloud refused an order"
        );
        if statuses.all(|status| status.instance_state() == InstanceState::InstanceRunning) {
            return (increase, reads);
        }
    }
}
