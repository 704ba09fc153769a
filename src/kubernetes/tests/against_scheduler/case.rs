//! One question: does this pod fit on that Node, among a few other Nodes and their pods?
//!
//! Many cases share a control plane. Each has topology keys of its own, so the pod that the
//! scheduler binds for one case cannot change the answer for another.

use serde::Serialize;
use serde_json::{Value, json};

use super::dice::Dice;
use super::generate::Constraint;

/// The index of the Node that the question is about.
pub const TARGET: usize = 0;
/// The index of the Node that the pod leaves, if the case is a drain.
pub const DRAINED: usize = 1;

/// Each namespace, with the value of its label `team`.
pub const NAMESPACES: [(&str, &str); 3] = [("shop", "red"), ("blog", "red"), ("mail", "blue")];
pub const RUNTIME_CLASS: &str = "sandbox";
pub const EXPENDABLE_CLASS: &str = "expendable";
pub const NON_PREEMPTING_CLASS: &str = "non-preempting";

#[derive(Serialize)]
pub struct Case {
    /// It is also the name of the pod, and begins the name of every other object.
    pub name: String,
    pub constraints: Vec<Constraint>,
    pub is_drain: bool,
    pub pod: Value,
    pub nodes: Vec<Value>,
    pub neighbors: Vec<Neighbor>,
    pub claims: Vec<Claim>,
    pub csi_node: Option<Value>,
}

/// A pod that is already bound.
#[derive(Serialize)]
pub struct Neighbor {
    pub pod: Value,
    /// What a kubelet would have reported.
    pub status: Option<Value>,
    pub is_terminating: bool,
}

/// A PersistentVolumeClaim, and the volume that it is bound to.
#[derive(Serialize)]
pub struct Claim {
    pub claim: Value,
    pub volume: Value,
    /// The name of the pod, if this is one of its generic ephemeral volumes.
    pub owner: Option<String>,
    pub is_terminating: bool,
}

impl Case {
    /// A case in which the pod fits.
    pub fn new(number: usize, constraints: Vec<Constraint>, dice: &Dice) -> Self {
        let name = format!("case{number}");
        let mut case = Self {
            pod: plain_pod(&name, dice),
            name,
            constraints,
            is_drain: dice.percent(30),
            nodes: Vec::new(),
            neighbors: Vec::new(),
            claims: Vec::new(),
            csi_node: None,
        };
        for index in 0..dice.number(2..=4) {
            let node = case.plain_node(index, dice);
            case.nodes.push(node);
        }

        // Only the target has this resource. A node affinity would also rule out the other Nodes,
        // but it would change which of them a topology spread counts.
        let ticket = case.key("ticket");
        case.nodes[TARGET]["status"]["allocatable"][&ticket] = json!("1");
        case.pod["spec"]["containers"][0]["resources"] = json!({"limits": {ticket: "1"}});
        case
    }

    pub fn node_name(&self, index: usize) -> String {
        format!("{}-node{index}", self.name)
    }

    /// A key that no other case has.
    pub fn key(&self, name: &str) -> String {
        format!("{}.example.com/{name}", self.name)
    }

    pub fn any_node(&self, dice: &Dice) -> usize {
        dice.number(0..=self.nodes.len() - 1)
    }

    pub fn add_neighbor(&mut self, node: usize, dice: &Dice) -> &mut Neighbor {
        let name = format!("{}-neighbor{}", self.name, self.neighbors.len());
        let mut pod = plain_pod(&name, dice);
        pod["spec"]["nodeName"] = json!(self.node_name(node));

        // The pod in question has to be the only one that a drain moves.
        let must_stay = self.is_drain && node == DRAINED;
        if must_stay || dice.percent(15) {
            pod["metadata"]["ownerReferences"] = owned_by("DaemonSet");
        }

        self.neighbors.push(Neighbor {
            pod,
            status: None,
            is_terminating: false,
        });
        self.neighbors.last_mut().unwrap()
    }

    fn plain_node(&self, index: usize, dice: &Dice) -> Value {
        let name = self.node_name(index);
        let mut labels = json!({self.key("host"): name});
        if dice.percent(88) {
            labels[self.key("zone")] = json!(dice.pick(&["a", "b", "c"]));
        }
        if dice.percent(75) {
            labels["disk"] = json!(dice.pick(&["ssd", "hdd"]));
        }
        if dice.percent(85) {
            labels["generation"] = json!(dice.pick(&["2", "3", "10", "old"]));
        }

        let allocatable =
            json!({"cpu": "2", "memory": "2Gi", "ephemeral-storage": "20Gi", "pods": "110"});
        json!({
            "metadata": {"name": name, "labels": labels},
            "status": {"allocatable": allocatable},
        })
    }
}

fn plain_pod(name: &str, dice: &Dice) -> Value {
    let namespace = dice.pick(&["shop", "shop", "shop", "shop", "shop", "blog", "mail"]);
    let mut labels = json!({"app": dice.pick(&["web", "web", "web", "db"])});
    if dice.percent(80) {
        labels["revision"] = json!(dice.pick(&["1", "2"]));
    }

    json!({
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": labels,
            "ownerReferences": owned_by("ReplicaSet"),
        },
        "spec": {"containers": [{"name": "main", "image": "none"}]},
    })
}

pub fn owned_by(kind: &str) -> Value {
    json!([{"apiVersion": "apps/v1", "kind": kind, "name": "owner", "uid": "1", "controller": true}])
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// The items of a list that may be absent.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Appends to a list that may be absent, and returns the new item.
pub fn push(list: &mut Value, item: Value) -> &mut Value {
    if list.is_null() {
        *list = json!([]);
    }

    let list = list.as_array_mut().unwrap();
    list.push(item);
    list.last_mut().unwrap()
}
