//! Lets the user of `demo --serve` sell a Hetzner type out and bring it back.

use std::net::{Ipv4Addr, SocketAddr};

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::post;
use http::StatusCode;
use itertools::Itertools;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::sim::Simulator;
use crate::sim::hetzner::Hetzner;

type Cloud = State<Simulator<Hetzner>>;
type Task = AbortOnDropHandle<std::io::Result<()>>;

/// Serves until the task is dropped.
pub async fn serve(cloud: Simulator<Hetzner>) -> anyhow::Result<(SocketAddr, Task)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let router = Router::new()
        .route(
            "/sell-out/{*what}",
            post(async |cloud, what| set(cloud, what, true)),
        )
        .route(
            "/restock/{*what}",
            post(async |cloud, what| set(cloud, what, false)),
        )
        .with_state(cloud);
    let task = tokio::spawn(async move { axum::serve(listener, router).await });
    Ok((address, AbortOnDropHandle::new(task)))
}

/// `what` is `all`, a type, or `TYPE/LOCATION`.
fn set(cloud: Cloud, Path(what): Path<String>, sold_out: bool) -> (StatusCode, String) {
    let (all, mut lines) = (cloud.pairs(), String::new());
    for (name, location) in &all {
        if ["all", name, &format!("{name}/{location}")].contains(&&*what) {
            cloud.set_sold_out(name, location, sold_out);
            cloud.set_available(name, location, !sold_out);
            let state = if sold_out { "sold out" } else { "in stock" };
            lines += &format!("{name} is {state} in {location}\n");
        }
    }
    if lines.is_empty() {
        let types = all.iter().map(|(name, _)| name).dedup().join(", ");
        let remedy = format!("write all, TYPE or TYPE/LOCATION, with one of: {types}\n");
        return (StatusCode::NOT_FOUND, remedy);
    }
    (StatusCode::OK, lines)
}
