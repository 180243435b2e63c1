//! A job of 16 threads that never rest. Each appends the term to a file about once a millisecond.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

fn main() -> std::io::Result<()> {
    let path = std::env::args_os().nth(1).expect("a file");
    let file = File::options().append(true).create(true).open(path)?;
    let line = std::env::var("HM_TERM").expect("a term") + "\n";
    let spin = || {
        while (&file).write_all(line.as_bytes()).is_ok() {
            let began = Instant::now();
            while began.elapsed() < Duration::from_millis(1) {}
        }
    };
    std::thread::scope(|scope| (0..16).for_each(|_| _ = scope.spawn(spin)));
    Ok(())
}
