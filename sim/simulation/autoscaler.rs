//! A model of cluster-autoscaler's loop: its caches, fake Nodes, backoff and size correction.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;
use tonic::{Code, Status};

use super::checks::{self, ensure};
use super::client::{answer_about, call, decrease, delete, group_for, target_size};
use super::cluster::Node;
use super::situations::Situation;
use super::world::World;
use super::{liveness, recovery};
use crate::grpc::wire::cloud_provider_server::CloudProvider;
use crate::grpc::wire::instance_status::InstanceState;
use crate::grpc::wire::*;

const INSTANCE_CACHE: Duration = Duration::from_secs(120);
const BACKOFF: Duration = Duration::from_secs(300);
/// A davit that has just started refuses calls for ten seconds, and each waits for three.
const MAX_REFUSED_REFRESHES: u32 = 4;

/// All of it is lost when the autoscaler restarts.
#[derive(Default)]
pub struct Autoscaler {
    has_started: bool,
    /// Refreshes in a row that one davit has refused, and the number of crashes before it.
    refused: (u32, u32),
    /// By group id, with the time of reading.
    instances: BTreeMap<String, (Instant, Vec<Instance>)>,
    /// By group id: the deadline and the number asked for.
    scale_ups: BTreeMap<String, (Instant, i32)>,
    backoff: BTreeMap<String, Instant>,
    /// By instance id, since when.
    unregistered: BTreeMap<String, Instant>,
    /// By group id: the registered and target sizes, and since when they have been so.
    mismatches: BTreeMap<String, (usize, i32, Instant)>,
    /// For a group whose last size correction changed nothing: when its instances had been read.
    corrected_in_vain: BTreeMap<String, Option<Instant>>,
}

/// A node group within one loop.
struct Seen {
    group: NodeGroup,
    target: i32,
    /// The ids of the machines behind its Nodes, each with the minimum in the answer about it.
    nodes: Vec<(String, i32)>,
    unregistered: Vec<String>,
    failed: Vec<String>,
}

/// Why a loop ends early.
enum Exit {
    Aborted,
    Violation(String),
}

impl From<String> for Exit {
    fn from(violation: String) -> Self {
        Self::Violation(violation)
    }
}

impl From<Status> for Exit {
    fn from(_: Status) -> Self {
        Self::Aborted
    }
}

fn real(node: &Node) -> ExternalGrpcNode {
    ExternalGrpcNode {
        name: node.name.clone(),
        provider_id: node.provider_id.clone(),
        ..Default::default()
    }
}

fn fake(id: &str, reason: &str) -> ExternalGrpcNode {
    let annotations = [(
        "k8s.io/cluster-autoscaler/fake-node-reason".to_owned(),
        reason.to_owned(),
    )]
    .into();
    ExternalGrpcNode {
        name: id.to_owned(),
        provider_id: id.to_owned(),
        annotations,
        ..Default::default()
    }
}

/// Some of the time that a loop spends between its calls.
async fn compute(world: &mut World) -> Result<(), String> {
    let share = world.random.f64() / 2.0;
    let length = world.conditions.loop_length.mul_f64(share);
    let nodes = world.cluster.nodes.len();
    world.pass(length).await?;

    let has_lost_a_node = world.cluster.nodes.len() < nodes;
    let is_long = length > Duration::from_secs(30);
    if has_lost_a_node && is_long {
        world.trace.record(Situation::LosesANodeInALongLoop);
    }
    Ok(())
}

fn reopen(world: &mut World, machine: &str) {
    world.cluster.change_node(machine, |node| {
        if node.tainted.take().is_some() {
            let name = &node.name;
            world.trace.note(format_args!("autoscaler: reopen {name}"));
        }
    });
}

/// What an autoscaler does once, before its first Refresh. An error counts as no group.
async fn start(world: &mut World) {
    let _ = call(world, GpuLabelRequest {}, async |davit, request| {
        davit.gpu_label(request).await
    })
    .await;
    for (machine, node) in world.cluster.nodes.clone() {
        if node.tainted.is_some()
            && (world.conditions.reopens_all
                || group_for(world, real(&node))
                    .await
                    .is_ok_and(|id| !id.is_empty()))
        {
            reopen(world, &machine);
        }
    }
}

