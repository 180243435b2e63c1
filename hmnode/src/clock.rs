//! The clock that leases are measured on. Unlike `Instant` and tokio's timers it runs on while the
//! machine is suspended, and unlike the wall clock it never steps.

use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};

use hm_proto::types::Time;
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const NANOS: u64 = 1_000_000_000;

/// The same for every process on the machine.
pub fn now() -> Time {
    let time = clock_gettime(ClockId::Boottime);
    Time(time.tv_sec as u64 * NANOS + time.tv_nsec as u64)
}

/// A timer on that clock.
pub(crate) struct Alarm {
    timer: AsyncFd<OwnedFd>,
    set_for: Time,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = timerfd_create(TimerfdClockId::Boottime, flags)?;
        // SAFETY: an `OwnedFd` keeps one descriptor open for as long as it lives.
        #[allow(unsafe_code)]
        let timer = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?;
        Ok(Self { timer, set_for: Time::NEVER })
    }

    pub fn poll_until(&mut self, cx: &mut Context, deadline: Time) -> Poll<()> {
        while now() < deadline {
            if self.set_for != deadline {
                let (tv_sec, tv_nsec) = ((deadline.0 / NANOS) as _, (deadline.0 % NANOS) as _);
                let once = Timespec { tv_sec: 0, tv_nsec: 0 };
                let setting =
                    Itimerspec { it_interval: once, it_value: Timespec { tv_sec, tv_nsec } };
                timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &setting)
                    .expect("the timer and the time are valid");
                self.set_for = deadline;
            }
            // Readiness is edge-triggered and setting the timer clears it, so it is never read.
            ready!(self.timer.poll_read_ready(cx)).expect("the runtime is running").clear_ready();
        }
        Poll::Ready(())
    }

    pub async fn until(&mut self, deadline: Time) {
        std::future::poll_fn(|cx| self.poll_until(cx, deadline)).await;
    }
}
