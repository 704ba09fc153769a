//! How a command reaches a running davit: at a URL, or through the API server at the leading replica.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;
use url::Url;

use super::cluster::ClusterFlags;
use crate::kubernetes::{Connection, Credentials, Replica};
use crate::status::{Status, Templates, printable};
use crate::transport::{HttpTransport, Transport, TransportError, Trust};

const PATIENCE: Duration = Duration::from_secs(10);
/// Where davit is in its own container, and behind `kubectl port-forward`.
const LOCAL_URL: &str = "http://127.0.0.1:8087/";

#[derive(clap::Args)]
pub struct Whereabouts {
    #[command(flatten)]
    cluster: ClusterFlags,
    /// The namespace that davit runs in [default: the one that has its pods]
    #[arg(long, short, help_heading = "Cluster", value_parser = super::priorities::namespace)]
    namespace: Option<String>,
    /// The HTTP port of a running davit [default: the leading replica, else 127.0.0.1:8087]
    #[arg(long, help_heading = "Cluster", value_parser = base_url)]
    url: Option<Url>,
    /// Opening it may run a login plugin, so that is done once.
    #[arg(skip)]
    connection: OnceCell<Option<Connection>>,
    /// A command that asks again need not list the pods again.
    #[arg(skip)]
    last_route: Mutex<Option<Route>>,
}

/// A davit that has answered.
pub struct Running {
    route: Route,
    pub status: Status,
    /// The status as it came, for a newer davit may have added to it.
    pub document: Value,
}

#[derive(Clone)]
enum Route {
    Url(Url),
    Pod(Connection, Replica),
}

impl Whereabouts {
    pub async fn optional_cluster(&self) -> anyhow::Result<Option<Connection>> {
        let connection = self.connection.get_or_try_init(|| self.cluster.connect());
        connection.await.cloned()
    }

    pub async fn cluster(&self) -> anyhow::Result<Connection> {
        let connection = self.optional_cluster().await?;
        connection.context("there is no kubeconfig; give --kubeconfig, or set KUBECONFIG")
    }

    pub async fn namespace(&self, cluster: &Connection) -> anyhow::Result<String> {
        if let Some(namespace) = &self.namespace {
            return Ok(namespace.clone());
        }
        let replicas = self.replicas(cluster).await?;
        let first = replicas.first().context("davit has no pod")?;
        Ok(first.name.namespace.to_string())
    }

    pub async fn credentials(&self, cluster: &Connection) -> anyhow::Result<Credentials> {
        let replicas = self.replicas(cluster).await?;
        let first = replicas.first().context("davit has no pod")?;
        cluster.credentials_of(first).await
    }

    pub async fn find(&self) -> anyhow::Result<Running> {
        let last_route = self.last_route.lock().clone();
        if let Some(route) = last_route
            && let Ok(running) = Running::at(route).await
            && (running.status.fleet.active || matches!(running.route, Route::Url(_)))
        {
            return Ok(running);
        }

        let running = self.search().await?;
        *self.last_route.lock() = Some(running.route.clone());
        Ok(running)
    }

    async fn search(&self) -> anyhow::Result<Running> {
        if let Some(url) = &self.url {
            return Running::at(Route::Url(url.clone())).await;
        }
        let local = Route::Url(LOCAL_URL.parse()?);
        let Some(cluster) = self.optional_cluster().await? else {
            return Running::at(local).await;
        };
        if cluster.context.is_none() && self.namespace.is_none() {
            return Running::at(local).await;
        }

        let error = match self.leader_in(cluster).await {
            Err(error) if self.namespace.is_none() && !self.cluster.names_one() => error,
            outcome => return outcome,
        };
        let Ok(running) = Running::at(local).await else {
            return Err(error);
        };

        let (name, why) = (&running.status.fleet.cluster, format!("{error:#}"));
        let warning =
            format!("the davit of the cluster {name} at {LOCAL_URL} answers, since: {why}");
        eprintln!("warning: {}", printable(&warning));
        Ok(running)
    }

