//! Keeps simulated machines, Nodes and pods in `davit demo --serve`, until a real autoscaler takes
//! over.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::autoscaler::Autoscaler;
use super::sandbox::Sandbox;
use crate::engine::Engine;
use crate::fleet::Kind;
use crate::grpc::wire::ExternalGrpcNode;
use crate::model::Quantity;
use crate::scheduling::{Node, ObjectName, Pod, PodSpec, PodTemplate, Resources};
use crate::server::Address;

const SCAN_INTERVAL: Duration = Duration::from_secs(1);
const BATCH_NODES: usize = 1;
const MAX_PODS_PER_NODE: usize = 7;

/// Keeps `nodes` nodes with pods. When another client connects to davit, this removes its machines
/// and returns.
pub async fn run(
    sandbox: &Sandbox,
    engine: &Engine,
    address: &Address,
    nodes: usize,
) -> anyhow::Result<()> {
    let mut autoscaler = Autoscaler::connect(address).await?;
    let batch = nodes.min(BATCH_NODES);
    autoscaler.demand = [("general", nodes - batch), ("batch", batch)].into();

    let mut is_handing_over = false;
    while !is_handing_over || sandbox.machine_count() > 0 {
        if engine.inspect(|fleet| fleet.leadership.connected_callers()) > 1 {
            is_handing_over = true;
            autoscaler.demand = [("general", 0), ("batch", 0)].into();
        }

        let nodes = sandbox.nodes();
        register(sandbox, engine, &nodes);

        // davit reads the time of the autoscaler's last loop from its status ConfigMap.
        let status = engine.calendar().strftime("time: %F %T +0000 UTC");
        sandbox.cluster.world().autoscaler_status = Some(status.to_string());

        // A loop fails if the user has sold out every type. The user may restock, so it is retried.
        if let Err(error) = autoscaler.run_once(nodes).await {
            tracing::debug!(
                "the scripted autoscaler's loop failed, and will be retried: {error:#}"
            );
        }
        sleep(SCAN_INTERVAL).await;
    }

    register(sandbox, engine, &[]);
    sandbox.cluster.world().autoscaler_status = None;
    Ok(())
}

/// Gives the cluster exactly these Nodes. Each new one copies its member's template, and gets a few
/// pods.
fn register(sandbox: &Sandbox, engine: &Engine, nodes: &[ExternalGrpcNode]) {
    let mut cluster = sandbox.cluster.world();

    let gone: Vec<String> = cluster
        .nodes
        .keys()
        .filter(|name| nodes.iter().all(|node| node.name != **name))
        .cloned()
        .collect();
    for name in gone {
        cluster.nodes.remove(&name);
        for number in 0..MAX_PODS_PER_NODE {
            cluster.remove(Kind::Pods, &pod_name(&name, number));
        }
    }

    for node in nodes {
        let name = &node.name;
        if cluster.nodes.contains_key(name) {
            continue;
        }
        let Some(template) = template_of(engine, name) else {
            continue;
        };

        cluster.put_node(name, &node.provider_id).created = engine.calendar();
        cluster.edit_node(name, |node| {
            node.labels = template.labels;
            node.allocatable = template.allocatable;
        });

        // The number of pods varies, so that the status page shows nodes with different loads.
        let pod_count = cluster.nodes.len() * 3 % MAX_PODS_PER_NODE + 1;
        for number in 0..pod_count {
            cluster.put_pod(pod(name, number));
        }
    }
}

fn template_of(engine: &Engine, machine: &str) -> Option<Node> {
    engine.inspect(|fleet| {
        let (_, entry) = fleet.machines.with_name(machine).next()?;
        let member = fleet.groups.member(entry.member.as_ref()?)?;
        Some(Node::of_template(&member.template))
    })
}

fn pod_name(node: &str, number: usize) -> ObjectName {
    ObjectName::new("shop", format!("web-{node}-{number}"))
}

fn pod(node: &str, number: usize) -> Pod {
    let ObjectName { namespace, name } = pod_name(node, number);
    let requests = [
        ("cpu", "250m".parse().unwrap_or_default()),
        ("memory", Quantity::mebibytes(400)),
    ];

    let spec = PodSpec {
        requests: Resources::from_iter(requests),
        ..PodSpec::default()
    };
    let template = PodTemplate {
        namespace,
        spec: Arc::new(spec),
        ..PodTemplate::default()
    };

    Pod {
        name,
        node: node.into(),
        template: Arc::new(template),
        ..Pod::default()
    }
}
