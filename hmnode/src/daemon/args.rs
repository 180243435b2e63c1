//! The daemon's command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Parser;
use clap::builder::BoolishValueParser;
use tracing::level_filters::LevelFilter;

use super::logging::Format;
use crate::Config;

/// Run one node of a leader-election cluster, in the foreground
///
/// The node links to its neighbours in the topology, and together the nodes keep exactly one
/// leader. SIGTERM and SIGINT hand office over in order before the node exits.
#[derive(Debug, Parser)]
#[command(name = "hmnode", version)]
pub struct Args {
    /// The cluster's topology, from `hmctl generate`
    #[arg(long, env = "HM_TOPOLOGY", value_name = "FILE")]
    pub topology: PathBuf,

    /// Which node this is: its name or position in the topology
    #[arg(long, env = "HM_NODE", value_name = "NAME", allow_hyphen_values = true)]
    pub node: String,

    /// A folder of this node's own, which must outlive it
    #[arg(long, env = "HM_STATE_DIR", value_name = "DIR")]
    pub state_dir: PathBuf,

    /// The cluster key [default: cluster.key beside the topology]
    #[arg(long, env = "HM_KEY_FILE", value_name = "FILE")]
    pub key_file: Option<PathBuf>,

    /// Listen on this IP:PORT [default: the node's address; every interface if that is a DNS name]
    #[arg(long, env = "HM_LISTEN", value_name = "ADDR")]
    pub listen: Option<SocketAddr>,

    /// Take over state from before the cluster's positions changed. Stop every node first
    #[arg(long, env = "HM_RESTAMP", value_parser = BoolishValueParser::new())]
    pub restamp: bool,

    /// The form of the log, which goes to standard error
    #[arg(
        long,
        env = "HM_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub log_format: Format,

    /// How much to log: error, warn, info or debug
    #[arg(long, env = "HM_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
}

impl Args {
    pub fn config(&self) -> Config {
        let mut config = Config::new(&self.topology, &self.node, &self.state_dir);
        (config.key_file, config.listen, config.restamp) =
            (self.key_file.clone(), self.listen, self.restamp);
        config
    }
}
