//! Changing a cluster of real processes, and striking it meanwhile.

use std::process::Stdio;
use std::time::Duration;

use crate::{Child, Cluster, Signal, is_alive, signal, wait_until};

impl Cluster {
    /// The members, by the cluster's own topology.
    pub fn names(&self) -> Vec<String> {
        let status = self.status();
        let nodes = status["nodes"].as_array().expect("a list of nodes").iter();
        nodes.map(|node| node["name"].as_str().expect("a name").into()).collect()
    }

    /// Waits until `count` nodes agree on a leader and on the topology, and returns the status.
    #[track_caller]
    pub fn wait_whole(&self, count: usize) -> serde_json::Value {
        self.wait_status(&format!("{count} nodes to agree"), |status| {
            let nodes = status["nodes"].as_array().expect("a list of nodes");
            let is_whole = |node: &serde_json::Value| {
                let mut links = node["links"].as_array().into_iter().flatten();
                node["empty"] == false
                    && node["config_version"] == status["config_version"]
                    && links.all(|it| it["up"] == true)
            };
            (nodes.len(), &status["agreeing"]) == (count, &count.into())
                && status["quorum"] == count / 2 + 1
                && status["next_config_version"].is_null()
                && nodes.iter().all(is_whole)
        })
    }

    /// Adds or removes a node, and kills one meanwhile: the leader, or any. `dice` picks
    /// the change, the victim and the moment. Then it heals the cluster, and waits until the change is over.
    #[track_caller]
    pub fn change_under_fire(&self, mut dice: impl FnMut(usize) -> usize) {
        let (names, (leader, _)) = (self.names(), self.leader());
        let version = self.status()["config_version"].as_u64().expect("a version");
        let (words, count) = match names.len() < 4 + dice(5) {
            true => ("add".into(), names.len() + 1),
            false => (format!("remove {}", names[dice(names.len())]), names.len() - 1),
        };
        let victim = if dice(2) == 0 { &leader } else { &names[dice(names.len())] };
        let (pid, log) = (self.pid(victim), self.log(&leader).len());
        let mut change =
            Child::spawn(self.command(&words).stdout(Stdio::null()).stderr(Stdio::null()));
        // `wait_until` looks too seldom to land inside a removal.
        while !self.log(&leader)[log..].contains("changing to version") && is_alive(change.pid()) {
            std::thread::yield_now();
        }
        let span = if words == "add" { 400_000 } else { 6000 };
        std::thread::sleep(Duration::from_micros(dice(span) as u64));
        signal(pid, Signal::KILL);
        wait_until("it to end", || !is_alive(pid));
        self.hmctl(&format!("start {victim}"));
        change.wait();
        self.ok("apply");
        self.hmctl(&format!("undrain {victim}"));
        assert_eq!(self.wait_whole(count)["config_version"], version + 1, "{words}");
    }
}
