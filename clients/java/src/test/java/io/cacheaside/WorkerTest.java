package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.net.SocketException;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.dao.DataAccessException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;

/** The worker's steps, on real databases. */
class WorkerTest extends WorkerFixture {
  private static final Duration BRIEF = Duration.ofMillis(1);

  @ParameterizedTest
  @EnumSource
  void badRowsDieAloneAndHoldUpNoOther(Database database) {
    use(database);
    views.add(1, 2);
    views.add(2, -1);
    views.add("x\n\0'店", 1);
    views.put(4, "not a sum");
    views.add(3, 5);
    views.add(1, 1);
    worker().invalidates(id -> List.of(keyOf(Long.parseLong(id)))).flush();
    assertThat(counts()).containsExactly(3L, 0L, 5L);
    assertThat(deadIds()).containsExactly("2", "x\n\0'店", "4");
    assertThat(sql.queryForList("select error from cacheaside_dead_rows", String.class))
        .allMatch(reason -> reason.matches("[ -~]+"));
    assertThat(isDrained()).isTrue();
    assertThat(cache.count(Counter.SAVED_ROWS)).isEqualTo(2);
    assertThat(cache.count(Counter.DEAD_ROWS)).isEqualTo(3);
  }

  @ParameterizedTest
  @EnumSource
  void aDuplicateOfTheFunctionsOwnIsADeadRowAndNotASavedBatch(Database database) {
    use(database);
    views.add(3, 1);
    views.add(4, 7);
    String insert = "insert into item values (?, ?)";
    views
        .worker(pool, rows -> rows.forEach(r -> sql.update(insert, Long.valueOf(r.id()), r.sum())))
        .flush();
    assertThat(counts()).containsExactly(0L, 0L, 0L, 7L);
    assertThat(deadIds()).containsExactly("3");
  }

  @ParameterizedTest
  @EnumSource
  void aBatchWhoseWorkerDiedAfterTheCommitIsInvalidatedAndNotSavedAgain(Database database) {
    use(database);
    texts.get(keyOf(1), () -> "old");
    views.add(1, 1);
    assertThatThrownBy(worker().lease(BRIEF).invalidates(id -> broken())::flush)
        .hasMessage("the source is down");
    assertThat(isDrained()).isFalse();
    worker().invalidates(id -> List.of(keyOf(id))).flush();
    assertThat(counts()).containsExactly(1L, 0L, 0L);
    assertThat(peek(keyOf(1))).isEqualTo("miss null");
    assertThat(cache.count(Counter.REPEATED_BATCHES)).isEqualTo(1);
  }

  @ParameterizedTest
  @EnumSource
  void workersThatRaceForTheTablesAndOutlastTheirLeasesSaveOnce(Database database) {
    use(database);
    views.add(1, 1);
    Buffer.Saver slow =
        rows -> {
          save(rows);
          Waits.sleep(200);
        };
    for (int i = 0; i < 4; i++) {
      views.worker(pool, slow).lease(BRIEF).interval(BRIEF).start();
    }
    Waits.until(this::isDrained);
    cache.close();
    assertThat(counts()).containsExactly(1L, 0L, 0L);
    assertThat(cache.count(Counter.SAVED_BATCHES)).isEqualTo(1);
  }

  @ParameterizedTest
  @EnumSource
  void aBatchThatComesBackAfterItsNameWasPrunedIsDead(Database database) {
    use(database);
    views.add(1, 1);
    worker().flush();
    sql.update("update cacheaside_batches set born = 1000");
    views.add(1, 1);
    worker().flush();
    assertThat(sql.queryForList("select born from cacheaside_batches", Long.class))
        .singleElement()
        .isNotEqualTo(1000L);
    assertThat(sql.queryForObject("select pruned_through from cacheaside_buffers", Long.class))
        .isEqualTo(1000);

    sql.update("update cacheaside_buffers set pruned_through = ?", Long.MAX_VALUE);
    views.add(2, 1);
    BufferWorker dies =
        worker()
            .invalidates(
                id -> {
                  if (!deadIds().isEmpty()) {
                    throw new InternalError("after the commit");
                  }
                  return List.of();
                });
    assertThatThrownBy(dies.lease(BRIEF)::flush).hasRootCauseMessage("after the commit");
    sql.update("delete from cacheaside_batches");
    worker().flush();
    assertThat(counts()).containsExactly(2L, 0L, 0L);
    assertThat(deadIds()).containsExactly("2");
  }

