//! Faults among davit's callers: autoscalers that die or freeze, and clients that are neither.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::autoscaler::Autoscaler;
use super::checks::Verdict;
use super::client::from;
use super::world::World;
use crate::grpc::Service;
use crate::grpc::wire::cloud_provider_server::CloudProvider;
use crate::grpc::wire::{GpuLabelRequest, NodeGroupsRequest, RefreshRequest};

/// The least time from an autoscaler's exit until the next has taken its lease and read the cluster.
const HANDOVER: Duration = Duration::from_millis(1100);
const LEASE: Duration = Duration::from_secs(15);
/// How long davit's pings take to find that a peer is dead.
const PINGS: Duration = Duration::from_secs(50);

/// The autoscaler exits, and another takes over at any replica.
pub async fn restart(world: &mut World, autoscaler: &mut Autoscaler) -> Verdict {
    world.trace.note(format_args!("the autoscaler exits"));
    hang_up_after(world, Duration::ZERO, false);
    let pause = [0, 0, 2, 15, 80][world.random.usize(..5)];
    take_over(world, autoscaler, HANDOVER + Duration::from_secs(pause)).await
}

/// The autoscaler freezes with its connection open, perhaps together with its davit, and loses its
/// lease. When it wakes it gets one more call in.
pub async fn lose_lease(world: &mut World, autoscaler: &mut Autoscaler) -> Verdict {
    let length = LEASE + Duration::from_secs(world.random.u64(5..120));
    world
        .trace
        .note(format_args!("the autoscaler freezes for {length:?}"));
    let with_davit = world.random.bool();
    if with_davit {
        world.freeze(world.leader, length);
        hang_up_after(world, length + Duration::from_secs(2), true);
    } else {
        hang_up_after(world, length.min(PINGS), false);
    }
    take_over(world, autoscaler, LEASE).await
}

/// The same autoscaler goes on with a new connection.
pub fn reconnect(world: &mut World) {
    world.trace.note(format_args!("the autoscaler reconnects"));
    hang_up_after(world, Duration::ZERO, false);
    world.caller = world.new_caller();
}

/// A probe or a person calls any replica, and may stay connected.
pub async fn stray(world: &mut World) {
    let (caller, number) = (
        world.new_caller(),
        world.random.usize(..world.replicas.len()),
    );
    let (refreshes, stays) = (world.random.u8(..5), world.random.bool());
    world.trace.note(format_args!(
        "a stray client calls davit {number} with {refreshes} Refreshes; it stays: {stays}"
    ));
    let replica = &world.replicas[number];
    if replica.thaws_at().is_some() {
        return;
    }
    let davit = &replica.service;
    let _ = davit.gpu_label(from(caller, GpuLabelRequest {})).await;
    for _ in 0..refreshes {
        let _ = davit.refresh(from(caller, RefreshRequest {})).await;
        let _ = davit.node_groups(from(caller, NodeGroupsRequest {})).await;
    }
    if !stays {
        davit.0.hang_up(caller);
    }
}

fn hang_up_after(world: &World, delay: Duration, calls_first: bool) {
    let replica = &world.replicas[world.leader];
    let (davit, caller) = (Service(replica.service.0.clone()), world.caller);
    let (frozen_until, at) = (replica.frozen_until.clone(), Instant::now() + delay);
    tokio::spawn(async move {
        sleep_until(at).await;
        loop {
            let thaw = *frozen_until.lock();
            if thaw <= Instant::now() {
                break;
            }
            sleep_until(thaw).await;
        }
        if calls_first {
            let _ = davit.gpu_label(from(caller, GpuLabelRequest {})).await;
            sleep(Duration::from_secs(1)).await;
        }
        davit.0.hang_up(caller);
    });
}

async fn take_over(world: &mut World, autoscaler: &mut Autoscaler, after: Duration) -> Verdict {
    world.interrupt();
    world.pass(after).await?;
    *autoscaler = Autoscaler::default();
    world.leader = world.random.usize(..world.replicas.len());
    world.caller = world.new_caller();
    let leader = world.leader;
    world
        .trace
        .note(format_args!("a new autoscaler calls davit {leader}"));
    Ok(())
}
