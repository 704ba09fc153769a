//! `davit demo`: the real server between simulated clouds and a scripted autoscaler.

mod autoscaler;
mod stage;
mod stock;
mod story;
mod tenants;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::signal::unix::{SignalKind, signal};

use crate::engine::Wiring;
use crate::server::{self, Logging, Options, Running};
use crate::sim::hetzner;
use crate::stdout::print;
use stage::Stage;

/// Several times what the story needs.
const STORY_LIMIT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// Tell no story: keep davit and the simulated clouds up, for a browser or a real autoscaler
    #[arg(long)]
    serve: bool,
    /// How many nodes with pods there are, until a real autoscaler connects
    #[arg(long, value_name = "COUNT", default_value_t = 3, requires = "serve")]
    #[arg(value_parser = clap::value_parser!(u16).range(..=1000))]
    nodes: u16,
    /// Where the autoscaler connects [default: a free port; with --serve, 127.0.0.1:8086]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Where the status page is served [default: a free port; with --serve, 127.0.0.1:8087]
    #[arg(long, value_name = "ADDRESS")]
    http_listen: Option<SocketAddr>,
    #[command(flatten)]
    logging: Logging,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // From here on a signal unwinds, so that the stage's files are removed.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stopped = async move {
        tokio::select! {
            biased;
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let stage = Stage::new(args.nodes.into()).await?;
    let local = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, if args.serve { port } else { 0 }));
    let options = Options {
        expander: None,
        listen: server::Address::Tcp(args.listen.unwrap_or(local(8086))),
        http_listen: args.http_listen.unwrap_or(local(8087)),
        keep_priorities: None,
        autoscaler_status: None,
        cluster: server::Cluster::Simulated(Arc::clone(&stage.cluster)),
        // Whoever connects can only order simulated machines.
        tls: None,
    };
    let davit = server::start(stage.config()?, options, Wiring::real()).await?;

    if args.serve {
        args.logging.install();
        let (stock, _task) = stock::serve(stage.hetzner.clone()).await?;
        print(&directions(&stage, &davit, stock)?)?;

        let (engine, address) = (Arc::clone(&davit.engine), davit.grpc_address.clone());
        let tenants = tenants::keep(&stage, &engine, &address, args.nodes.into());
        return tokio::select! {
            result = davit.until(stopped) => result,
            Err(error) = tenants => Err(error),
        };
    }
    tokio::select! {
        biased;
        () = stopped => bail!("the demo was interrupted"),
        told = tokio::time::timeout(STORY_LIMIT, story::tell(&stage, &davit)) => {
            told.context("the demo did not reach its end; the last table shows where it stopped")?
        }
    }
}

fn directions(stage: &Stage, davit: &Running, stock: SocketAddr) -> anyhow::Result<String> {
    let (grpc, http) = (&davit.grpc_address, &davit.http_address);
    let cloud_config = stage.write("autoscaler.yaml", &format!("address: \"{grpc}\"\n"))?;
    let (cloud_config, config) = (cloud_config.display(), stage.config_path());
    let (config, endpoint, token) = (config.display(), stage.hetzner_endpoint(), hetzner::TOKEN);
    Ok(format!(
        "davit is serving two simulated clouds, and a scripted autoscaler keeps nodes with pods on them.

  Status page  http://{http}/
  Status       davit status --url http://{http}
  Nodes        davit nodes --url http://{http}
  Groups       davit check --config {config}
  gRPC         {grpc}

When a real autoscaler connects, the scripted one removes its nodes and gives way:

  cluster-autoscaler --cloud-provider=externalgrpc --cloud-config={cloud_config} --kubeconfig=FILE

Use a cluster that you can spare. Simulated machines run but never join it, so the autoscaler
deletes them again after its --max-node-provision-time.

To try your alerts, sell out a Hetzner type, TYPE/LOCATION or all, and bring it back:

  curl -X POST http://{stock}/sell-out/cx33
  curl -X POST http://{stock}/restock/all

To write a config of your own for the simulated Hetzner, run `davit init` with these variables:

  export HCLOUD_ENDPOINT={endpoint} HCLOUD_TOKEN={token}

Press Ctrl-C to stop.
"
    ))
}
