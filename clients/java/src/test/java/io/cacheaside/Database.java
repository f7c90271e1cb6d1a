package io.cacheaside;

import static io.cacheaside.Server.unchecked;

import com.zaxxer.hikari.HikariDataSource;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.util.Assert;
import org.springframework.util.FileSystemUtils;

/** The databases that a worker supports. Tests share the servers, and have a schema each. */
enum Database {
  H2,
  MARIADB,
  POSTGRES;

  private static final String USER = System.getProperty("user.name");
  private static final CompletableFuture<String> MARIADB_URL = Waits.spawn(Database::mariadb);
  private static final CompletableFuture<String> POSTGRES_URL = Waits.spawn(Database::postgres);

  HikariDataSource create(String schema) {
    if (this != H2) {
      new JdbcTemplate(new DriverManagerDataSource(server() + "?user=root"))
          .execute("create schema " + schema);
    }
    return open(schema, "root");
  }

  HikariDataSource open(String schema, String user) {
    HikariDataSource pool = new HikariDataSource();
    pool.setJdbcUrl(
        switch (this) {
          case H2 -> "jdbc:h2:mem:" + schema;
          case MARIADB -> server() + schema;
          case POSTGRES -> server() + "?currentSchema=" + schema;
        });
    pool.setUsername(user);
    pool.setMinimumIdle(1);
    return pool;
  }

  private String server() {
    return (this == MARIADB ? MARIADB_URL : POSTGRES_URL).join();
  }

  private static String mariadb() {
    Path home = directory();
    String server = run(List.of("../../scripts/mysql.sh", "mariadb"));
    int port = Server.freePort();
    List<String> common =
        List.of(
            "--no-defaults",
            "--datadir=" + home.resolve("data"),
            "--tmpdir=" + home,
            "--user=" + USER,
            "--innodb-log-file-size=8M",
            "--skip-name-resolve");
    run(
        join(
            List.of("mariadb-install-db"),
            common,
            List.of("--skip-test-db", "--auth-root-authentication-method=normal")));
    return serve(
        home,
        "jdbc:mariadb://%s:%d/".formatted(Server.HOST, port),
        join(
            List.of(server),
            common,
            List.of(
                "--innodb-flush-log-at-trx-commit=0",
                "--bind-address=" + Server.HOST,
                "--port=" + port,
                "--socket=" + home.resolve("socket"))));
  }

  private static String postgres() {
    Path home = directory();
    String programs = run(List.of("../../scripts/postgres.sh"));
    String data = home.resolve("data").toString();
    int port = Server.freePort();
    List<String> asUser = List.of();
    if ("root".equals(USER)) {
      // It refuses to run as root.
      run(List.of("chown", "nobody", home.toString()));
      asUser = List.of("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups");
    }
    run(
        join(
            asUser,
            List.of(programs + "/initdb", "-NA", "trust", "-U", "root", "-E", "UTF8", data)));
    return serve(
        home,
        "jdbc:postgresql://%s:%d/postgres".formatted(Server.HOST, port),
        join(
            asUser,
            List.of(
                programs + "/postgres",
                "-FD",
                data,
                "-h",
                Server.HOST,
                "-p",
                "" + port,
                "-k",
                "")));
  }

  private static Path directory() {
    var mode = PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rwx------"));
    return unchecked(() -> Files.createTempDirectory("cacheaside-java", mode));
  }

  @SafeVarargs
  private static List<String> join(List<String>... parts) {
    List<String> all = new ArrayList<>();
    for (List<String> part : parts) {
      all.addAll(part);
    }
    return all;
  }

  /** The last line of its output. */
  private static String run(List<String> command) {
    return unchecked(
        () -> {
          Process process = new ProcessBuilder(command).redirectErrorStream(true).start();
          String output = new String(process.getInputStream().readAllBytes()).strip();
          Assert.state(process.waitFor() == 0, command + " failed:\n" + output);
          return output.substring(output.lastIndexOf('\n') + 1);
        });
  }

  private static String serve(Path home, String url, List<String> command) {
    Path log = home.resolve("log");
    Process process =
        unchecked(
            new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(log.toFile())
                ::start);
    Runnable stop =
        () -> {
          process.destroy();
          process.onExit().join();
          FileSystemUtils.deleteRecursively(home.toFile());
        };
    Runtime.getRuntime().addShutdownHook(new Thread(stop));
    Waits.until(
        () -> {
          Assert.state(process.isAlive(), "The database did not start:\n" + Files.readString(log));
          try {
            DriverManager.getConnection(url, "root", "").close();
            return true;
          } catch (SQLException e) {
            return false;
          }
        });
    return url;
  }
}
