//! The config file as it is written. The doc comments are the text of the config reference.
//!
//! Keys that a group must have are optional here, since `defaults` may supply them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::clouds::{AccountSections, GroupSections};
use crate::settings::Texts;
use crate::userdata::UserDataFile;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigFile {
    /// The format of this file. Required: `1`.
    pub version: Option<u32>,
    /// Scopes ownership, so that clusters can share a cloud project. Required, and never changed.
    pub cluster: Option<String>,
    /// The label that holds a node's GPU type. The autoscaler reads it once, at its start.
    /// Default: `davit/gpu-type`.
    pub gpu_label: Option<String>,
    /// The most that the cluster's machines and open orders may cost an hour. It deletes nothing.
    pub max_hourly_cost: Option<f64>,
    /// What davit does through the Kubernetes API.
    pub kubernetes: KubernetesFile,
    /// The clouds, each under a name of your choice.
    pub clouds: BTreeMap<String, CloudFile>,
    /// Any node group key, for all groups.
    #[allow(
        dead_code,
        reason = "it is laid under each group before the group is decoded"
    )]
    defaults: GroupFile,
    /// The node groups.
    #[allow(dead_code, reason = "groups are decoded one by one")]
    node_groups: Vec<GroupFile>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KubernetesFile {
    /// Reads a Node's deletion taint just before its machine is deleted, and all Nodes before a CKS
    /// cluster is scaled. Without the right to list nodes, or with this off, a delete waits for the
    /// autoscaler's next call, and not for the Node's volumes to detach. Default: `true`.
    pub read_taints: bool,
    /// Corrects templates by the capacity, reserves and pod limit that real Nodes report. Needs the
    /// permissions to list and watch nodes. Default: `true`.
    pub learn_capacity: bool,
    /// Takes `{version}` and `{minor}` in `image` from the cluster.
    pub learn_version: bool,
    /// Labels the Nodes of drifted machines, and of those on a fallback type or location. Needs the
    /// right to list, watch and patch nodes.
    pub label_drift: bool,
    /// Removes the Node of a machine that is gone. Apache's controller manager and k3s's own do not.
    /// Needs the permissions to list, watch and delete nodes. Default: `true`.
    pub delete_nodes: bool,
    /// Posts Events for stock-outs, machines that never joined and paused groups. Needs the right
    /// to create events in davit's namespace.
    pub events: bool,
    /// Counts pending pods, and what the pods of each Node request, for the status and the metrics.
    /// Needs the permissions to list and watch nodes, pods, volumes and claims. Default: `true`.
    pub count_pods: bool,
    /// Obeys `davit pause` and `davit reserve`, and `davit replace` and `davit remove` in a group with
    /// no `replace` section. Needs the permissions of that section, and to list and watch the ConfigMap
    /// `davit-controls`. Default: `true`.
    pub controls: bool,
}

