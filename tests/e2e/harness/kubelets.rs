//! A stand-in for the machines' kubelets and the cloud controller manager.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use davit::testing::cloudstack::{CloudStack, KubernetesNode};
use davit::testing::hetzner::Hetzner;
use davit::testing::{Api as _, SimMachine, Simulator};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use support::eventually;
use tokio_util::task::AbortOnDropHandle;

use super::node::{self, Cloud};
use super::{ProviderId, Timeline, is_of};
use crate::live_cloud::LiveCloud;

const PERIOD: Duration = Duration::from_millis(250);
const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";

/// The status of a Node's Ready condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    True,
    False,
    Unknown,
}

impl Readiness {
    fn taint(self) -> Option<Taint> {
        let key = match self {
            Self::True => return None,
            Self::False => NOT_READY_TAINT,
            Self::Unknown => UNREACHABLE_TAINT,
        };
        Some(Taint {
            key: key.to_owned(),
            effect: "NoSchedule".to_owned(),
            ..Taint::default()
        })
    }
}

type Edit = Box<dyn Fn(&SimMachine, &mut Value) + Send>;

#[derive(Default)]
struct Shared {
    provider_ids: Vec<(String, ProviderId)>,
    barred: BTreeSet<String>,
    barred_locations: BTreeSet<String>,
    edits: Vec<Edit>,
    keep_nodes: bool,
    dead: BTreeSet<String>,
    deleted: Vec<SimMachine>,
    live: Option<Simulator<LiveCloud>>,
}

/// Registers a Ready Node once for each running machine, removes the Node when the machine is
/// gone, and starts and stops the pods that are bound to Nodes.
pub struct Kubelets {
    shared: Arc<Mutex<Shared>>,
    nodes: Api<Node>,
    pods: reflector::Store<Pod>,
    _task: AbortOnDropHandle<()>,
}

