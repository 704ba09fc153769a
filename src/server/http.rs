//! The routes of the HTTP port: probes, metrics and the status. None of them changes anything.

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::middleware::map_response;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::{StatusCode, header};

use crate::engine::Engine;
use crate::status::{Status, Templates, content_security_policy};
use crate::telemetry::Telemetry;

#[derive(Clone)]
struct Sources {
    engine: Arc<Engine>,
    telemetry: Telemetry,
}

pub fn router(engine: Arc<Engine>, telemetry: Telemetry) -> Router {
    Router::new()
        .route("/", get(page))
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .route("/status", get(status))
        .route("/templates", get(templates))
        .layer(map_response(forbid_caching_and_sniffing))
        .with_state(Sources { engine, telemetry })
}

async fn ready(State(Sources { engine, .. }): State<Sources>) -> (StatusCode, String) {
    let unready_clouds = engine.inspect(|fleet| fleet.clouds.unready(fleet.now));
    let names = unready_clouds.join(", ");
    if names.is_empty() {
        return (StatusCode::OK, "ok\n".to_owned());
    }

    let text = format!("waiting for the first list of machines from these clouds: {names}\n");
    (StatusCode::SERVICE_UNAVAILABLE, text)
}

async fn metrics(State(Sources { engine, telemetry }): State<Sources>) -> Response {
    let format = [(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)];
    match telemetry.metrics(&engine) {
        Ok(text) => (format, text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

async fn status(State(Sources { engine, telemetry }): State<Sources>) -> Json<Status> {
    Json(telemetry.status(&engine))
}

async fn templates(State(Sources { engine, .. }): State<Sources>) -> Json<Templates> {
    Json(Templates::of(&engine))
}

async fn page(
    State(Sources { engine, telemetry }): State<Sources>,
    RawQuery(query): RawQuery,
) -> Response {
    let policy = [(header::CONTENT_SECURITY_POLICY, content_security_policy())];
    let shows_all = query.as_deref() == Some("all");

    match crate::status::page(&telemetry.status(&engine), shows_all) {
        Ok(html) => (policy, Html(html)).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

/// Every response shows the current state, so a browser must not cache it. It may also quote a
/// cloud's error message, which a browser must not mistake for HTML.
async fn forbid_caching_and_sniffing(response: Response) -> impl IntoResponse {
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, response)
}
