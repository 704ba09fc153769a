//! Reaches a cluster as kubectl would, for the commands that a person runs.

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::client::{client_with, variable};

/// A cluster, with the person's own credentials. No call has been made yet.
#[derive(Clone)]
pub struct Connection {
    pub(super) client: kube::Client,
    /// `None` inside a pod.
    pub context: Option<String>,
    pub server: String,
}

impl Connection {
    /// From `file`, else KUBECONFIG, else ~/.kube/config, else the pod's ServiceAccount.
    pub async fn open(
        file: Option<PathBuf>,
        context: Option<String>,
    ) -> anyhow::Result<Option<Self>> {
        let Some(kubeconfig) = read(file)? else {
            ensure!(
                context.is_none(),
                "there is no kubeconfig; give --kubeconfig, or set KUBECONFIG"
            );
            let in_pod = kube::Config::incluster().ok();
            return in_pod.map(|config| Self::new(config, None)).transpose();
        };

        let context = context.or(kubeconfig.current_context.clone());
        let Some(context) = context.filter(|name| !name.is_empty()) else {
            return Ok(None);
        };
        let options = KubeConfigOptions {
            context: Some(context.clone()),
            ..KubeConfigOptions::default()
        };
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
        let config = config.with_context(|| format!("cannot use the context {context:?}"))?;
        Self::new(config, Some(context)).map(Some)
    }

    fn new(config: kube::Config, context: Option<String>) -> anyhow::Result<Self> {
        let host = config.cluster_url.host().unwrap_or_default();
        let server = format!("{host}:{}", config.cluster_url.port_u16().unwrap_or(443));
        Ok(Self {
            client: client_with(config).map_err(anyhow::Error::msg)?,
            context,
            server,
        })
    }

    /// For a person to tell whether it is the right cluster.
    pub fn describe(&self) -> String {
        match &self.context {
            Some(context) => format!("the context {context} ({})", self.server),
            None => "the cluster of this pod".to_owned(),
        }
    }
}

/// The parser's message would quote the file, and with it the credentials.
fn read(file: Option<PathBuf>) -> anyhow::Result<Option<Kubeconfig>> {
    if let (None, Some(paths)) = (&file, variable("KUBECONFIG")) {
        return Kubeconfig::from_env()
            .map_err(|_| anyhow!("KUBECONFIG={paths} is no readable kubeconfig"));
    }

    let usual = variable("HOME").map(|home| PathBuf::from(home).join(".kube/config"));
    let Some(path) = file.or(usual.filter(|path| path.exists())) else {
        return Ok(None);
    };
    let kubeconfig = Kubeconfig::read_from(&path);
    kubeconfig
        .map(Some)
        .map_err(|_| anyhow!("{} is no readable kubeconfig", path.display()))
}
