//! `hmnode --probe`: a health check for images that have no shell and no HTTP client.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::process::ExitCode;
use std::time::Duration;

use hm_client::control::Request;
use hm_client::{Client, Keys};
use hm_proto::topology::{Address, Roster};

use crate::error::Error;
use crate::node::Config;
use hm_client::files::read_topology;

/// For each of two steps, within the five seconds that the image gives its check.
const STEP_LIMIT: Duration = Duration::from_secs(2);

/// Succeeds if the node answers, with or without a leader: a restart would not bring one back.
pub async fn run(config: Config) -> Result<ExitCode, Error> {
    let topology = read_topology(&config.topology)?;
    let me = &topology.nodes[topology.find(&config.node)?];
    let key = Keys::read(&config.key_path())?.first;
    // A node that is known by a DNS name listens on loopback too, so the probe needs no resolver.
    let (ip, port) = match config.listen {
        Some(listen) => (Some(listen.ip()), listen.port()),
        None => (me.address.ip(), me.address.port),
    };
    let ip: IpAddr = match ip {
        Some(ip) if !ip.is_unspecified() => ip,
        Some(IpAddr::V6(_)) => Ipv6Addr::LOCALHOST.into(),
        _ => Ipv4Addr::LOCALHOST.into(),
    };
    let here = Address { host: ip.to_string(), port };
    let answer = async {
        let parameters = Roster::new(&topology).parameters();
        let found = [(ip, port).into()];
        Client::connect(me, &found, &parameters, &key, STEP_LIMIT)
            .await?
            .ask(Request::Status, STEP_LIMIT)
            .await
    };
    match answer.await {
        Ok(status) => {
            let leader = status.leader.as_ref().map_or("none", |leader| &leader.name);
            _ = writeln!(
                io::stdout(),
                "{} answers: leader {leader}, term {}",
                status.name,
                status.term
            );
            Ok(ExitCode::SUCCESS)
        }
        Err(error) => {
            _ = writeln!(io::stderr(), "error: {} does not answer on {here}: {error}", me.name);
            Ok(ExitCode::FAILURE)
        }
    }
}