    /// Where no replica leads, any that answers will say so.
    async fn leader_in(&self, cluster: Connection) -> anyhow::Result<Running> {
        let mut standby = None;
        let mut failure = None;
        for replica in self.replicas(&cluster).await? {
            match Running::at(Route::Pod(cluster.clone(), replica)).await {
                Ok(running) if running.status.fleet.active => return Ok(running),
                Ok(running) => standby = Some(running),
                Err(error) => failure = Some(error),
            }
        }

        let Some(standby) = standby else {
            return Err(failure.unwrap_or(anyhow!("davit has no pod")));
        };
        if let Some(error) = failure {
            let why = printable(&format!("{error:#}"));
            eprintln!(
                "warning: a standby answers, and the leader may be the one that does not: {why}"
            );
        }
        Ok(standby)
    }

    /// At least one, and all in one namespace.
    async fn replicas(&self, cluster: &Connection) -> anyhow::Result<Vec<Replica>> {
        let replicas = cluster.replicas(self.namespace.as_deref()).await?;
        let namespaces = replicas.iter().map(|replica| &replica.name.namespace);
        let namespaces = Vec::from_iter(namespaces.sorted().dedup());
        let place = cluster.describe();

        match (&namespaces[..], &self.namespace) {
            ([_], _) => Ok(replicas),
            ([], Some(namespace)) => bail!(
                "no davit pod runs in the namespace {namespace} of {place}; give --namespace the \
                 one that davit itself runs in, or give --url"
            ),
            ([], None) => bail!(
                "found no running davit pod in {place}; give --namespace the one that it runs in"
            ),
            (several, _) => bail!(
                "davit runs in several namespaces of {place}; give --namespace one of: {}",
                several.iter().join(", ")
            ),
        }
    }
}

impl Running {
    async fn at(route: Route) -> anyhow::Result<Self> {
        let document = route.get("status").await?;
        let status = Status::deserialize(&document).ok();
        let status = status.filter(|status| !status.verdict.headline.is_empty());
        let status = status.with_context(|| route.foreign("status", "is not davit's status"))?;
        Ok(Self {
            route,
            status,
            document,
        })
    }

    pub async fn templates(&self) -> anyhow::Result<Templates> {
        let document = self.route.get("templates").await;
        let document = document.context("this command needs a davit as recent as itself")?;
        Templates::deserialize(&document).context("davit's templates cannot be read")
    }
}

impl Route {
    /// What is not JSON comes back as null.
    async fn get(&self, path: &str) -> anyhow::Result<Value> {
        let body = match self {
            Self::Pod(cluster, replica) => cluster.get_from(replica, path).await?.into(),
            Self::Url(base) => self.get_at(&base.join(path)?, path).await?,
        };
        Ok(serde_json::from_slice(&body).unwrap_or_default())
    }

    async fn get_at(&self, url: &Url, path: &str) -> anyhow::Result<Bytes> {
        let request = http::Request::get(url.as_str()).body(Bytes::new())?;
        let transport = HttpTransport::new(url, &Trust::System)?;
        let silence = TransportError(format!("no answer in {} s", PATIENCE.as_secs()));
        let reply = tokio::time::timeout(PATIENCE, transport.send(request)).await;
        let reply = reply.unwrap_or(Err(silence)).map_err(|error| {
            anyhow!(
                "cannot reach davit at {url}: {error}; give --kubeconfig, forward its HTTP port \
                 with `kubectl port-forward`, or give --url"
            )
        })?;

        let code = reply.status();
        ensure!(
            code.is_success(),
            self.foreign(path, &format!("answers {code}"))
        );
        Ok(reply.into_body())
    }

    fn foreign(&self, path: &str, how: &str) -> String {
        match self {
            Self::Url(base) => format!(
                "{base}{path} {how}; give --url the address of davit's --http-listen, 8087 by default"
            ),
            Self::Pod(_, replica) => format!("/{path} of the pod {} {how}", replica.name),
        }
    }
}

/// Takes `host:port`, a base URL, or the URL of the status itself.
fn base_url(given: &str) -> Result<Url, String> {
    let scheme = if given.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{given}")).ok();
    let mut url = url
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .filter(|url| url.username().is_empty() && url.password().is_none())
        .ok_or("expected an address such as http://127.0.0.1:8087")?;

    let base = url.path().trim_end_matches('/');
    let path = format!("{}/", base.strip_suffix("/status").unwrap_or(base));
    url.set_path(&path);
    Ok(url)
}
