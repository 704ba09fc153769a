//! The flags of `davit init` that answer its questions in advance.
//!
//! They are plain text, because a flag's value is validated in the same way as a typed answer.

// The doc comments of the fields are the text of `--help`.
#[derive(clap::Args)]
#[command(next_help_heading = "Answers")]
pub struct AnswerFlags {
    /// The kind of cloud: hetzner or cloudstack
    #[arg(long, value_name = "KIND")]
    pub cloud: Option<String>,
    /// Hetzner: the file that holds the API token [default: the variable or the file HCLOUD_TOKEN]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<String>,
    /// Hetzner: the URL of the API, if it is not the public one [default: the variable
    /// HCLOUD_ENDPOINT]
    #[arg(long, value_name = "URL")]
    pub api_url: Option<String>,
    /// CloudStack: the file that holds the API's URL and keys
    #[arg(long, value_name = "FILE")]
    pub cloud_config: Option<String>,
    /// A permanent name for the cluster, which no other cluster in the cloud project uses
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// The name of the node group
    #[arg(long, value_name = "NAME", default_value = "general")]
    pub group: String,
    /// The group's locations or zones, separated by commas [default: the existing worker's location,
    /// and on Hetzner the others in its network zone]
    #[arg(long, value_name = "NAMES")]
    pub location: Option<String>,
    /// Machine types in order of preference, separated by commas, or `cheapest` for the cheapest
    /// type that fits the pending pods
    #[arg(long, value_name = "NAMES")]
    pub machine_type: Option<String>,
    /// The maximum number of machines in the group
    #[arg(long, value_name = "COUNT")]
    pub max_size: Option<String>,
    /// The Hetzner image or CloudStack template that machines boot from
    #[arg(long, value_name = "NAME")]
    pub image: Option<String>,
    /// The networks to attach machines to, separated by commas, or `none`
    #[arg(long, value_name = "NAMES")]
    pub network: Option<String>,
    /// The SSH keys to install on machines, separated by commas, or `none`
    #[arg(long, value_name = "NAMES")]
    pub ssh_key: Option<String>,
    /// CloudStack: the size of the root disk in GiB, or `none` for the template's size
    #[arg(long, value_name = "GIB")]
    pub root_disk: Option<String>,
    /// A file with your own user data that joins a machine to the cluster, in place of --join
    #[arg(long, value_name = "FILE", conflicts_with = "join")]
    pub user_data_file: Option<String>,
    /// The Kubernetes distribution that davit writes user data for: k3s, rke2, kubeadm or talos
    #[arg(long, value_name = "DISTRIBUTION")]
    pub join: Option<String>,
    /// The address at which new nodes reach the control plane
    #[arg(long, value_name = "HOST:PORT")]
    pub join_endpoint: Option<String>,
    /// k3s and RKE2: the release that the control plane runs, such as v1.34.1+k3s1
    #[arg(long, value_name = "RELEASE")]
    pub release: Option<String>,
    /// A file that holds a long-lived join token [default: davit creates a token for each machine]
    #[arg(long, value_name = "FILE")]
    pub join_token_file: Option<String>,
    /// Whether a cloud controller manager runs in the cluster: yes or no
    #[arg(long, value_name = "ANSWER")]
    pub controller_manager: Option<String>,
    /// The address that Nodes advertise: private, public, or CIDR ranges separated by commas
    #[arg(long, value_name = "ADDRESS")]
    pub node_ip: Option<String>,
    /// Talos: the worker.yaml that the cluster's workers were created from
    #[arg(long, value_name = "FILE", conflicts_with = "user_data_file")]
    pub worker_file: Option<String>,
}
