# Sourced by this fault run and by write-behind's, which builds on it: defines launch.
source "$(dirname "${BASH_SOURCE[0]}")/../../clients/java/maven.sh"
near=$root/tests/near
tools=$root/clients/python/.venv/bin

# Against the client's test classpath, which has all three drivers.
build_java() {
  local built=$1/java/target classpath
  local sources=({"$1","$near"}/java/{pom.xml,src} "$root"/clients/java/{pom.xml,src/main})
  if [ ! -f "$built/classpath" ] || [ -n "$(find "${sources[@]}" -newer "$built/classpath")" ]; then
    rm -rf "$built"
    maven -f "$1/java" spotless:check checkstyle:check
    classpath=$(test_classpath "$root/clients/java")
    javac -parameters -proc:none -Xlint:all,-classfile,-path -Werror -cp "$classpath" \
      -sourcepath "$near/java/src" -d "$built/classes" "$1"/java/src/*/*.java
    echo "$built/classes:$classpath" >"$built/classpath"
  fi
}

# Lints and builds the run in a directory, and runs it with the options that follow.
launch() {
  local here=$1 args=() names=(redis-7.0 redis-8.8 valkey-9.1) name server
  shift
  needs_module
  "$root/clients/python/venv"
  "$tools/ruff" format --check --quiet "$here"
  "$tools/ruff" check --quiet "$here"
  build_java "$here"

  if [[ " $* " != *" --server "* ]]; then
    [[ " $* " == *" --short "* ]] || names+=(valkey-8.1)
    for name in "${names[@]}"; do
      server=$("$root/scripts/server.sh" "$name")
      args+=(--server "$server")
    done
  fi
  PYTHONPATH=$near:$root/clients/python/tests exec "$tools/python" "$here/main.py" "${args[@]}" "$@"
}
