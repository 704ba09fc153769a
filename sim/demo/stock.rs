//! A small HTTP endpoint with which the user of `demo --serve` makes a Hetzner type sell out, and
//! restocks it.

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
            "/sell-out/{*selection}",
            post(async |cloud, selection| set_sold_out(cloud, selection, true)),
        )
        .route(
            "/restock/{*selection}",
            post(async |cloud, selection| set_sold_out(cloud, selection, false)),
        )
        .with_state(cloud);

    let task = tokio::spawn(async move { axum::serve(listener, router).await });
    Ok((address, AbortOnDropHandle::new(task)))
}

/// Sells out or restocks the `selection`, which is `all`, `TYPE` or `TYPE/LOCATION`.
fn set_sold_out(
    cloud: Cloud,
    Path(selection): Path<String>,
    sold_out: bool,
) -> (StatusCode, String) {
    let offers = cloud.pairs();
    let state = if sold_out { "sold out" } else { "in stock" };

    let mut changes = String::new();
    for (name, location) in &offers {
        if selection == "all" || selection == *name || selection == format!("{name}/{location}") {
            cloud.set_sold_out(name, location, sold_out);
            cloud.set_available(name, location, !sold_out);
            changes += &format!("{name} is {state} in {location}\n");
        }
    }

    if changes.is_empty() {
        let types = offers.iter().map(|(name, _)| name).dedup().join(", ");
        let message = format!(
            "No machine type matches. End the URL with all, TYPE or TYPE/LOCATION.\n\
             The types are {types}.\n"
        );
        return (StatusCode::NOT_FOUND, message);
    }
    (StatusCode::OK, changes)
}
