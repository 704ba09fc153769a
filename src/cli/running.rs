//! Finds a running davit and reads its status: at a URL, or from the leading replica through the
//! API server's proxy.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;
use url::Url;

use super::cluster::{ClusterFlags, parse_namespace};
use crate::kubernetes::{Connection, Credentials, Replica};
use crate::status::{Status, Templates, printable};
use crate::transport::{HttpTransport, Transport, TransportError, Trust};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// davit's address from inside its own container, and behind `kubectl port-forward`.
const LOCAL_URL: &str = "http://127.0.0.1:8087/";

// The flags that say where davit runs, and what a command has found out with them so far.
#[derive(clap::Args)]
pub struct DavitLocator {
    #[command(flatten)]
    pub cluster: ClusterFlags,
    /// The namespace that davit runs in [default: the namespace in which its pods are found]
    #[arg(long, short, help_heading = "Cluster", value_parser = parse_namespace)]
    namespace: Option<String>,
    /// The address of a running davit's HTTP port [default: the leading replica in the cluster, or
    /// else 127.0.0.1:8087]
    #[arg(long, help_heading = "Cluster", value_parser = parse_base_url)]
    url: Option<Url>,
    /// The route that last worked, so that a command that polls does not list the pods every time.
    #[arg(skip)]
    last_route: Mutex<Option<Route>>,
}

/// A davit that has responded.
pub struct RunningDavit {
    route: Route,
    pub status: Status,
    /// The status as it was received. A newer davit may send fields that [`Status`] lacks.
    pub document: Value,
}

#[derive(Clone)]
enum Route {
    Url(Url),
    Pod(Connection, Replica),
}

impl DavitLocator {
    pub async fn cluster(&self) -> anyhow::Result<Connection> {
        let connection = self.cluster.connect().await?;
        connection.context("there is no kubeconfig; pass --kubeconfig, or set KUBECONFIG")
    }

    pub async fn namespace(&self, cluster: &Connection) -> anyhow::Result<String> {
        if let Some(namespace) = &self.namespace {
            return Ok(namespace.clone());
        }

        let replica = self.any_replica(cluster).await?;
        Ok(replica.name.namespace.to_string())
    }

    /// Reads the variables and files that davit's pod gets from Secrets.
    pub async fn credentials(&self, cluster: &Connection) -> anyhow::Result<Credentials> {
        let replica = self.any_replica(cluster).await?;
        cluster.credentials_of(&replica).await
    }

    /// Reads the current status, from the leader if there is one.
    pub async fn find(&self) -> anyhow::Result<RunningDavit> {
        // A pod that is no longer the leader is not used again, because another one may be now.
        let last_route = self.last_route.lock().clone();
        if let Some(route) = last_route
            && let Ok(running) = RunningDavit::at(route).await
            && (running.status.fleet.active || matches!(running.route, Route::Url(_)))
        {
            return Ok(running);
        }

        let running = self.search().await?;
        *self.last_route.lock() = Some(running.route.clone());
        Ok(running)
    }

    async fn search(&self) -> anyhow::Result<RunningDavit> {
        if let Some(url) = &self.url {
            return RunningDavit::at(Route::Url(url.clone())).await;
        }

        let local = Route::Url(LOCAL_URL.parse()?);
        let Some(cluster) = self.cluster.connect().await? else {
            return RunningDavit::at(local).await;
        };
        let is_inside_pod = cluster.context.is_none();
        if is_inside_pod && self.namespace.is_none() {
            return RunningDavit::at(local).await;
        }

        let error = match self.find_leader(cluster).await {
            Ok(running) => return Ok(running),
            Err(error) => error,
        };

        // The local port may belong to another cluster's davit, so it is tried only if the user has
        // not said which one is meant.
        if self.namespace.is_some() || self.cluster.is_explicit() {
            return Err(error);
        }
        let Ok(running) = RunningDavit::at(local).await else {
            return Err(error);
        };

        let warning = format!(
            "using the davit at {LOCAL_URL}, which manages the cluster {}, because none could be \
             reached through the kubeconfig: {error:#}",
            running.status.fleet.cluster
        );
        eprintln!("warning: {}", printable(&warning));
        Ok(running)
    }

    /// Falls back on a standby, whose status says that it is not the leader.
    async fn find_leader(&self, cluster: Connection) -> anyhow::Result<RunningDavit> {
        let mut standby = None;
        let mut last_error = None;
        for replica in self.replicas(&cluster).await? {
            match RunningDavit::at(Route::Pod(cluster.clone(), replica)).await {
                Ok(running) if running.status.fleet.active => return Ok(running),
                Ok(running) => standby = Some(running),
                Err(error) => last_error = Some(error),
            }
        }

        let Some(standby) = standby else {
            return Err(last_error.unwrap_or_else(|| anyhow!("davit has no pod")));
        };
        if let Some(error) = last_error {
            eprintln!(
                "warning: using a standby replica; the leader may be the replica that did not \
                 respond: {}",
                printable(&format!("{error:#}"))
            );
        }
        Ok(standby)
    }

