//! The read-only HTTP endpoints, for load balancers and monitors.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures_util::stream;
use hm_client::control::Status;
use hm_client::json::{HealthJson, LeaderJson, NodeJson};
use serde::Serialize;
use tokio::sync::Semaphore;

use super::logging::dropped_lines;
use super::metrics::Metrics;
use crate::handle::Handle;
use crate::node::Node;

/// Event streams may take only this many of the server's connections.
const MAX_STREAMS: usize = 64;

pub(super) fn router(node: &Node, metrics: Arc<Metrics>) -> Router {
    let streams = Arc::new(Semaphore::new(MAX_STREAMS));
    let metrics = async move |State(engine): State<Handle>| -> Result<Response, StatusCode> {
        let text = metrics.render(&ask(&engine).await?, dropped_lines());
        Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
    };
    // HAProxy's checks use OPTIONS unless they are told otherwise.
    Router::new()
        .route("/leader", get(leader).options(leader))
        .route("/health", get(health).options(health))
        .route("/status", get(status))
        .route("/metrics", get(metrics))
        .route("/events", get(move |engine| events(engine, streams.clone())))
        .fallback((StatusCode::NOT_FOUND, "try /leader, /health, /status, /metrics or /events\n"))
        .with_state(node.engine.clone())
}

/// Fails only while the node is exiting.
async fn ask(engine: &Handle) -> Result<Status, StatusCode> {
    engine.status().await.ok_or(StatusCode::SERVICE_UNAVAILABLE)
}

fn answer(good: bool, body: impl Serialize) -> Response {
    let code = if good { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, [(header::CACHE_CONTROL, "no-store")], Json(body)).into_response()
}

async fn leader(State(engine): State<Handle>) -> Result<Response, StatusCode> {
    let status = ask(&engine).await?;
    // The clock is read last, so a pause while the status was on its way cannot leave it stale.
    let own = engine.leadership.current().filter(|own| own.term == status.term);
    let left = own.map_or(Duration::ZERO, |own| own.until - crate::clock::now());
    let leader = status.leader.as_ref().filter(|it| it.name != status.name || own.is_some());
    let body = LeaderJson {
        node: &status.name,
        leader: leader.map(|leader| leader.name.as_str()),
        term: status.term,
        time_left_ms: left.as_millis() as u64,
    };
    Ok(answer(own.is_some_and(|own| !own.leaving), body))
}

async fn health(State(engine): State<Handle>) -> Result<Response, StatusCode> {
    let status = ask(&engine).await?;
    let healthy = status.leader.is_some();
    Ok(answer(healthy, HealthJson { node: &status.name, healthy, ineligible: status.bar }))
}

async fn status(State(engine): State<Handle>) -> Result<Response, StatusCode> {
    Ok(answer(true, NodeJson::new(&ask(&engine).await?)))
}

/// The status now, and again at each change. A slow reader skips to the latest.
async fn events(
    State(engine): State<Handle>,
    streams: Arc<Semaphore>,
) -> Result<Response, StatusCode> {
    let permit = streams.try_acquire_owned().map_err(|_| StatusCode::TOO_MANY_REQUESTS)?;
    let mut changes = engine.changes();
    changes.mark_changed();
    let events =
        stream::unfold((engine, changes, permit), |(engine, mut changes, permit)| async move {
            changes.changed().await.ok()?;
            let event = Event::default().json_data(NodeJson::new(&engine.status().await?)).ok()?;
            Some((Ok::<Event, Infallible>(event), (engine, changes, permit)))
        });
    Ok(Sse::new(events).keep_alive(KeepAlive::new()).into_response())
}
