//! The benchmark: `cargo bench --bench peers` measures us and etcd side by side. Other parts are
//! chosen by name after `--`. `docs/performance.md` has the method and the figures.

mod availability;
mod etcd;
mod figures;
mod ours;
mod plot;
mod scale;
mod soak;

use std::process::ExitCode;

use figures::{Figures, Times};

type Row = (&'static str, fn(&Figures) -> f64);

const PARTS: [(&str, fn()); 13] = [
    ("etcd", side_by_side),
    ("ours", || report(&[("hmnode, 54", ours::measure())])),
    ("scale", scale::processes),
    ("simulated", scale::simulated),
    ("leases", ours::short_leases),
    ("minorities", availability::minorities),
    ("large-minority", availability::large_minority),
    ("blackout", availability::blackout),
    ("heavy-loss", availability::heavy_loss),
    ("churn", soak::churn),
    ("busy", soak::busy),
    ("loss", soak::loss),
    ("delay", soak::delay),
];

fn main() -> ExitCode {
    let named: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    // The programs are built on first use, which must not be timed.
    hm_tests::program("hmctl");
    for name in named.iter().map(String::as_str).chain(named.is_empty().then_some("etcd")) {
        let Some((_, part)) = PARTS.iter().find(|(known, _)| *known == name) else {
            eprintln!(
                "error: no part is called {name}; the parts are {:?}",
                PARTS.map(|part| part.0)
            );
            return ExitCode::from(2);
        };
        part();
    }
    ExitCode::SUCCESS
}

fn side_by_side() {
    println!("{}", etcd::version());
    report(&[
        ("hmnode, 54", ours::measure()),
        ("etcd, 5", etcd::measure(5, 11, &[])),
        ("etcd, 54", etcd::measure(54, 3, &[])),
        ("etcd, 5, 500 ms", etcd::measure(5, 7, &["--election-timeout=500"])),
    ]);
}

/// A Markdown table, with the first column's figure as a share of each of the others'. The worst
/// of unequal numbers of trials are not compared.
fn report(columns: &[(&str, Figures)]) {
    let rows: [Row; 11] = [
        ("leader killed, median ms", |f| f.killed.median()),
        ("leader killed, worst ms", |f| f.killed.worst()),
        ("leader frozen, median ms", |f| f.frozen.median()),
        ("leader frozen, worst ms", |f| f.frozen.worst()),
        ("orderly stop, median ms", |f| f.stopped.median()),
        ("orderly stop, worst ms", |f| f.stopped.worst()),
        ("start to a leader, ms", |f| f.start.median()),
        ("RSS a node, MiB", |f| f.rest.rss_mib),
        ("PSS a node, MiB", |f| f.rest.pss_mib),
        ("CPU at rest, all nodes, % of a core", |f| f.rest.cpu_percent),
        ("written to disk at rest, KiB", |f| f.rest.written_kib),
    ];
    let line = |cells: Vec<String>| println!("| {} |", cells.join(" | "));
    let shares = columns[1..].iter().map(|(name, _)| format!("ours / {name}"));
    line(
        [String::new()]
            .into_iter()
            .chain(columns.iter().map(|(name, _)| name.to_string()))
            .chain(shares)
            .collect(),
    );
    line(vec!["---".into(); 2 * columns.len()]);
    for (title, figure) in rows {
        let values: Vec<f64> = columns.iter().map(|(_, figures)| figure(figures)).collect();
        let shares = values[1..].iter().map(|&v| {
            if v > 0.0 && !title.contains("worst") {
                format!("{:.2}", values[0] / v)
            } else {
                "".into()
            }
        });
        line(
            [title.to_owned()]
                .into_iter()
                .chain(values.iter().map(|v| format!("{v:.1}")))
                .chain(shares)
                .collect(),
        );
    }
    let trials = |times: &Times| times.0.len();
    for (name, f) in columns {
        println!(
            "{name}: {} kills, {} freezes, {} stops",
            trials(&f.killed),
            trials(&f.frozen),
            trials(&f.stopped)
        );
    }
}
