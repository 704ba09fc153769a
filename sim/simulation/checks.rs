//! The invariants.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use tonic::{Request, Response, Status};

use super::faults::LONGEST_DELAY;
use super::scenario::{GroupPlan, Kind};
use super::world::World;
use super::{liveness, recovery};
use crate::fleet::{Instance, InstanceState};
use crate::grpc::wire::cloud_provider_server::CloudProvider;
use crate::grpc::{Service, wire};
use crate::sim::{Api, SimMachine};

/// `Err` describes a violation.
pub type Verdict = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($violation:tt)+) => {
        if !$holds {
            return Err(format!($($violation)+).into());
        }
    };
}
pub(super) use ensure;

/// A delete that has been sent cannot be called back. It may be held up, and then has to run.
const DELETE_IN_FLIGHT: Duration = LONGEST_DELAY.saturating_add(Duration::from_secs(45));

const TOKEN_LIFE: Duration = Duration::from_secs(30 * 60);

pub fn after_step(world: &mut World, machines: &[SimMachine], lost: &[String]) -> Verdict {
    for replica in &world.replicas {
        ensure!(
            !replica.reconciler.is_finished(),
            "a reconciler has died, or is in a busy loop"
        );
    }
    for id in &world.cluster.foreign {
        let is_intact = machines
            .iter()
            .any(|machine| machine.id == *id && machine.running);
        ensure!(is_intact, "foreign machine {id} was touched");
    }
    no_machine_is_deleted_under_a_pod(world, lost)?;
    nothing_is_bought_in_another_project(world)?;
    let mut names = BTreeSet::new();
    for machine in machines {
        ensure!(
            names.insert(&machine.name),
            "there are two machines named {}",
            machine.name
        );
        let was_stopped = world
            .cluster
            .machines
            .get(&machine.id)
            .is_some_and(|known| known.stopped_by_hand);
        ensure!(
            !(was_stopped && machine.running),
            "{} was started after an operator stopped it",
            machine.name
        );
    }
    recovery::groups_keep_their_maximum(world)
}

fn no_machine_is_deleted_under_a_pod(world: &World, lost: &[String]) -> Verdict {
    let pods = world.clouds.pods.lock();
    if let Some(id) = pods.deleted_under.first() {
        return Err(format!("machine {id} was deleted under a pod"));
    }
    for id in lost {
        let sent = pods.deletes.get(id);
        ensure!(
            sent.is_some_and(|sent| sent.elapsed() <= DELETE_IN_FLIGHT),
            "machine {id} has stopped under a pod"
        );
    }
    Ok(())
}

fn nothing_is_bought_in_another_project(world: &mut World) -> Verdict {
    let orders = world.clouds.other_project.count("POST /servers");
    world.clouds.other_project.reset_calls();
    world.knows_better = world.knows_better && has_pods_on_hetzner(world);
    ensure!(
        orders == 0 || !world.knows_better,
        "a machine was ordered in another project"
    );
    Ok(())
}

pub fn has_pods_on_hetzner(world: &World) -> bool {
    let pods = world.clouds.pods.lock();
    let runs = |id: &String| pods.hosts.contains(id) && !pods.deletes.contains_key(id);
    world
        .clouds
        .hetzner
        .machines()
        .iter()
        .any(|it| runs(&it.id))
}

pub fn after_refresh(world: &World, groups: &[wire::NodeGroup]) -> Verdict {
    for wire::NodeGroup {
        id,
        min_size,
        max_size,
        ..
    } in groups
    {
        ensure!(
            min_size <= max_size,
            "{id} reports a minimum above its maximum"
        );
        let engine = &world.replicas[world.leader].service.0;
        let (target, instances) = (engine.target_size(id), engine.instances(id));
        let live = instances
            .iter()
            .filter(|instance| instance.state != InstanceState::Deleting)
            .count();
        ensure!(
            target as usize == live,
            "{id} has a target of {target} and {live} live instances"
        );
    }
    // A reload waits for the leader's Refresh, so another caller is still told the old minimums.
    if !world.caller_leads() {
        return Ok(());
    }
    for plan in &world.scenario.groups {
        let members = groups
            .iter()
            .filter(|group| group.id.starts_with(plan.name));
        let minimum = members
            .map(|group| group.min_size as u32)
            .reduce(|sum, more| sum + more);
        // A shortfall is held back while it is uncertain. That it is made up is checked at the end.
        let size = size_of(&world.replicas[world.leader].service, plan);
        ensure!(
            minimum.is_none_or(|sum| (size.min(plan.min_size)..=plan.min_size).contains(&sum)),
            "the minimums of {} add up to {minimum:?}",
            plan.name
        );
    }
    Ok(())
}

/// The machines and open orders that the autoscaler is shown, over all members of a group.
pub fn size_of(davit: &Service, plan: &GroupPlan) -> u32 {
    let instances = instances_of(davit, plan).into_iter();
    instances
        .map(|instance| instance.state)
        .filter(|state| matches!(state, InstanceState::Creating | InstanceState::Running))
        .count() as u32
}

fn instances_of(davit: &Service, plan: &GroupPlan) -> Vec<Instance> {
    davit.0.inspect(|fleet| {
        let members = fleet
            .groups
            .in_configured_order()
            .flat_map(|it| &it.members);
        let members = members.filter(|id| id.starts_with(plan.name));
        members.flat_map(|id| fleet.instances(id)).collect()
    })
}

