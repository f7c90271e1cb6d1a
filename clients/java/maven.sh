# Sourced by the Java scripts: sets $root and $small_jvm, and defines maven and needs_module.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
"$root/scripts/need.sh" javac:default-jdk-headless mvn:maven

small_jvm=(-Xmx384m -XX:+UseSerialGC -XX:TieredStopAtLevel=1)

# Maven's output goes to stderr, so that a script's stdout is its own.
maven() {
  MAVEN_OPTS="${small_jvm[*]} -Djansi.mode=strip -Djansi.noreset=true ${MAVEN_OPTS:-}" mvn -B -q "$@" >&2
}

needs_module() {
  [ -n "${CACHEASIDE_SERVER:-}" ] || "$root/scripts/need.sh" redis-server:redis-server
  CACHEASIDE_MODULE=$(realpath -m "${CACHEASIDE_MODULE:-$root/target/release/libcacheaside.so}")
  export CACHEASIDE_MODULE
  if [ ! -f "$CACHEASIDE_MODULE" ]; then
    echo "$CACHEASIDE_MODULE is missing. Build it first: cargo build --release" >&2
    exit 1
  fi
}

# Prints the classpath of a Maven project's tests, having compiled them.
test_classpath() {
  maven -f "$1" test-compile dependency:build-classpath -Dmdep.outputFile=target/classpath
  echo "$1/target/test-classes:$1/target/classes:$(cat "$1/target/classpath")"
}

# Runs a Maven project's formatter check, linter and tests. Quiet Maven prints no totals, so this does.
check_project() {
  rm -rf "$1/target/surefire-reports"
  maven -f "$1" spotless:check checkstyle:check test
  awk '/^Tests run:/ { run += $3; skipped += $9 } END { print run - skipped " passed, 0 failed" }' \
    "$1"/target/surefire-reports/*.txt
}