impl Default for KubernetesFile {
    fn default() -> Self {
        Self {
            read_taints: true,
            learn_capacity: true,
            learn_version: false,
            label_drift: false,
            delete_nodes: true,
            events: false,
            count_pods: true,
            controls: true,
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CloudFile {
    /// Hourly prices in place of the cloud's own, by `type` or `type/location`.
    pub prices: BTreeMap<String, f64>,
    /// Multiplies the cloud's own prices, to bring clouds to one currency. Default: `1`.
    #[schemars(range(min = 0.000_001))]
    pub price_factor: Option<f64>,
    #[serde(flatten)]
    pub sections: AccountSections,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupFile {
    /// The group's id, and the start of its machines' names. Required.
    pub name: Option<String>,
    /// Names that the group has had. Machines that are marked with them are this group's.
    pub former_names: Texts,
    /// A name under `clouds`. Required when there is more than one.
    pub cloud: Option<String>,
    /// The fewest machines, over all members. Default: `0`.
    #[schemars(range(max = 100_000))]
    pub min_size: Option<u32>,
    /// The most machines, over all members. Required, unless there are `limits`.
    #[schemars(range(max = 100_000))]
    pub max_size: Option<u32>,
    /// Windows of time in which the minimum is higher. Where they overlap, the highest counts.
    pub schedule: Vec<ScheduleFile>,
    /// The most that the group's machines and open orders may have in all. It deletes nothing.
    pub limits: LimitsFile,
    /// Server types or service offerings by name or id, in order of preference. Required, unless
    /// there are `requirements`.
    pub machine_type: Texts,
    /// In place of `machineType`: every type in the cloud's catalogue that meets these.
    pub requirements: Option<RequirementsFile>,
    /// Locations or zones by name or id, in order of preference. Required.
    pub location: Texts,
    /// Whether members are tried by price or in the configured order. Default: `cheapest` with
    /// `requirements`, else `ordered`.
    pub strategy: Option<StrategyFile>,
    /// A group with a higher number is tried first, whatever it costs. Default: `0`.
    #[schemars(range(min = -1_000_000, max = 1_000_000))]
    pub priority: i32,
    /// The most that the group's machines and open orders may cost an hour. It deletes nothing.
    pub max_hourly_cost: Option<f64>,
    /// No younger machine is scaled down, such as `5m`.
    pub min_lifetime: Option<String>,
    /// An idle machine stays until the hour that is paid for is nearly over. Default: `false`.
    pub hold_paid_hour: bool,
    /// How long before the end of that hour it is to go. Default: `5m`.
    pub paid_hour_margin: Option<String>,
    /// A machine that a claimed PersistentVolume is tied to is not scaled down, replaced or repaired.
    /// Needs the permissions to list and watch nodes, persistentvolumes and persistentvolumeclaims.
    /// Default: `true`.
    pub protect_local_volumes: Option<bool>,
    /// Has machines replaced, each by a successor that is Ready first. Needs the permissions to patch
    /// nodes, and to list and watch nodes, pods, disruption budgets, volumes, claims and csinodes.
    pub replace: Option<ReplaceFile>,
    /// An image or template by name, id or label selector, or a list of alternatives. Either can be
    /// put in a map under `amd64`, `arm64`, a location, `location/arch` or `"*"`. `{version}` and
    /// `{minor}` stand for the Kubernetes version, such as 1.34.1 and 1.34. Required.
    pub image: Option<ImageFile>,
    /// The version for `{version}` and `{minor}` in `image`.
    pub kubernetes_version: Option<String>,
    #[serde(flatten)]
    pub user_data: UserDataFile,
    /// The nodes' labels. davit sets those under `node-role.kubernetes.io/` once a Node has joined,
    /// which needs the permissions to list, watch and patch nodes.
    pub labels: BTreeMap<String, String>,
    /// The nodes' taints, each a map or as kubectl spells it: `key=value:NoSchedule`.
    pub taints: Vec<TaintFile>,
    /// Taints that a Node registers with, and that an agent on it then removes. They are never on
    /// the template node.
    pub startup_taints: Vec<TaintFile>,
    /// The kubelet's settings. With `join` and `talos`, what is not set here stays as the cluster
    /// has it.
    pub kubelet: KubeletFile,
    /// What firmware and kernel take of the nominal memory, as a quantity or a percentage.
    /// Default: `7.5%`, and at least `64Mi`.
    pub memory_overhead: Option<String>,
    /// What other partitions and the file system take of the nominal disk, likewise.
    /// Default: `10%`.
    pub disk_overhead: Option<String>,
    /// What the nodes' static pods request in all, by `cpu`, `memory`, `ephemeral-storage` and
    /// `pods`. It comes off the template node, and does not reach the machine.
    pub static_pods: BTreeMap<String, String>,
    /// Extended resources and huge pages, such as `hugepages-2Mi: 1Gi`.
    pub resources: BTreeMap<String, String>,
    /// Each machine's GPUs, where the cloud does not tell.
    pub gpu: Option<GpuFile>,
    /// The DRA devices of each machine, for its template node. Needs autoscaler 1.37 or later.
    pub devices: Vec<DevicesFile>,
    /// The features that the kubelet declares, for the template node. `kubectl get node NODE -o
    /// jsonpath={.status.declaredFeatures}` lists them.
    pub declared_features: Texts,
    /// The providerID to expect until a machine's Node shows its own, with `{id}`, `{name}` and
    /// `{location}`. Default: what the cloud's controller manager writes.
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    /// The hourly price in place of the cloud's own: one, or a map by `type` or `type/location`.
    pub price: Option<PriceFile>,
    /// Overrides of the autoscaler's flags for this group.
    pub autoscaler: OptionsFile,
    #[serde(flatten)]
    pub sections: GroupSections,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LimitsFile {
    /// CPUs.
    #[schemars(range(min = 1))]
    pub cpu: Option<u32>,
    /// Nominal memory, such as `320Gi`.
    pub memory: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct DevicesFile {
    /// The driver, as in its ResourceSlices. Required.
    pub driver: String,
    /// How many like devices there are. Default: `1`.
    #[schemars(range(min = 1, max = 128))]
    pub count: Option<u32>,
    /// As in a ResourceSlice: by name, a map with one of `string`, `int`, `bool` and `version`.
    #[serde(default)]
    pub attributes: BTreeMap<String, AttributeFile>,
    /// Quantities by name, such as `memory: 24Gi`.
    #[serde(default)]
    pub capacity: BTreeMap<String, String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AttributeFile {
    pub string: Option<String>,
    pub int: Option<i64>,
    pub bool: Option<bool>,
    pub version: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RequirementsFile {
    /// The fewest CPUs.
    pub min_cpu: Option<u32>,
    /// The most CPUs.
    pub max_cpu: Option<u32>,
    /// The least nominal memory, such as `4Gi`.
    pub min_memory: Option<String>,
    /// The most nominal memory.
    pub max_memory: Option<String>,
    /// `amd64`, `arm64` or both. Default: `amd64`.
    pub arch: Texts,
    /// Only the types with such a name or id, in which `*` is any text and `?` any character. A
    /// type with a GPU takes part only if it is included here.
    pub include: Texts,
    /// None of the types with such a name or id.
    pub exclude: Texts,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplaceFile {
    /// Replaces a machine that differs from what the group would order now. Default: `false`.
    pub drifted: bool,
    /// Counts a new build of one of Hetzner's named images as such a difference. Default: `false`.
    pub rebuilt_images: bool,
    /// Replaces a machine of this age, such as `30d` or `720h`.
    pub older_than: Option<String>,
    /// Replaces a machine whose Node has been unready for this long, such as `10m`, at any time.
    pub unready_for: Option<String>,
    /// Removes, merges and replaces machines where that lowers the bill, or makes room in a full
    /// group. Default: `true` with `requirements`, even without this section, and else `false`.
    pub cheaper: Option<bool>,
    /// The least that such a move has to save, of the price of its machines and also of its pods'
    /// share of the group's bill. Default: `20%`.
    pub min_saving: Option<String>,
    /// No healthy machine that is younger is replaced unasked. Default: `15m`.
    pub min_age: Option<String>,
    /// How many machines are replaced at a time, as a number or a share of the group that is rounded
    /// up. Default: `10%`.
    pub budget: Option<String>,
    /// The times at which the replacement of a healthy machine may begin. Default: any.
    pub windows: Vec<WindowFile>,
    /// How long the autoscaler has to begin the drain, before all is put back. Default: `30m`.
    pub drain_timeout: Option<String>,
    /// Restarts a Deployment whose only replica is on a retiring Node before the drain, so that it is
    /// never down. Needs the permissions to get and patch deployments. Default: `false`.
    pub restart_single_replicas: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScheduleFile {
    #[serde(flatten)]
    pub window: WindowFile,
    /// The fewest machines while it is open. Required.
    #[schemars(range(max = 100_000))]
    pub min_size: Option<u32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WindowFile {
    /// The days on which it opens, such as `[Sat, Sun]`. Default: all.
    pub days: Texts,
    /// When it opens. Default: `00:00`.
    pub from: Option<String>,
    /// When it closes, which may be on the next day. Default: `24:00`.
    pub to: Option<String>,
    /// Such as `Europe/Berlin`. Default: `UTC`.
    pub time_zone: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum StrategyFile {
    Cheapest,
    Ordered,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum ImageFile {
    Anywhere(Texts),
    Keyed(BTreeMap<String, Texts>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum PriceFile {
    One(f64),
    Keyed(BTreeMap<String, f64>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum TaintFile {
    Spelt(String),
    Keyed(KeyedTaint),
}

#[derive(Deserialize, JsonSchema)]
pub struct KeyedTaint {
    /// Required.
    pub key: String,
    /// Default: empty.
    pub value: Option<String>,
    /// Required.
    pub effect: EffectFile,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub enum EffectFile {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KubeletFile {
    /// The most pods on a node. The kubelet's default is 110.
    #[schemars(range(min = 1))]
    pub max_pods: Option<u32>,
    /// Quantities of `cpu`, `memory`, `ephemeral-storage` and `pid` kept for Kubernetes' daemons.
    pub kube_reserved: BTreeMap<String, String>,
    /// The same, kept for the operating system.
    pub system_reserved: BTreeMap<String, String>,
    /// Quantities or percentages by eviction signal, such as `memory.available: 200Mi`. They are
    /// laid over the distribution's defaults.
    pub eviction_hard: BTreeMap<String, String>,
    /// Where the kubelet looks for volume plugins. It must be writable.
    pub volume_plugin_dir: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct GpuFile {
    /// The value of the GPU label. Required.
    #[serde(rename = "type")]
    pub model: String,
    /// The number of `nvidia.com/gpu`. Default: `1`.
    pub count: Option<u32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OptionsFile {
    /// A node whose pods request less than this share of it may be removed.
    #[schemars(range(max = 1))]
    pub scale_down_utilization_threshold: Option<f64>,
    /// The same for nodes with GPUs.
    #[schemars(range(max = 1))]
    pub scale_down_gpu_utilization_threshold: Option<f64>,
    /// How long a node is unneeded before it is removed, such as `10m`.
    pub scale_down_unneeded_time: Option<String>,
    /// The same for a node that is not ready.
    pub scale_down_unready_time: Option<String>,
    /// How long a machine has to become a node. davit retries an order for as long.
    pub max_node_provision_time: Option<String>,
    /// Leaves DaemonSet pods out of a node's utilisation. Needs autoscaler 1.33 or later.
    pub ignore_daemon_sets_utilization: Option<bool>,
}
