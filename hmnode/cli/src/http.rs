//! An HTTP server that no client can hold up.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hm_client::pool::{Pool, next_connection};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};

/// At this many connections the oldest is closed.
const MAX_CONNECTIONS: usize = 256;
/// A client has this long to send its request, and to take any byte that is waiting for it.
const CLIENT_LIMIT: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// Each request has an `Option` of it as an extension, which is `Some` if it comes from this
/// machine. Whoever keeps it keeps the socket open.
#[derive(Clone)]
pub struct LocalSocket(pub Arc<OwnedFd>);

fn is_local(stream: &TcpStream) -> bool {
    let Ok(theirs) = stream.peer_addr().map(|address| address.ip()) else { return false };
    theirs.to_canonical().is_loopback() || stream.local_addr().is_ok_and(|ours| ours.ip() == theirs)
}

/// Serves `router`, with one request a connection and every client bounded and timed.
pub async fn serve(listener: TcpListener, router: Router) {
    let connections = Pool::new(MAX_CONNECTIONS);
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(CLIENT_LIMIT)
        .max_buf_size(MAX_REQUEST_BYTES)
        .keep_alive(false);
    loop {
        let stream = next_connection(&listener).await;
        _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, CLIENT_LIMIT.as_millis() as u32);
        _ = stream.set_nodelay(true);
        let local = is_local(&stream).then(|| stream.as_raw_fd());
        let router = TowerToHyperService::new(router.clone());
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            // SAFETY: only the connection calls this, and it owns the stream.
            #[allow(unsafe_code)]
            let socket = local.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned());
            request
                .extensions_mut()
                .insert(socket.and_then(Result::ok).map(Arc::new).map(LocalSocket));
            router.call(request)
        });
        let connection = http.serve_connection(TokioIo::new(stream), service);
        connections.spawn(async move { _ = connection.await });
    }
}
