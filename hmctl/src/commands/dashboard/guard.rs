//! Who may use the dashboard: whoever has the printed link, from the dashboard's own page.

use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use crate::commands::generate::random_hex;

pub struct Guard {
    port: u16,
    /// Keeps out other users of this machine.
    token: String,
    pub nonce: String,
}

impl Guard {
    pub fn new(port: u16) -> Result<Self> {
        Ok(Self { port, token: random_hex()?, nonce: random_hex()? })
    }

    /// A browser keeps what follows `#` to itself, and the page sends it with each request.
    pub fn link(&self) -> String {
        format!("http://127.0.0.1:{}/#{}", self.port, self.token)
    }

    fn refusal(&self, request: &Request) -> Option<&'static str> {
        let text =
            |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        // Another site's name can be made to resolve to loopback, but it cannot change this header.
        // Any port will do, so that a tunnel works.
        let host = text(header::HOST).unwrap_or_default();
        if !matches!(host.split(':').next(), Some("127.0.0.1" | "localhost")) {
            return Some("This dashboard answers to 127.0.0.1 and localhost only.");
        }
        if text(header::ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
            return Some("This dashboard answers its own page only.");
        }
        let token = request
            .uri()
            .query()
            .and_then(|query| query.strip_prefix("token="))
            .unwrap_or_default();
        let allowed =
            request.uri().path() == "/" || token.as_bytes().ct_eq(self.token.as_bytes()).into();
        (!allowed)
            .then_some("Open the whole link that hmctl dashboard printed, with the part after #.")
    }
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    if let Some(why) = guard.refusal(&request) {
        return (StatusCode::FORBIDDEN, why).into_response();
    }
    let mut response = next.run(request).await;
    let nonce = &guard.nonce;
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; \
         connect-src 'self'; frame-ancestors 'none'"
    );
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, policy.parse().expect("it is plain ASCII"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
