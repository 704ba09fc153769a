//! The Node that a real machine registers. Nothing here comes from davit's templates, which the
//! tests hold against it.

use davit::testing::SimMachine;
use jiff::Timestamp;
use serde_json::{Value, json};

/// The kubelet's default `memory.available` threshold.
const EVICTION_MIB: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    Hetzner,
    CloudStack,
}

/// A form of `spec.providerID`, in which `{id}`, `{name}` and `{location}` stand for the machine's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProviderId(pub &'static str);

impl ProviderId {
    pub const HETZNER: Self = Self("hcloud://{id}");
    pub const APACHE: Self = Self("external-cloudstack://{id}");
    /// Apache's controller manager 1.1 gives this to every node.
    pub const SHARED: Self = Self("external-cloudstack");
    pub const EMPTY: Self = Self("");

    pub fn of(self, machine: &SimMachine) -> String {
        self.0
            .replace("{id}", &machine.id)
            .replace("{name}", &machine.name)
            .replace("{location}", &machine.location)
    }
}

pub fn control_plane() -> Value {
    let role = "node-role.kubernetes.io/control-plane";
    let resources = json!({"cpu": "2", "memory": "4Gi", "pods": "110"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "control", "labels": {role: "", "kubernetes.io/hostname": "control"}},
        "spec": {"taints": [{"key": role, "effect": "NoSchedule"}]},
        "status": {"capacity": resources, "allocatable": resources, "conditions": [ready()]},
    })
}

pub fn worker(cloud: Cloud, machine: &SimMachine, provider_id: ProviderId) -> Value {
    let memory_mib = visible_memory_mib(machine.memory_mib);
    let disk_kib = machine.disk_gb * 1024 * 1024 * 93 / 100;
    let resources = |memory_mib: u64, disk_kib: u64| {
        json!({
            "cpu": machine.cpus.to_string(),
            "memory": format!("{memory_mib}Mi"),
            "ephemeral-storage": format!("{disk_kib}Ki"),
            "hugepages-1Gi": "0",
            "hugepages-2Mi": "0",
            "pods": "110",
        })
    };
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": machine.name, "labels": labels(cloud, machine)},
        "spec": {"providerID": provider_id.of(machine), "taints": taints(machine)},
        "status": {
            "capacity": resources(memory_mib, disk_kib),
            "allocatable": resources(memory_mib - EVICTION_MIB, disk_kib * 9 / 10),
            "conditions": [ready()],
        },
    })
}

/// Measured on a cpx22 and a cx33. Other sizes lose the same share as the nearer of the two.
fn visible_memory_mib(nominal: u64) -> u64 {
    if nominal <= 4096 {
        nominal * 3814 / 4096
    } else {
        nominal * 7751 / 8192
    }
}

/// What the kubelet, the cloud's controller manager and its CSI driver set between them.
fn labels(cloud: Cloud, machine: &SimMachine) -> Value {
    let arch = if machine.arm { "arm64" } else { "amd64" };
    let mut labels = json!({
        "kubernetes.io/hostname": machine.name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": arch,
        "beta.kubernetes.io/os": "linux",
        "beta.kubernetes.io/arch": arch,
    });
    let mut set = |key: &str, value: &str| labels[key] = value.into();
    let location = machine.location.as_str();
    let (instance_type, zone) = match cloud {
        Cloud::Hetzner => {
            set("instance.hetzner.cloud/provided-by", "cloud");
            set("csi.hetzner.cloud/location", location);
            (machine.machine_type.clone(), hetzner_zone(location))
        }
        Cloud::CloudStack => {
            let key = "topology.csi.cloudstack.apache.org/zone";
            set(key, &machine.location_id);
            let letters = machine.machine_type.chars();
            let letters = letters.filter(char::is_ascii_alphanumeric);
            (letters.collect(), location)
        }
    };
    set("node.kubernetes.io/instance-type", &instance_type);
    set("beta.kubernetes.io/instance-type", &instance_type);
    for prefix in ["topology", "failure-domain.beta"] {
        set(&format!("{prefix}.kubernetes.io/region"), location);
        set(&format!("{prefix}.kubernetes.io/zone"), zone);
    }
    for label in kubelet_flag(machine, "--node-labels=") {
        let (key, value) = label.split_once('=').unwrap();
        set(key, value);
    }
    labels
}

fn hetzner_zone(location: &str) -> &str {
    match location {
        "fsn1" => "fsn1-dc14",
        "nbg1" => "nbg1-dc3",
        "hel1" => "hel1-dc2",
        "ash" => "ash-dc1",
        "hil" => "hil-dc1",
        "sin" => "sin-dc1",
        other => other,
    }
}

fn taints(machine: &SimMachine) -> Vec<Value> {
    let taints = kubelet_flag(machine, "--register-with-taints=");
    taints.iter().map(|text| taint(text)).collect()
}

/// Parses a taint in the kubelet's form, `key=value:Effect`.
pub fn taint(text: &str) -> Value {
    let (pair, effect) = text.split_once(':').unwrap();
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    json!({"key": key, "value": value, "effect": effect})
}

/// The items of a list flag, wherever it stands in the machine's user data.
fn kubelet_flag(machine: &SimMachine, flag: &str) -> Vec<String> {
    let user_data = String::from_utf8_lossy(&machine.user_data);
    let words = user_data.split_whitespace();
    let lists = words.filter_map(|word| word.strip_prefix(flag));
    let items = lists.flat_map(|list| list.split(','));
    items.map(str::to_owned).collect()
}

fn ready() -> Value {
    let now = format!("{:.0}", Timestamp::now());
    json!({
        "type": "Ready",
        "status": "True",
        "reason": "KubeletReady",
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    })
}
