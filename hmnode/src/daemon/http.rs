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
use hm_proto::control::{LinkStatus, Status};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::engine::Handle;
use crate::net::pool::{Pool, next_connection};

/// At this many connections the oldest is closed. Event streams may take only some of them.
const MAX_CONNECTIONS: usize = 256;
const MAX_STREAMS: usize = 64;
/// A client has this long to send its request, and to take any byte that is waiting for it.
const CLIENT_LIMIT: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// Serves `router`, with one request a connection and every client bounded and timed.
pub async fn serve(listener: TcpListener, router: Router) {
    let (connections, mut http) =
        (Pool::new(MAX_CONNECTIONS), hyper::server::conn::http1::Builder::new());
    http.timer(TokioTimer::new())
        .header_read_timeout(CLIENT_LIMIT)
        .max_buf_size(MAX_REQUEST_BYTES)
        .keep_alive(false);
    loop {
        let stream = next_connection(&listener).await;
        _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, CLIENT_LIMIT.as_millis() as u32);
        _ = stream.set_nodelay(true);
        let connection =
            http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        connections.spawn(async move { _ = connection.await });
    }
}

pub(super) fn router(engine: Handle) -> Router {
    let streams = Arc::new(Semaphore::new(MAX_STREAMS));
    // HAProxy's checks use OPTIONS unless they are told otherwise.
    Router::new()
        .route("/leader", get(leader).options(leader))
        .route("/health", get(health).options(health))
        .route("/status", get(status))
        .route("/metrics", get(metrics))
        .route("/events", get(move |engine| events(engine, streams.clone())))
        .fallback((StatusCode::NOT_FOUND, "try /leader, /health, /status, /metrics or /events\n"))
        .with_state(engine)
}

/// Fails only while the node is exiting.
async fn ask(engine: &Handle) -> Result<Status, StatusCode> {
    engine.status().await.ok_or(StatusCode::SERVICE_UNAVAILABLE)
}

fn answer(good: bool, body: Value) -> Response {
    let code = if good { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, [(header::CACHE_CONTROL, "no-store")], Json(body)).into_response()
}

async fn leader(State(engine): State<Handle>) -> Result<Response, StatusCode> {
    let status = ask(&engine).await?;
    // The clock is read last, so a pause while the status was on its way cannot leave it stale.
    let office = engine.chair.office().filter(|office| office.term == status.term);
    let left = office.map_or(Duration::ZERO, |office| office.until - crate::clock::now());
    let leader =
        status.leader.filter(|leader| leader.position != status.position || office.is_some());
    let body = json!({
        "node": status.name,
        "leader": leader.map(|leader| leader.name),
        "term": status.term,
        "time_left_ms": left.as_millis() as u64,
    });
    Ok(answer(office.is_some_and(|office| !office.leaving), body))
}

async fn health(State(engine): State<Handle>) -> Result<Response, StatusCode> {
    let status = ask(&engine).await?;
    let healthy = status.leader.is_some();
    Ok(answer(
        healthy,
        json!({ "node": status.name, "healthy": healthy, "ineligible": status.bar }),
    ))
}

async fn status(State(engine): State<Handle>) -> Result<Response, StatusCode> {
    Ok(answer(true, describe(&ask(&engine).await?)))
}

async fn metrics(State(engine): State<Handle>) -> Result<Response, StatusCode> {
    let text = engine.metrics.render(&ask(&engine).await?, super::logging::dropped_lines());
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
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
            let event = Event::default().data(describe(&engine.status().await?).to_string());
            Some((Ok::<Event, Infallible>(event), (engine, changes, permit)))
        });
    Ok(Sse::new(events).keep_alive(KeepAlive::new()).into_response())
}

/// A link as `/status` and `hmctl status --json` give it.
pub fn describe_link(link: &LinkStatus) -> Value {
    let problem = link.problem.as_ref().map(|problem| &problem.text);
    json!({ "neighbour": link.neighbour, "up": link.up, "problem": problem })
}

fn describe(status: &Status) -> Value {
    json!({
        "name": status.name,
        "id": status.id,
        "position": status.position,
        "state": status.state.name(),
        "leader": status.leader.as_ref().map(|leader| &leader.name),
        "term": status.term,
        "version": status.version,
        "ineligible": status.bar,
        "job": status.job,
        "links": status.links.iter().map(describe_link).collect::<Value>(),
    })
}
