//! Where the log goes, and in what form.

use std::io::{self, Write};
use std::sync::Once;

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::fmt::writer::MakeWriterExt;

/// The target of the job's own lines. They are written at any level and at once, so a slow log slows the job down
/// and loses none of them.
pub const JOB_OUTPUT: &str = "job";

/// If standard error stalls for this many lines, further ones are dropped rather than waited for.
const BUFFERED_LINES: usize = 512;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Text,
    /// One object a line
    Json,
}

/// Dropping the guard writes out what is left.
pub fn start(format: Format, level: Level) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(BUFFERED_LINES)
        .thread_name("log")
        .finish(Unhurried(Once::new()));
    let writer = std::io::stderr
        .with_filter(|line| line.target() == JOB_OUTPUT)
        .or_else(writer.with_max_level(level));
    let log = tracing_subscriber::fmt()
        .with_writer(writer)
        .with_max_level(level.max(Level::INFO))
        .with_target(false);
    match format {
        Format::Text => log.init(),
        Format::Json => log.json().flatten_event(true).init(),
    }
    guard
}

/// Standard error, from a thread that gives way to elections where many nodes share a processor.
struct Unhurried(Once);

impl Write for Unhurried {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // On Linux this is the calling thread's niceness only.
        self.0.call_once(|| _ = rustix::process::nice(10));
        io::stderr().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
