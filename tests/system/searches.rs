//! The exhaustive searches that take too long for `cargo test`.

use hm_sim::search::{QUICK_SEARCHES, SEARCHES, TESTED_SEARCHES, search};

#[test]
fn no_longer_schedule_of_handovers_or_changes_breaks_a_promise() {
    for bounds in &SEARCHES[QUICK_SEARCHES..TESTED_SEARCHES] {
        let findings = search(*bounds);
        assert_eq!(findings.violation, None, "{bounds:?}");
        assert!(findings.successions > 0, "{bounds:?} is too tight to test anything");
    }
}
