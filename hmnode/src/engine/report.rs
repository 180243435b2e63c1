//! What a node reports of itself: its status and its metrics.

use hm_proto::control::{Leader, LinkStatus, OfficeStatus, Status};
use hm_proto::node::{Bar, Notice};
use hm_proto::types::{Rank, Time};

use super::Engine;

impl Engine {
    pub(super) fn status(&self, now: Time) -> Status {
        let node = &self.node;
        let (Rank { id, position }, leader) = (node.config().rank, node.leader(now));
        let link_status = |link| LinkStatus {
            link,
            neighbour: self.neighbour(link).into(),
            up: node.links_up().contains(link),
            problem: self.problems[link.index()].clone(),
        };
        Status {
            name: self.names.of(position).into(),
            position,
            id,
            version: env!("CARGO_PKG_VERSION").into(),
            state: node.state(now),
            leader: leader
                .map(|(position, _)| Leader { name: self.names.of(position).into(), position }),
            term: leader.map_or(node.store().wanted().term, |(_, term)| term),
            office: node.office(now).map(|office| OfficeStatus {
                held: now - office.since,
                left: office.until - now,
                leaving: office.leaving,
            }),
            bar: node.bar(),
            bar_detail: node.bar().and_then(|bar| self.detail_of(bar)),
            preempts_in: node.challenge_at().map(|at| at - now),
            saved: node.store().is_saved(),
            links: node.config().mesh.links(position).iter().map(link_status).collect(),
            job: self.job.clone(),
            election: node.last_election().cloned(),
            uptime: now - self.started,
        }
    }

    pub(super) fn measure(&mut self, notice: Notice) {
        let metrics = &self.handle.metrics;
        match (notice, self.node.last_election()) {
            (Notice::Leader(Some((_, term))), _) if self.last_term.replace(term) != Some(term) => {
                metrics.leader_changes.inc();
            }
            (Notice::Announced { .. }, Some(record)) => {
                metrics.election_time.observe(record.took.as_secs_f64())
            }
            _ => {}
        }
    }

    pub(super) fn measure_margin(&mut self, now: Time, ends: Option<Time>) {
        if ends != self.office_ends {
            let margin = ends.map(|ends| self.office_ends.unwrap_or(ends) - now);
            self.handle.metrics.lease_margin.set(margin.unwrap_or_default().as_secs_f64());
            self.office_ends = ends;
        }
    }

    pub(super) fn detail_of(&self, bar: Bar) -> Option<String> {
        match bar {
            Bar::DiskFailed => self.disk_error.clone(),
            Bar::Unhealthy => self.health_error.clone(),
            Bar::BackingOff => self.node.backing_off_until().map(|until| {
                let left = (until - crate::clock::now()).as_secs_f64().ceil();
                format!("its last spell in office failed; {left} s more, or until `hmctl undrain`")
            }),
            _ => None,
        }
    }
}
