#!/usr/bin/env bash
# Prints the path of a database server, installing it on first use: MariaDB from Debian, MySQL from conda-forge.
# Usage: scripts/mysql.sh mariadb | mysql-8.4 | mysql-9.6
set -euo pipefail
name=${1:?usage: scripts/mysql.sh mysql-8.4}
PATH=$PATH:/usr/sbin

if [ "$name" = mariadb ]; then
  "$(dirname "$0")/need.sh" mariadbd:mariadb-server mariadb-install-db:mariadb-server
  command -v mariadbd
  exit
fi

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/cacheaside/$name
if [ ! -x "$prefix/bin/mysqld" ]; then
  "$(dirname "$0")/conda.sh" "$name" "$prefix" "mysql-server=${name#mysql-}"
fi
echo "$prefix/bin/mysqld"
