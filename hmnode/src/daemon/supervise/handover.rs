//! What a watchdog needs to hand over for its daemon: the prepared handover, and proof that the daemon has exited.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::process::Command;
use std::{env, io};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::handover::HandoverFile;

/// It names the two descriptors to a watchdog that is to use them.
pub const VARIABLE: &str = "HM_HANDOVER";

pub struct HandoverAccess {
    prepared: OwnedFd,
    /// A pipe whose other end only the kernel closes, once the daemon's last thread has gone.
    lifeline: OwnedFd,
}

impl HandoverAccess {
    /// Also returns the engine's end.
    pub fn new() -> io::Result<(Self, HandoverFile)> {
        let prepared = memfd_create("handover", MemfdFlags::CLOEXEC)?;
        let (lifeline, held) = io::pipe()?;
        std::mem::forget(held);
        let file = HandoverFile(prepared.try_clone()?.into());
        Ok((Self { prepared, lifeline: lifeline.into() }, file))
    }

    /// Passes it on to the watchdog that `start` starts. That must be the only one that may have a
    /// job, for as long as it lives.
    pub(super) fn lend<T>(
        &self,
        mut watchdog: Command,
        start: impl FnOnce(Command) -> io::Result<T>,
    ) -> io::Result<T> {
        watchdog
            .env(VARIABLE, format!("{} {}", self.prepared.as_raw_fd(), self.lifeline.as_raw_fd()));
        self.set_flags(FdFlags::empty());
        let started = start(watchdog);
        self.set_flags(FdFlags::CLOEXEC);
        started
    }

    fn set_flags(&self, flags: FdFlags) {
        [&self.prepared, &self.lifeline]
            .into_iter()
            .for_each(|it| fcntl_setfd(it, flags).expect("it is open"));
    }

    /// In a watchdog, before it opens anything.
    pub(super) fn inherited() -> Option<Self> {
        let numbers = env::var(VARIABLE).ok()?;
        let (prepared, lifeline) = numbers.split_once(' ')?;
        let numbers: [RawFd; 2] = [prepared.parse().ok()?, lifeline.parse().ok()?];
        // SAFETY: the daemon has left these two open, and nothing else here owns them.
        #[allow(unsafe_code)]
        let [prepared, lifeline] = numbers.map(|number| unsafe { OwnedFd::from_raw_fd(number) });
        let access = Self { prepared, lifeline };
        access.set_flags(FdFlags::CLOEXEC);
        Some(access)
    }

    /// Nothing must be left of the daemon's duties.
    pub(super) async fn send_once_daemon_has_exited(self) -> io::Result<()> {
        pipe::Receiver::from_owned_fd(self.lifeline)?.read_to_end(&mut Vec::new()).await?;
        if let Some(prepared) = HandoverFile(self.prepared.into()).read() {
            _ = prepared.send().await;
        }
        Ok(())
    }
}
