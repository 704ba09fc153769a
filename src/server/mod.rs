//! Puts the engine and the listeners together, and takes them apart in order.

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

const BUG: &str = "davit has a bug and cannot go on; please report it";

pub struct Options {
    pub listen: Address,
    pub http_listen: SocketAddr,
    /// The namespace of the priority expander's ConfigMap, if davit is to keep it.
    pub keep_priorities: Option<String>,
    /// Where the autoscaler writes its status, if not in the usual place.
    pub autoscaler_status: Option<StatusMap>,
    pub cluster: Cluster,
    /// Without it, gRPC is served in plaintext to anyone who can connect.
    pub tls: Option<TlsFiles>,
    pub expander: Option<ExpanderPort>,
}

/// The Kubernetes API that the server talks to.
pub enum Cluster {
    /// The one that it runs in, or that of `KUBECONFIG`.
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
    /// A send has all files read again, changed or not.
    pub reload: watch::Sender<()>,
    gate: Gate,
    stop_engine: CancellationToken,
    /// A drain waits for these.
    work: Tasks,
    /// These run to the very end, so that probes are answered during a drain.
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
    let mut controllers = match options.cluster {
        Cluster::Real(rules) => Controllers::attach(&config.cluster, rules, &mut wiring)?,
        #[cfg(feature = "sim")]
        Cluster::Simulated(api) => api.attach(&config.cluster, &mut wiring),
    };
    let usual = || StatusMap::usual(options.keep_priorities.as_deref());
    controllers.read_status(options.autoscaler_status.unwrap_or_else(usual), {
        let telemetry = telemetry.clone();
        move |text| telemetry.set_autoscaler_status(text)
    });
    if let Some(namespace) = options.keep_priorities {
        let telemetry = telemetry.clone();
        let report = move |error| telemetry.set_priorities_error(error);
        controllers.keep_priorities(Priorities::new(namespace, report), &mut wiring);
    }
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

    let tls = options.tls.map(|files| running.follow_tls(files));
    let (tls, gate) = (tls.transpose()?, running.gate.clone());
    let routes = grpc::routes(Arc::clone(&engine)).await?.prepare();
    let service = telemetry.rpc_layer().layer(routes);
    let grpc = grpc_listener.run(gate.closed.clone(), {
        let engine = Arc::clone(&engine);
        move |accepted| {
            let (tls, gate, engine) = (tls.clone(), gate.clone(), Arc::clone(&engine));
            connection::grpc(accepted, tls, gate, engine, service.clone())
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
        spawn(
            &mut running.services,
            port.serve(Arc::clone(&running.engine)),
        );
    }
    Ok(running)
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

    /// Serves until `signal`, then drains: 3.5 s at most for the RPCs, and 20 s for the clouds.
    pub async fn until(mut self, signal: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            biased;
            Some(ended) = self.work.join_next() => return outcome(ended),
            Some(ended) = self.services.join_next() => return outcome(ended),
            () = signal => {}
        }
        tracing::info!("draining");
        // The engine stops once it has nothing to send, so it must hear the last RPC first.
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
        let (telemetry, current) = (self.telemetry.clone(), Arc::clone(&acceptor));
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
        let asked = self.reload.subscribe();
        let following = source.follow(what, asked, apply, record);
        self.services.spawn(async { following.await.context(BUG) });
    }
}

fn spawn(tasks: &mut Tasks, task: impl Future<Output = ()> + Send + 'static) {
    tasks.spawn(async move {
        task.await;
        Ok(())
    });
}

/// Before a drain, a task ends only by a panic or a changed `cluster`. A restart rebuilds everything
/// from the clouds.
fn outcome(ended: Result<anyhow::Result<()>, JoinError>) -> anyhow::Result<()> {
    ended.context(BUG)?
}

fn log_warnings(config: &Config) {
    for warning in &config.warnings {
        tracing::warn!("{}", logging::one_line(&warning.to_string()));
    }
}
