//! The autoscaler's flags that decide which pods it evicts, and so which Nodes can be replaced.

use clap::ArgAction::Set;

use crate::scheduling::DrainRules;

#[derive(clap::Args)]
#[command(next_help_heading = "The autoscaler's settings, for replacement")]
pub struct DrainFlags {
    /// The cluster-autoscaler's release, such as 1.34 [default: a recent one]
    #[arg(long, value_name = "RELEASE", value_parser = minor_release)]
    autoscaler_release: Option<u32>,
    /// Must match the cluster-autoscaler flag of the same name
    #[arg(long, value_name = "BOOL", default_value_t = true, action = Set)]
    skip_nodes_with_local_storage: bool,
    /// Must match the cluster-autoscaler flag of the same name
    #[arg(long, value_name = "BOOL", default_value_t = true, action = Set)]
    skip_nodes_with_system_pods: bool,
    /// Must match the cluster-autoscaler flag of the same name
    #[arg(long, value_name = "BOOL", default_value_t = true, action = Set)]
    skip_nodes_with_custom_controller_pods: bool,
    /// Must match the cluster-autoscaler flag of the same name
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

fn minor_release(text: &str) -> Result<u32, &'static str> {
    let rest = text.trim_start_matches('v').strip_prefix("1.");
    let minor = rest.and_then(|rest| rest.split('.').next()?.parse().ok());
    minor.ok_or("write it as in 1.34 or v1.34.5")
}