  @ParameterizedTest
  @EnumSource(names = {"MARIADB", "POSTGRES"})
  void aLostConnectionOrADeadlockKillsNoRow(Database database) {
    use(database);
    views.add(1, 1);
    AtomicInteger calls = new AtomicInteger();
    Buffer.Saver saver =
        rows -> {
          save(rows);
          int call = calls.incrementAndGet();
          if (call == 1) {
            sql.execute(
                database == Database.MARIADB
                    ? "kill connection_id()"
                    : "select pg_terminate_backend(pg_backend_pid())");
          } else if (call == 2) {
            throw new IllegalArgumentException(new SQLException("deadlock", "40001"));
          }
        };
    views.worker(pool, saver).start();
    Waits.until(this::isDrained);
    assertThat(counts()).containsExactly(1L, 0L, 0L);
    assertThat(deadIds()).isEmpty();
    assertThat(cache.count(Counter.WORKER_FAILURES)).isEqualTo(2);
  }

  @ParameterizedTest
  @EnumSource
  void aFunctionThatHidesTheEndOfTheTransactionLosesNothing(Database database) {
    use(database);
    views.add(1, 1);
    Buffer.Saver hides =
        rows -> {
          save(rows);
          try {
            sql.execute(database == Database.POSTGRES ? "select 1 / 0" : "rollback");
          } catch (DataAccessException e) {
            assertThat(database).isEqualTo(Database.POSTGRES);
          }
        };
    assertThatThrownBy(views.worker(pool, hides).lease(BRIEF)::flush)
        .isInstanceOf(RuntimeException.class);
    worker().flush();
    assertThat(counts()).containsExactly(1L, 0L, 0L);
  }

  @ParameterizedTest
  @EnumSource
  void aBatchThatItsFunctionCommittedHalfwayIsDeadAndNotTakenForSaved(Database database) {
    use(database);
    views.add(1, 1);
    views.add(2, 1);
    Buffer.Saver commits =
        rows -> {
          save(rows.subList(0, 1));
          sql.execute(database == Database.MARIADB ? "create table daily (n int)" : "commit");
          broken();
        };
    assertThatThrownBy(views.worker(pool, commits).lease(BRIEF)::flush)
        .hasMessage("the source is down");
    worker().flush();
    assertThat(counts()).containsExactly(1L, 0L, 0L);
    assertThat(deadIds()).containsExactly("1", "2");
    assertThat(sql.queryForList("select buffer_key from cacheaside_batches", String.class))
        .containsExactly(key);
  }

  @Test
  void rowsThatATableCannotRollBackAreNotSavedAgain() {
    use(Database.MARIADB);
    sql.execute("alter table item engine = MyISAM");
    views.add(1, 1);
    views.add("x", 1);
    views.worker(pool, rows -> rows.forEach(row -> save(List.of(row)))).flush();
    views.add(2, 1);
    Buffer.Saver fails =
        rows -> {
          save(rows);
          broken();
        };
    views.worker(pool, fails).flush();
    assertThat(counts()).containsExactly(1L, 1L, 0L);
    assertThat(deadIds()).containsExactly("1", "x", "2");
  }

  @Test
  void aMistakeInTheCodeOrAnOutageKillsNoRow() {
    use(Database.POSTGRES);
    views.add(1, 1);
    List<Buffer.Saver> savers =
        List.of(
            rows -> sql.update("update item set views = ? where id = ?", 1),
            rows -> sql.update("update item set views = ?", 1, 1),
            rows -> {
              throw new IllegalArgumentException(new SocketException("reset"));
            });
    for (Buffer.Saver saver : savers) {
      assertThatThrownBy(views.worker(pool, saver).lease(BRIEF)::flush)
          .isInstanceOfAny(DataAccessException.class, IllegalArgumentException.class);
    }
    worker().flush();
    assertThat(counts()).containsExactly(1L, 0L, 0L);
  }

  @Test
  void onlyTheWaitForTheWorkersTablesIsLimited() {
    use(Database.POSTGRES);
    String limit = "current_setting('lock_timeout')";
    views.add(1, 1);
    worker().flush();
    sql.execute("delete from cacheaside_batches");
    sql.execute("alter table cacheaside_batches add patience text default " + limit);
    List<String> limits = new ArrayList<>();
    views.add(1, 1);
    views
        .worker(pool, rows -> limits.add(sql.queryForObject("select " + limit, String.class)))
        .flush();
    limits.add(sql.queryForObject("select patience from cacheaside_batches", String.class));

    sql.update("update cacheaside_batches set born = 1000");
    sql.execute("alter table cacheaside_buffers add check (" + limit + " = '10s') not valid");
    views.add(1, 1);
    worker().flush();
    assertThat(limits).containsExactly("0", "10s");
    assertThat(sql.queryForObject("select pruned_through from cacheaside_buffers", Long.class))
        .isEqualTo(1000);
  }

