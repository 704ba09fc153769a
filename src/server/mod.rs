//! Starts the engine, the Kubernetes controllers and the listeners, and shuts them down in order.

mod connection;
mod expander;
mod gate;
mod http;
mod listener;
mod logging;
mod reload;
mod socket;
#[cfg(all(test, feature = "sim"))]
mod tests;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;
use tower::Layer;

use crate::config::Config;
use crate::engine::{Engine, Wiring};
use crate::grpc;
use crate::kubernetes::{Controllers, Priorities, StatusMap};
use crate::scheduling::DrainRules;
use crate::telemetry::Telemetry;
pub use expander::ExpanderPort;
use gate::Gate;
use listener::Listener;
pub use logging::Logging;
pub use reload::Source;
pub use socket::Address;
use tls::Acceptor;
pub use tls::TlsFiles;

const BUG: &str = "davit is stopping because of an internal error; please report this bug";

pub struct Options {
    pub listen: Address,
    pub http_listen: SocketAddr,
    /// The namespace of the priority expander's ConfigMap, if davit is to keep it.
    pub keep_priorities: Option<String>,
    /// Where the autoscaler writes its status, if not in the usual place.
    pub autoscaler_status: Option<StatusMap>,
    pub cluster: Cluster,
    /// Without these files, gRPC is served in plaintext to anyone who can connect.
    pub tls: Option<TlsFiles>,
    pub expander: Option<ExpanderPort>,
}

/// The Kubernetes API that the server talks to.
pub enum Cluster {
    /// The cluster that davit runs in, or the one in `KUBECONFIG`.
    Real(DrainRules),
    #[cfg(feature = "sim")]
    Simulated(Arc<crate::kubernetes::fake::FakeCluster>),
}

impl Default for Cluster {
    fn default() -> Self {
        Self::Real(DrainRules::default())
    }
}

/// A running server. Dropping it ends everything at once.
pub struct Running {
    pub engine: Arc<Engine>,
    pub telemetry: Telemetry,
    pub grpc_address: Address,
    pub http_address: Address,
    /// Sending on this channel reloads all files, whether or not they have changed.
    pub reload: watch::Sender<()>,
    gate: Gate,
    stop_engine: CancellationToken,
    /// A shutdown waits for these tasks.
    work: Tasks,
    /// These tasks run to the very end, so that probes are answered during a shutdown.
    services: Tasks,
}

type Tasks = JoinSet<anyhow::Result<()>>;

pub async fn start(
    config: Config,
    options: Options,
    mut wiring: Wiring,
) -> anyhow::Result<Running> {
    let telemetry = Telemetry::new();
    telemetry.attach(&mut wiring);
    log_warnings(&config);

    let controllers = attach_controllers(&config, &options, &telemetry, &mut wiring)?;
    let engine = Engine::new(config, wiring)?;

    let grpc_listener = Listener::bind(&options.listen, "--listen").await?;
    let http_address = Address::Tcp(options.http_listen);
    let http_listener = Listener::bind(&http_address, "--http-listen").await?;

    let mut running = Running {
        engine: Arc::clone(&engine),
        telemetry: telemetry.clone(),
        grpc_address: grpc_listener.address.clone(),
        http_address: http_listener.address.clone(),
        reload: watch::Sender::new(()),
        gate: Gate::default(),
        stop_engine: CancellationToken::new(),
        work: Tasks::new(),
        services: Tasks::new(),
    };
    let tls = match options.tls {
        Some(files) => Some(running.follow_tls(files)?),
        None => None,
    };

    let routes = grpc::routes(Arc::clone(&engine)).await?.prepare();
    let service = telemetry.rpc_layer().layer(routes);
    let grpc = grpc_listener.run(running.gate.closed.clone(), {
        let engine = Arc::clone(&engine);
        let gate = running.gate.clone();
        move |accepted| {
            let engine = Arc::clone(&engine);
            connection::grpc(accepted, tls.clone(), gate.clone(), engine, service.clone())
        }
    });

    let router = http::router(Arc::clone(&engine), telemetry);
    let http = http_listener.run(CancellationToken::new(), move |accepted| {
        connection::http(accepted, router.clone())
    });

    running.services.spawn(controllers.guard_ownership(&engine));
    spawn(&mut running.services, controllers.start(&engine).await);
    spawn(&mut running.work, engine.run(running.stop_engine.clone()));
    spawn(&mut running.work, grpc);
    spawn(&mut running.services, http);
    if let Some(port) = options.expander {
        let expander = port.serve(Arc::clone(&running.engine));
        spawn(&mut running.services, expander);
    }
    Ok(running)
}

