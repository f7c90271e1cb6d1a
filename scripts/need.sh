#!/usr/bin/env bash
# Installs the Debian packages whose command is missing, saying so first. Where it cannot, it prints the command to run.
# Usage: scripts/need.sh redis-server:redis-server cc:gcc ...     (the command "libclang" stands for that library)
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

present() {
  if [ "$1" = libclang ]; then
    [ -n "${LIBCLANG_PATH:-}" ] || [ "$(uname)" = Darwin ] || ldconfig -p | grep 'libclang[-.0-9]*\.so' >/dev/null
  else
    command -v "$1" >/dev/null
  fi
}

missing=()
for pair in "$@"; do
  present "${pair%%:*}" || missing+=("${pair#*:}")
done
[ ${#missing[@]} -gt 0 ] || exit 0

sudo=
[ "$(id -u)" = 0 ] || sudo="sudo "
install="${sudo}apt-get update -qq && ${sudo}env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends ${missing[*]}"

if command -v apt-get >/dev/null; then
  echo "Installing what is missing: ${missing[*]}" >&2
  # A second apt-get would fail, so it takes its turn.
  flock --close "$0" sh -c "$install" >&2 && exit 0
  echo "That failed. Run this, then try again: $install" >&2
  exit 1
fi

# The module's own needs go by other names outside Debian.
others=" ${missing[*]} "
others=${others/ redis-server / redis }
if command -v dnf >/dev/null; then
  install="${sudo}dnf install -y${others/ libclang-dev / clang-devel }"
elif command -v pacman >/dev/null; then
  others=${others/ redis / valkey }
  install="${sudo}pacman -S${others/ libclang-dev / clang }"
elif command -v brew >/dev/null; then
  install="brew install$others"
fi
echo "Missing: ${missing[*]}. Run this, then try again: $install" >&2
exit 1
