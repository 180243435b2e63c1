//! Sealing the node's will, keeping it where a watchdog will find it, and sending it.

use std::net::SocketAddr;

use hm_client::{look_up, notice};
use hm_proto::config::MemberId;
use hm_proto::node::StateMachine;
use hm_proto::wire::{Claimant, Notice, Will};
use tokio::task::JoinSet;

use crate::courier::{Fallback, Letter, MAX_ADDRESSES, SealedWill, WillFile};
use crate::handle::{Command, Handle};
use crate::view::View;

pub(crate) struct Executor {
    /// `None` in an embedded node, which has no watchdog.
    file: Option<WillFile>,
    kept: Option<Will>,
    is_stale: bool,
    /// The successor's name is looked up ahead, so that no handover waits for a name server.
    successor: Option<(Claimant, Vec<String>)>,
    couriers: JoinSet<()>,
}

impl Executor {
    pub fn new(file: Option<WillFile>) -> Self {
        Self { file, kept: None, is_stale: false, successor: None, couriers: JoinSet::new() }
    }

    /// The key or the addresses have changed, so the will is to be sealed again.
    pub(super) fn refresh(&mut self) {
        (self.is_stale, self.successor) = (true, None);
    }

    /// Call it before anything leaves the process that the node has decided since the last call.
    pub(super) fn keep(&mut self, node: &StateMachine, engine: &Handle) {
        let will = node.will();
        if (std::mem::replace(&mut self.kept, will) == will) & !std::mem::take(&mut self.is_stale) {
            return;
        }
        let view = engine.view();
        if let Some(successor) = will.and_then(|will| Some(will.handover?.offer.claimant))
            && self.successor.as_ref().is_none_or(|(known, _)| *known != successor)
            && let Some(address) = view.addresses(successor.member).into_iter().next()
        {
            let engine = engine.clone();
            self.successor = Some((successor, vec![address.to_string()]));
            tokio::spawn(async move {
                look_up(&address).await.map(|found| engine.send(Command::Found(successor, found)))
            });
        }
        if let Some(file) = &self.file {
            let sealed = will.map(|will| self.seal(will, node, &view));
            file.replace(sealed.as_ref()).expect("a file in memory can be emptied");
        }
    }

    pub(super) fn note_found(&mut self, member: Claimant, found: &[SocketAddr]) {
        if let Some((_, addresses)) = self.successor.as_mut().filter(|(it, _)| *it == member) {
            *addresses = found.iter().take(MAX_ADDRESSES).map(SocketAddr::to_string).collect();
        }
    }

    /// The sending begins when the engine next yields.
    pub(super) fn execute(&mut self, will: Will, node: &StateMachine, engine: &Handle) {
        while self.couriers.try_join_next().is_some() {}
        let (sealed, engine) = (self.seal(will, node, &engine.view()), engine.clone());
        // The links may work where no new connection does.
        self.couriers.spawn(sealed.send_and(move |fallback| {
            engine.send(Command::Notice(match (fallback, will.handover) {
                (Fallback::Handover, Some(handover)) => Notice::Handover(handover),
                _ => Notice::Release(will.release),
            }));
        }));
    }

    pub(super) async fn finish(self) {
        self.couriers.join_all().await;
    }

    fn seal(&self, will: Will, node: &StateMachine, view: &View) -> SealedWill {
        let address = |member: MemberId| Some(view.find(member)?.address().to_string());
        let letter = |notice, to| Letter { sealed: notice::seal(&notice, &view.keys.first), to };
        let handover = will.handover.map(|handover| {
            let to = match &self.successor {
                Some((known, found)) if *known == handover.offer.claimant => found.clone(),
                _ => address(handover.offer.claimant.member).into_iter().collect(),
            };
            letter(Notice::Handover(handover), to)
        });
        let bridged = node.peers().bridges().map(|peer| node.peers().member(peer));
        let peers = node.peers().fixed().chain(bridged).filter_map(address).take(MAX_ADDRESSES);
        SealedWill {
            handover: handover.unwrap_or_default(),
            release: letter(Notice::Release(will.release), peers.collect()),
            limit: view.timing().renew,
            patience: view.timing().tally_wait,
        }
    }
}
