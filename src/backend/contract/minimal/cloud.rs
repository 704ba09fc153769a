//! The simulated cloud behind the minimal backend. It lives in memory and has six calls.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::model::names::{CLUSTER_LABEL, GROUP_LABEL};
use crate::sim::{Api, SimMachine};

pub const PAGE_SIZE: usize = 10;
const BOOT_TIME: Duration = Duration::from_secs(12);

#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    Catalogue,
    List {
        after: String,
    },
    /// Lists the ids of the servers that this cluster owns.
    Ids(String),
    /// Reads a server by id or name.
    Get(String),
    /// Returns the server that has the name, if there is one.
    Create(Box<Server>),
    Delete(String),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Refusal {
    BadKey,
    SoldOut,
    Quota,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Server {
    pub id: String,
    pub name: String,
    pub machine_type: String,
    pub location: String,
    pub image: String,
    /// The cluster and the group in its ownership labels.
    pub owner: Option<(String, String)>,
    pub user_data: Vec<u8>,
    pub user_data_hash: Option<String>,
    pub replaces: Option<String>,
    pub is_booting: bool,
    pub is_stopped: bool,
    pub is_protected: bool,
}

#[derive(Default)]
pub struct Cloud(pub Mutex<State>);

#[derive(Default)]
pub struct State {
    pub servers: BTreeMap<String, Server>,
    pub refusal: Option<Refusal>,
    pub goes_between_pages: Option<String>,
    /// When each server was made, in the order of their ids.
    created: Vec<(String, Instant)>,
}

impl State {
    pub fn add(&mut self, mut server: Server) -> Server {
        server.id = format!("{:05}", self.created.len());
        self.created.push((server.id.clone(), Instant::now()));
        self.servers.insert(server.id.clone(), server.clone());
        server
    }

    fn boot(&mut self) {
        for (id, created) in &self.created {
            if let Some(server) = self.servers.get_mut(id) {
                server.is_booting &= created.elapsed() < BOOT_TIME;
            }
        }
    }

    fn find(&self, key: &str) -> Option<&Server> {
        self.servers
            .values()
            .find(|server| server.id == key || server.name == key)
    }

    fn answer(&mut self, call: Call) -> Result<Value, Refusal> {
        self.boot();

        // A bad key fails every call. The other refusals only fail a create.
        if let Some(refusal) = self.refusal
            && (refusal == Refusal::BadKey || matches!(call, Call::Create(_)))
        {
            return Err(refusal);
        }

        Ok(match call {
            Call::Catalogue => json!(["small", "north", "linux"]),
            Call::List { after } => json!(self.page_after(&after)),
            Call::Ids(cluster) => json!(self.ids_owned_by(&cluster)),
            Call::Get(key) => json!(self.find(&key)),
            Call::Create(server) => json!(self.create(*server)),
            Call::Delete(id) => {
                self.servers.remove(&id);
                Value::Null
            }
        })
    }

    fn page_after(&mut self, after: &str) -> Vec<&Server> {
        if !after.is_empty()
            && let Some(id) = self.goes_between_pages.take()
        {
            self.servers.remove(&id);
        }

        let rest = self
            .servers
            .values()
            .filter(|server| server.id.as_str() > after);
        rest.take(PAGE_SIZE).collect()
    }

    fn ids_owned_by(&self, cluster: &str) -> Vec<&str> {
        let mut ids = Vec::new();
        for server in self.servers.values() {
            if let Some((owner, _)) = &server.owner
                && owner == cluster
            {
                ids.push(server.id.as_str());
            }
        }
        ids
    }

    fn create(&mut self, server: Server) -> Server {
        match self.find(&server.name) {
            Some(existing) => existing.clone(),
            None => self.add(Server {
                is_booting: true,
                ..server
            }),
        }
    }
}

fn call_in(request: &Request<Bytes>) -> Call {
    serde_json::from_slice(request.body()).unwrap()
}

impl Api for Cloud {
    const BASE_PATH: &'static str = "/";

    fn operation(&self, request: &Request<Bytes>) -> String {
        let call = format!("{:?}", call_in(request));
        call.chars().take_while(char::is_ascii_alphabetic).collect()
    }

    fn answer(&self, request: &Request<Bytes>) -> Response<Bytes> {
        let reply = self.0.lock().answer(call_in(request));
        Response::new(serde_json::to_vec(&reply).unwrap().into())
    }

    fn machines(&self) -> Vec<SimMachine> {
        let mut state = self.0.lock();
        state.boot();

        let labels =
            |(cluster, group)| [(CLUSTER_LABEL.into(), cluster), (GROUP_LABEL.into(), group)];
        let describe = |server: Server| SimMachine {
            id: server.id,
            name: server.name,
            machine_type: server.machine_type,
            location_id: server.location.clone(),
            location: server.location,
            image: server.image,
            running: !server.is_booting && !server.is_stopped,
            arm: false,
            cpus: 2,
            memory_mib: 4096,
            disk_gb: 40,
            labels: server.owner.into_iter().flat_map(labels).collect(),
            user_data: server.user_data,
        };

        state.servers.values().cloned().map(describe).collect()
    }
}
