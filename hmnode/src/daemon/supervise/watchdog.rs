//! The watchdog process: it starts what its daemon orders, and ends all of it by a deadline.
//!
//! It reads orders from standard input, and writes reports to standard output. What it starts
//! writes to standard error. However it ends, it removes its addresses, kills its command, runs its
//! last hook, and only then reports, or sends the will of a daemon that has died.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::{Command, ExitCode};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, getpid};
use rustix::thread::{CapabilitySet, configure_capability_in_ambient_set};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

use super::guard::{Guard, groups_below};
use super::launch::{Launcher, has_children, reap, spawn};
use super::orders::{self, Brief, Order, Outcome, Report};
use super::release::{Debt, run_hook};
use super::testament::Testament;
use super::tree;
use crate::clock::{self, Alarm};
use crate::daemon::realtime;
use crate::daemon::vip::Holder;

/// The daemon runs itself under this name to get a watchdog. `pkill hmnode` does not match it.
pub const NAME: &str = "hm-watchdog";

/// How long the release hook waits for the job to die.
const SWEEP_LIMIT: Duration = Duration::from_millis(500);

pub fn main(command: &[OsString]) -> ExitCode {
    _ = rustix::thread::set_name(c"hm-watchdog");
    let testament = Testament::inherited();
    let brief = std::env::var(orders::VARIABLE).ok().and_then(|it| serde_json::from_str(&it).ok());
    let brief: Brief = brief.unwrap_or_default();
    for capability in [CapabilitySet::NET_ADMIN, CapabilitySet::NET_RAW] {
        _ = brief.has_addresses.then(|| configure_capability_in_ambient_set(capability, false));
    }
    if brief.realtime {
        _ = (realtime::raise_priority(), realtime::lock_memory());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let served = runtime.and_then(|runtime| runtime.block_on(serve(command, brief, testament)));
    // A daemon that gets no report does the clean-up itself.
    served.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn serve(command: &[OsString], brief: Brief, testament: Option<Testament>) -> io::Result<()> {
    // A signal meant for the whole service is the daemon's to act on, in order.
    let _ignored = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2]
        .map(|number| signal(SignalKind::from_raw(number)));
    let mut watchdog = Watchdog::new(command, brief)?;
    let outcome = watchdog.watch().await.unwrap_or_else(|it| Outcome::NotStarted(it.to_string()));
    let released = watchdog.end().await;
    match testament.filter(|_| released.is_ok() && is_abandoned()) {
        Some(_) if watchdog.was_shared().await => {}
        Some(testament) => testament.execute().await?,
        None => report(&Report::Ended(outcome, released)),
    }
    Ok(())
}

/// The command or the acquire hook, until it has been reported as done.
struct Running {
    first: Pid,
    is_hook: bool,
    is_terminating: bool,
    status: Option<i32>,
}

struct Watchdog<'a> {
    command: &'a [OsString],
    brief: Brief,
    launcher: Launcher,
    guard: Guard,
    holder: Option<Holder>,
    running: Option<Running>,
    /// What the acquire hook has left running. It is the release hook's to stop, and is killed after that.
    spared: Vec<Pid>,
    is_owed: bool,
    is_shared: bool,
    orders: Lines<BufReader<pipe::Receiver>>,
}

impl<'a> Watchdog<'a> {
    fn new(command: &'a [OsString], brief: Brief) -> io::Result<Self> {
        let vips = Some(brief.vips.clone()).filter(|vips| !vips.is_empty());
        let term = brief.debt.as_ref().and_then(Debt::term);
        let orders = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
        Ok(Self {
            orders: BufReader::new(orders).lines(),
            command,
            launcher: Launcher { user: brief.user.clone(), work_dir: brief.work_dir.clone(), term },
            guard: Guard::new(),
            holder: vips.map(Holder::new).transpose()?,
            running: None,
            spared: Vec::new(),
            is_owed: false,
            is_shared: false,
            brief,
        })
    }

    /// Returns when all is to end, with the reason.
    async fn watch(&mut self) -> io::Result<Outcome> {
        if !self.command.is_empty() || self.brief.acquire.is_some() {
            tree::adopt_orphans()?;
        }
        let (mut exits, mut alarm) = (signal(SignalKind::child())?, Alarm::strict()?);
        loop {
            let wake = self.guard.next_wake();
            // In a handover, a worker keeps its grace time though the shell above it has gone.
            let sweeps =
                self.running.as_ref().is_some_and(|it| it.status.is_some() && !it.is_terminating);
            tokio::select! {
                biased;
                line = self.orders.next_line() => match line? {
                    Some(line) => if let Some(outcome) = self.obey(serde_json::from_str(&line)?).await? {
                        return Ok(outcome);
                    },
                    None => return Ok(Outcome::Abandoned),
                },
                () = alarm.until(wake) => if self.guard.is_due() { return Ok(Outcome::Expired) },
                () = sweep(&self.spared), if sweeps => self.note_exits(),
                _ = exits.recv() => self.note_exits(),
            }
        }
    }

    /// By the last word of a daemon that has gone, which may have come during the clean-up.
    async fn was_shared(&mut self) -> bool {
        while let Ok(Some(line)) = self.orders.next_line().await {
            if let Ok(Order::Shared(is_shared)) = serde_json::from_str(&line) {
                self.is_shared = is_shared;
            }
        }
        self.is_shared
    }

