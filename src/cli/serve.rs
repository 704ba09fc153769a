//! `davit serve` starts the server, reloads it on SIGHUP, and shuts it down on SIGTERM or SIGINT.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;

use anyhow::{bail, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::cluster::parse_namespace;
use super::drain_flags::DrainFlags;
use super::source::ConfigSource;
use crate::engine::Wiring;
use crate::kubernetes::StatusMap;
use crate::model::names::is_dns_subdomain;
use crate::server::{self, Address, Cluster, ExpanderPort, Logging, Options, Source, TlsFiles};

#[derive(clap::Args)]
pub struct Args {
    /// The address to serve gRPC on, for the autoscaler: an IP address and port, or unix:///PATH
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8086")]
    listen: Address,
    /// The address to serve health probes, metrics and the status page on
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8087")]
    http_listen: SocketAddr,
    /// Keep the priority expander's ConfigMap in this namespace up to date with davit's ranking. Use
    /// the autoscaler's namespace
    #[arg(long, value_name = "NAMESPACE", value_parser = parse_namespace)]
    keep_priorities: Option<String>,
    /// The ConfigMap in which the autoscaler reports its health and backoffs [default:
    /// cluster-autoscaler-status in the namespace of --keep-priorities, or else in kube-system]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = parse_status_map)]
    autoscaler_status: Option<StatusMap>,
    /// The address to serve the autoscaler's gRPC expander on: a loopback address and port, or
    /// unix:///PATH
    #[arg(long, value_name = "ADDRESS", requires = "expander_cert")]
    expander_listen: Option<Address>,
    /// The expander's certificate, which the autoscaler reads as --grpc-expander-cert. If the file is
    /// missing, davit creates it, with the key in FILE.key
    #[arg(long, value_name = "FILE", requires = "expander_listen")]
    expander_cert: Option<PathBuf>,
    #[command(flatten)]
    source: ConfigSource,
    #[command(flatten)]
    tls: TlsFlags,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    drain_flags: DrainFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Mutual TLS")]
struct TlsFlags {
    /// The PEM file with davit's server certificate, followed by any intermediate certificates
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_client_ca"])]
    tls_cert: Option<PathBuf>,
    /// The PEM file with the private key for --tls-cert
    #[arg(long, value_name = "FILE", requires_all = ["tls_cert", "tls_client_ca"])]
    tls_key: Option<PathBuf>,
    /// The PEM file with the certificate authorities to trust. Any client with a certificate from one
    /// of them can create and delete machines
    #[arg(long, value_name = "FILE", requires_all = ["tls_cert", "tls_key"])]
    tls_client_ca: Option<PathBuf>,
    /// Allow gRPC without TLS on an address other than loopback. Anyone who can reach it can create
    /// and delete machines
    #[arg(long, conflicts_with = "tls_cert")]
    allow_plaintext: bool,
}

impl TlsFlags {
    /// Returns the TLS files, or `None` if `listen` may be served without TLS.
    fn files_for(self, listen: &Address) -> anyhow::Result<Option<TlsFiles>> {
        if let Some(certificate) = self.tls_cert
            && let Some(key) = self.tls_key
            && let Some(client_ca) = self.tls_client_ca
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
                "anyone who can reach {listen} could create and delete machines; pass --tls-cert, \
                 --tls-key and --tls-client-ca, listen on loopback, or accept the risk with \
                 --allow-plaintext"
            );
            tracing::warn!("anyone who can reach {listen} can create and delete machines");
        }
        Ok(None)
    }
}

fn parse_status_map(text: &str) -> Result<StatusMap, &'static str> {
    const EXPECTED: &str = "expected NAMESPACE/NAME, such as kube-system/cluster-autoscaler-status";

    let (namespace, name) = text.split_once('/').ok_or(EXPECTED)?;
    if !is_dns_subdomain(name) {
        return Err(EXPECTED);
    }

    Ok(StatusMap {
        namespace: parse_namespace(namespace)?,
        name: name.to_owned(),
    })
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    args.logging.install();
    let tls = args.tls.files_for(&args.listen)?;

    // The expander is prepared first, because the autoscaler exits if it starts before the
    // certificate exists.
    let expander = match (args.expander_listen, args.expander_cert) {
        (Some(address), Some(certificate)) => Some(ExpanderPort::prepare(address, &certificate)?),
        _ => None,
    };

    let options = Options {
        expander,
        listen: args.listen,
        http_listen: args.http_listen,
        keep_priorities: args.keep_priorities,
        autoscaler_status: args.autoscaler_status,
        cluster: Cluster::Real(args.drain_flags.into()),
        tls,
    };
    let (source, config) = Source::open(move |inputs| args.source.load(inputs))?;

    // Starting can take seconds, so the handlers are installed before it and no signal is lost.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let mut running = server::start(config, options, Wiring::real()).await?;
    running.follow_config(source);
    tracing::info!(grpc = %running.grpc_address, http = %running.http_address, "listening");

    let reload = running.reload.clone();
    let stop = CancellationToken::new();
    let mut serving = pin!(running.until(stop.cancelled()));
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
            bail!(
                "a second signal ended the graceful shutdown; orders that had not been sent to the \
                 cloud are dropped"
            );
        }
        stop.cancel();
    }
}
