//! What goes wrong, as the seed decides.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::autoscaler::Autoscaler;
use super::checks::{Verdict, has_pods_on_hetzner};
use super::cluster::Known;
use super::scenario::{CKS_CLUSTER, GroupPlan, Kind, OTHER_PROJECTS_TOKEN};
use super::situations::{self, Situation};
use super::world::World;
use super::{callers, forgery, outages, replacement, volumes};
use crate::sim::hetzner::{Hetzner, Quota, RateBudget, TOKEN};
use crate::sim::{Api, Fault, SimMachine, Simulator, cloudstack};

/// The longest that a request or a reply is held up. It is longer than davit waits.
pub const LONGEST_DELAY: Duration = Duration::from_secs(45);
const HTML: &str = "<html><body><h1>502 Bad Gateway</h1></body></html>";
const HETZNER_429: &str =
    r#"{"error": {"code": "rate_limit_exceeded", "message": "limit reached"}}"#;
const CLOUDSTACK_429: &str =
    r#"{"errorresponse": {"errorcode": 429, "errortext": "retry after 900 ms"}}"#;

pub fn begin(world: &mut World) {
    let percent = [0, 3, 10, 30][world.random.usize(..4)];
    let latency = world.conditions.latency;
    let trace = &world.trace;
    fn spoil<A: Api>(
        cloud: &Simulator<A>,
        latency: Duration,
        choose: impl FnMut(&str) -> Option<Fault> + Send + 'static,
    ) {
        cloud.set_latency(latency);
        cloud.choose_faults(choose);
    }
    let mut chooser = |throttled: &'static str| {
        let (mut random, trace) = (world.random.fork(), trace.clone());
        move |operation: &str| {
            let fault = (random.u8(..100) < percent).then(|| wire_fault(&mut random, throttled));
            trace.note(format_args!("    {operation} {fault:.2?}"));
            fault
        }
    };
    spoil(&world.clouds.hetzner, latency, chooser(HETZNER_429));
    spoil(&world.clouds.cloudstack, latency, chooser(CLOUDSTACK_429));
}

fn wire_fault(random: &mut Rng, throttled: &str) -> Fault {
    let delay = LONGEST_DELAY.mul_f64(random.f64());
    match random.u8(..11) {
        0 => Fault::Unreachable,
        1 | 2 => Fault::LostReply,
        3 => Fault::LateRequest(delay),
        4 => Fault::LateReply(delay),
        5 => Fault::Refuse(429, throttled.to_owned()),
        6 => Fault::Refuse(503, String::new()),
        7 => Fault::Garble(502, HTML.to_owned()),
        8 => Fault::Garble(200, String::new()),
        9 => Fault::Refuse(200, HTML.to_owned()),
        _ => Fault::Garble(500, "{}".to_owned()),
    }
}

/// Perhaps does one thing to the cluster, to davit or to a cloud.
pub async fn disturb(world: &mut World, autoscaler: &mut Autoscaler) -> Verdict {
    if world.conditions.replaces {
        replacement::disturb(world);
    }
    if world.conditions.has_outages {
        outages::disturb(world);
        forgery::disturb(world);
        volumes::disturb(world);
    }
    let group = world.random.usize(..world.scenario.groups.len());
    match world.random.u8(..44) {
        0..=5 | 22 | 23 => {
            let plan = &mut world.scenario.groups[group];
            plan.demand = world.random.u32(..=plan.max_size + 1);
            world
                .trace
                .note(format_args!("group {} needs {}", plan.name, plan.demand));
        }
        6 | 7 => {
            let number = world.random.usize(..world.replicas.len());
            let moment = Duration::from_millis(world.random.u64(..12_000));
            world.pass(moment).await?;
            world.crash(number);
        }
        8 | 24 => callers::restart(world, autoscaler).await?,
        25 => callers::lose_lease(world, autoscaler).await?,
        26 => callers::reconnect(world),
        27 | 28 => callers::stray(world).await,
        29 => {
            let number = world.random.usize(..world.replicas.len());
            let length = Duration::from_millis(world.random.u64(1000..130_000));
            world.freeze(number, length);
        }
        30 if world.scenario.token == TOKEN && world.scenario.has(Kind::Hetzner) => {
            let token = [OTHER_PROJECTS_TOKEN, "revoked"][world.random.usize(..2)];
            change_token(world, token);
        }
        30..=33 if world.scenario.token != TOKEN => change_token(world, TOKEN),
        34 | 35 => lock(world),
        9 => {
            world.scenario.groups[group].choose_pairs(&mut world.random);
            world.reload();
        }
        10..=12 => meddle(world),
        13..=19 => {
            let kind = world.scenario.groups[group].kind;
            match kind {
                Kind::Hetzner => trouble_hetzner(world),
                Kind::CloudStack | Kind::Cks => trouble_cloudstack(world),
            }
        }
        20 => world.clouds.kubernetes.world().down = world.random.u8(..3) == 0,
        21 => world
            .clouds
            .kubernetes
            .world()
            .lose_reply
            .extend(["create_token", "delete_token"]),
        _ => {}
    }
    Ok(())
}

