//! What the hooks and a scheduled run are told in their environment.

use hm_cli::schedule;
use hm_client::control::Member;
use hm_proto::duty::WatchdogOrder;
use hm_proto::types::Term;

use crate::daemon::supervise::Variables;
use crate::handle::Handle;

/// For the command that this order starts. `None` if the leadership has just ended, so that the
/// acquire hook could not be told whom to fence.
pub fn for_order(order: WatchdogOrder, engine: &Handle) -> Option<Variables> {
    match order {
        WatchdogOrder::Acquire => for_acquire(engine),
        WatchdogOrder::RunJob(Some(time)) => Some(own([("HM_SCHEDULED", &schedule::show(time))])),
        _ => Some(Variables::new()),
    }
}

pub fn for_follow(leader: &Member, term: Term) -> Variables {
    own([
        ("HM_LEADER", &leader.name),
        ("HM_LEADER_HOST", &leader.host),
        ("HM_TERM", &term.to_string()),
    ])
}

fn for_acquire(engine: &Handle) -> Option<Variables> {
    let leadership = engine.leadership.current()?;
    let view = engine.view();
    let unfenced: Vec<&str> =
        leadership.unfenced(view.me()).members().map(|it| view.name(it)).collect();
    let previous = unfenced.first().copied().or(leadership.previous().map(|it| view.name(it)));
    Some(own([
        ("HM_PREVIOUS", previous.unwrap_or_default()),
        ("HM_PREVIOUS_STOPPED", if unfenced.is_empty() { "yes" } else { "no" }),
        ("HM_UNFENCED", &unfenced.join("\n")),
    ]))
}

fn own<const N: usize>(variables: [(&str, &str); N]) -> Variables {
    variables.map(|(name, value)| (name.into(), value.into())).into()
}
