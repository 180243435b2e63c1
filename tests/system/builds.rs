//! Release builds that cost little: not optimised, and all in one folder.

use std::path::Path;
use std::process::Command;

use hm_tests::{root, run};

/// The whole release profile, since a package does not carry the workspace's.
pub const QUICK: [(&str, &str); 5] = [
    ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0"),
    ("CARGO_PROFILE_RELEASE_LTO", "off"),
    ("CARGO_PROFILE_RELEASE_PANIC", "abort"),
    ("CARGO_PROFILE_RELEASE_STRIP", "true"),
    ("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "4"),
];

/// A command whose builds share their dependencies with those of `deploy/image.sh`.
pub fn building(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let tuple = run(Command::new("rustc").args(["--print", "host-tuple"])).succeeded().stdout;
    let mut command = Command::new(program);
    command.current_dir(root()).envs(QUICK).env("CARGO_BUILD_TARGET", tuple.trim());
    command.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("quick"));
    command.env("RUSTFLAGS", "-C target-feature=+crt-static");
    command
}

/// Builds into that folder take turns, since they replace each other's programs.
pub fn turn() -> std::fs::File {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("quick.lock");
    let lock = std::fs::File::create(path).unwrap();
    lock.lock().unwrap();
    lock
}
