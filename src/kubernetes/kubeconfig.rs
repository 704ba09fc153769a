//! Finds the cluster and the credentials for it.
//!
//! The commands that a person runs look where kubectl does. The server looks only at `KUBECONFIG`
//! and its pod's ServiceAccount.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use http::HeaderValue;
use http::header::USER_AGENT;
use kube::config::{KubeConfigOptions, Kubeconfig};

/// A cluster, with the user's own credentials. Opening it makes no call to the API server.
#[derive(Clone)]
pub struct Connection {
    pub(super) client: kube::Client,
    /// The kubeconfig's context, or `None` inside a pod.
    pub context: Option<String>,
    pub server: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// This leaves out the parser's message, which would quote the file and its credentials.
    #[error("KUBECONFIG={0} is not a readable kubeconfig")]
    Unreadable(String),
    #[error("KUBECONFIG={path}: {reason}")]
    Unusable { path: String, reason: String },
    #[error("KUBECONFIG is not set, and no ServiceAccount is mounted")]
    NoCredentials,
    #[error("{0}")]
    Client(String),
}

impl Connection {
    /// Uses the first of `file`, `KUBECONFIG`, `~/.kube/config` and the pod's ServiceAccount.
    /// Returns `None` if none of them names a cluster.
    pub async fn open(
        file: Option<PathBuf>,
        context: Option<String>,
    ) -> anyhow::Result<Option<Self>> {
        let Some(kubeconfig) = read_kubeconfig(file)? else {
            ensure!(
                context.is_none(),
                "there is no kubeconfig; give --kubeconfig, or set KUBECONFIG"
            );
            return match kube::Config::incluster() {
                Ok(config) => Self::new(config, None).map(Some),
                Err(_) => Ok(None),
            };
        };

        let context = context.or(kubeconfig.current_context.clone());
        let Some(context) = context.filter(|name| !name.is_empty()) else {
            return Ok(None);
        };

        let options = KubeConfigOptions {
            context: Some(context.clone()),
            ..KubeConfigOptions::default()
        };
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options)
            .await
            .with_context(|| format!("cannot use the context {context:?}"))?;
        Self::new(config, Some(context)).map(Some)
    }

    fn new(config: kube::Config, context: Option<String>) -> anyhow::Result<Self> {
        let host = config.cluster_url.host().unwrap_or_default();
        let port = config.cluster_url.port_u16().unwrap_or(443);
        let server = format!("{host}:{port}");

        Ok(Self {
            client: client_with(config)?,
            context,
            server,
        })
    }

    /// Names the cluster in a message, so that the user can tell whether it is the right one.
    pub fn describe(&self) -> String {
        match &self.context {
            Some(context) => format!("the context {context} ({})", self.server),
            None => "the cluster of this pod".to_owned(),
        }
    }
}

/// The parser's errors are dropped, because they would quote the file and its credentials.
fn read_kubeconfig(file: Option<PathBuf>) -> anyhow::Result<Option<Kubeconfig>> {
    if file.is_none()
        && let Some(paths) = env_var("KUBECONFIG")
    {
        return Kubeconfig::from_env().map_err(|_| ConnectError::Unreadable(paths).into());
    }

    let in_home = env_var("HOME").map(|home| PathBuf::from(home).join(".kube/config"));
    let Some(path) = file.or(in_home.filter(|path| path.exists())) else {
        return Ok(None);
    };

    match Kubeconfig::read_from(&path) {
        Ok(kubeconfig) => Ok(Some(kubeconfig)),
        Err(_) => bail!("{} is not a readable kubeconfig", path.display()),
    }
}

/// Whether the server has credentials for a cluster. That cluster may still be unreachable.
pub fn is_configured() -> bool {
    env_var("KUBECONFIG").is_some() || kube::Config::incluster().is_ok()
}

/// The server never reads `~/.kube/config`, because its current context could be any cluster.
pub async fn client_for_server() -> Result<kube::Client, ConnectError> {
    let Some(path) = env_var("KUBECONFIG") else {
        let config = kube::Config::incluster().map_err(|_| ConnectError::NoCredentials)?;
        return client_with(config);
    };

    let Ok(Some(kubeconfig)) = Kubeconfig::from_env() else {
        return Err(ConnectError::Unreadable(path));
    };

    match kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await {
        Ok(config) => client_with(config),
        Err(error) => Err(ConnectError::Unusable {
            path,
            reason: error.to_string(),
        }),
    }
}

fn client_with(mut config: kube::Config) -> Result<kube::Client, ConnectError> {
    // HTTPS_PROXY is meant for the clouds, and not for the API server.
    config.proxy_url = None;
    config.default_retry = false;

    let agent = HeaderValue::from_static(concat!("davit/", env!("CARGO_PKG_VERSION")));
    config.headers.push((USER_AGENT, agent));

    kube::Client::try_from(config).map_err(|error| ConnectError::Client(error.to_string()))
}

/// An empty variable counts as unset.
pub fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
