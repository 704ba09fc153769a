//! `davit serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{bail, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::ConfigSource;
use super::drain_flags::DrainFlags;
use crate::engine::Wiring;
use crate::kubernetes::StatusMap;
use crate::model::names::is_dns_subdomain;
use crate::server::{self, Address, Cluster, ExpanderPort, Logging, Options, Source, TlsFiles};

#[derive(clap::Args)]
pub struct Args {
    /// Where the autoscaler connects: an IP address and port, or unix:///PATH
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8086")]
    listen: Address,
    /// Where probes, metrics and the status page are served
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8087")]
    http_listen: SocketAddr,
    /// Keep the ranking in the priority expander's ConfigMap in this namespace, the autoscaler's
    #[arg(long, value_name = "NAMESPACE", value_parser = super::priorities::namespace)]
    keep_priorities: Option<String>,
    /// The ConfigMap in which the autoscaler tells of backoff and health [default:
    /// cluster-autoscaler-status in the namespace of --keep-priorities, or else in kube-system]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = status_map)]
    autoscaler_status: Option<StatusMap>,
    /// Where the autoscaler's gRPC expander connects: a loopback address and port, or unix:///PATH
    #[arg(long, value_name = "ADDRESS", requires = "expander_cert")]
    expander_listen: Option<Address>,
    /// The file for the autoscaler's --grpc-expander-cert. If it is missing, davit makes it, with its
    /// key in FILE.key
    #[arg(long, value_name = "FILE", requires = "expander_listen")]
    expander_cert: Option<PathBuf>,
    #[command(flatten)]
    source: ConfigSource,
    #[command(flatten)]
    security: Security,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    drain_flags: DrainFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Mutual TLS")]
struct Security {
    /// davit's certificate, then any intermediates, as PEM
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_client_ca"])]
    tls_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires_all = ["tls_cert", "tls_client_ca"])]
    tls_key: Option<PathBuf>,
    /// The authorities whose clients may create and delete machines
    #[arg(long, value_name = "FILE", requires_all = ["tls_cert", "tls_key"])]
    tls_client_ca: Option<PathBuf>,
    /// Serve gRPC without TLS on an address other than loopback
    #[arg(long, conflicts_with = "tls_cert")]
    allow_plaintext: bool,
}

impl Security {
    fn for_address(self, listen: &Address) -> anyhow::Result<Option<TlsFiles>> {
        if let (Some(certificate), Some(key), Some(client_ca)) =
            (self.tls_cert, self.tls_key, self.tls_client_ca)
        {
            return Ok(Some(TlsFiles {
                certificate,
                key,
                client_ca,
            }));
        }
        if !listen.is_local() {
            ensure!(
                self.allow_plaintext,
                "anyone who can reach {listen} could create and delete machines; give --tls-cert, \
                 --tls-key and --tls-client-ca, listen on loopback, or accept that with \
                 --allow-plaintext"
            );
            tracing::warn!("anyone who can reach {listen} can create and delete machines");
        }
        Ok(None)
    }
}

fn status_map(text: &str) -> Result<StatusMap, &'static str> {
    let parts = text.split_once('/');
    let (namespace, name) = parts
        .filter(|(_, name)| is_dns_subdomain(name))
        .ok_or("write it as in kube-system/cluster-autoscaler-status")?;
    Ok(StatusMap {
        namespace: super::priorities::namespace(namespace)?,
        name: name.to_owned(),
    })
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    args.logging.install();
    let tls = args.security.for_address(&args.listen)?;
    // This comes first, since the autoscaler exits if it starts before the certificate is there.
    let expander = args.expander_listen.zip(args.expander_cert);
    let expander = expander.map(|(address, path)| ExpanderPort::prepare(address, &path));
    let options = Options {
        expander: expander.transpose()?,
        listen: args.listen,
        http_listen: args.http_listen,
        keep_priorities: args.keep_priorities,
        autoscaler_status: args.autoscaler_status,
        cluster: Cluster::Real(args.drain_flags.into()),
        tls,
    };
    let (source, config) = Source::open(move |inputs| args.source.load(inputs))?;
    // The start can take seconds, and a signal that comes meanwhile must be kept.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut running = server::start(config, options, Wiring::real()).await?;
    running.follow_config(source);
    tracing::info!(grpc = %running.grpc_address, http = %running.http_address, "listening");

    let (reload, stop) = (running.reload.clone(), CancellationToken::new());
    let mut serving = std::pin::pin!(running.until(stop.cancelled()));
    loop {
        tokio::select! {
            biased;
            result = &mut serving => return result,
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv() => {
                reload.send_replace(());
                continue;
            }
        }
        if stop.is_cancelled() {
            bail!("a second signal cut the drain short; orders that had not gone out are dropped");
        }
        stop.cancel();
    }
}
