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
  "$(dirname "$0")/conda.sh" "PostgreSQL $version" "$prefix" "postgresql=$version"
fi
echo "$prefix/bin"
