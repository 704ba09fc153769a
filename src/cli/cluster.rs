//! The flags that choose a Kubernetes cluster or a namespace in it.

use std::path::PathBuf;

use tokio::sync::OnceCell;

use crate::kubernetes::Connection;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The kubeconfig file to use [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use [default: the current context]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Do not connect to a cluster, even if there is a kubeconfig
    #[arg(long, conflicts_with_all = ["kubeconfig", "context"])]
    no_cluster: bool,
    /// The connection is opened only once, because opening it may run a login plugin.
    #[arg(skip)]
    connection: OnceCell<Option<Connection>>,
}

impl ClusterFlags {
    /// Whether the user has chosen a cluster with a flag.
    pub fn is_explicit(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    pub fn is_switched_off(&self) -> bool {
        self.no_cluster
    }

    /// Returns `None` if there is no cluster to connect to, or with `--no-cluster`.
    pub async fn connect(&self) -> anyhow::Result<Option<Connection>> {
        if self.no_cluster {
            return Ok(None);
        }

        let open = || Connection::open(self.kubeconfig.clone(), self.context.clone());
        let connection = self.connection.get_or_try_init(open).await?;
        Ok(connection.clone())
    }
}

pub fn parse_namespace(name: &str) -> Result<String, &'static str> {
    let is_allowed = |character| matches!(character, 'a'..='z' | '0'..='9' | '-');
    let is_valid = (1..=63).contains(&name.len())
        && name.chars().all(is_allowed)
        && name.trim_matches('-') == name;

    if !is_valid {
        return Err("a namespace has up to 63 lower-case letters, digits and inner hyphens");
    }
    Ok(name.to_owned())
}
