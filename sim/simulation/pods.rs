//! Where pods run, and a tap on each davit's requests that notes its creates and deletes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::world::Clouds;
use crate::sim::{Api, Simulator};
use crate::transport::{Transport, TransportError};

#[derive(Default)]
pub struct Pods {
    /// The ids of the machines that run one.
    pub hosts: BTreeSet<String>,
    /// When a delete last went out, by the id of the machine.
    pub deletes: BTreeMap<String, Instant>,
    /// The machines that ran a pod at the moment when a delete of them went out.
    pub deleted_under: Vec<String>,
}

/// By the name of a machine, the davit process that first sent its create.
pub type Creates = BTreeMap<String, u64>;

pub struct Tap<A> {
    cloud: Simulator<A>,
    pods: Arc<Mutex<Pods>>,
    creates: Arc<Mutex<Creates>>,
    process: u64,
}

impl<A> Tap<A> {
    pub fn new(cloud: &Simulator<A>, clouds: &Clouds, process: u64) -> Self {
        Self {
            cloud: cloud.clone(),
            pods: Arc::clone(&clouds.pods),
            creates: Arc::clone(&clouds.creates),
            process,
        }
    }
}

#[async_trait]
impl<A: Api> Transport for Tap<A> {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        let operation = self.cloud.operation(&request);
        if let Some(name) = created_by(&operation, &request) {
            self.creates.lock().entry(name).or_insert(self.process);
        }

        for id in deleted_by(&operation, &request) {
            let mut pods = self.pods.lock();
            if pods.hosts.contains(&id) {
                pods.deleted_under.push(id.clone());
            }
            pods.deletes.insert(id, Instant::now());
        }
        self.cloud.send(request).await
    }
}

fn created_by(operation: &str, request: &Request<Bytes>) -> Option<String> {
    match operation {
        "POST /servers" => {
            let body: serde_json::Value = serde_json::from_slice(request.body()).ok()?;
            Some(body["name"].as_str()?.to_owned())
        }
        "deployVirtualMachine" => parameter(request, "name"),
        _ => None,
    }
}

fn deleted_by(operation: &str, request: &Request<Bytes>) -> Vec<String> {
    match operation {
        "DELETE /servers/{id}" => {
            let id = request.uri().path().rsplit('/').next();
            id.into_iter().map(str::to_owned).collect()
        }
        "destroyVirtualMachine" => vec![parameter(request, "id").expect("a destroy names its VM")],
        "scaleKubernetesCluster" => match parameter(request, "nodeids") {
            Some(ids) => ids.split(',').map(str::to_owned).collect(),
            None => Vec::new(),
        },
        _ => Vec::new(),
    }
}

fn parameter(request: &Request<Bytes>, name: &str) -> Option<String> {
    let query = request.uri().query().unwrap_or_default().as_bytes();
    let mut pairs = form_urlencoded::parse(query).chain(form_urlencoded::parse(request.body()));
    let (_, value) = pairs.find(|(key, _)| key == name)?;
    Some(value.into_owned())
}