  @ParameterizedTest
  @CsvSource({"MARIADB,false", "MARIADB,true", "POSTGRES,false", "POSTGRES,true"})
  void aWorkerBehindAFrozenOnesTransactionSaysSo(Database database, boolean isPruning)
      throws SQLException {
    use(database);
    views.add(1, 1);
    worker().flush();
    views.add(1, 1);
    Object name = ((List<?>) redis("CACHEASIDE.BUFCLAIM", key, "LEASE", "1")).get(0);
    try (Connection frozen = pool.getConnection();
        Connection own = pool.getConnection()) {
      frozen.setAutoCommit(false);
      frozen
          .createStatement()
          .execute(
              isPruning
                  ? "update cacheaside_buffers set pruned_through = 1"
                  : "insert into cacheaside_batches values ('" + name + "', '#', 0)");
      own.createStatement()
          .execute(
              database == Database.POSTGRES
                  ? "set lock_timeout = 100"
                  : "set innodb_lock_wait_timeout = 0");
      BufferWorker behind = views.worker(new SingleConnectionDataSource(own, true), this::save);
      assertThatThrownBy(behind.lease(BRIEF)::flush).hasMessageContaining("another worker");
      try (Logged log = new Logged()) {
        behind.start();
        Waits.until(() -> log.has("another worker"));
        behind.close();
      }
    }
    worker().flush();
    assertThat(counts()).containsExactly(2L, 0L, 0L);
  }

  @Test
  void noRowIsSavedAndLeftUninvalidated() {
    use(Database.H2);
    views.add(1, 1);
    views.add(2, 1);
    try (Logged log = new Logged()) {
      worker()
          .invalidates(id -> List.of(keyOf(Long.parseLong("1".equals(id) ? "secret" : id))))
          .flush();
      assertThat(log.has("NumberFormatException")).isTrue();
      assertThat(log.has("secret")).isFalse();
    }
    assertThat(counts()).containsExactly(0L, 1L, 0L);
    assertThat(deadIds()).containsExactly("1");

    texts.get(keyOf(3), () -> "old");
    views.add("x", 1);
    views.add(3, 1);
    BufferWorker noDeadRows =
        views.worker((rows, batch) -> {}).invalidates(id -> List.of(keyOf(Long.parseLong(id))));
    assertThatThrownBy(noDeadRows::flush).isInstanceOf(NumberFormatException.class);
    assertThat(isDrained()).isFalse();
    assertThat(peek(keyOf(3))).isEqualTo("miss null");
  }

  @Test
  void aDeferredConstraintKillsOnlyItsRow() {
    use(Database.POSTGRES);
    sql.execute("create table click (item int references item deferrable initially deferred)");
    List.of(1, 9, 8, 2).forEach(id -> views.add(id, 1));
    Buffer.Saver saver =
        rows -> {
          rows.forEach(row -> sql.update("insert into click values (?)", Long.valueOf(row.id())));
          if (rows.stream().anyMatch(row -> "8".equals(row.id()))) {
            sql.update("insert into item values (8, 0)");
          }
        };
    views.worker(pool, saver).flush();
    assertThat(sql.queryForList("select item from click", Integer.class)).containsExactly(1, 8, 2);
    assertThat(deadIds()).containsExactly("9");
  }

  @ParameterizedTest
  @EnumSource(names = {"MARIADB", "POSTGRES"})
  void aUserWhoMayNotCreateTablesIsToldAndWorksOnceTheyExist(Database database) {
    use(database);
    sql.execute("create user " + schema);
    String grant = "grant select, insert, update, delete on %s to " + schema;
    if (database == Database.MARIADB) {
      sql.execute(grant.formatted(schema + ".*"));
    } else {
      sql.execute("grant usage on schema %s to %s".formatted(schema, schema));
      sql.execute(grant.formatted("item"));
      sql.execute("alter default privileges in schema " + schema + " " + grant.formatted("tables"));
    }
    try (var limited = database.open(schema, schema)) {
      views.add(1, 1);
      BufferWorker worker =
          views.worker(
              limited, rows -> new JdbcTemplate(limited).update("update item set views = 1"));
      assertThatThrownBy(worker::flush).hasMessageContaining("cannot be read or created");
      cache.buffer(keyOf("other")).add(1, 0);
      cache.buffer(keyOf("other")).worker(pool, this::save).flush();
      worker.flush();
    }
    assertThat(counts()).containsOnly(1L);
  }

