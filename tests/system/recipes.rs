//! Each recipe of the manual, against the real thing. `cargo bench --bench peers -- recipes` does more rounds.

use hm_tests::recipes::{address, container, quota, tasks};

#[test]
fn a_floating_ip_for_nginx_is_on_one_host() {
    assert_eq!(address::campaign(2, || ()).len(), 10);
}

#[test]
fn one_container_runs() {
    container::campaign(1);
}

#[test]
fn no_time_runs_twice_with_wall_clocks_apart() {
    assert!(tasks::cron_campaign(1) > 5);
}

#[test]
fn one_python_program_works() {
    tasks::python_campaign(1);
}

#[test]
fn a_cpu_quota_brings_a_stop_time_that_keeps_a_busy_job_from_overlapping() {
    let (stop_time, overlaps) = quota::campaign(25, 3, &[]);
    assert!(stop_time >= 1000, "{stop_time}");
    assert_eq!(overlaps, 0);
}
