//! The flags by which a command finds the cluster.

use std::path::PathBuf;

use crate::kubernetes::Connection;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The kubeconfig [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A context in it [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Use no cluster, even if there is a kubeconfig
    #[arg(long, conflicts_with_all = ["kubeconfig", "context"])]
    no_cluster: bool,
}

impl ClusterFlags {
    /// Whether the person has said which cluster is meant.
    pub fn names_one(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    pub async fn connect(&self) -> anyhow::Result<Option<Connection>> {
        if self.no_cluster {
            return Ok(None);
        }
        Connection::open(self.kubeconfig.clone(), self.context.clone()).await
    }
}
