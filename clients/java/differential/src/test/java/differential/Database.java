package differential;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;

/** The one MariaDB. Every case makes rows of its own, so nothing is cleaned up between them. */
final class Database {
  private static final String PASSWORD = UUID.randomUUID().toString();
  private static final int PORT = Processes.freePort();
  private static final AtomicLong IDS = new AtomicLong();

  static final String JDBC_URL =
      "jdbc:mariadb://%s:%d/shop?user=shop&password=%s".formatted(Processes.HOST, PORT, PASSWORD);
  static final String R2DBC_URL =
      "r2dbc:mariadb://shop:%s@%s:%d/shop".formatted(PASSWORD, Processes.HOST, PORT);

  private static final JdbcTemplate SQL =
      new JdbcTemplate(new SingleConnectionDataSource(JDBC_URL, true));

  static {
    try {
      start();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private Database() {}

  /** An id that has no row, and that no cache has seen. */
  static long newId() {
    return IDS.incrementAndGet();
  }

  static long newRow(String name) {
    long id = newId();
    insert(id, name);
    return id;
  }

  static void insert(long id, String name) {
    SQL.update("insert into product values (?, ?)", id, name);
  }

  static void tag(long id, String tag) {
    SQL.update("insert into product_tags values (?, ?)", id, tag);
  }

  static String name(long id) {
    return SQL.queryForObject("select name from product where id = ?", String.class, id);
  }

  private static void start() throws IOException {
    Processes.run(command("mariadb-install-db", "--skip-test-db"));
    Path init =
        Files.writeString(
            Processes.DIRECTORY.resolve("init.sql"),
            "create database shop;%ngrant all on shop.* to shop@'%s' identified by '%s';%n"
                .formatted(Processes.HOST, PASSWORD));
    Processes.serve(
        command(
            "mariadbd",
            "--innodb-flush-log-at-trx-commit=0",
            "--bind-address=" + Processes.HOST,
            "--port=" + PORT,
            "--socket=" + Processes.DIRECTORY.resolve("socket"),
            "--init-file=" + init),
        "ready for connections");
  }

  private static List<String> command(String program, String... own) {
    Stream<String> common =
        Stream.of(
            program,
            "--no-defaults",
            "--datadir=" + Processes.DIRECTORY.resolve("data"),
            "--tmpdir=" + Processes.DIRECTORY,
            "--user=" + System.getProperty("user.name"),
            "--innodb-log-file-size=8M",
            "--skip-name-resolve");
    return Stream.concat(common, Stream.of(own)).toList();
  }
}
