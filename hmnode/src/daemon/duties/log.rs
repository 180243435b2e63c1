//! The duty machine's events, in the log's words.

use hm_cli::schedule;
use hm_cli::vip::Vip;
use hm_proto::duty::{Definition, Event, JobEnd};
use humantime::format_duration;
use tracing::{info, warn};

pub fn write(event: Event, definition: &Definition, vips: &[Vip]) {
    match event {
        Event::AddressesHeld(term) => {
            let addresses: Vec<String> = vips.iter().map(Vip::to_string).collect();
            info!(term = term.0, "holding {}", addresses.join(" "));
        }
        Event::AwaitingRelease(term, wait) => warn!(
            term = term.0,
            "the last leader exited with no handover, so its release hook is given up to {} ms more",
            wait.as_millis()
        ),
        Event::AwaitingAddresses(term, wait) => warn!(
            term = term.0,
            "the last leader exited with no handover, so its kernel may keep the addresses for {} ms more",
            wait.as_millis()
        ),
        Event::JobStarted(term, time) => {
            info!(term = term.0, time = time.map(schedule::show), "job started");
        }
        Event::JobEnded { term, account, how } => match how {
            JobEnd::Expected => info!(term = term.0, "job ended: {account}"),
            JobEnd::Failed => warn!(term = term.0, "job ended: {account}"),
            JobEnd::LeftForeground => warn!(
                term = term.0,
                "job ended: {account}; a job must stay in the foreground while its node leads, or have a --schedule"
            ),
        },
        Event::Released(term, took) if took > definition.stop_time => warn!(
            term = term.0,
            "released in {} ms, but a successor waits only {} for a silent leader; raise --stop-time",
            took.as_millis(),
            format_duration(definition.stop_time)
        ),
        Event::Released(term, took) => info!(term = term.0, "released in {} ms", took.as_millis()),
        Event::Problem(account) => warn!("{account}"),
    }
}
