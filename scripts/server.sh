#!/usr/bin/env bash
# Prints the path of a server binary, installing it from conda-forge on first use.
# Usage: scripts/server.sh redis-7.0 | redis-7.2 | redis-7.4 | redis-8.8 | valkey-9.1
set -euo pipefail
name=${1:?usage: scripts/server.sh redis-8.8}
program=${name%-*}-server
version=${name##*-}

if command -v "$program" >/dev/null && "$program" --version | grep -qF "v=$version."; then
  command -v "$program"
  exit
fi

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/cacheaside/$name
if [ ! -x "$prefix/bin/$program" ]; then
  install=(micromamba create -y -q -p "$prefix" -c conda-forge "$program=$version")
  if ! command -v micromamba >/dev/null; then
    echo "$name is missing. Install micromamba, then run: ${install[*]}" >&2
    exit 1
  fi
  echo "Installing $name into $prefix" >&2
  "${install[@]}" >&2
fi
echo "$prefix/bin/$program"
