//! A model of the autoscaler with the chart's flags: its estimate, its expanders and its drains.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::cluster::{Cluster, LOCATION_LABEL, Node, Workload, pod_name};
use crate::engine::Engine;
use crate::fleet::{Caller, GroupView, InstanceState, NodeRef, Refusal};
use crate::model::{MemberId, Options, Template};
use crate::purchase::Proposals;

const THRESHOLD: f64 = 0.5;
/// After this it gives up on a drain whose pods a budget protects.
const LONGEST_DRAIN: Duration = Duration::from_mins(2);

/// All of it is lost when the autoscaler restarts.
pub struct Autoscaler {
    pub caller: Caller,
    unneeded_time: Duration,
    unneeded_since: BTreeMap<String, Instant>,
    /// The Node, its member, and when its drain began.
    drain: Option<(String, MemberId, Instant)>,
}

struct Loop<'a> {
    engine: &'a Engine,
    caller: Caller,
    groups: Vec<GroupView>,
    /// The answer about each Node.
    answers: BTreeMap<String, GroupView>,
}

impl Autoscaler {
    /// It takes its predecessor's taints off.
    pub fn start(caller: Caller, unneeded_time: Duration, cluster: &Cluster) -> Self {
        for name in cluster.nodes.keys() {
            set_taint(cluster, name, None);
        }
        Self {
            caller,
            unneeded_time,
            unneeded_since: BTreeMap::new(),
            drain: None,
        }
    }

    /// Returns whether it has ordered, after which the next loop begins at once.
    pub async fn run_loop(
        &mut self,
        engine: &Engine,
        cluster: &mut Cluster,
        now: Timestamp,
    ) -> Result<bool, Refusal> {
        let caller = self.caller;
        engine.refresh(caller).await?;
        let flags = Options {
            unneeded_time: Some(self.unneeded_time),
            ..Options::default()
        };
        engine.note_default_options(caller, flags);

        let groups = engine.advertise_groups();
        let mut answers = BTreeMap::new();
        for (name, node) in &cluster.nodes {
            let answer = engine.observe_node(caller, &reference(name, node));
            answers.extend(answer.map(|answer| (name.clone(), answer)));
        }
        let this = Loop {
            engine,
            caller,
            groups,
            answers,
        };

        let mut has_ordered = false;
        if cluster.pending().next().is_some() {
            this.delete_failed_orders()?;
            has_ordered = this.scale_up(cluster).await?;
        }
        if self.drain.is_some() {
            self.go_on_draining(&this, cluster);
        } else {
            self.scale_down(&this, cluster, now);
        }

        for group in this.groups.iter().filter(|group| group.min_size > 0) {
            if let Some(delta) =
                NonZeroU32::new(group.min_size.saturating_sub(engine.target_size(&group.id)))
            {
                engine.increase(caller, &group.id, delta).await?;
                this.delete_failed_orders()?;
                has_ordered = true;
            }
        }
        Ok(has_ordered)
    }

    /// Each Node that could go keeps the room for its pods, and is no destination for the next.
    fn scale_down(&mut self, this: &Loop, cluster: &Cluster, now: Timestamp) {
        let mut candidates = Vec::new();
        for (name, answer) in &this.answers {
            let is_retiring = answer.id.ends_with("-retiring");
            let [cpu, memory] = cluster.nodes[name].utilisation();
            if (is_retiring || cpu.max(memory) < THRESHOLD)
                && this.engine.target_size(&answer.id) > answer.min_size
            {
                let order = (cpu > 0.0, !self.unneeded_since.contains_key(name));
                candidates.push((order, name, answer, is_retiring));
            }
        }
        candidates.sort_by_key(|(order, ..)| *order);

        let earlier = std::mem::take(&mut self.unneeded_since);
        let mut destinations = cluster.nodes.clone();
        for (_, name, answer, is_retiring) in candidates {
            let Some(after) = without(name, &destinations, cluster) else {
                continue;
            };
            destinations = after;

            let since = earlier.get(name).copied().unwrap_or_else(Instant::now);
            self.unneeded_since.insert(name.clone(), since);
            let wait = if is_retiring {
                Duration::from_secs(1)
            } else {
                self.unneeded_time
            };
            if since.elapsed() >= wait && self.drain.is_none() {
                set_taint(cluster, name, Some(now));
                self.drain = Some((name.clone(), answer.id.clone(), Instant::now()));
            }
        }
    }

    fn go_on_draining(&mut self, this: &Loop, cluster: &mut Cluster) {
        let Some((name, member, began)) = self
            .drain
            .take()
            .filter(|(name, ..)| cluster.nodes.contains_key(name))
        else {
            return;
        };

        let pods = cluster
            .pods_on(&name)
            .map(|(pod_name, pod)| (pod_name.clone(), pod.workload));
        for (pod, workload) in Vec::from_iter(pods) {
            if cluster.allows_eviction(workload) {
                cluster.evict(&pod);
            }
        }

        let is_empty = cluster.pods_on(&name).next().is_none();
        if !is_empty && began.elapsed() < LONGEST_DRAIN {
            self.drain = Some((name, member, began));
            return;
        }
        let node = reference(&name, &cluster.nodes[&name]);
        if !is_empty
            || this
                .engine
                .delete_nodes(this.caller, &member, &[node])
                .is_err()
        {
            set_taint(cluster, &name, None);
        }
    }
}

