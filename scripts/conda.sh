#!/usr/bin/env bash
# Installs a conda-forge package into a directory of its own, saying so first. Where it cannot, it prints the command to run.
# Usage: scripts/conda.sh NAME DIRECTORY PACKAGE=VERSION
set -euo pipefail
install=(micromamba create -y -q -p "$2" -c conda-forge "$3")
if ! command -v micromamba >/dev/null; then
  echo "$1 is missing. Install micromamba, then run: ${install[*]}" >&2
  exit 1
fi
echo "Installing $1 into $2" >&2
"${install[@]}" >&2
