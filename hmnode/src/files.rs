//! The topology and key files, which a node reads at its start and when it is told to.

use std::path::PathBuf;
use std::sync::Arc;

use hm_client::files::read_topology;
use hm_client::{BadFile, Keys};
use hm_proto::topology::Roster;
use tokio::sync::{Mutex, oneshot};

use crate::error::Error;
use crate::handle::{Command, Handle};

/// What a second reading has found. A file that is bad, or was not read, changes nothing.
pub(crate) struct Reading {
    pub keys: Option<Keys>,
    pub roster: Option<Arc<Roster>>,
    pub problem: Option<String>,
}

pub(crate) struct Files {
    pub topology: PathBuf,
    pub keys: PathBuf,
    pub cluster_id: String,
    /// One reading at a time, so that an older one never follows a newer.
    pub turn: Mutex<()>,
}

impl Files {
    /// It reads on a thread of its own, since the engine must not wait for a disk.
    pub async fn reread(self: &Arc<Self>, engine: &Handle, both: bool) -> Result<(), Error> {
        let (_turn, files, (reply, answer)) =
            (self.turn.lock().await, self.clone(), oneshot::channel());
        let read =
            move || reply.send((Keys::read(&files.keys), both.then(|| files.roster()))).is_ok();
        std::thread::Builder::new().name("reread".into()).spawn(read)?;
        let (keys, roster) = answer.await.expect("the thread always answers");
        let roster = roster.transpose();
        engine.send(Command::Read(Box::new(Reading {
            problem: keys.as_ref().err().or(roster.as_ref().err()).map(BadFile::to_string),
            keys: keys.as_ref().ok().cloned(),
            roster: roster.as_ref().ok().cloned().flatten(),
        })));
        Ok(keys.and(roster).map(drop)?)
    }

    fn roster(&self) -> Result<Arc<Roster>, BadFile> {
        let topology = read_topology(&self.topology)?;
        if topology.settings.cluster_id != self.cluster_id {
            let remedy = "put this cluster's topology back";
            return Err(BadFile::new(&self.topology, "it has another cluster_id now", remedy));
        }
        Ok(Roster::new(&topology))
    }
}
