#!/usr/bin/env bash
# Builds both programs statically on this Linux machine, and from them an image: nothing is pulled.
# The image is named $1, or hmnode:VERSION. Prints the folder that holds the programs.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
for tool in cargo docker; do
  if ! command -v $tool >/dev/null; then
    echo "error: $tool is not on the PATH; install Rust 1.89 or later, and Docker" >&2
    exit 2
  fi
done
tuple=$(rustc --print host-tuple)
if [[ $tuple != *-linux-* ]]; then
  echo "error: programs built here would not run on Linux; use docker build -f deploy/Dockerfile" >&2
  exit 2
fi
target=${CARGO_TARGET_DIR:-$root/target}
RUSTFLAGS="-C target-feature=+crt-static" cargo build --release --locked --target "$tuple" \
  --manifest-path "$root/Cargo.toml" --target-dir "$target" -p hmnode -p hmctl
built=$target/$tuple/release

context=$(mktemp -d)
trap 'rm -r "$context"' EXIT
install -D -t "$context/prebuilt/usr/local/bin" "$built/hmnode" "$built/hmctl"
install -D -m 644 -t "$context/deploy/state" "$root/deploy/state/README"
install -m 644 "$root/deploy/Dockerfile" "$root/LICENSE" "$context"
version=$("$built/hmnode" --version)
docker build --quiet --force-rm --target prebuilt --tag "${1:-${version/ /:}}" "$context" >&2
echo "$built"
