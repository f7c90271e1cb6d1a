package example;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CopyOnWriteArrayList;
import org.awaitility.Awaitility;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.util.Assert;
import org.springframework.util.FileSystemUtils;

/**
 * The application on a throwaway MariaDB, Redis and follower, for the run script and for the tests.
 */
final class Demo implements AutoCloseable {
  private static final String HOST = "127.0.0.1";

  private final Path directory = Files.createTempDirectory("cacheaside-example");
  private final String password = UUID.randomUUID().toString();
  private final int databasePort = freePort();
  private final int redisPort = freePort();
  private final List<Process> processes = new CopyOnWriteArrayList<>();
  final String jdbcUrl =
      "jdbc:mariadb://%s:%d/example?user=example&password=%s"
          .formatted(HOST, databasePort, password);
  final ConfigurableApplicationContext context;
  Process redis;

  Demo(String... args) throws IOException, InterruptedException {
    Runtime.getRuntime().addShutdownHook(new Thread(this::close));
    startDatabase();
    startRedis();
    context =
        new SpringApplicationBuilder(Application.class)
            .registerShutdownHook(false)
            .properties(
                "server.port=0",
                "spring.main.banner-mode=off",
                "logging.level.root=warn",
                "spring.datasource.url=" + jdbcUrl,
                "spring.data.redis.host=" + HOST,
                "spring.data.redis.port=" + redisPort)
            .run(args);
    startFollower();
  }

  public static void main(String[] args) throws IOException, InterruptedException {
    Demo demo = new Demo(args);
    System.out.printf(
        "%nOpen %s%nLook inside: redis-cli -p %d CACHEASIDE.STATS%n"
            + "Rename the project behind its back: mariadb --no-defaults -S %s example -e \"update project set name = 'Renamed'\"%n"
            + "Ctrl-C stops everything and deletes the data.%n",
        demo.url(), demo.redisPort, demo.directory.resolve("socket"));
  }

  String url() {
    return "http://%s:%s/"
        .formatted(HOST, context.getEnvironment().getProperty("local.server.port"));
  }

  private void startDatabase() throws IOException, InterruptedException {
    String data = "--datadir=" + directory.resolve("data");
    String user = "--user=" + System.getProperty("user.name");
    String small = "--innodb-log-file-size=8M";
    Process install =
        start(
            "install",
            "mariadb-install-db",
            "--no-defaults",
            data,
            user,
            small,
            "--skip-test-db",
            "--auth-root-socket-user=" + System.getProperty("user.name"),
            "--skip-name-resolve");
    Assert.state(install.waitFor() == 0, () -> log("install"));
    Path init =
        Files.writeString(
            directory.resolve("init.sql"),
            """
            create database example;
            grant all on example.* to example@'%1$s' identified by '%2$s';
            grant replication slave, replication client, slave monitor on *.* to example@'%1$s';
            """
                .formatted(HOST, password));
    Process server =
        start(
            "mariadb",
            "mariadbd",
            "--no-defaults",
            data,
            user,
            small,
            "--skip-name-resolve",
            "--innodb-flush-log-at-trx-commit=0",
            "--log-bin",
            "--binlog-format=ROW",
            "--binlog-row-metadata=FULL",
            "--bind-address=" + HOST,
            "--port=" + databasePort,
            "--socket=" + directory.resolve("socket"),
            "--init-file=" + init);
    awaitLine(server, "mariadb", "ready for connections");
  }

  void startRedis() throws IOException {
    Map<String, String> env = System.getenv();
    Path module =
        Path.of(env.getOrDefault("CACHEASIDE_MODULE", "../../target/release/libcacheaside.so"));
    redis =
        start(
            "redis",
            env.getOrDefault("CACHEASIDE_SERVER", "redis-server"),
            "--bind",
            HOST,
            "--port",
            "" + redisPort,
            "--save",
            "",
            "--loadmodule",
            module.toAbsolutePath().toString(),
            "--cacheaside.policies",
            "{\"dashboard:\":{\"max-loads\":5},\"cacheaside:projects::\":{\"max-lag-ms\":5000}}");
    awaitLine(redis, "redis", "Ready to accept connections");
  }

  /** After the application, which makes the tables. */
  private void startFollower() throws IOException {
    var command =
        new ProcessBuilder(
            System.getenv("CACHEASIDE_FOLLOW"), "run", System.getenv("CACHEASIDE_RULES"));
    command
        .environment()
        .put(
            "DATABASE_URL",
            "mysql://example:%s@%s:%d/example".formatted(password, HOST, databasePort));
    command.environment().put("REDIS_URL", "redis://%s:%d".formatted(HOST, redisPort));
    awaitLine(start("follower", command), "follower", "following from");
  }

  private Process start(String name, String... command) throws IOException {
    return start(name, new ProcessBuilder(command));
  }

  private Process start(String name, ProcessBuilder command) throws IOException {
    Process process =
        command
            .directory(directory.toFile())
            .redirectErrorStream(true)
            .redirectOutput(directory.resolve(name + ".log").toFile())
            .start();
    processes.add(process);
    return process;
  }

  private void awaitLine(Process process, String name, String line) {
    Awaitility.await()
        .atMost(Duration.ofMinutes(1))
        .until(() -> !process.isAlive() || log(name).contains(line));
    Assert.state(process.isAlive(), () -> log(name));
  }

  private String log(String name) {
    try {
      return Files.readString(directory.resolve(name + ".log"));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static int freePort() throws IOException {
    try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getByName(HOST))) {
      return socket.getLocalPort();
    }
  }

  @Override
  public void close() {
    if (context != null) {
      context.close();
    }
    for (Process process : processes) {
      process.descendants().forEach(ProcessHandle::destroyForcibly);
      process.destroyForcibly().onExit().join();
    }
    FileSystemUtils.deleteRecursively(directory.toFile());
  }
}
