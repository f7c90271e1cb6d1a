#!/usr/bin/env bash
# Makes PREFIX/bin/PROGRAM from the package of that name in another Debian release, using this system's mirror.
# It needs no root, and leaves the system's apt sources, lists and packages alone.
# Usage: scripts/unpack-debian.sh trixie valkey-server PREFIX
set -euo pipefail
[ $# = 3 ] || { echo "usage: scripts/unpack-debian.sh RELEASE PROGRAM PREFIX" >&2 && exit 2; }
release=$1 program=$2 prefix=$(realpath -m "$3")
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# Debian's archive is the source that has this system's own release. Asking needs no earlier `apt-get update`.
mirror=
if [ -f "$keyring" ] && command -v apt-get >/dev/null; then
  own_release=$(. /etc/os-release && [ "$ID" = debian ] && echo "${VERSION_CODENAME:-}") || true
  mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(COMPONENT) $(REPO_URI)' |
    awk -v own="$own_release" '$1 == own && $2 == "main" && !found++ { print $3 }')
fi
if [ -z "$mirror" ]; then
  echo "apt has no Debian mirror here. Put the $program of Debian $release, or the same version, on PATH." >&2
  exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists,archives}/partial "$work/none"
echo "deb [signed-by=$keyring target=Packages] $mirror $release main" >"$work/sources.list"
# With nothing installed, apt fetches every library that the program needs.
touch "$work/status"
cat >"$work/apt.conf" <<CONF
Dir::Etc::SourceList "$work/sources.list";
Dir::Etc::SourceParts "$work/none";
Dir::Etc::Preferences "$work/none/preferences";
Dir::Etc::PreferencesParts "$work/none";
Dir::State "$work";
Dir::State::Lists "$work/lists";
Dir::State::status "$work/status";
Dir::Cache "$work";
Dir::Cache::Archives "$work/archives";
APT::Default-Release "";
// apt's own download user cannot enter a private directory.
APT::Sandbox::User "$(id -un)";
// The system's hooks act on the system's caches.
#clear APT::Update;
CONF
apt-get -c "$work/apt.conf" -qq update --error-on=any
apt-get -c "$work/apt.conf" -qq install --download-only --no-install-recommends "$program"

root=$prefix/root
rm -rf "$root"
mkdir -p "$root" "$prefix/bin"
for package in "$work"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
# Some of those packages have setuid programs, which nothing here runs.
chmod -R ug-s "$root"

# The release's libc may be newer than this system's, and works only with its own loader.
loader=$(echo "$root"/usr/lib/*-linux-*/ld-linux*.so.*)
printf '#!/usr/bin/env bash\nexec %q --library-path %q --argv0 "$0" %q "$@"\n' \
  "$loader" "${loader%/*}" "$root/usr/bin/$program" >"$work/launcher"
install -m 755 "$work/launcher" "$prefix/bin/$program"
