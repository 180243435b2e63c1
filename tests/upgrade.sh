#!/usr/bin/env bash
# Makes and runs a local cluster and a Compose one with 0.1.0, upgrades each by the changelog's steps,
# and checks that it has kept its term, its drain and its job. It needs the git history and Docker.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

release=4fb2138
name=hm-test-upgrade-$$
work=$(mktemp -d)
export CARGO_TARGET_DIR=$PWD/target/upgrade CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off
clean_up() {
  for folder in local compose; do "$work/new/hmctl" --dir "$work/$folder" down || true; done
  (cd "$work/compose" && docker compose down --volumes) || true
  docker rmi "$name:old" "$name:new" || true
  rm -r "$work"
}
trap 'clean_up >/dev/null 2>&1' EXIT

# Arguments: the source tree, and "old" or "new".
build() {
  local built
  built=$("$1/deploy/image.sh" "$name:$2")
  install -D -t "$work/$2" "$built/hmnode" "$built/hmctl"
}
mkdir "$work/source"
git archive $release | tar -xm -C "$work/source"
build "$work/source" old
build . new

old() { "$work/old/hmctl" "$@"; }
new() { "$work/new/hmctl" "$@"; }
field() { python3 -c "import json, sys; print(json.load(sys.stdin)$1)"; }
expect() {
  echo "$1: $2"
  [[ $2 == "$3" ]] || { echo "error: it should be $3" >&2 && exit 1; }
}

for kind in local compose; do
  export HM_DIR=$work/$kind
  flags=(--size 1 --lease 2s --base-port 11400)
  if [[ $kind == local ]]; then
    old up "${flags[@]}" -- sleep 1d
  else
    old deploy compose "${flags[@]}" --image "$name:old"
    old up
  fi
  old kill-leader
  old up
  old drain n6
  term=$(old status --json | field '["term"]')

  old down
  [[ $kind == local ]] || new deploy compose --image "$name:new"
  new up

  status=$(new status --json)
  expect "$kind, the leader" "$(field '["leader"]' <<<"$status")" n5
  expect "$kind, the term is above $term" "$(field "['term'] > $term" <<<"$status")" True
  expect "$kind, n6" "$(field '["nodes"][5]["ineligible"]' <<<"$status")" drained
  [[ $kind != local ]] || expect "$kind, the job runs" "$(field '["nodes"][4]["job"]["running"]' <<<"$status")" True
  new down
done
