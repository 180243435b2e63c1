//! The values of flags that `hmctl` passes on to `hmnode`.

use std::net::SocketAddr;
use std::time::Duration;

use hm_proto::topology::parse_duration;

pub fn positive(text: &str) -> Result<Duration, String> {
    let span = parse_duration(text)?;
    if span.is_zero() {
        return Err("it must be longer than zero".into());
    }
    Ok(span)
}

pub fn ip_and_port(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "write an IP address and a port, such as 127.0.0.1:8400 or [::]:8400")
}