impl Autoscaler {
    /// Returns whether it scaled, after which the next loop starts at once.
    pub async fn run_loop(&mut self, world: &mut World) -> Result<bool, String> {
        match self.iterate(world).await {
            Ok(productive) => Ok(productive),
            Err(Exit::Aborted) => Ok(false),
            Err(Exit::Violation(violation)) => Err(violation),
        }
    }

    async fn iterate(&mut self, world: &mut World) -> Result<bool, Exit> {
        if !std::mem::replace(&mut self.has_started, true) {
            start(world).await;
        }
        self.refresh(world).await?;
        let groups = call(world, NodeGroupsRequest {}, async |davit, request| {
            davit.node_groups(request).await
        });
        let groups = groups.await?.node_groups;
        checks::after_refresh(world, &groups)?;
        let mut seen = self.look(world, groups).await?;
        if !world.caller_leads() {
            world.trace.record(Situation::LoopsBeforeItLeads);
        }
        recovery::after_showing_nodes(world);
        compute(world).await?;
        for group in &mut seen {
            self.track(world, group).await?;
            self.clean_up(world, group).await?;
            self.correct_size(world, group).await?;
        }
        compute(world).await?;
        let mut productive = false;
        for plan in world.scenario.groups.clone() {
            let members: Vec<&Seen> = seen
                .iter()
                .filter(|seen| seen.group.id.starts_with(plan.name))
                .collect();
            let nodes = world.cluster.nodes.values();
            let ready = nodes
                .filter(|node| node.group == plan.name && node.ready && node.tainted.is_none())
                .filter(|node| !world.cluster.is_vacated(node))
                .count();
            let missing = plan.demand as i32 - ready as i32;
            productive |= self.scale_up(world, &members, missing).await?;
            productive |= scale_down(world, &members, -missing).await?;
        }
        Ok(productive)
    }

    async fn refresh(&mut self, world: &mut World) -> Result<(), Exit> {
        let reply = call(world, RefreshRequest {}, async |davit, request| {
            davit.refresh(request).await
        });
        let reply = reply.await;
        let (count, crashes) = &mut self.refused;
        if reply.is_ok() || std::mem::replace(crashes, world.crashes) != world.crashes {
            *count = 0;
        }
        *count += u32::from(
            reply
                .as_ref()
                .is_err_and(|it| it.code() == Code::Unavailable),
        );
        ensure!(*count <= MAX_REFUSED_REFRESHES, "Refresh keeps failing");
        reply?;
        Ok(())
    }

    async fn look(&mut self, world: &mut World, groups: Vec<NodeGroup>) -> Result<Vec<Seen>, Exit> {
        let now = Instant::now();
        let (mut seen, crashes) = (Vec::new(), world.crashes);
        for group in groups {
            let id = group.id.clone();
            let target = target_size(world, &id).await?;
            let is_fresh = self
                .instances
                .get(&id)
                .is_some_and(|(read, _)| now < *read + INSTANCE_CACHE);
            if !is_fresh || self.scale_ups.contains_key(&id) {
                let request = NodeGroupNodesRequest { id: id.clone() };
                let reply = call(world, request, async |davit, request| {
                    davit.node_group_nodes(request).await
                });
                self.instances.insert(id, (now, reply.await?.instances));
            }
            seen.push(Seen {
                group,
                target,
                nodes: Vec::new(),
                unregistered: Vec::new(),
                failed: Vec::new(),
            });
        }
        let control_plane = ExternalGrpcNode {
            name: "control-plane".to_owned(),
            ..Default::default()
        };
        group_for(world, control_plane).await?;
        for (machine, node) in world.cluster.nodes.clone() {
            let NodeGroup { id, min_size, .. } = answer_about(world, real(&node)).await?;
            if !node.shown {
                world
                    .cluster
                    .change_node(&machine, |node| node.shown = true);
            }
            // A real autoscaler leaves the taint until it restarts. This is the harder case.
            if !id.is_empty() && node.tainted.is_some() {
                reopen(world, &machine);
            }
            match seen.iter_mut().find(|seen| seen.group.id == id) {
                Some(group) => group.nodes.push((machine, min_size)),
                // A new process cannot know which ids the last one gave out.
                None => ensure!(
                    id.is_empty() || crashes < world.crashes,
                    "Node {} is in {id}, which is no group of this loop",
                    node.name
                ),
            }
        }
        let registered: BTreeSet<&str> = world
            .cluster
            .nodes
            .values()
            .map(|node| &*node.provider_id)
            .collect();
        for group in &mut seen {
            for Instance { id, status } in &self.instances[&group.group.id].1 {
                let status = status.as_ref().unwrap();
                if status.error_info.is_some() {
                    group.failed.push(id.clone());
                } else if status.instance_state() != InstanceState::InstanceDeleting
                    && !registered.contains(&**id)
                {
                    group.unregistered.push(id.clone());
                }
            }
        }
        let unregistered = seen.iter().flat_map(|group| &group.unregistered);
        let since = |id: &String| {
            (
                id.clone(),
                self.unregistered.get(id).copied().unwrap_or(now),
            )
        };
        self.unregistered = unregistered.map(since).collect();
        Ok(seen)
    }

