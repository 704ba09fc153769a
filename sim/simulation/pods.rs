//! Where pods run, and a tap on each davit's requests that catches a delete under one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::time::Instant;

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

pub struct Tap<A>(pub Simulator<A>, pub Arc<Mutex<Pods>>);

#[async_trait]
impl<A: Api> Transport for Tap<A> {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        for id in deleted_by(&self.0.operation(&request), &request) {
            let mut pods = self.1.lock();
            if pods.hosts.contains(&id) {
                pods.deleted_under.push(id.clone());
            }
            pods.deletes.insert(id, Instant::now());
        }
        self.0.send(request).await
    }
}

fn deleted_by(operation: &str, request: &Request<Bytes>) -> Vec<String> {
    let parameter = |name: &str| {
        let query = request.uri().query().unwrap_or_default().as_bytes();
        let mut pairs = form_urlencoded::parse(query).chain(form_urlencoded::parse(request.body()));
        let (_, ids) = pairs.find(|(key, _)| key == name)?;
        Some(ids.split(',').map(str::to_owned).collect())
    };
    match operation {
        "DELETE /servers/{id}" => {
            let id = request.uri().path().rsplit('/').next();
            id.into_iter().map(str::to_owned).collect()
        }
        "destroyVirtualMachine" => parameter("id").expect("a destroy names its VM"),
        "scaleKubernetesCluster" => parameter("nodeids").unwrap_or_default(),
        _ => Vec::new(),
    }
}
