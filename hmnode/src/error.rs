//! Why a node cannot start.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use hm_proto::topology::{FileError, UnknownNode};

/// Each error names its cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A topology, key or state file cannot be used.
    #[error("{}{}: {problem}; {remedy}", .path.display(), .line.map(|n| format!(":{n}")).unwrap_or_default())]
    File { path: PathBuf, line: Option<usize>, problem: String, remedy: String },
    #[error(transparent)]
    UnknownNode(#[from] UnknownNode),
    #[error("cannot listen on {address}: {cause}; {}", listen_remedy(.cause))]
    Listen { address: SocketAddr, cause: io::Error },
    /// The system refused a thread, a timer or random numbers.
    #[error("the system refused a resource: {0}; check the limits on processes and open files")]
    System(#[from] io::Error),
}

impl Error {
    pub(crate) fn file(path: &Path, problem: impl Display, remedy: impl Display) -> Self {
        let (problem, remedy) = (problem.to_string(), remedy.to_string());
        Self::File { path: path.into(), line: None, problem, remedy }
    }

    pub(crate) fn at_line(path: &Path, FileError { line, problem, remedy }: FileError) -> Self {
        Self::File { path: path.into(), line: Some(line), problem, remedy }
    }
}

fn listen_remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "stop the program that has the port, or choose another port",
        _ => "give an address of this machine, and a port that this user may open",
    }
}