    /// Gives an outcome if all is to end.
    async fn obey(&mut self, order: Order) -> io::Result<Option<Outcome>> {
        let mut result = Ok(());
        match order {
            Order::End { is_owed } => {
                self.is_owed |= is_owed;
                return Ok(Some(Outcome::Expired));
            }
            Order::Shared(is_shared) => self.is_shared = is_shared,
            Order::Deadline(deadline) => {
                self.guard.extend(deadline);
                if let Some(holder) = self.holder.as_mut().filter(|it| it.is_holding()) {
                    result = holder.hold(deadline).await;
                }
            }
            _ if clock::now() >= self.guard.deadline => return Ok(Some(Outcome::Expired)),
            Order::Begin(term) => {
                let has_hook = self.brief.last_hook.is_some();
                result = self.brief.debt.iter().try_for_each(|debt| debt.incur(term, has_hook));
                (self.launcher.term, self.is_owed) = (Some(term), result.is_ok());
            }
            Order::Acquire(variables) => {
                let line = self.brief.acquire.as_deref().unwrap_or_default();
                self.start(self.launcher.hook(line).envs(variables), true)?;
            }
            Order::HoldAddresses => {
                if let Some(holder) = &mut self.holder {
                    result = holder.hold(self.guard.deadline).await;
                }
                result = result.map(|()| report(&Report::Done(Outcome::Exited(0))));
            }
            Order::Command(variables) => {
                self.start(self.launcher.command(self.command).envs(variables), false)?;
            }
            Order::Terminate => {
                let processes =
                    tree::with_descendants(children_but(&self.spared).unwrap_or_default());
                if let Some(running) = self.running.as_mut().filter(|it| it.status.is_none()) {
                    running.is_terminating = true;
                    // It alone knows how to stop its workers. Any that are stopped must be able to.
                    tree::signal_all(&[running.first], Signal::TERM);
                    tree::signal_all(&processes, Signal::CONT);
                }
            }
        }
        Ok(result.err().map(Outcome::Failed))
    }

    fn start(&mut self, command: &mut Command, is_hook: bool) -> io::Result<()> {
        let first = spawn(command)?;
        self.guard.cover(first);
        self.running = Some(Running { first, is_hook, is_terminating: false, status: None });
        Ok(())
    }

    fn note_exits(&mut self) {
        let exits = reap();
        self.spared.retain(|pid| exits.iter().all(|(gone, _)| gone != pid));
        let Some(mut running) = self.running.take() else { return };
        if let Some(&(_, status)) =
            exits.iter().find(|it| it.0 == running.first && running.status.is_none())
        {
            running.status = Some(status);
            if running.is_hook {
                self.spared = tree::children(getpid());
            } else if running.is_terminating {
                let rest = tree::with_descendants(children_but(&self.spared).unwrap_or_default());
                tree::signal_all(&rest, Signal::TERM);
            }
        }
        match running.status.filter(|_| children_but(&self.spared).is_none()) {
            Some(status) => report(&Report::Done(Outcome::Exited(status))),
            None => self.running = Some(running),
        }
    }

    /// Says whether all has been released.
    async fn end(&mut self) -> Result<(), String> {
        self.guard.tripwires.trip_except(&groups_below(self.spared.clone()));
        let is_owed = self.is_owed || self.brief.debt.as_ref().is_some_and(Debt::is_owed);
        let mut released = Ok(());
        if let Some(holder) = self.holder.as_ref().filter(|_| is_owed) {
            released = holder.remove().await;
        }
        let Brief { last_hook, hook_timeout, .. } = &self.brief;
        let Some(line) = last_hook.as_ref().filter(|_| is_owed) else {
            self.spared.clear();
            sweep(&self.spared).await;
            return released
                .inspect(|()| self.brief.debt.iter().filter(|_| is_owed).for_each(Debt::settle));
        };
        // A process that is stuck in the kernel must not keep the hook from stopping the rest.
        let is_swept = tokio::time::timeout(SWEEP_LIMIT, sweep(&self.spared)).await.is_ok();
        let earlier = tree::children(getpid());
        released = released.and(run_hook(self.launcher.hook(line), *hook_timeout).await);
        self.guard.tripwires.trip_except(&Default::default());
        tree::kill_until_gone(|| {
            reap();
            let mut left = tree::children(getpid());
            left.retain(|child| !is_swept || earlier.contains(child));
            tree::any(left)
        })
        .await;
        released.inspect(|()| self.brief.debt.iter().for_each(Debt::settle))
    }
}

/// `None` if there is no other.
fn children_but(spared: &[Pid]) -> Option<Vec<Pid>> {
    let mut children = has_children().then(|| tree::children(getpid()))?;
    children.retain(|child| !spared.contains(child));
    (spared.is_empty() || !children.is_empty()).then_some(children)
}

async fn sweep(spared: &[Pid]) {
    tree::kill_until_gone(|| {
        reap();
        children_but(spared)
    })
    .await;
}

/// The daemon keeps the orders open until it has had the last report.
fn is_abandoned() -> bool {
    let stdin = io::stdin();
    let mut orders = [PollFd::new(&stdin, PollFlags::empty())];
    _ = poll(&mut orders, Some(&Timespec::default()));
    orders[0].revents().contains(PollFlags::HUP)
}

fn report(report: &Report) {
    _ = writeln!(io::stdout(), "{}", serde_json::to_string(report).expect("it is plain data"));
}
