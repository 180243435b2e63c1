//! What a folder for Compose holds, beside the topology and the key.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use hm_client::files::KEY_FILE;

use crate::cluster::Cluster;
use crate::folder::{PUBLIC, write_file};

pub const FILE: &str = "compose.yaml";
/// The key of what the services share. It tells our file from any other of the same name.
pub const MARK: &str = "x-hmnode";
/// The folder of the containers' copy of the key.
pub const SECRETS: &str = "secrets";
/// What `deploy/image.sh` builds.
pub const IMAGE: &str = concat!("hmnode:", env!("CARGO_PKG_VERSION"));
/// The bits of a mode that let the group, and all others, read.
const READABLE_BY_ALL: u32 = 0o044;

/// Lets the containers' user read the topology and the key.
///
/// A mounted file keeps its owner and mode. So the containers get a copy of the key that anyone
/// could read, from a folder that only its owner can enter.
pub fn share_files(cluster: &Cluster) -> Result<()> {
    let secrets = cluster.folder.path().join(SECRETS);
    write_file(&secrets.join(".gitignore"), "*\n", PUBLIC)?;
    set_mode(&secrets, 0o700)?;
    let copy = secrets.join(KEY_FILE);
    let key = cluster.keys.to_text();
    if fs::read_to_string(&copy).ok().as_ref() != Some(&key) {
        // It is written in place, because the containers have mounted this very file.
        fs::write(&copy, &key).with_context(|| format!("cannot write {}", copy.display()))?;
    }
    for path in [copy, cluster.folder.topology()] {
        let mode = fs::metadata(&path)?.permissions().mode();
        if mode & READABLE_BY_ALL != READABLE_BY_ALL {
            set_mode(&path, mode | READABLE_BY_ALL)?;
        }
    }
    Ok(())
}

fn set_mode(path: &Path, mode: u32) -> Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
        .with_context(|| format!("cannot change the mode of {}", path.display()))
}