fn change_token(world: &mut World, token: &'static str) {
    world.trace.note(format_args!("the token is now {token}"));
    let is_unanswered = situations::has_unanswered_create(world, world.leader);
    if is_unanswered {
        world
            .trace
            .record(Situation::ChangesTokenWithAnUnansweredCreate);
    }
    let is_booting = world.cluster.machines.values().any(Known::is_on_its_way);
    let changes_project = token == OTHER_PROJECTS_TOKEN;
    if changes_project && is_booting {
        world
            .trace
            .record(Situation::ChangesProjectWhileMachinesBoot);
    }

    // A davit that has been replaced may not have listed the right project yet.
    world.knows_better = !world.recovery.is_interrupted() && has_pods_on_hetzner(world);
    world.scenario.token = token;
    world.reload();
}

/// The next deletes are refused for a while, so that they wait while other things happen.
fn lock(world: &mut World) {
    world.trace.note(format_args!("servers are locked"));
    for _ in 0..world.random.u8(1..8) {
        let (hetzner, cloudstack) = (&world.clouds.hetzner, &world.clouds.cloudstack);
        hetzner.inject("DELETE /servers/{id}", Hetzner::refusal(423, "locked"));
        cloudstack.inject("destroyVirtualMachine", Fault::Refuse(503, String::new()));
    }
}

/// An operator does something to one of davit's machines or to its Node.
fn meddle(world: &mut World) {
    let kind = |machine: &SimMachine| world.scenario.group_of(machine).map(|group| group.kind);
    let machines = world.clouds.machines();
    let ours = machines
        .iter()
        .filter_map(|machine| Some((machine, kind(machine)?)));
    // A CKS cluster with a stopped worker stays in Alert until a person mends it.
    let ours: Vec<_> = ours.filter(|(_, kind)| *kind != Kind::Cks).collect();
    let Some((machine, kind)) = world.random.choice(ours) else {
        return;
    };
    let Some(known) = world.cluster.machines.get_mut(&machine.id) else {
        return;
    };
    let (hetzner, cloudstack, id) = (&world.clouds.hetzner, &world.clouds.cloudstack, &machine.id);
    let server = id.parse().ok().filter(|_| kind == Kind::Hetzner);
    // The one leak that davit cannot prevent: the record of an address that it has associated and
    // not yet tagged goes with the VM, and the copy in memory with a crash or a reload.
    let vm = server.is_none().then(|| cloudstack.vm(id)).flatten();
    let holds_record = vm
        .as_ref()
        .filter(|vm| vm["tags"].to_string().contains("davit/acquire/"))
        .is_some_and(|vm| {
            // Without an address, the request for one may still be on its way.
            vm["publicip"].is_null() || cloudstack.addresses().iter().any(is_untagged)
        });
    let may_come_to_hold_one = world
        .scenario
        .group_of(machine)
        .is_some_and(GroupPlan::takes_addresses)
        && vm.is_some_and(|vm| vm["publicip"].is_null());
    let deed = match world.random.u8(..5) {
        0 | 3 if holds_record => return,
        3 if may_come_to_hold_one => return,
        0 => {
            known.removed_by_hand = true;
            server.map_or_else(
                || cloudstack.remove_vm(id),
                |server| assert!(hetzner.remove_server(server)),
            );
            "removed"
        }
        1 if machine.running => {
            known.stopped_by_hand = true;
            server.map_or_else(
                || cloudstack.stop_vm(id),
                |server| assert!(hetzner.stop_server(server)),
            );
            "stopped"
        }
        2 => {
            protect(world, machine, true);
            "protected"
        }
        3 if server.is_none() => {
            known.removed_by_hand = true;
            cloudstack.remove_vm_between_pages(id);
            "marked for removal between two pages"
        }
        _ => {
            world.cluster.remove_node(id);
            "robbed of its Node"
        }
    };
    world
        .trace
        .note(format_args!("by hand: {} is {deed}", machine.name));
}

fn is_untagged(address: &serde_json::Value) -> bool {
    let is_taken = address["state"] != "Free" && address["issourcenat"] != true;
    is_taken && !address["tags"].to_string().contains("davit/cluster")
}

fn protect(world: &World, machine: &SimMachine, protected: bool) {
    match machine.id.parse() {
        Ok(server) => assert!(world.clouds.hetzner.protect_server(server, protected)),
        Err(_) => world.clouds.cloudstack.protect_vm(&machine.id, protected),
    }
}

fn trouble_hetzner(world: &mut World) {
    let (cloud, random) = (&world.clouds.hetzner, &mut world.random);
    let (choice, on) = (random.u8(..8), random.u8(..3) > 0);
    world
        .trace
        .note(format_args!("hetzner: trouble {choice}, {on}"));
    match choice {
        0 | 1 => {
            let (machine_type, location) = pair(Kind::Hetzner, random);
            cloud.set_sold_out(machine_type, location, on);
        }
        2 => cloud.set_quota(Quota::Servers, on.then(|| random.usize(2..6))),
        3 => cloud.fail_actions(
            ["create_server", "start_server", "attach_to_network"][random.usize(..3)],
            1,
        ),
        4 => cloud.set_listing_lag(Duration::from_secs(if on { random.u64(..20) } else { 0 })),
        5 => cloud.set_rate_remaining(RateBudget::General, random.u32(..800)),
        _ => cloud.set_down(!on),
    }
}

