//! Copies of the autoscaler's flags that decide which pods it evicts. davit needs them to know which
//! Nodes the autoscaler will drain for a replacement.

use clap::ArgAction::Set;

use crate::scheduling::DrainRules;

#[derive(clap::Args)]
#[command(next_help_heading = "The autoscaler's drain settings")]
pub struct DrainFlags {
    /// The release of cluster-autoscaler, such as 1.34, which affects the kube-system pods that it
    /// evicts [default: a recent release]
    #[arg(long, value_name = "RELEASE", value_parser = parse_minor_release)]
    autoscaler_release: Option<u32>,
    /// Whether a pod with local storage blocks a drain. Must match the cluster-autoscaler flag of the
    /// same name
    #[arg(long, value_name = "BOOL", default_value_t = true, action = Set)]
    skip_nodes_with_local_storage: bool,
    /// Whether a kube-system pod can block a drain. Must match the cluster-autoscaler flag of the same
    /// name
    #[arg(long, value_name = "BOOL", default_value_t = true, action = Set)]
    skip_nodes_with_system_pods: bool,
    /// Whether a pod of a custom controller blocks a drain. Must match the cluster-autoscaler flag of
    /// the same name
    #[arg(long, value_name = "BOOL", default_value_t = true, action = Set)]
    skip_nodes_with_custom_controller_pods: bool,
    /// Pods with a lower priority than this are expendable. Must match the cluster-autoscaler flag of
    /// the same name
    #[arg(long, value_name = "PRIORITY", default_value_t = DrainRules::default().priority_cutoff)]
    #[arg(allow_negative_numbers = true)]
    expendable_pods_priority_cutoff: i64,
}

impl From<DrainFlags> for DrainRules {
    fn from(flags: DrainFlags) -> Self {
        Self {
            minor_release: flags.autoscaler_release,
            skip_local_storage: flags.skip_nodes_with_local_storage,
            skip_system_pods: flags.skip_nodes_with_system_pods,
            skip_custom_controllers: flags.skip_nodes_with_custom_controller_pods,
            priority_cutoff: flags.expendable_pods_priority_cutoff,
        }
    }
}

fn parse_minor_release(text: &str) -> Result<u32, &'static str> {
    const EXPECTED: &str = "expected a release such as 1.34 or v1.34.5";

    let version = text.trim_start_matches('v');
    let after_major = version.strip_prefix("1.").ok_or(EXPECTED)?;
    let minor = after_major.split('.').next().unwrap_or_default();
    minor.parse().map_err(|_| EXPECTED)
}
