//! The memory that a watch on Nodes costs, against a real API server.

use anyhow::ensure;
use davit::testing::hetzner::Hetzner;
use davit::testing::wire::ExternalGrpcNode;
use davit::testing::{Api as _, Clock};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use serde_json::json;
use support::{ControlPlane, Options, eventually};

use crate::cloud::Cloud;
use crate::{load, process};

pub const HEADER: &str = "\
| Nodes | Peak RSS without a cluster | With one |
|---|---|---|";
/// As many as a kubelet reports.
const IMAGES: usize = 50;

pub async fn measure(size: usize) {
    let options = Options {
        scheduler: false,
        ..Options::default()
    };
    let plane = ControlPlane::start_with(options).await;
    let cloud = Hetzner::with_fleet(size, Clock::System);
    let served = cloud.serve().await.unwrap();
    let nodes: Vec<_> = cloud.machines().iter().map(Hetzner::node).collect();
    let api = Api::<Node>::all(plane.client());
    let register = async |node| drop(api.create(&<_>::default(), &object(node)).await.unwrap());
    stream::iter(&nodes).for_each_concurrent(8, register).await;

    let directory = tempfile::tempdir().unwrap();
    let config = Hetzner::write_config(&served.endpoint, directory.path());
    let other_watches = node_watches(&plane);
    let kubeconfig = plane.kubeconfig();

    print!("| {size} |");
    for has_cluster in [false, true] {
        let kubeconfig = has_cluster.then_some(&*kubeconfig);
        let (child, mut davit) = load::start(&config, kubeconfig).await;
        load::one_loop(&mut davit, &nodes).await;

        // A watch begins only once the list of all Nodes has been read.
        eventually("the watch", async || {
            let count = node_watches(&plane);
            let expected = other_watches + u32::from(has_cluster);
            ensure!(count == expected, "there are {count}, and not {expected}");
            Ok(())
        })
        .await;

        for _ in 0..load::LOOPS {
            load::one_loop(&mut davit, &nodes).await;
        }
        let peak = process::memory(child.id().unwrap(), "VmHWM");
        print!(" {peak:.1} MiB |");
    }
    println!();
}

pub fn object(node: &ExternalGrpcNode) -> Node {
    let image = |index| {
        let name = format!("images.example/team/service-{index}");
        let names = [format!("{name}@sha256:{index:064x}"), format!("{name}:v1")];
        json!({"names": names, "sizeBytes": 100_000_000})
    };
    let resources = json!({"cpu": "2", "memory": "3900000Ki", "pods": "110"});
    let node = json!({
        "metadata": {"name": node.name, "labels": node.labels, "annotations": node.annotations},
        "spec": {"providerID": node.provider_id},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
            "images": (0..IMAGES).map(image).collect::<Vec<_>>(),
        },
    });
    serde_json::from_value(node).unwrap()
}

fn node_watches(plane: &ControlPlane) -> u32 {
    let metrics = plane.kubectl(&["get", "--raw=/metrics"]);
    let parts = [
        "apiserver_longrunning_requests{",
        r#"resource="nodes""#,
        r#"verb="WATCH""#,
    ];
    let lines = (metrics.lines()).filter(|line| parts.iter().all(|part| line.contains(part)));
    let value = |line: &str| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap();
    lines.map(value).sum()
}