fn trouble_cloudstack(world: &mut World) {
    let (cloud, random) = (&world.clouds.cloudstack, &mut world.random);
    let (choice, on) = (random.u8(..8), random.u8(..3) > 0);
    world
        .trace
        .note(format_args!("cloudstack: trouble {choice}, {on}"));
    match choice {
        0 | 1 => {
            let (offering, zone) = pair(Kind::CloudStack, random);
            cloud.set_sold_out(offering, zone, on);
        }
        2 => cloud.configure(|settings| settings.quota.vms = on.then(|| random.u64(2..6))),
        3 => cloud.fail_jobs(JOBS[random.usize(..JOBS.len())], 1, 530, "Internal error"),
        4 => cloud.configure(|settings| {
            settings.listing_lag = Duration::from_secs(if on { random.u64(..20) } else { 0 })
        }),
        5 => cloud.configure(|settings| {
            settings.throttle = on.then_some(cloudstack::Throttle {
                calls: 3,
                interval: Duration::from_secs(1),
            });
        }),
        _ => cloud.set_down(!on),
    }
}

const JOBS: [&str; 5] = [
    "deployVirtualMachine",
    "destroyVirtualMachine",
    "createTags",
    "associateIpAddress",
    "scaleKubernetesCluster",
];

fn pair(kind: Kind, random: &mut Rng) -> (&'static str, &'static str) {
    (
        kind.types()[random.usize(..2)],
        kind.locations()[random.usize(..2)],
    )
}

/// Mends the clouds. What the faults have done to machines is davit's to clear up.
pub fn end(world: &mut World) {
    world.trace.note(format_args!("the faults stop"));
    world.calm_since = Some(Instant::now());
    if world.scenario.token != TOKEN {
        change_token(world, TOKEN);
    }
    world.clouds.kubernetes.world().down = false;
    if world.conditions.replaces {
        replacement::end_faults(world);
    }
    if world.conditions.has_outages {
        outages::last_fault(world);
        volumes::release_all(world);
    }
    for machine in world.clouds.machines() {
        protect(world, &machine, false);
    }
    let (hetzner, cloudstack) = (&world.clouds.hetzner, &world.clouds.cloudstack);
    let quiet = || {
        let trace = world.trace.clone();
        move |operation: &str| {
            trace.note(format_args!("    {operation}"));
            None
        }
    };
    hetzner.choose_faults(quiet());
    hetzner.set_down(false);
    hetzner.set_quota(Quota::Servers, None);
    hetzner.set_listing_lag(Duration::ZERO);
    cloudstack.choose_faults(quiet());
    cloudstack.set_down(false);
    cloudstack.configure(|settings| {
        (settings.quota.vms, settings.throttle, settings.listing_lag) =
            (None, None, Duration::ZERO);
    });
    for job in JOBS {
        cloudstack.fail_jobs(job, 0, 530, "");
    }
    for index in 0..4 {
        let pair = |kind: Kind| (kind.types()[index / 2], kind.locations()[index % 2]);
        hetzner.set_sold_out(pair(Kind::Hetzner).0, pair(Kind::Hetzner).1, false);
        cloudstack.set_sold_out(pair(Kind::CloudStack).0, pair(Kind::CloudStack).1, false);
    }
}

/// CKS leaves a worker that has failed or never joined in place, and takes no change until a person
/// has removed it and corrected the cluster's size. Where another Node has made up CKS's count, the
/// cluster runs on, and that person restarts the worker's kubelet as davit says.
pub fn fix_cks(world: &mut World) {
    let cloud = &world.clouds.cloudstack;
    if !world.scenario.has(Kind::Cks) {
        return;
    }
    let workers = || cloud.cluster_nodes(CKS_CLUSTER, cloudstack::NodeRole::Worker);
    match cloud.cluster(CKS_CLUSTER)["state"].as_str() {
        Some("Alert") => {}
        Some("Running") => {
            for worker in workers() {
                let is_stuck = world.cluster.machines.get(&worker).is_some_and(|known| {
                    !known.is_on_its_way() && !world.cluster.nodes.contains_key(&worker)
                });
                if is_stuck {
                    world.trace.record(Situation::HasACksWorkerWithNoNode);
                }
                world.cluster.restart_kubelet(&worker);
            }
            return;
        }
        _ => return,
    }
    for worker in workers() {
        let has_no_node = !world.cluster.nodes.contains_key(&worker) && workers().len() > 1;
        if let Some(vm) = cloud
            .vm(&worker)
            .filter(|vm| has_no_node || vm["state"] == "Error")
        {
            cloud.remove_vm(&worker);
            // Its order may be filled again. A plain VM would then have the same name, and count once.
            world.cluster.made.remove(vm["name"].as_str().unwrap());
        }
    }
    cloud.set_cluster_size(CKS_CLUSTER, workers().len());
    cloud.set_cluster_state(CKS_CLUSTER, "Running");
}
