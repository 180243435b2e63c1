//! Thousands of real faults, with the job that judges overlap.

use hm_tests::{Cluster, FAULTS};

pub fn mixed() {
    std::thread::scope(|scope| {
        for (flags, seed) in
            [("--nodes 3", 1), ("--nodes 5", 2), ("--nodes 6", 3), ("--nodes 13", 4)]
        {
            scope.spawn(move || {
                let cluster = Cluster::start(&format!("{flags} --lease 250ms --hold-down 100ms"));
                let mut random = hm_proto::random::Random::new(seed);
                (0..500).for_each(|_| cluster.suffer(random.pick(&FAULTS), random.below(3000) as u64));
                let (terms, jobs) = (cluster.terms().len(), cluster.written().len());
                // This is what judges the history.
                drop(cluster);
                println!("{flags}: 500 faults, {terms} terms, {jobs} jobs; no overlap and no repeated term");
            });
        }
    });
}
