//! What is measured, the same way for every system.

use std::fmt;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

/// How long a cluster at rest is watched.
pub const REST: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Figures {
    pub killed: Times,
    pub frozen: Times,
    pub stopped: Times,
    pub start: Times,
    pub rest: Rest,
}

#[derive(Default)]
pub struct Times(pub Vec<f64>);

impl Times {
    pub fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
    }

    pub fn worst(&self) -> f64 {
        self.0.iter().copied().fold(0.0, f64::max)
    }
}

impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "median {:.1} ms, worst {:.1} ms of {}",
            self.median(),
            self.worst(),
            self.0.len()
        )
    }
}

pub fn millis_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// Milliseconds from `since` until a node names a new leader. The nodes are asked in turn, with a
/// pause of 1 ms plus 1% of the time so far.
pub fn poll_for_leader(
    since: Instant,
    nodes: usize,
    mut names_new_leader: impl FnMut(usize) -> bool,
) -> f64 {
    let mut turns = (0..nodes).cycle();
    while !names_new_leader(turns.next().expect("there are nodes")) {
        assert!(since.elapsed() < Duration::from_secs(120), "no leader was elected");
        std::thread::sleep(
            (Duration::from_millis(1) + since.elapsed() / 100).min(Duration::from_millis(10)),
        );
    }
    millis_since(since)
}

/// Waits for `least`, and then for a random part of `spread`, so that a fault falls at a random
/// moment between two heartbeats.
pub fn pause(least: Duration, spread: Duration) {
    std::thread::sleep(
        least + spread.mul_f64(RandomState::new().hash_one(0) as f64 / u64::MAX as f64),
    );
}

/// Memory is the median process's; the rest are totals.
#[derive(Default)]
pub struct Rest {
    pub rss_mib: f64,
    pub pss_mib: f64,
    pub cpu_percent: f64,
    pub written_kib: f64,
}

impl Rest {
    pub fn watch(pids: &[i32]) -> Self {
        let total = |read: fn(i32) -> f64| -> f64 { pids.iter().map(|&pid| read(pid)).sum() };
        let written = |pid| field(pid, "io", "write_bytes:");
        let (cpu, bytes, began) = (total(cpu_seconds), total(written), Instant::now());
        std::thread::sleep(REST);
        let (watched, cpu) = (began.elapsed().as_secs_f64(), total(cpu_seconds) - cpu);
        Self {
            rss_mib: memory_mib(pids, "Rss:"),
            pss_mib: memory_mib(pids, "Pss:"),
            cpu_percent: 100.0 * cpu / watched,
            written_kib: (total(written) - bytes) / 1024.0,
        }
    }
}

fn memory_mib(pids: &[i32], kind: &str) -> f64 {
    Times(pids.iter().map(|&pid| field(pid, "smaps_rollup", kind) / 1024.0).collect()).median()
}

pub fn field(pid: i32, file: &str, key: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).expect("the process is running");
    let value = text.split_whitespace().skip_while(|word| *word != key).nth(1);
    value.and_then(|value| value.parse().ok()).expect("the kernel reports it")
}

/// From the scheduler, in nanoseconds. Clock ticks would miss most of a process this light.
fn cpu_seconds(pid: i32) -> f64 {
    let threads =
        fs::read_dir(format!("/proc/{pid}/task")).expect("the process is running").flatten();
    let nanos = |thread: fs::DirEntry| -> Option<f64> {
        fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse().ok()
    };
    threads.filter_map(nanos).sum::<f64>() / 1e9
}
