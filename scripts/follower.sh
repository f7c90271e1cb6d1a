#!/usr/bin/env bash
# Prints the path of a follower for demos and tests: CACHEASIDE_FOLLOW, or else a debug build, which is ready sooner.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
if [ -z "${CACHEASIDE_FOLLOW:-}" ]; then
  "$root/scripts/need.sh" cc:build-essential
  cargo build --locked --workspace --bin cacheaside-follow --manifest-path "$root/follower/Cargo.toml" --target-dir "$root/follower/target" >&2
fi
realpath "${CACHEASIDE_FOLLOW:-$root/follower/target/debug/cacheaside-follow}"