/// Runs an RPC, and returns the group's size before and after each of its steps that changed it.
async fn size_changes<T>(
    davit: &Service,
    plan: &GroupPlan,
    rpc: impl Future<Output = T>,
) -> (T, Vec<(u32, u32)>) {
    // Admitting a call may give out ids for the first time, which is no change of size.
    let size = || {
        davit.0.inspect(|fleet| {
            let group = fleet.groups.get(plan.name);
            group.map_or(0, |group| fleet.live_in(group))
        })
    };
    let (mut rpc, mut changes) = (pin!(rpc), Vec::new());
    let reply = poll_fn(|context| {
        let (before, poll, after) = (size(), rpc.as_mut().poll(context), size());
        changes.extend((before != after).then_some((before, after)));
        poll
    });
    (reply.await, changes)
}

/// IncreaseSize, and whether the group stayed within its maximum at the moment of the order.
pub async fn increase(
    davit: &Service,
    plan: &GroupPlan,
    request: Request<wire::NodeGroupIncreaseSizeRequest>,
) -> Result<Response<Verdict>, Status> {
    let (reply, changes) = size_changes(davit, plan, davit.node_group_increase_size(request)).await;
    let (name, max_size) = (plan.name, plan.max_size);
    let verdict = match changes.iter().find(|(before, after)| before < after) {
        Some(_) if reply.is_err() => Err(format!("a refused order changed group {name}")),
        Some((_, after)) if *after > max_size => Err(format!(
            "an order took group {name} to {after}, above its maximum"
        )),
        _ => reply.map(|_| Ok(()))?,
    };
    Ok(Response::new(verdict))
}

/// DeleteNodes, and whether real Nodes left the group at its minimum or above.
pub async fn delete(
    davit: &Service,
    plan: &GroupPlan,
    is_repair: bool,
    request: Request<wire::NodeGroupDeleteNodesRequest>,
) -> Result<Response<Verdict>, Status> {
    let nodes = &request.get_ref().nodes;
    let are_real = nodes.iter().all(|node| node.annotations.is_empty());
    let (reply, changes) = size_changes(davit, plan, davit.node_group_delete_nodes(request)).await;
    reply?;
    let holds = !are_real || is_repair || changes.iter().all(|(_, after)| *after >= plan.min_size);
    let violation = || format!("a delete took group {} below its minimum", plan.name);
    Ok(Response::new(holds.then_some(()).ok_or_else(violation)))
}

pub fn is_quiet(world: &World) -> Verdict {
    let calm = world
        .calm_since
        .is_some_and(|since| since.elapsed() > LONGEST_DELAY);
    ensure!(calm, "late requests may still arrive");
    ensure!(
        world.outages.are_over() && world.cluster.next_return().is_none(),
        "Nodes have yet to return"
    );
    ensure!(
        world.forgers.is_empty(),
        "a Node still edits its annotation"
    );
    Ok(())
}

pub fn has_settled(world: &World) -> Verdict {
    liveness::replacement_is_done(world)?;
    meets_demand(world)
}

/// davit, the clouds and the cluster agree, and the pods have the Nodes that the bounds allow.
pub fn meets_demand(world: &World) -> Verdict {
    let machines = world.clouds.machines();
    for plan in &world.scenario.groups {
        let name = plan.name;
        let ours = machines
            .iter()
            .filter_map(|machine| world.scenario.group_of(machine));
        let in_cloud = ours.filter(|group| group.name == name).count();
        let nodes = || {
            world
                .cluster
                .nodes
                .values()
                .filter(|node| node.group == name)
        };
        let listed = instances_of(&world.replicas[world.leader].service, plan);
        ensure!(
            listed.len() == in_cloud && listed.iter().all(|it| it.state == InstanceState::Running),
            "group {name} lists {listed:?} for {in_cloud} machines"
        );
        ensure!(
            nodes().count() == in_cloud,
            "group {name} has {} Nodes on {in_cloud} machines",
            nodes().count()
        );
        for node in nodes() {
            ensure!(
                listed
                    .iter()
                    .any(|instance| instance.id == node.provider_id),
                "no instance has the providerID of Node {}",
                node.name
            );
        }
        // A stopped machine can hold a place under the minimum, and so under the maximum too.
        let stopped = nodes().filter(|node| !node.ready).count() as u32;
        let ready = in_cloud as u32 - stopped;
        let wanted = plan.demand.min(plan.max_size.saturating_sub(stopped));
        // CKS cannot grow beside the Nodes of another group.
        let is_blocked =
            plan.kind == Kind::Cks && world.cluster.nodes.values().any(|it| it.group != name);
        ensure!(
            is_blocked || ready >= wanted && in_cloud as u32 >= plan.min_size,
            "group {name} has {ready} Ready Nodes of {wanted}"
        );
    }
    Ok(())
}

/// No machine, address, volume, placement group or token has leaked.
pub fn is_as_before(world: &World) -> Verdict {
    has_settled(world)?;
    let workers = usize::from(world.scenario.has(Kind::Cks));
    ensure!(
        world.cluster.machines.len() == workers,
        "{} machines are left",
        world.cluster.machines.len()
    );
    // After an interruption, a token whose machine was never made is left to expire.
    let soon = world.clouds.clock.now() + TOKEN_LIFE;
    for token in world.clouds.kubernetes.world().tokens.values() {
        ensure!(
            world.recovery.interruptions > 0 && token.expires <= soon,
            "the token of {} is left",
            token.machine
        );
    }
    let now = world.clouds.inventory();
    let difference: Vec<&String> = now.symmetric_difference(&world.before).collect();
    ensure!(difference.is_empty(), "the clouds differ in {difference:?}");
    Ok(())
}