    /// Ends a scale-up that has arrived, failed or run out of time.
    async fn track(&mut self, world: &mut World, seen: &mut Seen) -> Result<(), Exit> {
        let (id, now) = (&seen.group.id, Instant::now());
        let Some(&(deadline, asked)) = self.scale_ups.get(id) else {
            return Ok(());
        };
        let arrived = seen.nodes.len() as i32 >= seen.target;
        if !arrived && (deadline <= now || !seen.failed.is_empty()) {
            self.backoff.insert(id.clone(), now + BACKOFF);
        }
        if arrived || deadline <= now {
            self.scale_ups.remove(id);
        }
        if !arrived
            && deadline <= now
            && world.conditions.modern
            && decrease(world, id, asked).await.is_ok()
        {
            seen.target = target_size(world, id).await?;
        }
        Ok(())
    }

    /// Deletes failed and long-unregistered instances, with no drain.
    async fn clean_up(&mut self, world: &mut World, seen: &mut Seen) -> Result<(), Exit> {
        let overdue = seen
            .unregistered
            .iter()
            .filter(|id| self.is_long_unregistered(id, world));
        let fakes = overdue.map(|id| fake(id, "unregistered"));
        let mut doomed = Vec::new();
        for node in fakes
            .chain(seen.failed.iter().map(|id| fake(id, "create-error")))
            .collect::<Vec<_>>()
        {
            if group_for(world, node.clone()).await? == seen.group.id {
                doomed.push(node);
            }
        }
        if !doomed.is_empty() {
            delete(world, &seen.group.id, doomed).await?;
            self.instances.remove(&seen.group.id);
            seen.target = target_size(world, &seen.group.id).await?;
        }
        Ok(())
    }

    fn is_long_unregistered(&self, id: &str, world: &World) -> bool {
        self.unregistered
            .get(id)
            .is_some_and(|since| since.elapsed() >= world.conditions.provision_time())
    }

    /// A correction skips the rest of the loop, so one that is repeated stalls all scaling.
    async fn correct_size(&mut self, world: &mut World, seen: &Seen) -> Result<(), Exit> {
        let (id, registered, target) = (&seen.group.id, seen.nodes.len(), seen.target);
        let accounted = registered + seen.unregistered.len();
        if accounted == 0 || accounted as i32 >= target {
            self.mismatches.remove(id);
            self.corrected_in_vain.remove(id);
            return Ok(());
        }
        let known = self
            .mismatches
            .get(id)
            .filter(|known| (known.0, known.1) == (registered, target));
        // Another mismatch is left alone for a provision time first, so its correction is no repeat.
        if known.is_none() {
            self.corrected_in_vain.remove(id);
        }
        let since = known.map_or(Instant::now(), |known| known.2);
        self.mismatches
            .insert(id.clone(), (registered, target, since));
        if since.elapsed() < world.conditions.provision_time() {
            return Ok(());
        }
        decrease(world, id, target - registered as i32).await?;
        // davit has no say in a repeat that comes from the autoscaler's cache of instances.
        if target_size(world, id).await? == target && world.caller_leads() {
            let read = self.instances.get(id).map(|(read, _)| *read);
            ensure!(
                *self.corrected_in_vain.entry(id.clone()).or_insert(read) == read,
                "DecreaseTargetSize on {id} is repeated without effect"
            );
        }
        Err(Exit::Aborted)
    }

