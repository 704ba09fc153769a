//! The server's release, timing, limits and global settings, all of which a test can change.

use std::collections::BTreeSet;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    V4_17,
    V4_20,
    V4_22,
}

/// Limits that apply to the account and to each project separately. `None` means unlimited.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quota {
    pub vms: Option<u64>,
    pub cpus: Option<u64>,
    pub memory_mib: Option<u64>,
    pub volumes: Option<u64>,
    pub primary_storage_gib: Option<u64>,
    pub public_addresses: Option<u64>,
}

/// The error with which a job reports that no host has capacity for the VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoCapacity {
    /// 533, "Unable to create a deployment for".
    Plain,
    /// 530, "Unable to start a VM", ending in the plain text.
    Wrapped,
    /// 530, "Unable to start a VM due to insufficient capacity".
    Vague,
}

#[derive(Clone, Copy, Debug)]
pub struct Throttle {
    pub calls: u32,
    pub interval: Duration,
}

/// The only commands that the key of a project's CKS cluster may call.
pub const CKS_ROLE: &[&str] = &[
    "listKubernetesClusters",
    "listNetworks",
    "listVirtualMachines",
    "queryAsyncJobResult",
    "scaleKubernetesCluster",
];

/// A test changes these through [`super::CloudStack::configure`].
#[derive(Clone, Debug)]
pub struct Settings {
    pub release: Release,
    /// The time from a deploy or start request until the VM is `Running`.
    pub boot_time: Duration,
    /// The time from a deploy or start request until its job fails.
    pub failure_time: Duration,
    /// How long a job waits before it does anything.
    pub job_delay: Duration,
    /// How long a running VM takes to stop.
    pub stop_time: Duration,
    /// How long `Error` and `Destroyed` VMs stay before they are expunged.
    pub expunge_delay: Duration,
    /// How long a finished job can still be queried.
    pub job_expiry: Duration,
    pub no_capacity: NoCapacity,
    pub quota: Quota,
    /// `resource.count.running.vms.only`: VMs, CPUs and memory are checked inside the job.
    pub quota_in_job: bool,
    pub throttle: Option<Throttle>,
    pub page_limit: usize,
    /// `enforce.post.requests.and.timestamps`, which only 4.22 has.
    pub enforce_post: bool,
    /// The commands that the caller's role may call, if not all.
    pub role: Option<&'static [&'static str]>,
    /// Whether a command outside the role is refused with 432 instead of 401.
    pub denied_as_unavailable: bool,
    pub may_expunge: bool,
    pub may_view_destroyed: bool,
    /// Names of VM details that are stored but never shown.
    pub hidden_details: BTreeSet<String>,
    /// `listVirtualMachines` shows VMs as they were this long ago, unless asked by id.
    pub listing_lag: Duration,
    /// The longest user data that is accepted, in base64 characters.
    pub user_data_limit: usize,
    /// The largest size of a CKS cluster, counting workers and control nodes together.
    pub cks_max_size: usize,
}

impl Default for Settings {
    fn default() -> Self {
        const DAY: Duration = Duration::from_secs(86_400);
        Self {
            release: Release::V4_22,
            boot_time: Duration::from_secs(15),
            failure_time: Duration::from_secs(2),
            job_delay: Duration::from_millis(200),
            stop_time: Duration::from_secs(2),
            expunge_delay: DAY,
            job_expiry: DAY,
            no_capacity: NoCapacity::Plain,
            quota: Quota::default(),
            quota_in_job: false,
            throttle: None,
            page_limit: 500,
            enforce_post: false,
            role: None,
            denied_as_unavailable: false,
            may_expunge: false,
            may_view_destroyed: false,
            hidden_details: BTreeSet::new(),
            listing_lag: Duration::ZERO,
            user_data_limit: 32_768,
            cks_max_size: 10,
        }
    }
}
