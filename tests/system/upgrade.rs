//! What can be seen of an earlier release's folder only with the wall clock set back.

use hm_tests::fixtures::{self, BOOKED};
use hm_tests::{program, run, wait_for};

/// The task is due every second, so a cluster that had lost its booking would run this many again.
const SECONDS_BACK: u64 = 12;

#[test]
fn no_time_that_0_2_0_has_booked_is_run_again() {
    let cluster = fixtures::of_0_2_0();
    let script = format!(
        r#"export FAKETIME=$(({BOOKED} - {SECONDS_BACK} - $(date +%s))) DONT_FAKE_MONOTONIC=1
           LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketime.so.1) exec "$0" up"#
    );
    let mut up = std::process::Command::new("sh");
    up.args(["-c", &script]).arg(program("hmctl")).env("HM_DIR", cluster.dir());
    run(&mut up).succeeded();
    let first: u64 = wait_for("a run", || cluster.read("runs").lines().next()?.parse().ok());
    assert!(first > BOOKED, "{first} had been booked");
    assert!(first < BOOKED + 3600, "the clock was not set back: {first}");
}
