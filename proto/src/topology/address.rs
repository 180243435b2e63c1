//! Addresses, and the hosts file that lists them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use super::text::{FileError, without_bom};
use crate::mesh::MAX_NODES;

/// The longest DNS name.
const MAX_HOST_BYTES: usize = 253;
/// What a spreadsheet or an inventory puts above a column of hosts.
#[rustfmt::skip]
const HEADINGS: &[&str] = &[
    "host", "hosts", "hostname", "hostnames", "host_name", "host-name", "name", "names", "fqdn",
    "address", "addresses", "ip", "ips", "ip_address", "ip-address", "ipaddress",
    "server", "servers", "node", "nodes", "machine", "machines",
];

/// A host and port. The host is a lower-case DNS name or a canonical IP address, so it is safe in
/// any generated file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    /// Whether it means another machine to each machine that reads it.
    pub fn is_local(&self) -> bool {
        let first_label = self.host.split('.').next();
        matches!(first_label, Some("localhost" | "localhost4" | "localhost6" | "ip6-localhost"))
            || self.ip().is_some_and(|ip| ip.to_canonical().is_loopback())
    }

    /// One spelling for all that mean this host and port, as far as can be told without a lookup.
    pub fn canonical(&self) -> Self {
        let name = self.host.trim_end_matches('.');
        let host = match (self.ip(), name.split('.').next()) {
            (Some(ip), _) => ip.to_canonical().to_string(),
            (None, Some("localhost" | "localhost4")) => "127.0.0.1".into(),
            (None, Some("localhost6" | "ip6-localhost")) => "::1".into(),
            (None, _) => name.into(),
        };
        Self { host, port: self.port }
    }

    pub fn parse(text: &str, default_port: Option<u16>) -> Result<Self, &'static str> {
        let text = text.trim();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                let port = port.trim().parse().ok().filter(|&port| port != 0);
                (host.trim(), port.ok_or("its port is not a number from 1 to 65535")?)
            }
            _ => (text, default_port.ok_or("it has no port")?),
        };
        let unbracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        match unbracketed.unwrap_or(host).parse::<IpAddr>() {
            Ok(ip) if ip.is_unspecified() => Err("nobody can dial that host"),
            Ok(ip) => Ok(Self { host: ip.to_string(), port }),
            Err(_) if is_dns_name(host) => Ok(Self { host: host.to_ascii_lowercase(), port }),
            Err(_) => Err("its host is neither a DNS name nor an IP address"),
        }
    }
}

/// A name whose last label is all digits is a mistyped IP address, which a resolver would misread.
fn is_dns_name(host: &str) -> bool {
    let mut labels = host.strip_suffix('.').unwrap_or(host).split('.');
    let is_label = |label: &str| {
        label.starts_with(|c: char| c.is_ascii_alphanumeric())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
    };
    let numeric = |label: &str| label.chars().all(|c| c.is_ascii_digit());
    host.len() <= MAX_HOST_BYTES
        && labels.clone().all(is_label)
        && !labels.next_back().is_some_and(numeric)
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text, None)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Reads one `host[:port]` a line. Blank lines, and anything from a `#` on, are skipped.
pub fn parse_hosts(text: &str, default_port: u16) -> Result<Vec<Address>, FileError> {
    let mut lines_of: BTreeMap<Address, usize> = BTreeMap::new();
    let mut hosts: Vec<Address> = Vec::new();
    for (line, content) in (1..).zip(without_bom(text).lines()) {
        let fail =
            |problem: String, remedy: &str| FileError { line, problem, remedy: remedy.into() };
        let entry = content.split('#').next().unwrap_or_default().trim();
        if entry.is_empty() {
            continue;
        }
        if hosts.is_empty() && HEADINGS.iter().any(|word| word.eq_ignore_ascii_case(entry)) {
            let remedy = "put a # before it or, if it is a host, give it a port";
            return Err(fail(format!("{entry:?} looks like a heading, not a host"), remedy));
        }
        let address = Address::parse(entry, Some(default_port)).map_err(|why| {
            fail(
                format!("{:?} is no address: {why}", format!("{entry:.80}")),
                "write one host or host:port a line",
            )
        })?;
        if let Some(first) = lines_of.insert(address.canonical(), line) {
            let problem = format!("{address} is also on line {first}");
            return Err(fail(problem, "remove one, or give them different ports"));
        }
        if let Some(first) = hosts.first().filter(|first| first.is_local() != address.is_local()) {
            let local = if first.is_local() { first } else { &address };
            let problem =
                format!("{} is among remote hosts, each of which would dial itself", local.host);
            let remedy = "give that machine's own name or IP address";
            return Err(FileError {
                line: *lines_of.get(&local.canonical()).unwrap_or(&line),
                ..fail(problem, remedy)
            });
        }
        if hosts.len() == MAX_NODES {
            return Err(fail(format!("there are more than {MAX_NODES} hosts"), "list fewer"));
        }
        hosts.push(address);
    }
    if hosts.is_empty() {
        let (problem, remedy) =
            ("it lists no host".into(), "write one host or host:port a line".into());
        return Err(FileError { line: 1, problem, remedy });
    }
    Ok(hosts)
}
