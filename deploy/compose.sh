#!/usr/bin/env bash
# Builds the image, starts 54 containers, and shows their state. Arguments go to
# `hmctl deploy compose`. The cluster's folder is $HM_DIR, or .hm-compose in the current one.
set -euo pipefail

if ! docker compose version >/dev/null 2>&1; then
  echo "error: \`docker compose\` does not run; install Docker with Compose 2.21 or later" >&2
  exit 2
fi
built=$("$(dirname "${BASH_SOURCE[0]}")/image.sh")
hmctl=$(realpath --relative-base="$PWD" "$built/hmctl")
export HM_DIR=${HM_DIR:-.hm-compose}

# With no arguments, a folder that is already set up keeps its image and its job.
if (($#)) || ! grep -qs '^x-hmnode:' "$HM_DIR/compose.yaml"; then
  "$hmctl" deploy compose "$@"
fi
"$hmctl" up
echo
"$hmctl" status

run=$(printf '%q --dir %q' "$hmctl" "$HM_DIR")
cat <<EOF

Try next:
  $run kill-leader
  (cd $(printf '%q' "$HM_DIR") && docker compose ps)
  $run up
  $run down
EOF
