#!/usr/bin/env bash
# pod-images.sh PROGRAMS NAME: writes images.tar, with NAME:pause, and NAME:job, which is the project's image
# of those programs with their libraries and a BusyBox.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
context=$(mktemp -d)
trap 'rm -r "$context"; docker rmi --force "$2:job" "$2:pause" >/dev/null' EXIT
install -D -t "$context/prebuilt/usr/local/bin" "$1/hmnode" "$1/hmctl"
install -D -t "$context/prebuilt/bin" "$(command -v busybox)"
for applet in sh httpd sleep; do ln -s busybox "$context/prebuilt/bin/$applet"; done
ldd "$1/hmnode" "$1/hmctl" | grep -oP '\s\K/\S+' | while read -r library; do
  install -D "$library" "$context/prebuilt$library"
done
install -D -m 644 -t "$context/deploy/state" "$root/deploy/state/README"
install -m 644 "$root/deploy/Dockerfile" "$root/LICENSE" "$context"
docker build --quiet --force-rm --target prebuilt --tag "$2:job" "$context"
tar -cC "$context/prebuilt" bin |
  docker import --change 'ENTRYPOINT ["/bin/sh", "-c", "trap exit TERM; sleep 1d & wait"]' - "$2:pause"
docker save --output images.tar "$2:job" "$2:pause"
