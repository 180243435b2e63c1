//! The user who runs the job, the hooks and the check.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use hm_client::BadFile;
use nix::unistd::{self, getgrouplist};
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use crate::error::Error;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub home: PathBuf,
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
}

impl User {
    /// By name or number. Also checks that this process can become the user, and kill its processes.
    pub fn find(name: &str) -> Result<Self, Error> {
        let by_number =
            || unistd::User::from_uid(unistd::Uid::from_raw(name.parse().ok()?)).ok()?;
        let Some(found) = unistd::User::from_name(name).ok().flatten().or_else(by_number) else {
            return Err(Error::Unfit(format!(
                "there is no user {name:?}; add it, or change --user"
            )));
        };
        if !has_capabilities(CapabilitySet::SETUID | CapabilitySet::SETGID | CapabilitySet::KILL) {
            return Err(Error::Unfit(
                "--user needs CAP_SETUID, CAP_SETGID and CAP_KILL; run hmnode as root".into(),
            ));
        }
        let own_name = CString::new(found.name.as_str()).map_err(io::Error::from)?;
        let groups = getgrouplist(&own_name, found.gid).map_err(io::Error::from)?;
        let (uid, gid) = (found.uid.as_raw(), found.gid.as_raw());
        let groups = groups.into_iter().map(unistd::Gid::as_raw).collect();
        Ok(Self { name: found.name, home: found.dir, uid, gid, groups })
    }

    /// A function that makes its thread the user's, with no capability. It does not allocate.
    pub fn impersonation(&self) -> impl Fn() -> io::Result<()> + use<> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        let groups: Vec<Gid> = self.groups.iter().copied().map(Gid::from_raw).collect();
        move || {
            thread::set_thread_groups(&groups)?;
            thread::set_thread_res_gid(gid, gid, gid)?;
            thread::set_thread_res_uid(uid, uid, uid)?;
            let none = CapabilitySet::empty();
            let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
            Ok(thread::set_capabilities(None, sets)?)
        }
    }

    /// Closes the state folder to the user, and refuses a key that it can read.
    pub fn shut_out(&self, key: &Path, state_dir: &Path) -> Result<(), Error> {
        let name = &self.name;
        // A folder that cannot be made is reported by the node.
        _ = fs::create_dir_all(state_dir)
            .and_then(|()| fs::set_permissions(state_dir, Permissions::from_mode(0o700)));
        for (path, mode) in [(key, 600), (state_dir, 700)] {
            if self.can_read(path)? {
                let problem = format!("{name}, who is to run the job, can read it");
                let remedy = format!("give it to root with mode {mode}, or change --user");
                return Err(BadFile::new(path, problem, remedy).into());
            }
        }
        Ok(())
    }

    pub fn give(&self, path: &Path) -> io::Result<()> {
        std::os::unix::fs::chown(path, Some(self.uid), Some(self.gid))
    }

    /// The kernel's own word, from a thread that ends with the question.
    fn can_read(&self, path: &Path) -> io::Result<bool> {
        let (impersonate, path) = (self.impersonation(), path.to_owned());
        let ask = move || impersonate().map(|()| File::open(path).is_ok());
        std::thread::Builder::new().spawn(ask)?.join().expect("it does not panic")
    }
}

pub fn has_capabilities(wanted: CapabilitySet) -> bool {
    thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(wanted))
}
