//! What every node is told to run, whichever way the cluster is started.

use std::time::Duration;

use clap::Parser;
use hm_cli::flags::positive;
use hm_proto::topology::parse_duration;
use humantime::format_duration;

#[derive(Clone, Debug, Default, Parser)]
#[command(no_binary_name = true, about = None)]
pub struct Duties {
    /// A shell line that each node runs again and again; a node on which it fails does not lead
    #[arg(long, value_name = "CMD")]
    check: Option<String>,

    /// The pause between two health checks [default: 1s]
    #[arg(long, value_name = "D", value_parser = positive)]
    check_interval: Option<Duration>,

    /// A health check that takes longer is killed, and has failed [default: 5s]
    #[arg(long, value_name = "D", value_parser = positive)]
    check_timeout: Option<Duration>,

    /// How many health checks in a row must fail to make a node unhealthy [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    check_failures: Option<u32>,

    /// How long the job has to stop in a handover before it is killed [default: 10s]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub stop_grace: Option<Duration>,

    /// A program and its arguments, run on the leader only, with HM_NODE and HM_TERM set
    #[arg(last = true, value_name = "JOB")]
    pub job: Vec<String>,
}

impl Duties {
    /// The same, as `hmnode`'s last arguments.
    pub fn arguments(&self) -> Vec<String> {
        let span = |span: Option<Duration>| span.map(|span| format_duration(span).to_string());
        let flags = [
            ("check", self.check.clone()),
            ("check-interval", span(self.check_interval)),
            ("check-timeout", span(self.check_timeout)),
            ("check-failures", self.check_failures.map(|count| count.to_string())),
            ("stop-grace", span(self.stop_grace)),
        ];
        let flags =
            flags.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
        let separator = (!self.job.is_empty()).then(|| "--".to_owned());
        flags.chain(separator).chain(self.job.iter().cloned()).collect()
    }

    /// The inverse of [`Duties::arguments`].
    pub fn from_arguments(arguments: &[String]) -> Option<Self> {
        Self::try_parse_from(arguments).ok()
    }

    /// These, with the `earlier` ones in place of what is not given.
    pub fn over(self, earlier: Self) -> Self {
        Self {
            check: self.check.or(earlier.check),
            check_interval: self.check_interval.or(earlier.check_interval),
            check_timeout: self.check_timeout.or(earlier.check_timeout),
            check_failures: self.check_failures.or(earlier.check_failures),
            stop_grace: self.stop_grace.or(earlier.stop_grace),
            job: if self.job.is_empty() { earlier.job } else { self.job },
        }
    }
}