impl Kubelets {
    pub(super) fn start(
        client: Client,
        hetzner: &Simulator<Hetzner>,
        cloudstack: &Simulator<CloudStack>,
        timeline: Timeline,
    ) -> Self {
        let (shared, nodes) = (Arc::default(), Api::all(client.clone()));
        let (pods, writer) = reflector::store();
        let bound = watcher::Config::default().fields("spec.nodeName!=");
        let events = watcher(Api::<Pod>::all(client.clone()), bound).default_backoff();
        let following = events.reflect(writer).for_each(async |_| {});

        let mut worker = Worker {
            pods: pods.clone(),
            shared: Arc::clone(&shared),
            nodes: nodes.clone(),
            client,
            hetzner: hetzner.clone(),
            cloudstack: cloudstack.clone(),
            timeline,
            known: BTreeMap::new(),
            registered: BTreeSet::new(),
            refusals_told: 0,
        };
        let working = async move {
            let mut last_error = String::new();
            loop {
                // The next round makes up for a failed one.
                if let Err(error) = worker.round().await
                    && error.to_string() != last_error
                {
                    last_error = error.to_string();
                    timeline.note(format!("kubelets: {last_error}"));
                }
                tokio::time::sleep(PERIOD).await;
            }
        };
        let task = tokio::spawn(async {
            futures::join!(following, working);
        });
        Self {
            shared,
            nodes,
            pods,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// The form for a group's new Nodes, in place of what its cloud's controller manager writes.
    pub fn set_provider_id(&self, group: &str, form: ProviderId) {
        let forms = &mut self.shared.lock().provider_ids;
        forms.insert(0, (group.to_owned(), form));
    }

    /// Whether a group's machines register at all.
    pub fn set_joining(&self, group: &str, joining: bool) {
        let barred = &mut self.shared.lock().barred;
        if joining {
            barred.remove(group);
        } else {
            barred.insert(group.to_owned());
        }
    }

    /// From now on, no machine in this location registers.
    pub fn bar_location(&self, location: &str) {
        let barred = &mut self.shared.lock().barred_locations;
        barred.insert(location.to_owned());
    }

    /// Changes each new Node's JSON before it is registered.
    pub fn edit_new_nodes(&self, edit: impl Fn(&SimMachine, &mut Value) + Send + 'static) {
        self.shared.lock().edits.push(Box::new(edit));
    }

    /// Leaves the Nodes of deleted machines in place, like a cluster with no controller manager.
    pub fn keep_nodes(&self, keep: bool) {
        self.shared.lock().keep_nodes = keep;
    }

    /// Sets a Node's Ready condition as of now, and its taint as the node controller would. The
    /// pods of an unready Node never end.
    pub async fn set_readiness(&self, name: &str, readiness: Readiness) {
        if readiness == Readiness::True {
            self.shared.lock().dead.remove(name);
        } else {
            self.shared.lock().dead.insert(name.to_owned());
        }

        let condition = json!({
            "type": "Ready",
            "status": format!("{readiness:?}"),
            "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
        });
        let status = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
        let params = PatchParams::default();
        let patched = self.nodes.patch_status(name, &params, &status).await;
        patched.unwrap();

        // The write conflicts if davit or the autoscaler changes the Node meanwhile.
        eventually("the Node's taint to be set", async || {
            let mut node = self.nodes.get(name).await?;
            let taints = node
                .spec
                .get_or_insert_default()
                .taints
                .get_or_insert_default();
            taints.retain(|taint| taint.key != NOT_READY_TAINT && taint.key != UNREACHABLE_TAINT);
            taints.extend(readiness.taint());
            self.nodes
                .replace(name, &PostParams::default(), &node)
                .await?;
            Ok(())
        })
        .await;
    }

    /// Registers the VMs of this cloud too.
    pub fn follow(&self, cloud: &Simulator<LiveCloud>) {
        self.shared.lock().live = Some(cloud.clone());
    }

    pub(super) fn live_machines(&self) -> Vec<SimMachine> {
        live_machines(&self.shared)
    }

    /// The machines that have been seen and are gone, in that order.
    pub fn deleted_machines(&self) -> Vec<SimMachine> {
        self.shared.lock().deleted.clone()
    }

    /// In all namespaces, and without those that are being deleted.
    pub fn running_pod_count(&self) -> usize {
        let is_running = |pod: &&Arc<Pod>| {
            let phase = pod
                .status
                .as_ref()
                .and_then(|status| status.phase.as_deref());
            phase == Some("Running") && pod.metadata.deletion_timestamp.is_none()
        };
        self.pods.state().iter().filter(is_running).count()
    }

    pub async fn nodes(&self) -> Vec<Node> {
        self.nodes.list(&ListParams::default()).await.unwrap().items
    }

    /// Sorted.
    pub async fn node_names(&self) -> kube::Result<Vec<String>> {
        let nodes = self.nodes.list(&ListParams::default()).await?;
        Ok(nodes.iter().map(ResourceExt::name_any).collect())
    }
}

struct Worker {
    shared: Arc<Mutex<Shared>>,
    client: Client,
    /// Those that are bound to a Node.
    pods: reflector::Store<Pod>,
    nodes: Api<Node>,
    hetzner: Simulator<Hetzner>,
    cloudstack: Simulator<CloudStack>,
    timeline: Timeline,
    known: BTreeMap<String, SimMachine>,
    registered: BTreeSet<String>,
    refusals_told: usize,
}

impl Worker {
    async fn round(&mut self) -> kube::Result<()> {
        let tag = |cloud| move |machine| (cloud, machine);
        let servers = self.hetzner.machines().into_iter().map(tag(Cloud::Hetzner));
        let vms = [self.cloudstack.machines(), live_machines(&self.shared)].concat();
        let vms = vms.into_iter();
        let machines: Vec<_> = servers.chain(vms.map(tag(Cloud::CloudStack))).collect();
        self.watch_clouds(&machines);
        for (cloud, machine) in machines.iter().filter(|(_, machine)| machine.running) {
            self.register(*cloud, machine).await?;
        }
        self.remove_orphans().await?;
        if machines.iter().any(|(_, it)| it.name.contains("-control-")) {
            self.show_nodes_to_cks().await?;
        }
        self.tend_pods().await
    }

    fn watch_clouds(&mut self, machines: &[(Cloud, SimMachine)]) {
        for create in &self.hetzner.refused_creates()[self.refusals_told..] {
            self.refusals_told += 1;
            let (kind, location) = (&create.server_type, &create.location);
            let code = create.refusal.unwrap_or_default();
            let text = format!("cloud: refuses a {kind} in {location} ({code})");
            self.timeline.note_at(create.at, text);
        }
        let mut before = std::mem::take(&mut self.known);
        for (_, machine) in machines {
            let (name, kind) = (&machine.name, &machine.machine_type);
            if before.remove(name).is_none() {
                let text = format!("cloud: {name} created, a {kind} in {}", machine.location);
                self.timeline.note(text);
            }
            self.known.insert(name.clone(), machine.clone());
        }
        for (name, machine) in before {
            self.timeline.note(format!("cloud: {name} deleted"));
            self.shared.lock().deleted.push(machine);
        }
    }

    async fn register(&mut self, cloud: Cloud, machine: &SimMachine) -> kube::Result<()> {
        if self.registered.contains(&machine.name) {
            return Ok(());
        }
        let Some(node) = self.shared.lock().node_of(cloud, machine) else {
            return Ok(());
        };
        let (name, id) = (&machine.name, &node["spec"]["providerID"]);
        let text = format!("cluster: {name} joins with providerID {id}");
        let node = serde_json::from_value(node).unwrap();
        match self.nodes.create(&PostParams::default(), &node).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            other => drop(other?),
        }
        self.timeline.note(text);
        self.registered.insert(name.clone());
        Ok(())
    }

    async fn remove_orphans(&mut self) -> kube::Result<()> {
        if self.shared.lock().keep_nodes {
            return Ok(());
        }
        for name in self.registered.clone() {
            if !self.known.contains_key(&name) {
                unless_gone(self.nodes.delete(&name, &DeleteParams::default()).await)?;
                self.registered.remove(&name);
            }
        }
        Ok(())
    }

    async fn show_nodes_to_cks(&self) -> kube::Result<()> {
        let nodes = self.nodes.list(&ListParams::default()).await?;
        let nodes = nodes.iter().map(|node| KubernetesNode {
            name: node.name_any(),
            is_ready: !self.shared.lock().dead.contains(&node.name_any()),
            is_cordoned: (node.spec.as_ref()).is_some_and(|it| it.unschedulable == Some(true)),
        });
        self.cloudstack.set_kubernetes_nodes(&Vec::from_iter(nodes));
        Ok(())
    }

    async fn tend_pods(&self) -> kube::Result<()> {
        for pod in self.pods.state() {
            let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap());
            let node = pod.spec.as_ref().and_then(|it| it.node_name.as_ref());
            if node.is_some_and(|it| self.shared.lock().dead.contains(it)) {
                continue;
            }
            let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
            if pod.metadata.deletion_timestamp.is_some() {
                // A StatefulSet's next pod has the same name.
                let same_pod = Preconditions {
                    uid: pod.uid(),
                    resource_version: None,
                };
                let now = DeleteParams::default()
                    .grace_period(0)
                    .preconditions(same_pod);
                unless_gone(pods.delete(&pod.name_any(), &now).await)?;
            } else if phase == Some("Pending") {
                let ready = json!({"type": "Ready", "status": "True"});
                let status = json!({
                    "metadata": {"resourceVersion": pod.resource_version()},
                    "status": {"phase": "Running", "conditions": [ready]},
                });
                let (params, patch) = (PatchParams::default(), Patch::Strategic(status));
                unless_gone(pods.patch_status(&pod.name_any(), &params, &patch).await)?;
            }
        }
        Ok(())
    }
}

impl Shared {
    fn node_of(&self, cloud: Cloud, machine: &SimMachine) -> Option<Value> {
        let is_in = |group: &String| is_of(group, &machine.name);
        if self.barred.iter().any(is_in) || self.barred_locations.contains(&machine.location) {
            return None;
        }
        let chosen = self.provider_ids.iter().find(|(group, _)| is_in(group));
        let form = match (chosen, cloud) {
            (Some((_, form)), _) => *form,
            (None, Cloud::Hetzner) => ProviderId::HETZNER,
            (None, Cloud::CloudStack) => ProviderId::APACHE,
        };
        let mut node = node::worker(cloud, machine, form);
        for edit in &self.edits {
            edit(machine, &mut node);
        }
        Some(node)
    }
}

fn live_machines(shared: &Mutex<Shared>) -> Vec<SimMachine> {
    let live = shared.lock().live.clone();
    live.map_or_else(Vec::new, |it| tokio::task::block_in_place(|| it.machines()))
}

fn unless_gone<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => Ok(()),
        other => other.map(drop),
    }
}
