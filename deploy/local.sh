#!/usr/bin/env bash
# Builds both programs, starts 54 nodes on this machine, and shows their state.
# Arguments go to `hmctl up`. The cluster's folder is $HM_DIR, or .hm in the current one.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
if ! command -v cargo >/dev/null; then
  echo "error: cargo is not on the PATH; install Rust 1.89 or later (see rustup.rs)" >&2
  exit 2
fi
target=${CARGO_TARGET_DIR:-$root/target}
cargo build --release --locked --manifest-path "$root/Cargo.toml" --target-dir "$target" -p hmnode -p hmctl

hmctl=$(realpath --relative-base="$PWD" "$target/release/hmctl")
"$hmctl" up "$@"
echo
"$hmctl" status --mesh

run=$(printf '%q' "$hmctl")
[[ -z ${HM_DIR:-} ]] || run+=$(printf ' --dir %q' "$HM_DIR")
cat <<EOF

Try next:
  $run kill-leader
  $run status
  $run history
  $run up
  $run down
EOF
