//! Blocks of loopback ports that no other test is using.

use std::fs::File;
use std::net::TcpListener;

/// Below the range from which Linux picks the ports of outgoing connections.
const RANGE: std::ops::Range<u16> = 12_000..32_000;
const BLOCK: u16 = 400;

/// 400 ports from `base`, held by a file lock so that tests in other processes keep off too.
pub struct Ports {
    pub base: u16,
    _lock: File,
}

impl Ports {
    pub fn reserve() -> Self {
        crate::wait_for("free ports", || RANGE.step_by(BLOCK.into()).find_map(Self::try_block))
    }

    /// Waits for the block that begins at `base`.
    pub fn reserve_at(base: u16) -> Self {
        crate::wait_for(&format!("the ports from {base}"), || Self::try_block(base))
    }

    fn try_block(base: u16) -> Option<Self> {
        let lock = File::create(std::env::temp_dir().join(format!("hm-test-ports-{base}"))).ok()?;
        lock.try_lock().ok()?;
        let free = (base..base + BLOCK).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok());
        free.then_some(Self { base, _lock: lock })
    }

    /// The HTTP port of the `number`th node, counted from 1.
    pub fn http(&self, number: u16) -> u16 {
        self.base + BLOCK / 2 + number - 1
    }

    /// One of a few ports that no node is given.
    pub fn spare(&self, nth: u16) -> u16 {
        self.base + BLOCK - 1 - nth
    }
}
