//! A roll of ten full Nodes, with the timers that the chart ships but for the unneeded time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{change_user_data, reconfigure, start_world};
use crate::harness::{Davit, Pods, World, hetzner_group, names};
use support::eventually;

const NODES: usize = 10;
const PODS: usize = 30;
const MAX_UNAVAILABLE: usize = 3;
/// A roll in which no old machine goes for this long has stalled.
const STALL: Duration = Duration::from_secs(120);
const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn ten_full_nodes_are_rolled_with_ten_machines() {
    let world = start_world("roll-of-ten").await;
    let replace = json!({"drifted": true, "budget": 3, "minAge": 0});
    let mut groups = [hetzner_group(
        "web",
        json!({"maxSize": NODES, "replace": replace}),
    )];
    let config = world.config(&groups);
    let davit = world.davit_in_cluster(&config).await;
    davit.order(&[("web", NODES as i32)]).await;
    let old = names(&world.wait_for_size("web", NODES).await);

    // Three of these fill a Node's two CPUs.
    let mut pods = Pods::for_pool("web", PODS)
        .request("cpu", "600m")
        .max_unavailable(MAX_UNAVAILABLE);
    pods.spec["terminationGracePeriodSeconds"] = 0.into();
    world.deploy(&pods);
    world.wait_until_running(&pods).await;

    let (history, _recorder) = record_history(&world).await;
    let flags = ["--scale-down-unneeded-time=10s"];
    let mut autoscaler = world.spawn_autoscaler_for(&davit.grpc, &config, &flags);
    autoscaler.wait_for_loops(0).await;

    change_user_data(&mut groups[0]);
    reconfigure(&world, &groups);
    let began = Instant::now();
    let outcome = follow_roll(&world, &davit, &old).await;
    let took = began.elapsed();

    // These are noted first, since they are of interest for a roll that failed too.
    let late = history.lock().evicted_before_exclusion();
    world.note(format!("drained as load balancer targets: {late:?}"));
    outcome.unwrap();
    world.note(format!("RESULT the roll took {} s", took.as_secs()));

    world.wait_until_running(&pods).await;
    world.wait_for_size("web", NODES).await;
    assert_eq!(world.hetzner.accepted_create_count(), 2 * NODES as u64);

    let history = history.lock();
    assert!(
        history.most_down <= MAX_UNAVAILABLE,
        "{} pods were down",
        history.most_down
    );
    assert!(
        history.first_eviction.keys().eq(&old),
        "{:?}",
        history.first_eviction
    );
    assert_eq!(history.evicted_before_exclusion(), [""; 0]);
}

/// Returns when the last old machine is gone, or as soon as the roll has gone wrong.
async fn follow_roll(world: &World, davit: &Davit, old: &[String]) -> anyhow::Result<()> {
    let mut replaced = 0;
    let mut last_progress = Instant::now();
    while replaced < old.len() {
        sleep(Duration::from_millis(200)).await;

        let bought = world.hetzner.accepted_create_count() as usize - old.len();
        anyhow::ensure!(bought <= old.len(), "{bought} successors were bought");

        // The pods need every successor, so the loss of one means a stall or another purchase.
        let deleted = names(&world.kubelets.deleted_machines());
        if let Some(successor) = deleted.iter().find(|machine| !old.contains(machine)) {
            anyhow::bail!("the successor {successor} was deleted after {replaced} old machines");
        }

        if deleted.len() > replaced {
            replaced = deleted.len();
            last_progress = Instant::now();
        }
        if last_progress.elapsed() > STALL {
            let rows = &davit.status().await["replacements"];
            anyhow::bail!("the roll stalled after {replaced} old machines: {rows:#}");
        }
    }
    Ok(())
}

/// What watches saw. Pods and Nodes are in one etcd, so their resource versions give their order.
#[derive(Default)]
struct History {
    running: BTreeSet<String>,
    most_down: usize,
    /// By Node, the version at which it first lost a pod.
    first_eviction: BTreeMap<String, u64>,
    /// By Node, the version since which it has had the exclusion label.
    excluded_since: BTreeMap<String, u64>,
    lists_done: usize,
}

impl History {
    fn note_pod(&mut self, event: Event<Pod>) {
        match event {
            Event::Init => {}
            Event::InitDone => self.lists_done += 1,
            Event::InitApply(pod) | Event::Apply(pod) => {
                let phase = pod
                    .status
                    .as_ref()
                    .and_then(|status| status.phase.as_deref());
                if pod.metadata.deletion_timestamp.is_some() {
                    self.note_eviction(&pod);
                } else if phase == Some("Running") {
                    self.running.insert(pod.name_any());
                }
            }
            Event::Delete(pod) => self.note_eviction(&pod),
        }
    }

    fn note_eviction(&mut self, pod: &Pod) {
        self.running.remove(&pod.name_any());
        self.most_down = self.most_down.max(PODS.saturating_sub(self.running.len()));

        if let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()) {
            self.first_eviction.entry(node).or_insert(version_of(pod));
        }
    }

    fn note_node(&mut self, event: Event<Node>) {
        match event {
            Event::Init | Event::Delete(_) => {}
            Event::InitDone => self.lists_done += 1,
            Event::InitApply(node) | Event::Apply(node) => {
                let name = node.name_any();
                if node.labels().contains_key(EXCLUSION_LABEL) {
                    self.excluded_since.entry(name).or_insert(version_of(&node));
                } else {
                    self.excluded_since.remove(&name);
                }
            }
        }
    }

    fn evicted_before_exclusion(&self) -> Vec<String> {
        let mut late = Vec::new();
        for (node, eviction) in &self.first_eviction {
            let excluded = self.excluded_since.get(node);
            if excluded.is_none_or(|excluded| excluded > eviction) {
                late.push(node.clone());
            }
        }
        late
    }
}

/// Records until the handle is dropped. It returns once both watches have their first list.
async fn record_history(world: &World) -> (Arc<Mutex<History>>, AbortOnDropHandle<()>) {
    let history = Arc::new(Mutex::new(History::default()));
    let pods = Api::<Pod>::namespaced(world.plane.client(), "default");
    let nodes = Api::<Node>::all(world.plane.client());

    let recorded = Arc::clone(&history);
    let recorder = tokio::spawn(async move {
        let pods = watcher(pods, watcher::Config::default());
        let pods = pods.map_ok(|event| recorded.lock().note_pod(event));
        let nodes = watcher(nodes, watcher::Config::default());
        let nodes = nodes.map_ok(|event| recorded.lock().note_node(event));

        let mut events = std::pin::pin!(stream::select(pods, nodes));
        while let Some(event) = events.next().await {
            event.unwrap();
        }
    });

    eventually("the watches to begin", async || {
        anyhow::ensure!(history.lock().lists_done == 2, "they have not");
        Ok(())
    })
    .await;
    (history, AbortOnDropHandle::new(recorder))
}

fn version_of(object: &impl ResourceExt) -> u64 {
    object.resource_version().unwrap().parse().unwrap()
}
