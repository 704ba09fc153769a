//! The `join` section as it is written. The doc comments are the text of the config reference.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::Distribution;
use crate::settings::Texts;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct JoinFile {
    /// What the cluster was made with. Required.
    pub distribution: Option<Distribution>,
    /// Where nodes reach the control plane, as `host:port`. The port's default is 6443, or 9345
    /// for RKE2. Required.
    pub endpoint: Option<String>,
    /// A file with the join token. Required without `perMachineToken`.
    pub token_file: Option<String>,
    /// Makes a short-lived token for each machine, through the Kubernetes API.
    pub per_machine_token: bool,
    /// kubeadm: the `sha256:` hash of the cluster's CA, or a list. Required without
    /// `perMachineToken`.
    pub ca_cert_hash: Texts,
    /// kubeadm: joins without a hash, and so trusts whoever has the token.
    pub unsafe_skip_ca_verification: bool,
    /// k3s and RKE2: the release to install, such as `v1.34.1+k3s1`, or `preinstalled`. Required.
    pub release: Option<String>,
    /// What the image reads at its first boot. Default: `cloud-init`.
    pub format: Option<Format>,
    /// Whether the cloud's controller manager runs in the cluster. Without one, the node sets its
    /// own providerID and the cloud's labels. Default: `false`.
    pub cloud_controller_manager: bool,
    /// The address that the node advertises: `private`, or the CIDR that it is in. A dual-stack
    /// cluster needs a list with one of each family. Default: that of the default route.
    #[serde(rename = "nodeIP")]
    pub node_ip: Texts,
    /// The next hop of a lasting default route, for machines with no public address.
    pub gateway: Option<String>,
    /// The addresses of up to three resolvers, for machines that DHCP gives none.
    pub dns: Texts,
    /// Ignition on CloudStack: the network gives metadata on a config drive, and not through its
    /// router. Default: `false`.
    pub config_drive: bool,
    /// Files to write before any command runs.
    pub files: Vec<ExtraFile>,
    /// Bash commands to run before joining. After a failure all are run again, and the machine
    /// stays out of the cluster until they succeed.
    pub pre_commands: Vec<String>,
    /// Bash commands to run after joining.
    pub post_commands: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    CloudInit,
    Ignition,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExtraFile {
    /// The absolute path on the machine. Required.
    pub path: String,
    /// The file's text.
    pub content: Option<String>,
    /// A file to take the content from.
    pub content_file: Option<String>,
    /// Permissions in octal. Default: `0644`, or `0600` for a secret.
    pub mode: Option<String>,
    /// Keeps the content out of `davit render`, and a change to it from counting as drift.
    pub secret: Option<bool>,
}
