//! What every node is told to run, whichever way the cluster is started.

use std::time::Duration;

use hm_proto::topology::parse_duration;
use humantime::format_duration;

#[derive(Clone, Debug, clap::Args)]
pub struct Duties {
    /// A shell line that each node runs every second; a node on which it fails does not lead
    #[arg(long, value_name = "CMD")]
    pub check: Option<String>,

    /// How long the job has to stop in a handover before it is killed [default: 10s]
    #[arg(long, value_name = "D", value_parser = parse_duration, requires = "job")]
    pub stop_grace: Option<Duration>,

    /// A program and its arguments, run on the leader only, with HM_NODE and HM_TERM set
    #[arg(last = true, value_name = "JOB")]
    pub job: Vec<String>,
}

impl Duties {
    /// The same, as `hmnode`'s last arguments.
    pub fn arguments(&self) -> Vec<String> {
        let check = self.check.iter().map(|line| format!("--check={line}"));
        let grace = self.stop_grace.map(|grace| format!("--stop-grace={}", format_duration(grace)));
        let separator = (!self.job.is_empty()).then(|| "--".to_owned());
        check.chain(grace).chain(separator).chain(self.job.iter().cloned()).collect()
    }
}
