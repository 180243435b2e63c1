//! The node's Prometheus metrics.

use hm_proto::control::Status;
use hm_proto::election::Algorithm;
use hm_proto::lease::LeaseMessage;
use hm_proto::mesh::Link;
use hm_proto::message::Message;
use hm_proto::node::State;
use prometheus::core::Collector;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry,
    TextEncoder,
};

const LEASE_PHASES: [&str; 4] = ["claim", "tally", "release", "beat"];
const SECONDS: [f64; 9] = [0.0005, 0.002, 0.005, 0.02, 0.05, 0.2, 0.5, 2.0, 5.0];

/// What is counted as it happens. The rest is read from the status at each scrape.
pub(crate) struct Metrics {
    messages: IntCounterVec,
    /// The election's four phases, then the lease's.
    by_phase: Vec<Option<IntCounter>>,
    pub leader_changes: IntCounter,
    pub election_time: Histogram,
    pub disk_time: Histogram,
    pub disk_failures: IntCounter,
    pub lease_margin: Gauge,
}

impl Metrics {
    pub fn new(algorithm: Algorithm) -> Self {
        let counter = |name, help| valid(IntCounter::new(name, help));
        let histogram = |name, help| {
            valid(Histogram::with_opts(HistogramOpts::new(name, help).buckets(SECONDS.into())))
        };
        let messages = Opts::new("hm_messages_sent_total", "Messages sent to neighbours.");
        let messages = valid(IntCounterVec::new(messages, &["phase"]));
        let phases = algorithm.phases().into_iter().chain(LEASE_PHASES);
        Self {
            by_phase: phases
                .map(|phase| (!phase.is_empty()).then(|| messages.with_label_values(&[phase])))
                .collect(),
            messages,
            leader_changes: counter(
                "hm_leader_changes_total",
                "New terms that this node has seen in office.",
            ),
            election_time: histogram(
                "hm_election_duration_seconds",
                "From this node's first part in an election to its outcome.",
            ),
            disk_time: histogram(
                "hm_disk_write_duration_seconds",
                "Time to write and sync the state file.",
            ),
            disk_failures: counter(
                "hm_disk_write_failures_total",
                "Writes of the state file that failed.",
            ),
            lease_margin: valid(Gauge::new(
                "hm_lease_margin_seconds",
                "Time that was left in office when the last renewal came; 0 out of office.",
            )),
        }
    }

    pub fn count(&self, link: Link, message: &Message) {
        let phase = match message {
            Message::Election(message) => usize::from(message.hop(link).phase),
            Message::Lease(LeaseMessage::Claim(_)) => 4,
            Message::Lease(LeaseMessage::Tally(_)) => 5,
            Message::Lease(LeaseMessage::Release(_)) => 6,
            Message::Beat => 7,
        };
        self.by_phase[phase].iter().for_each(IntCounter::inc);
    }

    pub fn render(&self, status: &Status, dropped_lines: u64) -> String {
        let gauge = |name: &str, help: &str, value: f64| -> Box<dyn Collector> {
            let gauge = valid(Gauge::new(name, help));
            gauge.set(value);
            Box::new(gauge)
        };
        let flags = |name: &str,
                     help: &str,
                     label: &str,
                     values: Vec<(&str, bool)>|
         -> Box<dyn Collector> {
            let family = valid(GaugeVec::new(Opts::new(name, help), &[label]));
            values
                .into_iter()
                .for_each(|(key, on)| family.with_label_values(&[key]).set(on.into()));
            Box::new(family)
        };
        let roles = [State::Normal, State::Candidate, State::Leader]
            .map(|role| (role.name(), role == status.state));
        let links = status.links.iter().map(|link| (link.neighbour.as_str(), link.up)).collect();
        let job_runs = status.job.as_ref().is_some_and(|job| job.running);
        let help = "Lines that the log could not take.";
        let dropped = valid(IntCounter::new("hm_log_lines_dropped_total", help));
        dropped.inc_by(dropped_lines);
        let collectors: [Box<dyn Collector>; 13] = [
            Box::new(dropped),
            flags("hm_role", "1 for the state that this node is in.", "role", roles.into()),
            flags("hm_link_up", "1 while the link works both ways.", "neighbour", links),
            gauge("hm_term", "The leader's term, or else the highest seen.", status.term.0 as f64),
            gauge(
                "hm_has_leader",
                "1 while this node hears a leader, or is one.",
                status.leader.is_some().into(),
            ),
            gauge("hm_eligible", "1 while this node may take office.", status.bar.is_none().into()),
            gauge("hm_job_running", "1 while this node runs the job.", job_runs.into()),
            Box::new(self.messages.clone()),
            Box::new(self.leader_changes.clone()),
            Box::new(self.election_time.clone()),
            Box::new(self.disk_time.clone()),
            Box::new(self.disk_failures.clone()),
            Box::new(self.lease_margin.clone()),
        ];
        let registry = Registry::new();
        collectors.into_iter().for_each(|collector| valid(registry.register(collector)));
        valid(TextEncoder::new().encode_to_string(&registry.gather()))
    }
}

fn valid<T>(made: prometheus::Result<T>) -> T {
    made.expect("the metrics' names are valid and distinct")
}
