//! `davit status`.

use std::io::{IsTerminal, stdout};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use serde::Deserialize;
use url::Url;

use super::output::{Format, print_json};
use crate::status::Status;
use crate::transport::{HttpTransport, Transport, TransportError, Trust};

const PATIENCE: Duration = Duration::from_secs(10);
const WATCH_EVERY: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// The HTTP port of a running davit
    #[arg(long, default_value = "http://127.0.0.1:8087", value_parser = status_url)]
    url: Url,
    /// The form of the output
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// List every machine and member, not only those that matter most. JSON always does
    #[arg(long)]
    machines: bool,
    /// Show it anew every two seconds, until Ctrl-C
    #[arg(long, short)]
    watch: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut answer = Ok(fetch(&args.url).await?);
    loop {
        if args.watch && stdout().is_terminal() {
            super::print(CLEAR_SCREEN)?;
        }
        match (answer, &args.output) {
            (Ok((status, _)), Format::Table) => {
                super::print(&crate::status::text(&status, args.machines))?
            }
            (Ok((_, document)), Format::Json) => print_json(&document)?,
            // A davit that has answered once is likely to be restarting.
            (Err(error), _) => eprintln!("{error:#}"),
        }
        if !args.watch {
            return Ok(());
        }
        tokio::time::sleep(WATCH_EVERY).await;
        answer = fetch(&args.url).await;
    }
}

async fn fetch(url: &Url) -> anyhow::Result<(Status, serde_json::Value)> {
    let request = http::Request::get(url.as_str()).body(Bytes::new())?;
    let transport = HttpTransport::new(url, &Trust::System)?;
    let silence = TransportError(format!("no answer in {} s", PATIENCE.as_secs()));
    let reply = tokio::time::timeout(PATIENCE, transport.send(request)).await;
    let reply = reply.unwrap_or(Err(silence)).map_err(|error| {
        anyhow!(
            "cannot reach davit at {url}: {error}; run this in davit's container, forward its \
             HTTP port with `kubectl port-forward`, or give --url"
        )
    })?;

    let foreign = |how: &str| {
        format!("{url} {how}; give --url the address of davit's --http-listen, 8087 by default")
    };
    let code = reply.status();
    ensure!(code.is_success(), foreign(&format!("answers {code}")));
    // Kept as it came, for a newer davit may have added to it.
    let document: serde_json::Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let status = Status::deserialize(&document).ok();
    let status = status.filter(|status| !status.verdict.headline.is_empty());
    let status = status.with_context(|| foreign("is not davit's status"))?;
    Ok((status, document))
}

/// Takes `host:port`, a base URL, or the URL of the document itself.
fn status_url(given: &str) -> Result<Url, String> {
    let scheme = if given.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{given}")).ok();
    let mut url = (url.filter(|url| matches!(url.scheme(), "http" | "https")))
        .filter(|url| url.username().is_empty() && url.password().is_none())
        .ok_or("expected an address such as http://127.0.0.1:8087")?;
    let base = url.path().trim_end_matches('/');
    let path = format!("{}/status", base.strip_suffix("/status").unwrap_or(base));
    url.set_path(&path);
    Ok(url)
}
