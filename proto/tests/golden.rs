//! The bytes of wire version 2. If this fails, nodes of two releases can no longer understand each
//! other: undo the change, or raise `WIRE_VERSION` and give the upgrade step in the changelog.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use hm_proto::config::{Algorithm, MemberId, MemberSet, Phase, Priority, Stamp, Standing};
use hm_proto::election::{Aggregate, ElectionMessage, Elector, LocalInput, Occasion, Rank};
use hm_proto::mesh::{Mesh, Position};
use hm_proto::topology::{Configuration, IdOrder, Roster, Settings, Topology, numbered_nodes};
use hm_proto::types::{Booking, BootId, Round, Term, Time};
use hm_proto::wire::*;

const HERE: Position = Position(2, -1, 1);

fn settings(algorithm: Algorithm) -> Settings {
    Settings { algorithm, ..Settings::new("golden".into(), Mesh::whole(2)) }
}

/// From one node to two.
fn configuration() -> Arc<Configuration> {
    let [old, new] = [1, 2].map(|count| {
        let mesh = Mesh::with_nodes(count);
        let nodes =
            numbered_nodes(&mesh, IdOrder::Rows, ["a:1", "b:2"].map(|it| it.parse().unwrap()));
        let settings = Settings {
            version: count as u64,
            mesh: mesh.into(),
            ..settings(Algorithm::ClusteredRing)
        };
        Roster::new(&Topology::new(settings, nodes))
    });
    Configuration::new(Phase::Joint, &old, &new)
}

fn stamp() -> Stamp {
    Stamp { term: Term(300), step: 3, edition: configuration().edition }
}

fn handover() -> Handover {
    let claimant = Claimant { member: MemberId::named("n18"), boot: BootId(0x0123_4567_89ab_cdef) };
    let offer = Offer { priority: Priority::normal(23), claimant, reading: Time(5_000_000_000) };
    Handover {
        ended: Release { claimant, term: Term(300) },
        offer,
        reserved: Term(302),
        edition: stamp().edition,
        booked: Booking(1_800_000_000),
    }
}

fn lease_messages() -> Vec<LeaseMessage> {
    let Handover { ended: Release { claimant, .. }, offer, reserved, booked, .. } = handover();
    let unfenced = [claimant.member].into_iter().collect();
    let duties = Duties { stop_time: Duration::from_secs(2), booked, unfenced };
    let succession = Succession {
        predecessor: Some(claimant),
        reserved: Some(reserved),
        offered: Some(Priority::normal(23)),
        successor: Some(claimant.member),
    };
    let wave = WaveId { claimant, term: Term(300), seq: 7 };
    let mut granted = MemberSet::default();
    [70, 71, 200].into_iter().for_each(|index| granted.insert(index));
    let refusal = Refusal { term: Some(Term(301)), wait: Some(Duration::from_millis(1250)) };
    let purposes = [Purpose::First, Purpose::Renew, Purpose::Leaving];
    let claims = purposes.map(|purpose| {
        LeaseMessage::Claim(
            Claim {
                wave,
                priority: Priority { standing: Standing::KeepsPlace, id: 24 },
                purpose,
                succession,
                stamp: stamp(),
                commits: true,
                duties,
            },
            Learners::of(claimant),
        )
    });
    let tally = LeaseMessage::Tally(Tally {
        wave,
        empty: granted.clone(),
        answers: Answers {
            stored: granted.clone(),
            provisional: granted.clone(),
            unreserved: granted.clone(),
            taken: Some(reserved),
            offer: Some(offer),
            contested: true,
            booked,
            last_leader: Some(LastLeader { term: Term(299), stopped: true, claimant, unfenced }),
        },
        granted,
        learners: Learners::of(claimant),
        refusal,
        settled: true,
    });
    let release = LeaseMessage::Release(Release { claimant, term: Term(300) });
    claims.into_iter().chain([tally, release]).collect()
}

/// What a detector beside a dead node sends first under each algorithm, and an announcement.
fn election_messages() -> Vec<ElectionMessage> {
    let rank = Rank { id: 9, position: HERE };
    let own = Aggregate {
        best: Some(rank),
        standing: Standing::BackingOff(Reverse(2)),
        voters: 2,
        empty: 1,
        bridged: true,
        ahead: true,
    };
    let detect = |algorithm| {
        let (settings, dead) = (settings(algorithm), Position(1, -1, 1));
        let up = settings.mesh.links(HERE).without(HERE.link_to(dead).unwrap());
        let mut elector = Elector::new(Arc::clone(&settings.mesh), settings.plan(), rank);
        let input = LocalInput { up, own };
        elector
            .detect(Time(0), input, Some(dead), Occasion::Succession)
            .sends
            .into_iter()
            .map(|(_, sent)| sent)
    };
    let announcement = ElectionMessage::Announce { aggregate: own, step: 5 };
    Algorithm::ALL.into_iter().flat_map(detect).chain([announcement]).collect()
}

#[test]
fn every_message_has_its_released_bytes() {
    let (life, parameters) = (handover().ended.claimant, configuration().parameters.clone());
    let node = Some(Greeting { life, stamp: stamp(), version: 1, parameters });
    let body = Body { cluster_id: "golden".into(), node, intent: Intent::CallBack };
    let mut encoded = vec![Hello { name: "n18".into(), body }.encode()];
    let lease = lease_messages().into_iter().map(Message::Lease);
    let election = election_messages().into_iter().map(Message::Election);
    let anchor = Some(Mark { term: Term(300), seq: 6 });
    let poll = Message::Poll(lease_messages().remove(0));
    for message in [
        Message::Beat,
        poll,
        Message::Summon(Occasion::Succession),
        Message::Configuration(configuration().pack()),
        Message::Handover(handover()),
        Message::Probe(lease_messages().remove(0), vec![0; 3]),
        Message::Gossip(b"{}".into()),
    ]
    .into_iter()
    .chain(lease)
    .chain(election)
    {
        encoded.push(codec::encode(&Frame {
            round: Round(3),
            hears_you: true,
            anchor,
            stamp: stamp(),
            message,
        }));
    }
    let notices = [Notice::Handover(handover()), Notice::Release(handover().ended)];
    encoded.extend(notices.iter().map(codec::encode));
    let hex = |bytes: &Vec<u8>| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let lines: String = encoded.iter().map(|bytes| hex(bytes) + "\n").collect();
    assert!(lines == include_str!("../testdata/wire-2.hex"), "the wire is now:\n{lines}");
}
