//! Ways to end a leader, and its successor, on real processes.

use std::time::Duration;

use crate::{Cluster, Signal, children, is_alive, signal, wait_for, wait_until};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    Stop,
    Freeze,
    Power,
    Transfer,
    KillWatchdog,
    KillBoth,
    /// The kernel wakes a stopped process group whose parent has gone.
    KillWithWatchdogFrozen,
    KillWhileStopping,
    KillSuccessorFirst,
    KillSuccessorAfter,
    FreezeSuccessorFirst,
}

pub const FAULTS: [Fault; 12] = {
    use Fault::*;
    [
        Kill,
        Stop,
        Freeze,
        Power,
        Transfer,
        KillWatchdog,
        KillBoth,
        KillWithWatchdogFrozen,
        KillWhileStopping,
        KillSuccessorFirst,
        KillSuccessorAfter,
        FreezeSuccessorFirst,
    ]
};

impl Cluster {
    /// Strikes a leader that has a job and a successor, heals the cluster, and waits for the next
    /// job. The two signals of a fault are `gap` microseconds apart.
    #[track_caller]
    pub fn suffer(&self, fault: Fault, gap: u64) {
        let (status, [leader, next], watchdog) = wait_for("a job and a successor", || {
            let status = self.status();
            let pid = |role: &str| {
                let mut nodes = status["nodes"].as_array()?.iter();
                Some(nodes.find(|node| node["name"] == status[role])?["pid"].as_i64()? as i32)
            };
            let pids = [pid("leader")?, pid("successor")?];
            let watchdog = *children(pids[0]).first()?;
            (self.written().last().copied() == status["term"].as_u64())
                .then_some((status, pids, watchdog))
        });
        let name = |role: &str| status[role].as_str().expect("a name");
        let signals = match fault {
            Fault::Kill => vec![(leader, Signal::KILL)],
            Fault::Stop => vec![(leader, Signal::TERM)],
            Fault::Freeze => vec![(leader, Signal::STOP)],
            Fault::KillWatchdog => vec![(watchdog, Signal::KILL)],
            Fault::KillBoth => vec![(leader, Signal::KILL), (watchdog, Signal::KILL)],
            Fault::KillWithWatchdogFrozen => vec![(watchdog, Signal::STOP), (leader, Signal::KILL)],
            Fault::KillWhileStopping => vec![(leader, Signal::TERM), (leader, Signal::KILL)],
            Fault::KillSuccessorFirst => vec![(next, Signal::KILL), (leader, Signal::KILL)],
            Fault::KillSuccessorAfter => vec![(leader, Signal::KILL), (next, Signal::KILL)],
            Fault::FreezeSuccessorFirst => vec![(next, Signal::STOP), (leader, Signal::KILL)],
            Fault::Power | Fault::Transfer => {
                self.ok(&match fault {
                    Fault::Power => format!("kill --signal power {}", name("leader")),
                    _ => format!("transfer {}", name("successor")),
                });
                Vec::new()
            }
        };
        // A stop takes as long as the job's grace.
        let gap = Duration::from_micros(gap)
            * if matches!(fault, Fault::KillWhileStopping) { 10 } else { 1 };
        for &(pid, how) in &signals {
            signal(pid, how);
            std::thread::sleep(gap);
        }
        let term = status["term"].as_u64().expect("a term");
        if matches!(fault, Fault::Freeze | Fault::Power) {
            self.wait_written_above(term);
        }
        let ended = signals.iter().filter(|(_, how)| *how != Signal::STOP);
        ended.for_each(|&(pid, _)| wait_until("it to end", || !is_alive(pid)));
        self.ok(&format!("start {} {}", name("leader"), name("successor")));
        self.hmctl(&format!("undrain {} {}", name("leader"), name("successor")));
        self.wait_written_above(term);
    }
}
