package io.cacheaside;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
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
  private Process process;

  Server(String... options) {
    directory = unchecked(() -> Files.createTempDirectory("cacheaside-java"));
    command.add(System.getenv().getOrDefault("CACHEASIDE_SERVER", "redis-server"));
    command.addAll(List.of("--bind", HOST, "--port", "" + port, "--save", ""));
    command.addAll(List.of(options));
    Runtime.getRuntime().addShutdownHook(new Thread(this::close));
    start();
  }

  static Server standalone() {
    return new Server("--loadmodule", MODULE);
  }

  static List<Server> cluster() {
    List<Server> nodes = new ArrayList<>();
    for (int i = 0; i < 3; i++) {
      String bus = "" + freePort();
      Server node =
          new Server("--loadmodule", MODULE, "--cluster-enabled", "yes", "--cluster-port", bus);
      node.call("CLUSTER", "ADDSLOTSRANGE", "" + i * 16384 / 3, "" + ((i + 1) * 16384 / 3 - 1));
      nodes.forEach(other -> other.call("CLUSTER", "MEET", HOST, "" + node.port, bus));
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
          return text.contains("Ready to accept connections");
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
      return SafeEncoder.encodeObject(jedis.sendCommand(() -> name.getBytes(UTF_8), args));
    }
  }

  @Override
  public void close() {
    kill();
    FileSystemUtils.deleteRecursively(directory.toFile());
  }

  private static int freePort() {
    return unchecked(
        () -> {
          try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getByName(HOST))) {
            return socket.getLocalPort();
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
