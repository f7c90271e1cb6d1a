#!/usr/bin/env bash
# Prints the path of a server binary, installing it on first use: Valkey 8.1 from Debian 13, the others from conda-forge.
# Usage: scripts/server.sh redis-7.0 | redis-7.2 | redis-7.4 | redis-8.8 | valkey-8.1 | valkey-9.1
set -euo pipefail
name=${1:?usage: scripts/server.sh redis-8.8}
program=${name%-*}-server
version=${name##*-}

has_version() { [[ $("$1" --version) = *"v=$version."* ]]; }

if command -v "$program" >/dev/null && has_version "$program"; then
  command -v "$program"
  exit
fi

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/cacheaside/$name
if [ ! -x "$prefix/bin/$program" ]; then
  if [ "$name" = valkey-8.1 ]; then
    echo "Installing $name into $prefix" >&2
    "$(dirname "$0")/unpack-debian.sh" trixie "$program" "$prefix" >&2
  else
    "$(dirname "$0")/conda.sh" "$name" "$prefix" "$program=$version"
  fi
fi
if ! has_version "$prefix/bin/$program"; then
  echo "$prefix/bin/$program does not run as $name. Remove $prefix, then try again." >&2
  exit 1
fi
echo "$prefix/bin/$program"
