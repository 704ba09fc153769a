//! The config file's keys, as they are written.
//!
//! The doc comments on the fields are published as the config reference and in the JSON Schema, so
//! they are written for users. Keys that a group must have are optional here, because `defaults` may
//! supply them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::clouds::{AccountSections, GroupSections};
use crate::settings::Texts;
use crate::userdata::UserDataFile;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigFile {
    /// The version of the config format. Required, and must be `1`.
    pub version: Option<u32>,
    /// A name for this cluster that no other cluster in the cloud project uses. davit puts it in
    /// the ownership labels of the machines that it creates. Required. Do not change it later, or
    /// davit no longer recognizes those machines.
    pub cluster: Option<String>,
    /// The key of the Node label that holds the GPU type. Restart the autoscaler after changing it.
    /// Default: `davit/gpu-type`.
    pub gpu_label: Option<String>,
    /// A spend cap for the whole cluster: the most that its machines and open orders may cost per
    /// hour. At the cap davit stops ordering, but deletes nothing. Default: no cap.
    pub max_hourly_cost: Option<f64>,
    /// Switches for the features that use the Kubernetes API.
    pub kubernetes: KubernetesFile,
    /// The cloud accounts to use, each under a name of your choice. At least one is required.
    pub clouds: BTreeMap<String, CloudFile>,
    /// Default values for all node groups. Any key of a node group is allowed here.
    #[allow(
        dead_code,
        reason = "it is merged into each group before the group is decoded"
    )]
    defaults: GroupFile,
    /// The node groups to scale.
    #[allow(dead_code, reason = "groups are decoded one by one")]
    node_groups: Vec<GroupFile>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KubernetesFile {
    /// Checks that a Node still has the autoscaler's deletion taint just before its machine is
    /// deleted, and reads all Nodes before a CKS cluster is scaled. Needs RBAC permission to list
    /// nodes. Without this, a delete waits for the autoscaler's next call instead, and does not
    /// wait for the Node's volumes to detach. Default: `true`.
    pub read_taints: bool,
    /// Corrects each template node with the capacity, reserved resources and pod limit that real
    /// Nodes report. Needs RBAC permissions to list and watch nodes. Default: `true`.
    pub learn_capacity: bool,
    /// Fills in `{version}` and `{minor}` in `image` with the API server's version. Default:
    /// `false`.
    pub learn_version: bool,
    /// Labels the Nodes of machines that have drifted, and of machines on a fallback type or
    /// location. Needs RBAC permissions to list, watch and patch nodes. Default: `false`.
    pub label_drift: bool,
    /// Deletes the Node of a machine that no longer exists, which the cloud controller managers of
    /// Apache CloudStack and k3s do not do. Needs RBAC permissions to list, watch and delete nodes.
    /// Default: `true`.
    pub delete_nodes: bool,
    /// Posts Kubernetes Events when a type is sold out, a machine never joins, or davit pauses a
    /// group's orders. Needs RBAC permission to create events in davit's namespace. Default:
    /// `false`.
    pub events: bool,
    /// Shows pending pods, and the requests of each Node's pods, in the status and the metrics.
    /// Needs RBAC permissions to list and watch nodes, pods, persistentvolumes and
    /// persistentvolumeclaims. Default: `true`.
    pub count_pods: bool,
    /// Enables `davit pause` and `davit reserve`. Also enables `davit replace` and `davit remove`
    /// for groups that have no `replace` section. Needs the RBAC permissions of `replace`, and to
    /// list and watch the ConfigMap `davit-controls`. Default: `true`.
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
    /// Hourly prices that override the cloud's price list, keyed by `type` or `type/location`.
    pub prices: BTreeMap<String, f64>,
    /// A factor for the cloud's listed prices, to convert several clouds to one currency. Default:
    /// `1`.
    #[schemars(range(min = 0.000_001))]
    pub price_factor: Option<f64>,
    #[serde(flatten)]
    pub sections: AccountSections,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupFile {
    /// The group's name, which is also the prefix of its machines' names. Required.
    pub name: Option<String>,
    /// Earlier names of the group. After a rename, list the old name here so that the group keeps
    /// its machines.
    pub former_names: Texts,
    /// The cloud to create machines in, as a name under `clouds`. Required if there is more than
    /// one.
    pub cloud: Option<String>,
    /// The minimum number of machines, over all of the group's types and locations. Default: `0`.
    #[schemars(range(max = 100_000))]
    pub min_size: Option<u32>,
    /// The maximum number of machines, over all of the group's types and locations. Required,
    /// unless `limits` is set.
    #[schemars(range(max = 100_000))]
    pub max_size: Option<u32>,
    /// Time windows in which the group has a higher minimum size. If windows overlap, the highest
    /// minimum applies.
    pub schedule: Vec<ScheduleFile>,
    /// Limits on the total CPUs and memory of the group's machines and open orders. At a limit
    /// davit stops ordering, but deletes nothing.
    pub limits: LimitsFile,
    /// Hetzner server types or CloudStack service offerings, by name or id, in order of preference.
    /// Required, unless `requirements` is set.
    pub machine_type: Texts,
    /// Uses every machine type in the cloud's catalogue that meets these requirements. Set this or
    /// `machineType`, not both.
    pub requirements: Option<RequirementsFile>,
    /// Hetzner locations or CloudStack zones, by name or id, in order of preference. Required.
    pub location: Texts,
    /// How davit chooses among the group's types and locations: `cheapest` goes by price, and
    /// `ordered` by the order in the config. Default: `cheapest` with `requirements`, otherwise
    /// `ordered`.
    pub strategy: Option<StrategyFile>,
    /// The autoscaler tries a group with a higher priority first, whatever it costs. Default: `0`.
    #[schemars(range(min = -1_000_000, max = 1_000_000))]
    pub priority: i32,
    /// A spend cap for this group: the most that its machines and open orders may cost per hour. At
    /// the cap davit stops ordering, but deletes nothing. Default: no cap.
    pub max_hourly_cost: Option<f64>,
    /// Protects a machine from scale-down until it is this old, such as `5m`. Default: no minimum.
    pub min_lifetime: Option<String>,
    /// Keeps an idle machine until the hour that has already been billed is nearly over. Default:
    /// `false`.
    pub hold_paid_hour: bool,
    /// With `holdPaidHour`, how long before the end of the billed hour an idle machine should be
    /// removed. Default: `5m`.
    pub paid_hour_margin: Option<String>,
    /// Protects a machine from scale-down, replacement and repair while a claimed PersistentVolume
    /// is tied to its Node. Needs RBAC permissions to list and watch nodes, persistentvolumes and
    /// persistentvolumeclaims. Default: `true`.
    pub protect_local_volumes: Option<bool>,
    /// Replaces machines automatically. davit creates the successor first, and the autoscaler
    /// drains the old Node once the successor is Ready. Needs RBAC permissions to patch nodes, and
    /// to list and watch nodes, pods, poddisruptionbudgets, persistentvolumes,
    /// persistentvolumeclaims and csinodes.
    pub replace: Option<ReplaceFile>,
    /// The Hetzner image or CloudStack template to boot, by name, id or label selector, or a list
    /// of alternatives to try in order. To vary it, use a map whose keys are `amd64`, `arm64`, a
    /// location, `location/arch` or `"*"`. `{version}` and `{minor}` are replaced with the
    /// Kubernetes version, such as 1.34.1 and 1.34. Required.
    pub image: Option<ImageFile>,
    /// The Kubernetes version for `{version}` and `{minor}` in `image`, such as `1.34.1`. It
    /// overrides `kubernetes.learnVersion`.
    pub kubernetes_version: Option<String>,
    #[serde(flatten)]
    pub user_data: UserDataFile,
    /// Labels for the group's Nodes. With plain user data, your script must also set them. davit
    /// itself sets those under `node-role.kubernetes.io/` once a Node has joined, which needs RBAC
    /// permissions to list, watch and patch nodes.
    pub labels: BTreeMap<String, String>,
    /// Taints for the group's Nodes. Write each as for kubectl, such as `key=value:NoSchedule`, or
    /// as a map with `key`, `value` and `effect`. With plain user data, your script must also set
    /// them.
    pub taints: Vec<TaintFile>,
    /// Taints that a Node registers with, and that an agent such as a CNI plugin then removes. The
    /// template node does not have them, so pods need not tolerate them.
    pub startup_taints: Vec<TaintFile>,
    /// Kubelet settings for the group's Nodes. With `join` and `talos`, anything not set here keeps
    /// the cluster's value.
    pub kubelet: KubeletFile,
    /// How much of the nominal memory the firmware and kernel use, as a quantity or a percentage.
    /// davit subtracts it from the template node. Default: `7.5%`, but at least `64Mi`.
    pub memory_overhead: Option<String>,
    /// How much of the nominal disk other partitions and the file system use, as a quantity or a
    /// percentage. davit subtracts it from the template node. Default: `10%`.
    pub disk_overhead: Option<String>,
    /// The total requests of each Node's static pods, under `cpu`, `memory`, `ephemeral-storage`
    /// and `pods`. davit subtracts them from the template node. They do not change the machine.
    pub static_pods: BTreeMap<String, String>,
    /// The extended resources and huge pages of each Node, such as `hugepages-2Mi: 1Gi`.
    pub resources: BTreeMap<String, String>,
    /// The GPUs of each machine, for types whose GPUs the cloud does not list.
    pub gpu: Option<GpuFile>,
    /// The Dynamic Resource Allocation (DRA) devices of each machine, for the template node. Needs
    /// autoscaler 1.37 or later.
    pub devices: Vec<DevicesFile>,
    /// The features that the kubelet declares, for the template node. To list them, run `kubectl
    /// get node NODE -o jsonpath={.status.declaredFeatures}`.
    pub declared_features: Texts,
    /// The `spec.providerID` that davit expects a new Node to get, with the placeholders `{id}`,
    /// `{name}` and `{location}`. Once the Node exists, its real value is used. Default: the format
    /// of the cloud's controller manager.
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    /// The hourly price of a machine, which overrides the cloud's. Give one number, or a map keyed
    /// by `type` or `type/location`.
    pub price: Option<PriceFile>,
    /// Overrides of cluster-autoscaler flags for this group. A key that is not set keeps the flag's
    /// value.
    pub autoscaler: OptionsFile,
    #[serde(flatten)]
    pub sections: GroupSections,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LimitsFile {
    /// The maximum total number of CPUs.
    #[schemars(range(min = 1))]
    pub cpu: Option<u32>,
    /// The maximum total nominal memory, such as `320Gi`.
    pub memory: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct DevicesFile {
    /// The name of the DRA driver, as `kubectl get resourceslices` shows it. Required.
    pub driver: String,
    /// How many identical devices each machine has. Default: `1`.
    #[schemars(range(min = 1, max = 128))]
    pub count: Option<u32>,
    /// Each device's attributes by name, as in a ResourceSlice. Each value is a map with exactly
    /// one of `string`, `int`, `bool` and `version`.
    #[serde(default)]
    pub attributes: BTreeMap<String, AttributeFile>,
    /// Each device's capacities by name, such as `memory: 24Gi`.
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
    /// The minimum number of CPUs of a machine.
    pub min_cpu: Option<u32>,
    /// The maximum number of CPUs of a machine.
    pub max_cpu: Option<u32>,
    /// The minimum nominal memory of a machine, such as `4Gi`.
    pub min_memory: Option<String>,
    /// The maximum nominal memory of a machine, such as `64Gi`.
    pub max_memory: Option<String>,
    /// The CPU architecture: `amd64`, `arm64`, or a list of both. Default: `amd64`.
    pub arch: Texts,
    /// Uses only the types whose name or id matches one of these patterns. `*` matches any text,
    /// and `?` any one character. A type with a GPU is used only if it matches here.
    pub include: Texts,
    /// Leaves out the types whose name or id matches one of these patterns.
    pub exclude: Texts,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplaceFile {
    /// Replaces a machine that has drifted, which means that it differs from what the group would
    /// create now. Default: `false`.
    pub drifted: bool,
    /// With `drifted`, also replaces a machine when Hetzner publishes a new build of its image
    /// under the same name. Default: `false`.
    pub rebuilt_images: bool,
    /// Replaces a machine once it is this old, such as `30d` or `720h`. Default: never.
    pub older_than: Option<String>,
    /// Repairs the group by replacing a machine whose Node has been NotReady for this long, such as
    /// `10m`. `windows` and `minAge` do not apply. Default: never.
    pub unready_for: Option<String>,
    /// Consolidates the group: removes, merges and replaces machines where that lowers the cost, or
    /// where pending pods need larger machines in a group at `maxSize`. Default: `true` with
    /// `requirements`, even without a `replace` section, otherwise `false`.
    pub cheaper: Option<bool>,
    /// The minimum saving for a consolidation. It must save this share of the price of the machines
    /// that it removes, and also this share of their pods' part of the group's cost. Default:
    /// `20%`.
    pub min_saving: Option<String>,
    /// A healthy machine is not replaced automatically until it is this old. Default: `15m`.
    pub min_age: Option<String>,
    /// How many machines may be replaced at the same time, as a number or as a percentage of the
    /// group, rounded up. Default: `10%`.
    pub budget: Option<String>,
    /// Time windows in which the replacement of a healthy machine may begin. Default: any time.
    pub windows: Vec<WindowFile>,
    /// How long davit waits for the autoscaler to begin draining the old Node. After that, davit
    /// undoes the replacement and tries again later. Default: `30m`.
    pub drain_timeout: Option<String>,
    /// Before a Node is drained for a replacement, restarts any Deployment whose only replica is on
    /// it, so that the new pod is Ready before the old one stops. Needs RBAC permissions to get and
    /// patch deployments. Default: `false`.
    pub restart_single_replicas: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScheduleFile {
    #[serde(flatten)]
    pub window: WindowFile,
    /// The minimum number of machines during the window. Required.
    #[schemars(range(max = 100_000))]
    pub min_size: Option<u32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WindowFile {
    /// The days on which the window starts, such as `[Sat, Sun]`. Default: every day.
    pub days: Texts,
    /// The time of day at which the window starts. Default: `00:00`.
    pub from: Option<String>,
    /// The time of day at which the window ends. If it is not later than `from`, the window ends on
    /// the next day. Default: `24:00`.
    pub to: Option<String>,
    /// The window's time zone, such as `Europe/Berlin`. Default: `UTC`.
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
    Text(String),
    Keyed(KeyedTaint),
}

#[derive(Deserialize, JsonSchema)]
pub struct KeyedTaint {
    /// The taint's key. Required.
    pub key: String,
    /// The taint's value. Default: empty.
    pub value: Option<String>,
    /// The taint's effect. Required.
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
    /// The maximum number of pods on a Node. The kubelet's default is 110.
    #[schemars(range(min = 1))]
    pub max_pods: Option<u32>,
    /// The `cpu`, `memory`, `ephemeral-storage` and `pid` to reserve for Kubernetes' daemons.
    pub kube_reserved: BTreeMap<String, String>,
    /// The `cpu`, `memory`, `ephemeral-storage` and `pid` to reserve for the operating system.
    pub system_reserved: BTreeMap<String, String>,
    /// Hard eviction thresholds by signal, as quantities or percentages, such as `memory.available:
    /// 200Mi`. Signals that are not listed keep the distribution's default.
    pub eviction_hard: BTreeMap<String, String>,
    /// The directory in which the kubelet looks for volume plugins. It must be writable.
    pub volume_plugin_dir: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct GpuFile {
    /// The GPU model, which becomes the value of the label that `gpuLabel` names. Required.
    #[serde(rename = "type")]
    pub model: String,
    /// The number of GPUs, which becomes the resource `nvidia.com/gpu`. Default: `1`.
    pub count: Option<u32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OptionsFile {
    /// The autoscaler may remove a Node whose pods request less than this fraction of its
    /// allocatable resources.
    #[schemars(range(max = 1))]
    pub scale_down_utilization_threshold: Option<f64>,
    /// The autoscaler may remove a Node with GPUs whose pods request less than this fraction of
    /// them.
    #[schemars(range(max = 1))]
    pub scale_down_gpu_utilization_threshold: Option<f64>,
    /// How long a Node must be unneeded before the autoscaler removes it, such as `10m`.
    pub scale_down_unneeded_time: Option<String>,
    /// How long a NotReady Node must be unneeded before the autoscaler removes it, such as `20m`.
    pub scale_down_unready_time: Option<String>,
    /// How long the autoscaler waits for a new machine to become a Node, such as `15m`. davit
    /// retries an order for the same time.
    pub max_node_provision_time: Option<String>,
    /// Leaves DaemonSet pods out when calculating a Node's utilization. Needs autoscaler 1.33 or
    /// later.
    pub ignore_daemon_sets_utilization: Option<bool>,
}
