//! `davit demo` runs the real server between two simulated clouds and a scripted autoscaler. It
//! either plays a short story, or with `--serve` keeps running for the user to try.

mod autoscaler;
mod sandbox;
mod stock;
mod story;
mod workload;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::signal::unix::{SignalKind, signal};

use crate::engine::Wiring;
use crate::server::{self, Logging, Options, Running};
use crate::sim::hetzner;
use crate::stdout::print;
use sandbox::Sandbox;

/// The story fails if it takes this long, which is several times what it needs.
const STORY_LIMIT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// Skip the story, and keep davit and the simulated clouds running for a browser or a real autoscaler
    #[arg(long)]
    serve: bool,
    /// How many simulated nodes with pods to keep, until a real autoscaler connects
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

impl Args {
    /// With `--serve` davit listens on its usual port. The story takes any free one.
    fn default_address(&self, usual_port: u16) -> SocketAddr {
        let port = if self.serve { usual_port } else { 0 };
        SocketAddr::from((Ipv4Addr::LOCALHOST, port))
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // The signals are caught before the sandbox exists, so that its files are always removed.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stopped = async move {
        tokio::select! {
            biased;
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };

    let sandbox = Sandbox::new(args.nodes.into()).await?;
    let options = Options {
        expander: None,
        listen: server::Address::Tcp(args.listen.unwrap_or(args.default_address(8086))),
        http_listen: args.http_listen.unwrap_or(args.default_address(8087)),
        keep_priorities: None,
        autoscaler_status: None,
        cluster: server::Cluster::Simulated(Arc::clone(&sandbox.cluster)),
        // The demo needs no TLS, because a caller can only order simulated machines.
        tls: None,
    };
    let davit = server::start(sandbox.config()?, options, Wiring::real()).await?;

    if args.serve {
        args.logging.install();
        return serve(&sandbox, davit, args.nodes.into(), stopped).await;
    }

    tokio::select! {
        biased;
        () = stopped => bail!("the demo was interrupted"),
        result = tokio::time::timeout(STORY_LIMIT, story::play(&sandbox, &davit)) => {
            result.context("the demo did not finish in time; the last table shows where it stopped")?
        }
    }
}

/// Prints the directions, and keeps `nodes` simulated nodes until `stopped` completes.
async fn serve(
    sandbox: &Sandbox,
    davit: Running,
    nodes: usize,
    stopped: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let (stock_address, _stock_task) = stock::serve(sandbox.hetzner.clone()).await?;
    print(&directions(sandbox, &davit, stock_address)?)?;

    let engine = Arc::clone(&davit.engine);
    let address = davit.grpc_address.clone();
    let workload = workload::run(sandbox, &engine, &address, nodes);
    tokio::select! {
        result = davit.until(stopped) => result,
        Err(error) = workload => Err(error),
    }
}

fn directions(sandbox: &Sandbox, davit: &Running, stock: SocketAddr) -> anyhow::Result<String> {
    let grpc = &davit.grpc_address;
    let http = &davit.http_address;
    let endpoint = sandbox.hetzner_endpoint();
    let token = hetzner::TOKEN;

    let config_path = sandbox.config_path();
    let config = config_path.display();
    let cloud_config_path = sandbox.write("autoscaler.yaml", &format!("address: \"{grpc}\"\n"))?;
    let cloud_config = cloud_config_path.display();

    Ok(format!(
        "davit is running against two simulated clouds. A script plays the part of cluster-autoscaler,
and keeps simulated nodes with pods on them.

  Status page  http://{http}/
  Status       davit status --url http://{http}
  Nodes        davit nodes --url http://{http}
  Groups       davit check --config {config}
  gRPC         {grpc}

To connect a real autoscaler, run this command. The script then removes its nodes and stops.

  cluster-autoscaler --cloud-provider=externalgrpc --cloud-config={cloud_config} --kubeconfig=FILE

Use a test cluster for that. The simulated machines never join it, so the autoscaler deletes them
after its --max-node-provision-time.

To test your alerts, make a Hetzner machine type sell out, and then restock it. The last part of
each URL is TYPE, TYPE/LOCATION or all.

  curl -X POST http://{stock}/sell-out/cx33
  curl -X POST http://{stock}/restock/all

To write your own config for the simulated Hetzner Cloud, set these variables and run `davit init`:

  export HCLOUD_ENDPOINT={endpoint} HCLOUD_TOKEN={token}

Press Ctrl-C to stop.
"
    ))
}
