package differential;

import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** A throwaway Redis with the module loaded. */
final class Redis {
  /** Every load of the cache "reports" is refused, as at a load limit. */
  private static final String POLICIES = "{\"cacheaside:reports:\":{\"max-loads\":0}}";

  final int port = Processes.freePort();
  private final Redis master;
  private Process process;

  Redis() {
    this(null);
  }

  private Redis(Redis master) {
    this.master = master;
    start();
  }

  Redis newReplica() {
    return new Redis(this);
  }

  void start() {
    Map<String, String> env = System.getenv();
    Path module =
        Path.of(env.getOrDefault("CACHEASIDE_MODULE", "../../../target/release/libcacheaside.so"));
    List<String> command = new ArrayList<>();
    command.add(env.getOrDefault("CACHEASIDE_SERVER", "redis-server"));
    command.addAll(List.of("--bind", Processes.HOST, "--port", "" + port));
    command.addAll(List.of("--save", "", "--dbfilename", port + ".rdb"));
    command.addAll(List.of("--repl-diskless-sync-delay", "0"));
    command.addAll(List.of("--loadmodule", module.toAbsolutePath().toString()));
    command.addAll(List.of("--cacheaside.policies", POLICIES));
    if (master != null) {
      command.addAll(List.of("--replicaof", Processes.HOST, "" + master.port));
    }
    process =
        Processes.serve(
            command, master == null ? "Ready to accept connections" : "Finished with success");
  }

  void kill() {
    process.destroyForcibly().onExit().join();
  }
}
