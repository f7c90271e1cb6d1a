#!/usr/bin/env bash
# Prints the directory of PostgreSQL's programs, installing them on first use: Debian's, or a version from conda-forge.
# Usage: scripts/postgres.sh [18]
set -euo pipefail
version=${1:-}

installed() { printf '%s\n' /usr/lib/postgresql/${version:-*}/bin/initdb | sort -V | tail -n 1; }

if [ -z "$version" ] && [ ! -x "$(installed)" ]; then
  "$(dirname "$0")/need.sh" initdb:postgresql
fi
if [ -x "$(installed)" ]; then
  dirname "$(installed)"
  exit
elif [ -z "$version" ]; then
  dirname "$(command -v initdb)"
  exit
fi

# The server refuses to run as root, and the user that it then runs as cannot read root's home.
cache=${XDG_CACHE_HOME:-$HOME/.cache}
[ "$(id -u)" != 0 ] || cache=/var/cache
prefix=$cache/cacheaside/postgresql-$version
if [ ! -x "$prefix/bin/initdb" ]; then
  install=(micromamba create -y -q -p "$prefix" -c conda-forge "postgresql=$version")
  if ! command -v micromamba >/dev/null; then
    echo "PostgreSQL $version is missing. Install micromamba, then run: ${install[*]}" >&2
    exit 1
  fi
  echo "Installing PostgreSQL $version into $prefix" >&2
  "${install[@]}" >&2
fi
echo "$prefix/bin"