/// Sets up the Kubernetes controllers, and has them report to the status.
fn attach_controllers(
    config: &Config,
    options: &Options,
    telemetry: &Telemetry,
    wiring: &mut Wiring,
) -> anyhow::Result<Controllers> {
    let mut controllers = match &options.cluster {
        Cluster::Real(rules) => Controllers::attach(&config.cluster, *rules, wiring)?,
        #[cfg(feature = "sim")]
        Cluster::Simulated(api) => api.attach(&config.cluster, wiring),
    };

    let status_map = match &options.autoscaler_status {
        Some(map) => map.clone(),
        None => StatusMap::default_in(options.keep_priorities.as_deref()),
    };
    controllers.read_status(status_map, {
        let telemetry = telemetry.clone();
        move |text| telemetry.set_autoscaler_status(text)
    });

    if let Some(namespace) = &options.keep_priorities {
        let telemetry = telemetry.clone();
        let report = move |error| telemetry.set_priorities_error(error);
        controllers.keep_priorities(Priorities::new(namespace.clone(), report), wiring);
    }
    Ok(controllers)
}

impl Running {
    /// Hands each new version of the config to the engine.
    pub fn follow_config(&mut self, source: Source<Config>) {
        let engine = Arc::clone(&self.engine);
        self.follow("config", source, move |config| {
            log_warnings(&config);
            engine.reload(config)
        });
    }

    /// Serves until `signal`, and then shuts down. That takes at most 3.5 s for the RPCs in flight,
    /// and 20 s for the calls to the clouds.
    pub async fn until(mut self, signal: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            biased;
            Some(ended) = self.work.join_next() => return outcome(ended),
            Some(ended) = self.services.join_next() => return outcome(ended),
            () = signal => {}
        }

        tracing::info!("draining");
        // The engine stops as soon as it has nothing to send, so the last RPC must reach it first.
        self.gate.close().await;
        self.stop_engine.cancel();
        while let Some(ended) = self.work.join_next().await {
            outcome(ended)?;
        }

        tracing::info!("stopped");
        Ok(())
    }

    fn follow_tls(&mut self, files: TlsFiles) -> anyhow::Result<Arc<Acceptor>> {
        let (source, material) = Source::open(move |inputs| files.load(inputs))?;
        self.telemetry.set_certificate_expiry(material.expires);
        let acceptor = Arc::new(Acceptor::new(material));

        let telemetry = self.telemetry.clone();
        let current = Arc::clone(&acceptor);
        self.follow("certificate", source, move |material| {
            telemetry.set_certificate_expiry(material.expires);
            current.replace(material);
            Ok(())
        });
        Ok(acceptor)
    }

    fn follow<T: Send + 'static>(
        &mut self,
        what: &'static str,
        source: Source<T>,
        apply: impl Fn(T) -> anyhow::Result<()> + Send + Sync + 'static,
    ) {
        let telemetry = self.telemetry.clone();
        let record = move |result| telemetry.record_reload(what, result);
        let reload_requests = self.reload.subscribe();

        let following = source.follow(what, reload_requests, apply, record);
        self.services.spawn(async { following.await.context(BUG) });
    }
}

fn spawn(tasks: &mut Tasks, task: impl Future<Output = ()> + Send + 'static) {
    tasks.spawn(async move {
        task.await;
        Ok(())
    });
}

/// Before a shutdown, a task ends only if it panics or finds that `cluster` has changed. Exiting is
/// then safe, because a restart rebuilds all state from the clouds.
fn outcome(ended: Result<anyhow::Result<()>, JoinError>) -> anyhow::Result<()> {
    ended.context(BUG)?
}

fn log_warnings(config: &Config) {
    for warning in &config.warnings {
        tracing::warn!("{}", logging::one_line(&warning.to_string()));
    }
}
