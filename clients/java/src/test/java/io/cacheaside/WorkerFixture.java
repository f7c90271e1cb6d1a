package io.cacheaside;

import com.zaxxer.hikari.HikariDataSource;
import java.util.List;
import java.util.UUID;
import org.junit.jupiter.api.AfterEach;
import org.springframework.jdbc.core.JdbcTemplate;

/** A buffer, and a schema with three counters that cannot go below zero. */
abstract class WorkerFixture extends ClientTest {
  final String schema = "s" + UUID.randomUUID().toString().replace("-", "").substring(8);
  HikariDataSource pool;
  JdbcTemplate sql;
  Buffer views;

  void use(Database database) {
    use(Setup.LETTUCE);
    pool = database.create(schema);
    sql = new JdbcTemplate(pool);
    sql.execute("create table item (id int primary key, views bigint not null check (views >= 0))");
    sql.execute("insert into item values (1, 0), (2, 0), (3, 0)");
    views = cache.buffer(key);
  }

  @AfterEach
  void closePool() {
    closeClients();
    if (pool != null) {
      pool.close();
    }
  }

  void save(List<Row> rows) {
    sql.batchUpdate(
        "update item set views = views + ? where id = ?",
        rows.stream().map(row -> new Object[] {row.sum(), Integer.parseInt(row.id())}).toList());
  }

  BufferWorker worker() {
    return views.worker(pool, this::save);
  }

  List<Long> counts() {
    return sql.queryForList("select views from item order by id", Long.class);
  }

  List<String> deadIds() {
    return sql.query(
        "select row_id from cacheaside_dead_rows order by died_at, place",
        (row, number) -> new String(row.getBytes(1)));
  }

  Object redis(String command, String... args) {
    return setup.nodeOf(key).call(command, args);
  }

  boolean isDrained() {
    return redis("EXISTS", key).equals(0L);
  }
}
