//! The autoscaler's connection to davit, and what can go wrong with one call on it.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tonic::{Request, Response, Status};

use super::checks;
use super::situations::Situation;
use super::world::World;
use crate::fleet::Caller;
use crate::grpc::Service;
use crate::grpc::wire::cloud_provider_server::CloudProvider;
use crate::grpc::wire::*;

const DEADLINE: Duration = Duration::from_secs(5);

pub fn from<T>(caller: Caller, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.extensions_mut().insert(caller);
    request
}

/// One RPC. Before it davit may crash or freeze, and during it the autoscaler may give up.
pub async fn call<M, T>(
    world: &mut World,
    message: M,
    rpc: impl AsyncFnOnce(&Service, Request<M>) -> Result<Response<T>, Status>,
) -> Result<T, Status> {
    let stormy = world.calm_since.is_none();
    if stormy && world.random.u16(..1500) == 0 {
        world.crash(world.leader);
    }
    let gives_up = stormy && world.random.u8(..25) == 0;
    let patience = if gives_up {
        Duration::from_millis(world.random.u64(..400))
    } else {
        DEADLINE
    };
    let (replica, deadline) = (&world.replicas[world.leader], Instant::now() + patience);
    let thaw = replica.thaws_at();
    let reply = timeout_at(deadline, async {
        if let Some(thaw) = thaw {
            sleep_until(thaw).await;
        }
        rpc(&replica.service, from(world.caller, message)).await
    });
    let reply = reply.await;
    assert!(
        reply.is_ok() || gives_up || thaw.is_some(),
        "an RPC outlasted the autoscaler's deadline"
    );
    reply
        .unwrap_or(Err(Status::cancelled("gave up")))
        .map(Response::into_inner)
}

pub async fn group_for(world: &mut World, node: ExternalGrpcNode) -> Result<String, Status> {
    Ok(answer_about(world, node).await?.id)
}

pub async fn answer_about(world: &mut World, node: ExternalGrpcNode) -> Result<NodeGroup, Status> {
    let request = NodeGroupForNodeRequest { node: Some(node) };
    let reply = call(world, request, async |davit, request| {
        davit.node_group_for_node(request).await
    });
    Ok(reply.await?.node_group.unwrap_or_default())
}

pub async fn target_size(world: &mut World, id: &str) -> Result<i32, Status> {
    let request = NodeGroupTargetSizeRequest { id: id.to_owned() };
    let reply = call(world, request, async |davit, request| {
        davit.node_group_target_size(request).await
    });
    Ok(reply.await?.target_size)
}

/// Returns whether davit has agreed. `Err` is a violation.
pub async fn delete(
    world: &mut World,
    id: &str,
    nodes: Vec<ExternalGrpcNode>,
) -> Result<bool, String> {
    let names: Vec<String> = nodes.iter().map(|node| node.name.clone()).collect();
    let request = NodeGroupDeleteNodesRequest {
        id: id.to_owned(),
        nodes,
    };
    let accident = world.calm_since.is_none().then(|| world.random.u8(..24));
    let freeze = Duration::from_millis(world.random.u64(5_100..20_000));
    if accident == Some(0) {
        world.freeze(world.leader, freeze);
    }
    deliver_late(world, request.clone());
    let plan = world.scenario.group_with(id).clone();
    let is_repair = names.iter().all(|name| {
        // A Node can forge its step, and the marks may have come off since the loop began.
        let view = world.clouds.api_server.view(name);
        let is_dead = world
            .cluster
            .nodes
            .values()
            .any(|node| node.name == *name && node.is_dead);
        let was_retiring = view.is_retiring || id.ends_with("-retiring");
        view.step.is_some_and(|step| step.is_repair) || was_retiring && is_dead
    });
    let is_taking_over = world.recovery.is_interrupted() && id.ends_with("-retiring");
    if is_taking_over {
        world
            .trace
            .record(Situation::DeletesAnOldMachineOnTakingOver);
    }
    let mut reply = call(world, request, async |davit, request| {
        checks::delete(davit, &plan, is_repair, request).await
    })
    .await;
    if accident == Some(1) && matches!(reply, Ok(Ok(()))) {
        // davit has agreed, and stalls before its answer has left.
        world.freeze(world.leader, freeze);
        sleep(DEADLINE).await;
        reply = Err(Status::cancelled("no answer"));
    }
    world.trace.note(format_args!(
        "autoscaler: delete {names:?} of {id}: {:?}",
        reply.as_ref().err().map(Status::message)
    ));
    reply.map_or(Ok(false), |verdict| verdict.map(|()| true))
}

/// A frozen davit reads the request when it wakes, and its cancellation some time later.
fn deliver_late(world: &mut World, request: NodeGroupDeleteNodesRequest) {
    let replica = &world.replicas[world.leader];
    let Some(thaw) = replica
        .thaws_at()
        .filter(|at| Instant::now() + DEADLINE < *at)
    else {
        return;
    };
    let (davit, request) = (
        Service(replica.service.0.clone()),
        from(world.caller, request),
    );
    let cancelled_after = Duration::from_millis(world.random.u64(..500));
    tokio::spawn(async move {
        sleep_until(thaw).await;
        let _ = timeout(cancelled_after, davit.node_group_delete_nodes(request)).await;
    });
}

pub async fn decrease(world: &mut World, id: &str, count: i32) -> Result<(), Status> {
    world
        .trace
        .note(format_args!("autoscaler: decrease {id} by {count}"));
    let request = NodeGroupDecreaseTargetSizeRequest {
        id: id.to_owned(),
        delta: -count,
    };
    let reply = call(world, request, async |davit, request| {
        davit.node_group_decrease_target_size(request).await
    });
    reply.await.map(drop)
}