    async fn scale_up(
        &mut self,
        world: &mut World,
        members: &[&Seen],
        missing: i32,
    ) -> Result<bool, Exit> {
        let now = Instant::now();
        let is_backed_off = |seen: &Seen| {
            self.backoff
                .get(&seen.group.id)
                .is_some_and(|until| now < *until)
        };
        let upcoming = |seen: &&Seen| {
            let counts = !world.conditions.modern
                || self.scale_ups.contains_key(&seen.group.id) && !is_backed_off(seen);
            let lost = seen
                .unregistered
                .iter()
                .filter(|id| self.is_long_unregistered(id, world))
                .count();
            if counts {
                (seen.target - (seen.nodes.len() + lost) as i32).max(0)
            } else {
                0
            }
        };
        let pending = missing - members.iter().map(upcoming).sum::<i32>();
        let wanted = |seen: &Seen| {
            pending
                .max(seen.group.min_size - seen.target)
                .min(seen.group.max_size - seen.target)
        };
        let choices = members
            .iter()
            .filter(|seen| !is_backed_off(seen) && wanted(seen) > 0);
        // Balancing asks several members at once, each up to its own maximum.
        let choices: Vec<_> = choices
            .take(1 + usize::from(world.random.u8(..4) == 0))
            .collect();
        let mut productive = false;
        for seen in choices {
            let (id, delta) = (seen.group.id.clone(), wanted(seen));
            world.purchases.requested += delta as u32;
            let request = NodeGroupIncreaseSizeRequest {
                id: id.clone(),
                delta,
            };
            let plan = world.scenario.group_with(&id).clone();
            let reply = call(world, request, async |davit, request| {
                checks::increase(davit, &plan, request).await
            })
            .await;
            world.trace.note(format_args!(
                "autoscaler: increase {id} by {delta}: {:?}",
                reply.as_ref().err().map(Status::message)
            ));
            match reply {
                Ok(verdict) => verdict?,
                Err(_) => {
                    self.backoff.insert(id, now + BACKOFF);
                    break;
                }
            }
            self.scale_ups
                .insert(id, (now + world.conditions.provision_time(), delta));
            productive = true;
        }
        Ok(productive)
    }
}

/// A real autoscaler waits 20 minutes before it removes an unready Node, which outlasts an outage.
/// To remove a dead Node that davit has to repair would hide that davit does not.
fn is_left_to_davit(world: &World, node: &Node) -> bool {
    node.silent_until.is_some() || liveness::must_be_repaired(world, node)
}

/// Removes Nodes that are not Ready, and `surplus` of the others, one call each.
async fn scale_down(world: &mut World, members: &[&Seen], mut surplus: i32) -> Result<bool, Exit> {
    let (mut productive, mut members) = (false, members.to_vec());
    let is_retiring = |seen: &Seen| seen.group.id.ends_with("-retiring");
    // Under faults any Node may go at any time. After them the unneeded time holds, which a retiring
    // Node does not have: without it, other Nodes would use up every successor's room.
    let is_orderly = world.conditions.replaces && world.calm_since.is_some();
    let mut is_too_soon = false;
    if let (true, Some(first)) = (is_orderly, members.first()) {
        let group = world.scenario.group_with(&first.group.id).name;
        members.sort_by_key(|it| !is_retiring(it));
        let is_draining = members
            .iter()
            .any(|it| is_retiring(it) && !it.nodes.is_empty());
        is_too_soon = !world
            .replacements
            .has_long_been_spare(group, surplus > 0 && !is_draining);
    }
    for seen in members {
        let mut size = seen.target;
        for (machine, min_size) in &seen.nodes {
            let Some(node) = world.cluster.nodes.get(machine).cloned() else {
                continue;
            };
            if !is_retiring(seen) && is_left_to_davit(world, &node) {
                continue;
            }
            let is_capacity = node.ready && !world.cluster.is_vacated(&node);
            let is_needed = is_capacity && (surplus <= 0 || node.is_blocked);
            if size <= *min_size || is_needed || world.random.bool() {
                continue;
            }
            // Only a retiring Node goes at once. Where nothing is replaced, that makes no difference.
            let waits = |world: &mut World| is_too_soon && node.ready || world.random.u8(..4) > 0;
            if world.conditions.replaces && !is_retiring(seen) && waits(world) {
                continue;
            }
            let is_repair = liveness::must_be_repaired(world, &node);
            let now = world.clouds.clock.now();
            world
                .cluster
                .change_node(machine, |node| node.tainted = Some(now));
            if delete(world, &seen.group.id, vec![real(&node)]).await? {
                if is_repair {
                    world.trace.record(Situation::RepairsANodeAfterTheFaults);
                }
                (size, surplus, productive) = (size - 1, surplus - i32::from(is_capacity), true);
            } else {
                reopen(world, machine);
            }
        }
    }
    Ok(productive)
}
