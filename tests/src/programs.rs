//! Building and running the programs under test.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{OnceLock, mpsc};
use std::time::Instant;

use serde_json::Value;

/// The top of the source tree.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the tests are one level down")
}

/// The path of one of the workspace's programs. Cargo builds no other package's binaries for a
/// test, so they are built here, once: a stale one is never run.
pub fn program(name: &str) -> PathBuf {
    static BUILT: OnceLock<Vec<PathBuf>> = OnceLock::new();
    let built = BUILT.get_or_init(|| {
        let mut cargo = Command::new(env!("CARGO"));
        // A build script that reads these would run again, here and at the next `cargo test`.
        let is_about_package =
            |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.starts_with(it));
        std::env::vars_os()
            .filter(|it| is_about_package(&it.0.to_string_lossy()))
            .for_each(|it| _ = cargo.env_remove(it.0));
        cargo.current_dir(root()).args(["build", "--workspace", "--bins", "--examples"]);
        cargo.arg("--message-format=json").args((!cfg!(debug_assertions)).then_some("--release"));
        let messages = run(&mut cargo).succeeded().stdout;
        let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        messages.filter_map(|message| message["executable"].as_str().map(PathBuf::from)).collect()
    });
    built.iter().find(|path| path.ends_with(name)).expect("the workspace has that program").clone()
}

#[derive(Debug)]
pub struct Ran {
    pub command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

#[track_caller]
pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|b| String::from_utf8_lossy(&b).into_owned());
    Ran { command: format!("{command:?}"), code: output.status.code(), stdout, stderr }
}

impl Ran {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}\n{}", self.command, self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exited(0)
    }

    #[track_caller]
    pub fn printed(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "{} did not print {text:?}:\n{}",
            self.command,
            self.stdout
        );
        self
    }

    #[track_caller]
    pub fn complained(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "{} did not say {text:?}:\n{}",
            self.command,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

/// A process that is killed when the test ends, however it ends.
pub struct Child(pub std::process::Child);

impl Child {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")))
    }

    pub fn pid(&self) -> i32 {
        self.0.id() as i32
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        crate::wait_for("a process to exit", || self.0.try_wait().expect("it is a child"))
    }

    /// Its standard output, which must be piped.
    pub fn lines(&mut self) -> Lines {
        Lines::of(self.0.stdout.take().expect("it is piped"))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Lines from a pipe or a socket, read with a deadline. Dropped, it closes that at the next line.
pub struct Lines(mpsc::Receiver<String>);

impl Lines {
    pub fn of(source: impl Read + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::sync_channel(0);
        let mut lines = BufReader::new(source).lines().map_while(Result::ok);
        std::thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        Self(receiver)
    }

    /// Skips to the first line that is `wanted`.
    #[track_caller]
    pub fn find(&self, what: &str, mut wanted: impl FnMut(&str) -> bool) -> String {
        let deadline = Instant::now() + crate::wait::WAIT_LIMIT;
        loop {
            match self.0.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) if wanted(&line) => return line,
                Ok(_) if Instant::now() < deadline => {}
                _ => panic!("no line came with {what}"),
            }
        }
    }
}

/// Kills, when the test ends, the processes whose pids a script has written into this file.
pub struct Strays(pub PathBuf);

impl Strays {
    pub fn pids(&self) -> Vec<i32> {
        let text = std::fs::read_to_string(&self.0).unwrap_or_default();
        text.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<i32> {
        crate::wait_for("the processes", || Some(self.pids()).filter(|pids| pids.len() >= count))
    }
}

impl Drop for Strays {
    fn drop(&mut self) {
        // Each was started in the test's folder. A pid that has been reused is somewhere else.
        let folder = self.0.parent().and_then(|folder| folder.canonicalize().ok());
        for pid in self.pids() {
            if std::fs::read_link(format!("/proc/{pid}/cwd")).ok() == folder {
                crate::signal(pid, crate::Signal::KILL);
            }
        }
    }
}
