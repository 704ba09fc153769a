//! A cloud in memory, with six calls.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::model::names::{CLUSTER_MARK, GROUP_MARK};
use crate::sim::{Api, SimMachine};

pub const PAGE_SIZE: usize = 10;
const BOOT_TIME: Duration = Duration::from_secs(12);

#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    Catalogue,
    List {
        after: String,
    },
    /// Of the servers that are marked for a cluster.
    Ids(String),
    /// By id or name.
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
    /// The cluster and the group.
    pub marks: Option<(String, String)>,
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
            .find(|it| it.id == key || it.name == key)
    }

    fn answer(&mut self, call: Call) -> Result<Value, Refusal> {
        self.boot();
        Ok(match (call, self.refusal) {
            (_, Some(refusal @ Refusal::BadKey)) | (Call::Create(_), Some(refusal)) => {
                return Err(refusal);
            }
            (Call::Catalogue, _) => json!(["small", "north", "linux"]),
            (Call::List { after }, _) => {
                if !after.is_empty()
                    && let Some(id) = self.goes_between_pages.take()
                {
                    self.servers.remove(&id);
                }
                let rest = self.servers.values().filter(|it| it.id > after);
                json!(Vec::from_iter(rest.take(PAGE_SIZE)))
            }
            (Call::Ids(cluster), _) => {
                let is_marked = |it: &&Server| it.marks.as_ref().is_some_and(|it| it.0 == cluster);
                json!(Vec::from_iter(
                    self.servers.values().filter(is_marked).map(|it| &it.id)
                ))
            }
            (Call::Get(key), _) => json!(self.find(&key)),
            (Call::Create(server), _) => match self.find(&server.name) {
                Some(existing) => json!(existing),
                None => json!(self.add(Server {
                    is_booting: true,
                    ..*server
                })),
            },
            (Call::Delete(id), _) => {
                self.servers.remove(&id);
                Value::Null
            }
        })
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
        let marks = |(cluster, group)| [(CLUSTER_MARK.into(), cluster), (GROUP_MARK.into(), group)];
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
            marks: server.marks.into_iter().flat_map(marks).collect(),
            user_data: server.user_data,
        };
        state.servers.values().cloned().map(describe).collect()
    }
}
