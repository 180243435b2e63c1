#!/usr/bin/env bash
# Takes each rule out of a copy of the protocol, and reports which of the simulator's checks notice.
# It fails if a rule's script does not, or if the campaign misses a rule of safety.
#
#   tests/mutants.sh           every rule; run this before a release
#   tests/mutants.sh NAME…     the rules whose name contains a NAME
#   tests/mutants.sh --share   a few rules, picked by the commit's ID, with only the checks that must fail
#   tests/mutants.sh --check   only that each change still applies
#
# With CHECKS=script it runs the scripts alone, which is several times quicker.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The rule, whether safety needs it, its file in proto/src, the code, and what takes its place.
mutants=$(
  cat <<'END'
the wait after a start | safety | lease/voter.rs | now + wait.unwrap_or_default(), | now,
an empty node's wait | safety | lease/voter.rs | since + timing.longest_lease | since
leadership runs from the send time | safety | lease/leadership.rs | sent + timing.leadership | now.max(sent) + timing.leadership
the drift margin | margin | lease/leadership.rs | sent + timing.leadership | sent + timing.lease
leadership is unbroken | safety | lease/mod.rs | if self.role.leadership().is_some_and(|leadership| now >= leadership.until) { | if let Some(it) = self.role.leadership().copied() && now >= it.until { if self.broadcast.own_waves(it.term).all(|it| it.heard + self.timing.renew < now) { self.role.leader_mut().unwrap().leadership.until = Time::NEVER; self.claim(now, Priority::default()); } self.role.leader_mut().unwrap().leadership.until = now; } if false {
disk before grant | safety | lease/mod.rs | if self.voter.may_cast(vote) => { | => { let revision = Revision::AT_START;
the boot ID | safety | lease/mod.rs | ) -> Self { | ) -> Self { let me = Claimant { boot: crate::types::BootId(0), ..me };
a promise's term never falls | safety | lease/voter.rs | old.term.max(term) | old.term.min(term)
an empty node's grant counts for less | safety | config/members.rs | granted.saturating_sub(empty) > | granted.saturating_sub(empty * 0) >
a renewal names the life that granted | rare | wire/learners.rs | ^ life.boot.0 | ^ 0
an empty node learns the term's owner | rare | lease/voter.rs | if term >= self.state.value().term { | if term > self.state.value().term {
a restarted node keeps its promisee | calm | lease/voter.rs | inherited: stored.promisee.map(|promisee| (promisee.claimant, stored.term)), | inherited: None,
renewals skip the term check | calm | lease/voter.rs | if first && (stored.term | if (stored.term
candidates yield to a higher one | progress | policy/stage.rs | order.is_gt().then_some(Withdrawal::HigherClaim) | None
the job is killed before the lease ends | safety | timing.rs | kill_margin: thousandths(100) | kill_margin: thousandths(0)
a second copy is refused | safety | mesh/peers.rs | old.boot != boot && now | false && old.boot != boot && now
no claim after a handover | safety | lease/mod.rs | && now >= self.silent_until() { | && now >= Time::default() {
no release after a handover | safety | lease/mod.rs | self.events.push(LeaseEvent::HandedOver(prepared)); | self.events.push(LeaseEvent::HandedOver(prepared)); self.hear_release(None, prepared.release);
a promise moves, and is not freed | safety | lease/mod.rs | let from = handover.ended.claimant; | let from = handover.ended.claimant; self.hear_release(None, handover.ended);
no promise of a later term moves | rare | lease/voter.rs | && term <= claim.wave.term | && term >= Term(0)
each term's first grant is stored | rare | lease/voter.rs | (old.claimant, old.term) != (claimant, term) | old.claimant != claimant
the successor's term is above its own | rare | lease/incoming.rs | && term > self.used && | && (term > self.used || self.answered > Term(0)) &&
a handover is answered once | safety | lease/incoming.rs | || term <= self.answered | || term < self.answered
the successor counts from its reading | safety | lease/incoming.rs | now, offer.reading, timing | now, now, timing
a later wave seals an offer | rare | lease/outgoing.rs | (self.pending, self.reserved) | (newest.answers.offer, self.reserved)
an offer ages no faster than the clock | rare | lease/outgoing.rs | span * 98 / 100 | span * 2
a reservation is above the terms that its taker has used | progress | lease/mod.rs | answers.taken.max(used) | answers.taken.max(used.min(None))
the term is reserved | rare | lease/outgoing.rs | is_quorum(&reservers) | is_quorum(&newest.granted)
a reservation has an owner | rare | lease/voter.rs | let is_theirs = (stored.term, stored.owner) == (term, Some(owner)); | let is_theirs = stored.term >= term;
only a release of the successor's term ends the silence | rare | lease/outgoing.rs | release.covers(offer.claimant, reserved) | release.claimant == offer.claimant
a restarted voter refuses its promisee's first claim | rare | lease/voter.rs | claim.purpose.is_renewal() && self.inherited | self.inherited
a provisional grant needs the reservation | rare | lease/voter.rs | self.promise_revision.max(reservation?) | self.promise_revision
a provisional grant brings no stop time | rare | lease/mod.rs | let promised = if self.is_firm(votes) { | let promised = if true {
a stop time is renewed by firm grants only | rare | lease/mod.rs | match stop_time.is_zero() { | match true {
a joint quorum needs the old members | safety | config/members.rs | vec![old.clone(), new.clone()] | vec![new.clone()]
a joint quorum needs the new members | rare | config/members.rs | vec![old.clone(), new.clone()] | vec![old.clone()]
a step waits for a quorum of disks | rare | lease/mod.rs | is_quorum(&votes.answers.stored) | is_quorum(&votes.granted)
no vote under an older edition | rare | lease/mod.rs | if claim.stamp.edition != self.stamp().edition => | if claim.stamp.edition != self.stamp().edition && false =>
a new leader stamps the configuration | rare | lease/mod.rs | let stamp = Stamp { term, step: 1, ..self.stamp() }; | let stamp = Stamp { term: Term(1), step: 1, ..self.stamp() };
a step voids the seal | rare | lease/mod.rs | leader.handover.void(); | ();
a handover names its edition | rare | lease/mod.rs | && handover.edition == self.stamp().edition | && true
a longer lease runs out before a step | rare | lease/mod.rs | && votes.heard + self.timing.leadership >= leadership.until | && true
a promise never gets shorter | rare | lease/voter.rs | outstanding.max(now + asked) | now + asked
a longer lease is stored first | rare | lease/voter.rs | if is_new || Some(lease) > filed { | if is_new {
a longer lease is announced first | rare | timing.rs | _ => phase.choose(old, new).0, | Phase::Announced => longest_lease, _ => phase.choose(old, new).0,
a changed topology founds no cluster | rare | topology/configuration.rs | new.settings.version == 1 | true
a promise includes the stop time | safety | timing.rs | self.lease + stop_time + stop_time / 49 | self.lease
a stored promise includes the stop time | safety | lease/voter.rs | Some(Promisee { claimant, lease }) | Some(Promisee { claimant, lease: lease.min(timing.longest_lease) })
an empty node's wait includes the stop time | rare | lease/voter.rs | longest_lease + self.stop_time | longest_lease
no claim during a clean-up | safety | lease/mod.rs | (!claim.duties.stop_time.is_zero()).then_some(term) | None
a failed clean-up releases nothing | safety | policy/mod.rs | lease.abandon(); | lease.release();
slow work waits for a renewal | rare | lease/leadership.rs | self.last_leader = last; | self.last_leader = last; self.stop_time = Duration::from_secs(60);
an unfenced leader is not forgotten | rare | lease/leadership.rs | .chain(last.unfenced.members()) | .chain(None)
a booking is stored before it is won | rare | lease/voter.rs | self.stamp_revision = self.state.edit(|state| state.booked | self.state.edit(|state| state.booked
an earlier wave wins no booking | rare | lease/mod.rs | && votes.duties.booked == leadership.booked | && true
a first claim learns the last booking | safety | lease/mod.rs | votes.answers.booked | Booking(0)
a handover carries the last booking | safety | lease/mod.rs | Some(last), handover.booked | Some(last), Booking(0)
every renewal carries the last booking | rare | lease/work.rs | booked: leadership.booked, | booked: if self.booking.is_some() { leadership.booked } else { Booking(0) },
a start waits for its stop time | rare | duty/machine.rs | grant.stop_time >= self.definition.stop_time | true
a pending release is on disk first | safety | duty/machine.rs | if self.definition.has_release_hook { | if false {
a pending release outlives its daemon | safety | duty/machine.rs | Some(_) => State::Unconfirmed { release: Release::Due(now), retry: Retry::new() }, | Some(_) => State::Waiting,
a failed release confirms nothing | safety | duty/machine.rs | Release::Due(retry.after_failure(now)) | Release::Done
a failed release is tried again | safety | duty/machine.rs | Release::Due(retry.after_failure(now)) | Release::Due(Time::NEVER)
a dead watchdog confirms nothing | safety | duty/machine.rs | self.out.act(Action::Release(self.term)); | self.note_release(now, Ok(()));
the wait for the disk is bounded | rare | duty/machine.rs | now + self.definition.patience; | Time::NEVER;
the wait for a job's start is bounded | rare | duty/job.rs | now + definition.order_limit() | Time::NEVER
the wait for a release is bounded | rare | duty/machine.rs | State::Releasing { since: now, gives_up_at }; | State::Releasing { since: now, gives_up_at: Time::NEVER };
a follow hook ends with its leader | safety | duty/follow.rs | if matches!(self, Self::Running { .. }) { | if false {
an address waits for the old kernel | rare | duty/machine.rs | now >= grant.addresses_free_at() => | now >= Time::default() =>
a leader's exit is passed on | rare | node/exit_news.rs | self.spreads_at = Some(now); | self.spreads_at = None;
a crashed leader's release is waited for | rare | duty/machine.rs | if now >= self.earlier_release_ends(grant) => | if now >= Time::default() =>
a lost handover is released | rare | lease/mod.rs | self.hear_release(None, seal.handover.ended); | _ = seal;
END
)

# As many as take about three minutes on two cores.
share=8

rules=${mutants// | /$'\t'}
while IFS=$'\t' read -r name _ file code _; do
  if [[ $(<"proto/src/$file") != *"$code"* ]]; then
    echo "error: $name: proto/src/$file no longer has: $code" >&2
    exit 1
  fi
done <<<"$rules"

checks=${CHECKS:-all}
case ${1:-} in
  '') ;;
  --check) exit 0 ;;
  --share)
    checks=${CHECKS:-required}
    commit=$(git rev-parse HEAD)
    rules=$(while IFS= read -r rule; do
      printf '%s\t%s\n' "$(sha256sum <<<"$commit $rule")" "$rule"
    done <<<"$rules" | sort | sed -n "1,${share}p" | cut -f 2-)
    ;;
  *)
    rules=$(while IFS= read -r rule; do
      if grep -qFf <(printf '%s\n' "$@") <<<"${rule%%$'\t'*}"; then echo "$rule"; fi
    done <<<"$rules")
    [[ -n $rules ]] || { echo "error: no rule's name contains: $*" >&2 && exit 2; }
    ;;
esac

copy=$PWD/target/mutants
export RUSTFLAGS=-Awarnings
sim_tests() { cargo test -q --manifest-path "$copy/Cargo.toml" -p hm-sim --lib "$@" </dev/null; }
fails() { ! sim_tests -- "$@" >/dev/null 2>&1; }

mkdir -p "$copy"
find "$copy" -mindepth 1 -maxdepth 1 ! -name target -exec rm -r {} +
git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -xm -C "$copy"

failed=0
while IFS=$'\t' read -r name need file code mutant; do
  source=$(<"$copy/proto/src/$file")
  printf '%s\n' "${source/"$code"/"$mutant"}" >"$copy/proto/src/$file"
  sim_tests --no-run
  caught=()
  if fails --skip checks::; then caught+=(script); else failed=1; fi
  if [[ $checks == all || ($checks == required && $need == safety) ]]; then
    if fails three_thousand_seeds; then
      caught+=(campaign)
    elif [[ $need == safety ]]; then
      failed=1
    fi
  fi
  if [[ $checks == all ]] && fails no_schedule_of_three; then caught+=(search); fi
  printf '%-44s %-9s %s\n' "$name" "$need" "${caught[*]:-NOTHING}"
  printf '%s\n' "$source" >"$copy/proto/src/$file"
done <<<"$rules"
exit $failed