    async fn any_replica(&self, cluster: &Connection) -> anyhow::Result<Replica> {
        let replicas = self.replicas(cluster).await?;
        replicas.into_iter().next().context("davit has no pod")
    }

    /// Lists davit's pods. It fails unless there is at least one, and all are in one namespace.
    async fn replicas(&self, cluster: &Connection) -> anyhow::Result<Vec<Replica>> {
        let replicas = cluster.replicas(self.namespace.as_deref()).await?;
        let namespaces: Vec<_> = replicas
            .iter()
            .map(|replica| &replica.name.namespace)
            .sorted()
            .dedup()
            .collect();

        let cluster = cluster.describe();
        match (namespaces.as_slice(), &self.namespace) {
            ([_], _) => Ok(replicas),
            ([], Some(namespace)) => bail!(
                "no davit pod runs in the namespace {namespace} of {cluster}; wait for it to start, \
                 set --namespace to davit's own namespace, or pass --url"
            ),
            ([], None) => bail!(
                "found no running davit pod in {cluster}; wait for it to start, or set --namespace \
                 to davit's own namespace"
            ),
            (several, _) => bail!(
                "davit runs in several namespaces of {cluster}; set --namespace to one of: {}",
                several.iter().join(", ")
            ),
        }
    }
}

impl RunningDavit {
    async fn at(route: Route) -> anyhow::Result<Self> {
        let document = route.get("status").await?;

        // Another service's JSON can parse as a status, but only davit's has a headline.
        match Status::deserialize(&document) {
            Ok(status) if !status.verdict.headline.is_empty() => Ok(Self {
                route,
                status,
                document,
            }),
            _ => bail!(route.unexpected_response("status", "is not davit's status")),
        }
    }

    pub async fn templates(&self) -> anyhow::Result<Templates> {
        let document = self.route.get("templates").await.context(
            "cannot get the node templates from the running davit, which may be older than this \
             command",
        )?;
        Templates::deserialize(&document)
            .context("cannot parse the node templates of the running davit")
    }
}

impl Route {
    /// Returns `null` for a response that is not JSON.
    async fn get(&self, path: &str) -> anyhow::Result<Value> {
        let body = match self {
            Self::Pod(cluster, replica) => cluster.get_from(replica, path).await?.into(),
            Self::Url(base) => self.get_over_http(&base.join(path)?, path).await?,
        };
        Ok(serde_json::from_slice(&body).unwrap_or_default())
    }

    async fn get_over_http(&self, url: &Url, path: &str) -> anyhow::Result<Bytes> {
        let request = http::Request::get(url.as_str()).body(Bytes::new())?;
        let transport = HttpTransport::new(url, &Trust::System)?;

        let timed_out = TransportError(format!("no answer in {} s", REQUEST_TIMEOUT.as_secs()));
        let response = timeout(REQUEST_TIMEOUT, transport.send(request))
            .await
            .unwrap_or(Err(timed_out))
            .map_err(|error| {
                anyhow!(
                    "cannot reach davit at {url}: {error}; pass --kubeconfig, forward its HTTP port \
                     with `kubectl port-forward`, or pass --url"
                )
            })?;

        let code = response.status();
        ensure!(
            code.is_success(),
            self.unexpected_response(path, &format!("answers {code}"))
        );
        Ok(response.into_body())
    }

    /// The message for a response that does not look like davit's.
    fn unexpected_response(&self, path: &str, problem: &str) -> String {
        match self {
            Self::Url(base) => format!(
                "{base}{path} {problem}; set --url to the address of davit's --http-listen, whose \
                 default port is 8087"
            ),
            Self::Pod(_, replica) => format!("/{path} of the pod {} {problem}", replica.name),
        }
    }
}

/// Accepts `host:port`, a base URL, or the URL of the status itself.
fn parse_base_url(text: &str) -> Result<Url, &'static str> {
    const EXPECTED: &str = "expected an address such as http://127.0.0.1:8087";

    let scheme = if text.contains("://") { "" } else { "http://" };
    let mut url = Url::parse(&format!("{scheme}{text}")).map_err(|_| EXPECTED)?;

    let has_credentials = !url.username().is_empty() || url.password().is_some();
    if !matches!(url.scheme(), "http" | "https") || has_credentials {
        return Err(EXPECTED);
    }

    let path = url.path().trim_end_matches('/');
    let base_path = format!("{}/", path.strip_suffix("/status").unwrap_or(path));
    url.set_path(&base_path);
    Ok(url)
}
