# Sourced by check and run: installs MariaDB if it is missing, builds the follower, and puts the client into Maven's local repository.
source "$(dirname "${BASH_SOURCE[0]}")/../../clients/java/maven.sh"
needs_module
"$root/scripts/need.sh" mariadbd:mariadb-server
export PATH=$PATH:/usr/sbin
maven -f "$root/clients/java" -Dmaven.test.skip install
CACHEASIDE_FOLLOW=$("$root/scripts/follower.sh")
export CACHEASIDE_FOLLOW CACHEASIDE_RULES=$root/examples/spring/follow.toml
