#!/usr/bin/env bash
# Makes and runs a local cluster and a Compose one with each earlier release, upgrades them by the
# changelog's steps, and checks what they have kept. It needs the git history and Docker.
#
#   tests/upgrade.sh [RELEASE…]   every release, or those that are named, such as 0.2.0
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

declare -A commits=([0.1.0]=4fb2138 [0.2.0]=cfa8c08)
releases=("$@")
(($# > 0)) || releases=("${!commits[@]}")
for release in "${releases[@]}"; do
  [[ -v commits[$release] ]] || { echo "error: the releases are ${!commits[*]}" >&2 && exit 2; }
done

name=hm-test-upgrade-$$
work=$(mktemp -d)
export CARGO_TARGET_DIR=$PWD/target/upgrade CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off
clean_up() {
  for folder in "$work"/cluster-*; do
    "$work/new/hmctl" --dir "$folder" down || true
    [[ ! -f $folder/compose.yaml ]] || (cd "$folder" && docker compose down --volumes) || true
  done
  for tag in new "${releases[@]}"; do docker rmi "$name:$tag" || true; done
  rm -r "$work"
}
trap 'clean_up >/dev/null 2>&1' EXIT

# build TAG: builds the source tree that is archived on standard input. Its files get the present time,
# or Cargo would take the programs of another tree with the same version for this one's.
build() {
  local built
  mkdir "$work/source-$1"
  tar -xm -C "$work/source-$1"
  built=$("$work/source-$1/deploy/image.sh" "$name:$1")
  install -D -t "$work/$1" "$built/hmnode" "$built/hmctl"
}

old() { "$work/$release/hmctl" "$@"; }
new() { "$work/new/hmctl" "$@"; }
# Evaluates a Python expression in which `it` is the JSON on standard input.
query() { python3 -c "import json, sys; it = json.load(sys.stdin); print($1)"; }
expect() {
  echo "$release, $kind, $1: $2"
  [[ $2 == "$3" ]] || { echo "error: it should be $3" >&2 && exit 1; }
}

upgrade() {
  export HM_DIR=$work/cluster-$release-$kind
  local flags=(--size 1 --lease 2s --base-port 11400) leader=n5 history term members status
  local names='sorted(node["name"] for node in it["nodes"])'
  local changes='[(change["term"], change["to"], change["cause"]) for change in it]'
  if [[ $kind == local ]]; then
    old up "${flags[@]}" -- sleep 1d
  else
    old deploy compose "${flags[@]}" --image "$name:$release"
    old up
  fi
  old kill-leader
  old up
  old drain n6
  # 0.1.0 could not change its members, and kept no history.
  if [[ $release != 0.1.0 ]]; then
    old add
    leader=n7
    old transfer $leader
    history=$(old history --json | query "$changes")
  fi
  term=$(old status --json | query 'it["term"]')
  members=$(old status --json | query "$names")

  old down
  [[ $kind == local ]] || new deploy compose --image "$name:new"
  new up

  status=$(new status --json)
  expect "the leader" "$(query 'it["leader"]' <<<"$status")" $leader
  expect "the term is above $term" "$(query "it['term'] > $term" <<<"$status")" True
  expect "the members" "$(query "$names" <<<"$status")" "$members"
  expect n6 "$(new status n6 --json | query 'it["nodes"][0]["ineligible"]')" drained
  if [[ $kind == local ]]; then
    expect "the job runs" "$(new status $leader --json | query 'it["nodes"][0]["job"]["running"]')" True
  fi
  if [[ $release != 0.1.0 ]]; then
    expect "the history" "$(new history --json | query "[old for old in $changes if old[0] <= $term]")" "$history"
  fi
  new down
}

git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | build new
for release in "${releases[@]}"; do
  git archive "${commits[$release]}" | build "$release"
  if cmp -s "$work/$release/hmnode" "$work/new/hmnode"; then
    echo "error: $release and this tree have built the same program" >&2
    exit 1
  fi
  for kind in local compose; do upgrade; done
done