  @Test
  void keysThatTheColumnWouldConfuseStayApart() {
    use(Database.MARIADB);
    String longKey = prefix + "x".repeat(300);
    for (String name : List.of(key, prefix + "KEY", key + " ", key + "é", longKey, longKey + "y")) {
      cache.buffer(name).add(1, 1);
      cache.buffer(name).worker(pool, this::save).flush();
    }
    assertThat(counts()).containsExactly(6L, 0L, 0L);
    assertThat(sql.queryForList("select buffer_key from cacheaside_buffers", String.class))
        .hasSize(6)
        .contains(key)
        .anyMatch(name -> name.matches(key + "__#[0-9a-f]{64}"));
  }

  @Test
  void aTableOfNamesThatCannotRollBackIsRefused() {
    use(Database.MARIADB);
    sql.execute(
        "create table cacheaside_batches (batch varchar(64) primary key, buffer_key text,"
            + " born bigint) engine = MyISAM");
    views.add(1, 1);
    assertThatThrownBy(worker()::flush).hasMessageContaining("a table with transactions");
  }

  @Test
  void closingFinishesTheBatchInHandAndTakesNoOther() {
    use(Database.H2);
    views.add(1, 1);
    CompletableFuture<Void> entered = new CompletableFuture<>();
    CompletableFuture<Void> release = new CompletableFuture<>();
    BufferWorker worker =
        views.worker(
            pool,
            rows -> {
              entered.complete(null);
              release.join();
              save(rows);
            });
    worker.start();
    entered.join();
    views.add(2, 1);
    assertThatThrownBy(() -> worker().flush(BRIEF)).hasMessageContaining("Another worker");
    var closed = CompletableFuture.runAsync(cache::close, work -> new Thread(work).start());
    Waits.until(() -> !worker.isRunning());
    release.complete(null);
    closed.join();
    assertThat(counts()).containsExactly(1L, 0L, 0L);
    assertThat(redis("CACHEASIDE.BUFINFO", key).toString())
        .contains("ids, 1,", "lease_left_ms, null");
  }

  @Test
  void withoutADatabaseABatchComesAgainUnderItsNameAfterGrowingPauses() {
    use(Setup.JEDIS_CLUSTER);
    List<String> names = new CopyOnWriteArrayList<>();
    List<Long> times = new CopyOnWriteArrayList<>();
    cache.buffer(key).put(1, "");
    Buffer.BatchSaver saver =
        (rows, batch) -> {
          names.add(batch);
          times.add(System.nanoTime());
          if (names.size() < 3) {
            Long.parseLong(rows.get(0).value());
          }
        };
    cache.buffer(key).worker(saver).interval(BRIEF).start();
    Waits.until(this::isDrained);
    assertThat(names).hasSize(3).containsOnly(names.get(0));
    assertThat(Duration.ofNanos(times.get(2) - times.get(1))).isGreaterThan(Duration.ofMillis(499));
  }

  @Test
  void anInterruptInAPauseDoesNotEndTheWorker() {
    use(Setup.LETTUCE);
    CompletableFuture<Thread> thread = new CompletableFuture<>();
    Buffer buffer = cache.buffer(key);
    buffer.add(1, 1);
    buffer
        .worker((rows, batch) -> thread.complete(Thread.currentThread()))
        .interval(Duration.ofSeconds(2))
        .start();
    Waits.until(() -> isDrained() && thread.join().getState() == Thread.State.TIMED_WAITING);

    buffer.add(1, 1);
    thread.join().interrupt();

    Waits.until(this::isDrained);
  }

  @Test
  void aFlushEndsWhileWritesKeepComingAndKeepsTheirOrder() {
    use(Setup.LETTUCE);
    Buffer seen = cache.buffer(key);
    List<Integer> saved = new ArrayList<>();
    AtomicInteger latest = new AtomicInteger();
    AtomicBoolean done = new AtomicBoolean();
    var writer =
        Waits.spawn(
            () -> {
              while (!done.get()) {
                seen.put("id", "" + (latest.get() + 1));
                latest.incrementAndGet();
              }
              return null;
            });
    BufferWorker worker =
        seen.worker((rows, batch) -> saved.add(Integer.valueOf(rows.get(0).value())));
    Waits.until(() -> latest.get() > 0);
    for (int i = 0; i < 20; i++) {
      int before = latest.get();
      worker.flush();
      assertThat(saved.get(saved.size() - 1)).isGreaterThanOrEqualTo(before);
    }
    done.set(true);
    writer.join();
    assertThat(saved).isSorted();
  }
}
