package io.cacheaside;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import java.net.BindException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ThreadLocalRandom;
import org.springframework.util.Assert;
import org.springframework.util.FileSystemUtils;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.util.SafeEncoder;

/** A Redis server with the module, on loopback and in a directory of its own. */
final class Server implements AutoCloseable {
  static final String HOST = "127.0.0.1";
  static final String MODULE =
      Path.of(
              System.getenv()
                  .getOrDefault("CACHEASIDE_MODULE", "../../target/release/libcacheaside.so"))
          .toAbsolutePath()
          .toString();

  final int port = freePort();
  private final List<String> command = new ArrayList<>();
  private final Path directory;
  private final String password;
  private Process process;

  Server(String... options) {
    this(null, List.of(options));
  }

  /** A Sentinel needs a configuration file, which it rewrites. */
  private Server(String configFile, List<String> options) {
    directory = unchecked(() -> Files.createTempDirectory("cacheaside-java"));
    command.add(System.getenv().getOrDefault("CACHEASIDE_SERVER", "redis-server"));
    if (configFile != null) {
      command.add(
          unchecked(() -> Files.writeString(directory.resolve("conf"), configFile)).toString());
    }
    command.addAll(List.of("--bind", HOST, "--port", "" + port, "--save", ""));
    command.addAll(options);
    int at = options.indexOf("--requirepass");
    password = at < 0 ? null : options.get(at + 1);
    Runtime.getRuntime().addShutdownHook(new Thread(this::close));
    start();
  }

  static Server standalone(String... options) {
    List<String> all = new ArrayList<>(List.of("--loadmodule", MODULE));
    all.addAll(List.of(options));
    return new Server(null, all);
  }

  /** Makes this a replica, and waits until it has caught up. */
  Server follow(Server primary) {
    primary.call("CONFIG", "SET", "repl-diskless-sync-delay", "0");
    call("REPLICAOF", HOST, "" + primary.port);
    Waits.until(() -> says("master_link_status:up", "INFO", "replication"));
    return this;
  }

  /** Watches the primary under the name "main", and fails over only when it is told to. */
  static Server sentinel(Server primary, String password) {
    String config =
        """
        sentinel monitor main %s %d 1
        sentinel auth-pass main %s
        sentinel down-after-milliseconds main 600000
        """
            .formatted(HOST, primary.port, primary.password);
    return new Server(config, List.of("--requirepass", password, "--sentinel"));
  }

  static Server clusterNode() {
    return standalone("--cluster-enabled", "yes", "--cluster-port", "" + freePort());
  }

  void meet(Server other) {
    List<?> bus = (List<?>) other.call("CONFIG", "GET", "cluster-port");
    call("CLUSTER", "MEET", HOST, "" + other.port, (String) bus.get(1));
  }

  static List<Server> cluster() {
    List<Server> nodes = new ArrayList<>();
    for (int i = 0; i < 3; i++) {
      Server node = clusterNode();
      node.call("CLUSTER", "ADDSLOTSRANGE", "" + i * 16384 / 3, "" + ((i + 1) * 16384 / 3 - 1));
      nodes.forEach(other -> other.meet(node));
      nodes.add(node);
    }
    Waits.until(
        () ->
            nodes.stream()
                .allMatch(
                    node -> node.call("CLUSTER", "INFO").toString().contains("cluster_state:ok")));
    return nodes;
  }

  void start() {
    Path log = directory.resolve("log");
    process =
        unchecked(
            () ->
                new ProcessBuilder(command)
                    .directory(directory.toFile())
                    .redirectErrorStream(true)
                    .redirectOutput(log.toFile())
                    .start());
    Waits.until(
        () -> {
          String text = unchecked(() -> Files.readString(log));
          Assert.state(process.isAlive(), "The server did not start:\n" + text);
          return text.contains("Ready to accept connections") || text.contains("+monitor");
        });
  }

  void kill() {
    unchecked(() -> process.destroyForcibly().waitFor());
  }

  /** The server keeps its sockets and its data, but answers nobody. */
  void freeze() {
    signal("STOP");
  }

  void thaw() {
    signal("CONT");
  }

  private void signal(String name) {
    assertThat(
            unchecked(
                () ->
                    new ProcessBuilder("sh", "-c", "kill -" + name + " " + process.pid())
                        .start()
                        .waitFor()))
        .isZero();
  }

  /** The reply, with bytes as text. */
  Object call(String name, String... args) {
    try (Jedis jedis = new Jedis(HOST, port, 20_000)) {
      if (password != null) {
        jedis.auth(password);
      }
      return SafeEncoder.encodeObject(jedis.sendCommand(() -> name.getBytes(UTF_8), args));
    }
  }

  boolean says(String text, String name, String... args) {
    return String.valueOf(call(name, args)).contains(text);
  }

  void awaitBlocked(int clients) {
    Waits.until(() -> says("blocked_clients:" + clients + "\r", "INFO", "clients"));
  }

  String address() {
    return HOST + ":" + port;
  }

  @Override
  public void close() {
    kill();
    FileSystemUtils.deleteRecursively(directory.toFile());
  }

  /** Below the ports that the kernel hands out, and apart from those of the Python tests. */
  static int freePort() {
    return unchecked(
        () -> {
          while (true) {
            int port = ThreadLocalRandom.current().nextInt(22_000, 32_000);
            try (ServerSocket socket = new ServerSocket(port, 1, InetAddress.getByName(HOST))) {
              return socket.getLocalPort();
            } catch (BindException taken) {
              continue;
            }
          }
        });
  }

  static <T> T unchecked(Callable<T> work) {
    try {
      return work.call();
    } catch (Exception e) {
      throw new IllegalStateException(e);
    }
  }
}
