//! Asking every host in turn, again and again, whether it has something that only one may have.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use super::HOSTS;
use crate::wait_for;

pub const PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Seen {
    holders: Vec<usize>,
    /// When two were first and last seen to have it at once.
    overlap: Option<(Instant, Instant)>,
}

/// Its thread ends when it is dropped.
pub struct Sampler(Arc<Mutex<Seen>>);

impl Sampler {
    pub fn start(mut has: impl FnMut(usize) -> bool + Send + 'static) -> Self {
        let seen: Arc<Mutex<Seen>> = Arc::default();
        let shared: Weak<Mutex<Seen>> = Arc::downgrade(&seen);
        std::thread::spawn(move || {
            while let Some(seen) = shared.upgrade().map(Self) {
                let holders: Vec<usize> = HOSTS.into_iter().filter(|&host| has(host)).collect();
                // It may only have moved between the two questions, unless the first has it still.
                if holders.len() > 1 && has(holders[0]) {
                    let now = Instant::now();
                    seen.lock().overlap.get_or_insert((now, now)).1 = now;
                }
                seen.lock().holders = holders;
                std::thread::sleep(PAUSE);
            }
        });
        Self(seen)
    }

    /// Waits until one host alone has it, and that is not `old`.
    #[track_caller]
    pub fn wait_other_than(&self, old: usize) -> usize {
        wait_for("another host to take over", || match self.lock().holders[..] {
            [only] if only != old => Some(only),
            _ => None,
        })
    }

    /// Since the last call.
    pub fn take_overlap(&self) -> Option<Duration> {
        self.lock().overlap.take().map(|(first, last)| last - first)
    }

    fn lock(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().expect("nothing panics under this lock")
    }
}
