//! What the daemon does with each signal.

use std::io;

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Log rotators send these, and by default each would end the node.
const NOTED: [(i32, &str); 2] = [(libc::SIGUSR1, "SIGUSR1"), (libc::SIGUSR2, "SIGUSR2")];

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    /// Handlers, unlike an ignored signal, are not passed on to the job. SIGHUP is returned apart.
    pub fn install() -> io::Result<(Self, Signal)> {
        let handle = |number: i32| signal(SignalKind::from_raw(number));
        // A write past `ulimit -f` then fails like any other. The handler outlives its stream.
        drop(handle(libc::SIGXFSZ)?);
        let mut noted: Vec<Signal> =
            NOTED.iter().map(|&(number, _)| handle(number)).collect::<io::Result<_>>()?;
        tokio::spawn(async move {
            loop {
                let (_, which, _) = select_all(noted.iter_mut().map(|s| Box::pin(s.recv()))).await;
                tracing::info!("ignoring {}; SIGTERM stops the node", NOTED[which].1);
            }
        });
        let signals = Self { terminate: handle(libc::SIGTERM)?, interrupt: handle(libc::SIGINT)? };
        Ok((signals, handle(libc::SIGHUP)?))
    }

    /// Waits for SIGTERM or SIGINT.
    pub async fn stop(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }

    pub async fn interrupt(&mut self) {
        self.interrupt.recv().await;
    }
}
