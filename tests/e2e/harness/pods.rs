use anyhow::ensure;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::World;
use support::eventually;

/// Like pods, named `<app>-<index>`. No controller replaces one that is evicted.
#[derive(Clone)]
pub struct Pods {
    pub app: String,
    pub count: usize,
    max_unavailable: Option<usize>,
    /// Each pod's `spec`.
    pub spec: Value,
}

impl Pods {
    /// Pods that each need a node with two CPUs to themselves.
    pub fn new(app: &str, count: usize) -> Self {
        let requests = json!({"cpu": "1500m", "memory": "1Gi"});
        let container = json!({"name": "app", "image": "app", "resources": {"requests": requests}});
        Self {
            app: app.to_owned(),
            count,
            max_unavailable: Some(1),
            spec: json!({"containers": [container]}),
        }
    }

    /// Pods that are named after a group, and run only on its nodes.
    pub fn for_pool(pool: &str, count: usize) -> Self {
        Self::new(pool, count).select("pool", pool)
    }

    pub fn select(mut self, label: &str, value: &str) -> Self {
        self.spec["nodeSelector"][label] = value.into();
        self
    }

    pub fn request(mut self, resource: &str, quantity: &str) -> Self {
        self.spec["containers"][0]["resources"]["requests"][resource] = quantity.into();
        self
    }

    /// The disruption budget that [`World::deploy`] gives them, in place of one.
    pub fn max_unavailable(mut self, count: usize) -> Self {
        self.max_unavailable = Some(count);
        self
    }

    pub fn without_budget(mut self) -> Self {
        self.max_unavailable = None;
        self
    }

    /// In millicores and MiB.
    pub fn sized(self, [cpu, memory]: [u64; 2]) -> Self {
        self.request("cpu", &format!("{cpu}m"))
            .request("memory", &format!("{memory}Mi"))
    }

    /// Puts the pods on a Node without asking the scheduler.
    pub fn on_node(mut self, node: &str) -> Self {
        self.spec["nodeName"] = node.into();
        self
    }

    fn pod(&self, index: usize) -> Pod {
        let metadata = json!({
            "name": format!("{}-{index}", self.app),
            "labels": {"app": self.app},
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"},
        });
        serde_json::from_value(json!({"metadata": metadata, "spec": self.spec})).unwrap()
    }

    fn selector(&self) -> ListParams {
        ListParams::default().labels(&format!("app={}", self.app))
    }
}

impl World {
    pub async fn create(&self, pods: &Pods) {
        let (api, params) = (self.pods(), PostParams::default());
        for index in 0..pods.count {
            api.create(&params, &pods.pod(index)).await.unwrap();
        }
        self.note(format!("pods: {} of {} created", pods.count, pods.app));
    }

    /// The same pods as a Deployment, with a disruption budget.
    pub fn deploy(&self, pods: &Pods) {
        let (metadata, labels) = (json!({"name": pods.app}), json!({"app": pods.app}));
        let selector = json!({"matchLabels": labels});
        let mut template = json!({"metadata": {"labels": labels}, "spec": pods.spec});
        let grace_period = &mut template["spec"]["terminationGracePeriodSeconds"];
        if grace_period.is_null() {
            *grace_period = 1.into();
        }
        let spec = json!({"replicas": pods.count, "selector": selector, "template": template});
        let budget = pods
            .max_unavailable
            .map(|count| json!({"maxUnavailable": count, "selector": selector}));
        let budget = budget.map(|spec| ("policy/v1", "PodDisruptionBudget", spec));
        for (version, kind, spec) in [("apps/v1", "Deployment", spec)].into_iter().chain(budget) {
            let object =
                json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec});
            self.plane.apply(&object.to_string());
        }
    }

    /// The pods that run and are not being deleted.
    pub async fn ready_count(&self, pods: &Pods) -> kube::Result<usize> {
        let running = pods.selector().fields("status.phase=Running");
        let found = self.pods().list(&running).await?;
        Ok(found
            .iter()
            .filter(|it| it.metadata.deletion_timestamp.is_none())
            .count())
    }

    pub async fn wait_until_running(&self, pods: &Pods) {
        eventually(&format!("{} to run", pods.app), async || {
            let running = self.ready_count(pods).await?;
            ensure!(running == pods.count, "{running} of {} do", pods.count);
            Ok(())
        })
        .await;
        self.note(format!("pods: {} of {} running", pods.count, pods.app));
    }

    /// The names of the pods that are not being deleted.
    pub async fn pod_names(&self, pods: &Pods) -> Vec<String> {
        let mut found = self.pods().list(&pods.selector()).await.unwrap().items;
        found.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        found.iter().map(ResourceExt::name_any).collect()
    }

    pub async fn delete(&self, pods: &Pods) {
        let (api, params) = (self.pods(), DeleteParams::default());
        let deleted = api.delete_collection(&params, &pods.selector()).await;
        deleted.unwrap();
        self.note(format!("pods: {} deleted", pods.app));
    }

    pub async fn delete_on_node(&self, pods: &Pods, node: &str) {
        let there = pods.selector().fields(&format!("spec.nodeName={node}"));
        let (api, params) = (self.pods(), DeleteParams::default());
        api.delete_collection(&params, &there).await.unwrap();
        self.note(format!("pods: {} deleted from {node}", pods.app));
    }

    /// The Node of each pod that has one, sorted.
    pub async fn nodes_of(&self, pods: &Pods) -> kube::Result<Vec<String>> {
        let found = self.pods().list(&pods.selector()).await?;
        let nodes = found.into_iter().filter_map(|pod| pod.spec?.node_name);
        let mut nodes: Vec<_> = nodes.collect();
        nodes.sort();
        Ok(nodes)
    }

    /// Waits until the scheduler has placed every pod, and returns their Nodes.
    pub async fn wait_until_scheduled(&self, pods: &Pods) -> Vec<String> {
        let nodes = eventually(&format!("{} to be scheduled", pods.app), async || {
            let nodes = self.nodes_of(pods).await?;
            ensure!(nodes.len() == pods.count, "pods are only on {nodes:?}");
            Ok(nodes)
        })
        .await;
        self.note(format!("pods: {} of {} scheduled", pods.count, pods.app));
        nodes
    }

    /// Waits until the scheduler has found no Node for any of the pods.
    pub async fn wait_until_unschedulable(&self, pods: &Pods) {
        eventually(&format!("{} to be unschedulable", pods.app), async || {
            let found = self.pods().list(&pods.selector()).await?;
            let conditions = found.into_iter().filter_map(|pod| pod.status?.conditions);
            let reasons = conditions.flatten().filter_map(|it| it.reason);
            let judged = reasons.filter(|reason| reason == "Unschedulable").count();
            ensure!(judged == pods.count, "{judged} are");
            Ok(())
        })
        .await;
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.plane.client(), "default")
    }
}
