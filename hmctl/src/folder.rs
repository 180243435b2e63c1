//! A cluster's folder, and what lives where in it.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use atomic_write_file::unix::OpenOptionsExt as _;
use hm_client::files::KEY_FILE;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::failure::Usage;

/// A name may be any text, so all but these is escaped in a file name.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Clone, Debug)]
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn topology(&self) -> PathBuf {
        self.0.join("topology.toml")
    }

    pub fn key(&self) -> PathBuf {
        self.0.join(KEY_FILE)
    }

    /// Holds one folder for each local node, with its state, log and pid.
    pub fn nodes(&self) -> PathBuf {
        self.0.join("nodes")
    }

    pub fn node(&self, name: &str) -> PathBuf {
        self.nodes().join(utf8_percent_encode(name, ESCAPED).to_string())
    }

    pub fn places(&self) -> PathBuf {
        self.0.join("places.json")
    }

    /// Held while the topology or the key is being changed.
    pub fn lock(&self) -> Result<fs::File> {
        let folder = fs::File::open(&self.0).with_context(|| {
            Usage(format!("cannot open {}; make it with `hmctl generate`", self.0.display()))
        })?;
        if let Err(fs::TryLockError::WouldBlock) = folder.try_lock() {
            bail!("another hmctl is changing {}; wait for it, and try again", self.0.display());
        }
        Ok(folder)
    }

    /// Copies the topology file to a name that is free, and returns that.
    pub fn keep_topology(&self) -> Result<PathBuf> {
        let mut names = (1..).map(|nth| self.topology().with_extension(format!("toml.old{nth}")));
        let kept = names.find(|name| !name.exists()).expect("some name is free");
        fs::copy(self.topology(), &kept).context("cannot keep a copy of the topology")?;
        Ok(kept)
    }

    /// A free name under which to keep state that is no longer in use.
    pub fn next_archive(&self) -> PathBuf {
        let mut names = (1..).map(|nth| self.0.join(format!("nodes.old{nth}")));
        names.find(|name| !name.exists()).expect("some name is free")
    }

    /// How `up` started the local nodes, so that `start` does the same.
    pub fn launch(&self) -> PathBuf {
        self.nodes().join("launch.json")
    }
}

pub const PRIVATE: u32 = 0o600;
pub const PUBLIC: u32 = 0o644;

/// Replaces a file whole or not at all, making its folder if need be.
pub fn write_file(path: &Path, text: &str, mode: u32) -> Result<()> {
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let mut file =
            atomic_write_file::OpenOptions::new().mode(mode).preserve_mode(false).open(path)?;
        file.write_all(text.as_bytes())?;
        file.commit()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
