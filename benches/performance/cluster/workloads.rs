//! Lays out the cluster's pods over its Nodes, and writes all of it to etcd.

use std::collections::BTreeMap;

use davit::testing::SimMachine;
use futures::{StreamExt, stream};
use itertools::Itertools;
use serde_json::Value;
use support::{ControlPlane, Storage};

use super::objects::{self, APP, Kind, NODE, OWNER, PLACEHOLDERS, POD, Requests, SERVER_ID};
use super::stencil::Stencil;

/// The workloads take these kinds in turn, so about a tenth of the pods have a volume.
const KINDS: [Kind; 10] = [
    Kind::Deployment,
    Kind::Deployment,
    Kind::StatefulSet,
    Kind::Deployment,
    Kind::Spread,
    Kind::Deployment,
    Kind::Deployment,
    Kind::AntiAffinity,
    Kind::Deployment,
    Kind::Deployment,
];
/// They take these sizes in turn too. The lengths have no common factor, so all pairs occur.
const REPLICAS: [usize; 13] = [1, 2, 3, 2, 5, 3, 10, 2, 20, 3, 6, 50, 200];
/// One workload in this many has a disruption budget.
const BUDGET_EVERY: usize = 3;
/// What the pods of one Node request between them: three quarters of its CPUs.
const NODE_LOAD: Requests = Requests {
    millicores: 6000,
    mebibytes: 10_000,
};
const WRITERS: usize = 3;

const PODS: &str = "/api/v1/pods";
const CLAIMS: &str = "/api/v1/persistentvolumeclaims";
const VOLUMES: &str = "/api/v1/persistentvolumes";
const BUDGETS: &str = "/apis/policy/v1/poddisruptionbudgets";

struct Workload {
    kind: Kind,
    /// The number in the cluster of its first pod.
    first_pod: usize,
    replicas: usize,
}

pub struct Loader {
    storage: Storage,
    workloads: Vec<Workload>,
    node: Stencil,
    pods: BTreeMap<Kind, Stencil>,
    claim: Stencil,
    volume: Stencil,
    budget: Stencil,
}

impl Loader {
    pub async fn new(plane: &ControlPlane, machines: &[SimMachine], pods: usize) -> Self {
        let nodes = machines.len();
        let pods_per_node = pods / nodes;
        assert!(
            (2..=100).contains(&pods_per_node),
            "a Node needs 2 to 100 pods"
        );
        let requests = Requests {
            millicores: NODE_LOAD.millicores / pods_per_node,
            mebibytes: NODE_LOAD.mebibytes / pods_per_node,
        };

        let cut = async |sample: Value| Stencil::cut(plane, &sample, &PLACEHOLDERS).await;
        let workloads = lay_out(nodes, pods);
        let mut pods = BTreeMap::new();
        for kind in workloads
            .iter()
            .map(|workload| workload.kind)
            .sorted()
            .dedup()
        {
            pods.insert(kind, cut(objects::pod(kind, requests)).await);
        }

        Self {
            storage: plane.storage(),
            workloads,
            node: cut(objects::node(&machines[0])).await,
            pods,
            claim: cut(objects::claim()).await,
            volume: cut(objects::volume()).await,
            budget: cut(objects::disruption_budget()).await,
        }
    }

    pub async fn store_nodes(&self, machines: &[SimMachine]) {
        let copy = |machine: &SimMachine| {
            self.node
                .copy(&[(NODE, &machine.name), (SERVER_ID, &machine.id)])
        };
        self.store(machines.iter().map(copy)).await;
    }

    /// Returns how many objects it has stored, by the path of their list.
    pub async fn store_workloads(&self, machines: &[SimMachine]) -> BTreeMap<&'static str, usize> {
        let mut counts = BTreeMap::new();
        let workloads = self.workloads.iter().enumerate();
        let objects =
            workloads.flat_map(|(index, workload)| self.objects_of(index, workload, machines));
        let counted = objects.map(|(resource, object)| {
            *counts.entry(resource).or_default() += 1;
            object
        });

        self.store(counted).await;
        counts
    }

    fn objects_of(
        &self,
        index: usize,
        workload: &Workload,
        machines: &[SimMachine],
    ) -> Vec<(&'static str, (String, Vec<u8>))> {
        let app = format!("app-{index:05}");
        let owner = format!("{index:08x}");
        let mut objects = Vec::new();
        if workload.kind != Kind::DaemonSet && index.is_multiple_of(BUDGET_EVERY) {
            objects.push((BUDGETS, self.budget.copy(&[(APP, &app)])));
        }

        // Pods go to the Nodes in turn, which meets every spread and anti-affinity.
        for number in workload.first_pod..workload.first_pod + workload.replicas {
            let pod = format!("{number:06}");
            let node = machines[number % machines.len()].name.as_str();
            let values = [(APP, &*app), (OWNER, &*owner), (POD, &*pod), (NODE, node)];

            objects.push((PODS, self.pods[&workload.kind].copy(&values)));
            if workload.kind == Kind::StatefulSet {
                objects.push((CLAIMS, self.claim.copy(&values)));
                objects.push((VOLUMES, self.volume.copy(&values)));
            }
        }
        objects
    }

    async fn store(&self, objects: impl Iterator<Item = (String, Vec<u8>)>) {
        let batches = stream::iter(objects).chunks(Storage::BATCH);
        let put = async |batch: Vec<_>| self.storage.put(&batch).await;
        batches.for_each_concurrent(WRITERS, put).await;
    }
}

/// A DaemonSet, and then workloads of varied size until there are enough pods.
fn lay_out(nodes: usize, pods: usize) -> Vec<Workload> {
    let mut workloads = vec![Workload {
        kind: Kind::DaemonSet,
        first_pod: 0,
        replicas: nodes,
    }];

    let mut first_pod = nodes;
    while first_pod < pods {
        let index = workloads.len();
        let replicas = REPLICAS[index % REPLICAS.len()]
            .min(nodes)
            .min(pods - first_pod);
        workloads.push(Workload {
            kind: KINDS[index % KINDS.len()],
            first_pod,
            replicas,
        });
        first_pod += replicas;
    }
    workloads
}

/// How many objects the API server has in the list at `path`.
pub async fn count(plane: &ControlPlane, path: &str) -> anyhow::Result<usize> {
    let request = http::Request::get(format!("{path}?limit=1")).body(Vec::new())?;
    let list: Value = plane.client().request(request).await?;

    let listed = list["items"].as_array().map_or(0, Vec::len);
    let remaining = list["metadata"]["remainingItemCount"].as_u64().unwrap_or(0);
    Ok(listed + remaining as usize)
}