impl Loop<'_> {
    fn delete_failed_orders(&self) -> Result<(), Refusal> {
        for group in &self.groups {
            for instance in self.engine.instances(&group.id) {
                if matches!(instance.state, InstanceState::Failed(_)) {
                    let fake = NodeRef {
                        name: instance.id.clone(),
                        provider_id: instance.id,
                        fake: true,
                        ..NodeRef::default()
                    };
                    self.engine.delete_nodes(self.caller, &group.id, &[fake])?;
                }
            }
        }
        Ok(())
    }

    async fn scale_up(&self, cluster: &Cluster) -> Result<bool, Refusal> {
        let pods = self.pods_to_help(cluster);
        let ranking = self.engine.ranking().unwrap_or_default();

        for tier in ranking.0.iter().take_while(|_| !pods.is_empty()) {
            let proposals = self.proposals(tier, &pods);
            let mut chosen = None;
            if proposals.options.len() > 1 {
                chosen = self.engine.best_option(&proposals).await;
            }

            let mut options = proposals.options.iter();
            if let Some((member, count)) =
                options.find(|(member, _)| chosen.as_ref().is_none_or(|chosen| chosen == member))
            {
                self.engine
                    .increase(self.caller, member, NonZeroU32::new(*count).unwrap())
                    .await?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The pending pods that no machine on its way has room for, the largest first.
    fn pods_to_help<'c>(&self, cluster: &'c Cluster) -> Vec<(&'c String, &'c Workload)> {
        let mut upcoming = Vec::new();
        for group in &self.groups {
            let joined = self
                .answers
                .values()
                .filter(|answer| answer.id == group.id)
                .count();
            for _ in joined..self.engine.target_size(&group.id) as usize {
                upcoming.push(node_of(&self.engine.template(&group.id)));
            }
        }

        let mut pods = Vec::from_iter(
            cluster
                .pending()
                .map(|(name, pod)| (name, cluster.workload_of(pod))),
        );
        pods.retain(|(_, workload)| !place(workload, upcoming.iter_mut()));
        pods.sort_by_key(|(_, workload)| {
            std::cmp::Reverse(workload.size[0] * 2 + workload.size[1])
        });
        pods
    }

    fn proposals(&self, tier: &BTreeSet<MemberId>, pods: &[(&String, &Workload)]) -> Proposals {
        let mut options = Vec::new();
        let mut listed = BTreeMap::<_, Vec<u16>>::new();

        for group in self.groups.iter().filter(|group| tier.contains(&group.id)) {
            let room = group
                .max_size
                .saturating_sub(self.engine.target_size(&group.id)) as usize;
            let empty = node_of(&self.engine.template(&group.id));

            let mut nodes = Vec::<Node>::new();
            for (name, workload) in pods.iter().filter(|(_, workload)| empty.takes(workload)) {
                if nodes.len() < room && !nodes.iter().any(|node| node.takes(workload)) {
                    nodes.push(empty.clone());
                }
                if place(workload, nodes.iter_mut()) {
                    listed
                        .entry(pod_name(name))
                        .or_default()
                        .push(options.len() as u16);
                }
            }
            if !nodes.is_empty() {
                options.push((group.id.clone(), nodes.len() as u32));
            }
        }
        Proposals {
            options,
            pods: Some(listed),
        }
    }
}

/// The other Nodes with this one's pods on them, if they may be evicted and fit.
fn without(
    name: &str,
    nodes: &BTreeMap<String, Node>,
    cluster: &Cluster,
) -> Option<BTreeMap<String, Node>> {
    let mut others = nodes.clone();
    let node = others.remove(name)?;
    // An earlier candidate counts on its room.
    if node.free != cluster.nodes[name].free {
        return None;
    }

    let mut pods = cluster.pods_on(name);
    let fits = pods.all(|(_, pod)| {
        cluster.allows_eviction(pod.workload)
            && place(cluster.workload_of(pod), others.values_mut())
    });
    fits.then_some(others)
}

fn place<'n>(workload: &Workload, mut nodes: impl Iterator<Item = &'n mut Node>) -> bool {
    let node = nodes.find(|node| node.takes(workload));
    node.map(|node| node.add(workload.size)).is_some()
}

fn node_of(template: &Template) -> Node {
    let amount = |name: &str| {
        template
            .resources
            .get(name)
            .map_or(0.0, |breakdown| breakdown.allocatable().as_f64())
    };
    let allocatable = [
        (amount("cpu") * 1000.0) as u64,
        amount("memory") as u64 >> 20,
    ];
    Node {
        provider_id: String::new(),
        location: template
            .labels
            .get(LOCATION_LABEL)
            .cloned()
            .unwrap_or_default(),
        allocatable,
        free: allocatable,
        is_closed: false,
    }
}

fn reference(name: &str, node: &Node) -> NodeRef {
    NodeRef {
        name: name.to_owned(),
        provider_id: node.provider_id.clone(),
        ..NodeRef::default()
    }
}

fn set_taint(cluster: &Cluster, name: &str, since: Option<Timestamp>) {
    if let Some(node) = cluster.api.world().nodes.get_mut(name) {
        node.state.tainted_for_deletion = since;
        node.version += 1;
    }
}
