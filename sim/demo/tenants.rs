//! Keeps machines, Nodes and pods in `davit demo --serve`, until a real autoscaler takes over.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::autoscaler::Autoscaler;
use super::stage::Stage;
use crate::engine::Engine;
use crate::fleet::Kind;
use crate::grpc::wire::ExternalGrpcNode;
use crate::model::Quantity;
use crate::scheduling::{Node, ObjectName, Pod, PodSpec, PodTemplate, Resources};
use crate::server::Address;

const SCAN_INTERVAL: Duration = Duration::from_secs(1);
const BATCH_NODES: usize = 1;
const MOST_PODS: usize = 7;

/// Returns once another client has connected, and the scripted autoscaler has removed its machines.
pub async fn keep(
    stage: &Stage,
    engine: &Engine,
    address: &Address,
    nodes: usize,
) -> anyhow::Result<()> {
    let mut autoscaler = Autoscaler::connect(address).await?;
    let batch = nodes.min(BATCH_NODES);
    autoscaler.demand = [("general", nodes - batch), ("batch", batch)].into();

    let mut is_giving_way = false;
    while !is_giving_way || stage.machine_count() > 0 {
        if engine.inspect(|fleet| fleet.leadership.connected_callers()) > 1 {
            is_giving_way = true;
            autoscaler.demand = [("general", 0), ("batch", 0)].into();
        }

        let nodes = stage.nodes();
        register(stage, engine, &nodes);
        let status = engine.calendar().strftime("time: %F %T +0000 UTC");
        stage.cluster.world().autoscaler_status = Some(status.to_string());
        // The user may have sold out every type, which the next loop can find changed.
        if let Err(error) = autoscaler.run_once(nodes).await {
            tracing::debug!("the scripted autoscaler tries again: {error:#}");
        }
        sleep(SCAN_INTERVAL).await;
    }

    register(stage, engine, &[]);
    stage.cluster.world().autoscaler_status = None;
    Ok(())
}

/// Gives the cluster exactly these Nodes, each like its template and with a few pods.
fn register(stage: &Stage, engine: &Engine, nodes: &[ExternalGrpcNode]) {
    let mut api = stage.cluster.world();

    let is_gone = |name: &String| nodes.iter().all(|node| node.name != *name);
    for name in Vec::from_iter(api.nodes.keys().filter(|name| is_gone(name)).cloned()) {
        api.nodes.remove(&name);
        for number in 0..MOST_PODS {
            api.remove(Kind::Pods, &pod_name(&name, number));
        }
    }

    for ExternalGrpcNode {
        name, provider_id, ..
    } in nodes
    {
        let template = template_of(engine, name).filter(|_| !api.nodes.contains_key(name));
        let Some(template) = template else {
            continue;
        };

        api.put_node(name, provider_id).created = engine.calendar();
        api.edit_node(name, |node| {
            node.labels = template.labels;
            node.allocatable = template.allocatable;
        });
        for number in 0..=api.nodes.len() * 3 % MOST_PODS {
            api.put_pod(pod(name, number));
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
