package io.cacheaside.internal.buffer;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheaside.CacheasideException;
import io.cacheaside.Row;
import io.cacheaside.internal.runtime.Digests;
import java.sql.Connection;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.OptionalLong;
import java.util.UUID;
import java.util.regex.Pattern;
import org.springframework.dao.DataAccessException;
import org.springframework.dao.DuplicateKeyException;
import org.springframework.jdbc.BadSqlGrammarException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.support.TransactionTemplate;

/** One buffer's part of the three tables that docs/write-behind.md defines for all clients. */
final class Tables {
  private static final Pattern NOT_PLAIN = Pattern.compile("[^!-~]|[A-Z#]");
  private static final int KEY_LENGTH = 255;
  private static final int READABLE_LENGTH = 190;

  /** Stands for the buffer's key beside a batch's name, until all its rows are accounted for. */
  private static final String UNFINISHED = "#";

  private static final int MYSQL_PARTIAL_ROLLBACK = 1196;
  private static final String LOCK_WAIT = "10s";
  private static final String LOCKED =
      " is locked out of the worker's tables, probably by the open transaction of another worker"
          + " that is slow, frozen or cut off";

  private final boolean isPostgres;
  private final boolean isMysql;
  private final JdbcTemplate sql;
  private final TransactionTemplate transaction;
  private final String key;

  /** Makes what is missing. Any number of workers may be doing the same. */
  Tables(JdbcTemplate sql, TransactionTemplate transaction, String bufferKey) {
    this.sql = sql;
    this.transaction = transaction;
    key = columnKey(bufferKey);
    String product = sql.execute((Connection db) -> db.getMetaData().getDatabaseProductName());
    isPostgres = "PostgreSQL".equals(product);
    isMysql = "MySQL".equals(product) || "MariaDB".equals(product);
    createTables();
    checkRollback();
    addBuffer();
  }

  /** A buffer's key as the tables have it: one that no collation takes for another, and fits. */
  private static String columnKey(String key) {
    byte[] bytes = key.getBytes(UTF_8);
    if (bytes.length <= KEY_LENGTH && !NOT_PLAIN.matcher(key).find()) {
      return key;
    }
    String start = new String(bytes, 0, Math.min(bytes.length, READABLE_LENGTH), ISO_8859_1);
    return NOT_PLAIN.matcher(start.toLowerCase(Locale.ROOT)).replaceAll("_")
        + "#"
        + Digests.sha256(bytes);
  }

  private void createTables() {
    String batches =
        "batch VARCHAR(64) NOT NULL PRIMARY KEY, buffer_key VARCHAR(255) NOT NULL,"
            + " born BIGINT NOT NULL";
    if (isMysql) {
      create("cacheaside_batches", batches + ", INDEX cacheaside_batches_born (buffer_key, born)");
    } else {
      create(
          "cacheaside_batches",
          batches,
          "CREATE INDEX cacheaside_batches_born ON cacheaside_batches (buffer_key, born)");
    }
    create(
        "cacheaside_buffers",
        "buffer_key VARCHAR(255) NOT NULL PRIMARY KEY, pruned_through BIGINT NOT NULL");
    create(
        "cacheaside_dead_rows",
        """
        batch VARCHAR(64) NOT NULL, place INTEGER NOT NULL, buffer_key VARCHAR(255) NOT NULL,
        row_id %1$s NOT NULL, kind VARCHAR(3) NOT NULL, row_value %1$s NOT NULL,
        error VARCHAR(1000) NOT NULL, died_at BIGINT NOT NULL, PRIMARY KEY (batch, place)"""
            .formatted(isPostgres ? "BYTEA" : isMysql ? "MEDIUMBLOB" : "BLOB"));
  }

  private void create(String table, String columns, String... indexes) {
    // Even CREATE TABLE IF NOT EXISTS needs the right to create tables.
    if (exists(table)) {
      return;
    }
    String engine = isMysql ? " ENGINE=InnoDB" : "";
    try {
      transaction.executeWithoutResult(
          status -> {
            sql.execute("CREATE TABLE " + table + " (" + columns + ")" + engine);
            List.of(indexes).forEach(sql::execute);
          });
    } catch (DataAccessException e) {
      if (!exists(table)) {
        throw new CacheasideException(
            table + " cannot be read or created. docs/write-behind.md has its definition", e);
      }
    }
  }

  private boolean exists(String table) {
    try {
      sql.execute("SELECT 1 FROM " + table + " WHERE 1 = 0");
      return true;
    } catch (BadSqlGrammarException e) {
      return false;
    }
  }

  /** A name that outlived a failed save would have its batch taken for saved. */
  private void checkRollback() {
    Batch trial = new Batch("0-test-" + UUID.randomUUID(), List.of());
    transaction.executeWithoutResult(
        status -> {
          status.setRollbackOnly();
          insertName(trial);
        });
    if (finds("SELECT 1 FROM cacheaside_batches WHERE batch = ?", trial.name())) {
      transaction.execute(
          status -> sql.update("DELETE FROM cacheaside_batches WHERE batch = ?", trial.name()));
      throw new CacheasideException("cacheaside_batches must be a table with transactions", null);
    }
  }

  private void addBuffer() {
    if (!finds("SELECT 1 FROM cacheaside_buffers WHERE buffer_key = ?", key)) {
      String insert = "INSERT INTO cacheaside_buffers (buffer_key, pruned_through) VALUES (?, 0)";
      transaction.executeWithoutResult(
          status -> {
            if (!insertNew(insert, key)) {
              status.setRollbackOnly();
            }
          });
    }
  }

  /**
   * Records the batch's name, and answers how far names have been pruned. Empty if the name is
   * there already: the transaction must then be rolled back.
   */
  OptionalLong enter(Batch batch) {
    boolean isLimited = limitLockWaits();
    try {
      if (!insertName(batch)) {
        return OptionalLong.empty();
      }
      long prunedThrough = prunedThrough();
      if (isLimited) {
        sql.execute("SET LOCAL lock_timeout = 0");
      }
      return OptionalLong.of(prunedThrough);
    } catch (DataAccessException e) {
      throw RowErrors.isLockTimeout(e)
          ? new CacheasideException("The batch " + batch.name() + LOCKED, e)
          : e;
    }
  }

  /** PostgreSQL would wait in silence for as long as a frozen worker's connection lasts. */
  private boolean limitLockWaits() {
    return isPostgres
        && finds(
            "SELECT set_config('lock_timeout', ?, true) WHERE current_setting('lock_timeout') = '0'",
            LOCK_WAIT);
  }

  private boolean insertName(Batch batch) {
    String insert = "INSERT INTO cacheaside_batches (batch, buffer_key, born) VALUES (?, ?, ?)";
    return insertNew(insert, batch.name(), UNFINISHED, batch.born());
  }

  private boolean insertNew(String insert, Object... values) {
    try {
      sql.update(insert, values);
      return true;
    } catch (DuplicateKeyException e) {
      return false;
    }
  }

  /** False if the name is gone, or is that of a transaction that finished. */
  boolean markFinished(Batch batch) {
    String mark = "UPDATE cacheaside_batches SET buffer_key = ? WHERE batch = ? AND buffer_key = ?";
    return sql.update(mark, key, batch.name(), UNFINISHED) == 1;
  }

  /** Going back defers them again, for the next half. */
  void checkDeferred() {
    if (isPostgres) {
      sql.execute(
          "SAVEPOINT cacheaside; SET CONSTRAINTS ALL IMMEDIATE;"
              + " ROLLBACK TO cacheaside; RELEASE cacheaside");
    }
  }

  /** To be asked straight after a rollback. */
  boolean wasRollbackPartial() {
    return isMysql
        && sql.query("SHOW WARNINGS", (row, number) -> row.getInt("Code"))
            .contains(MYSQL_PARTIAL_ROLLBACK);
  }

  private boolean finds(String query, String value) {
    return !sql.queryForList(query, value).isEmpty();
  }

  /** A locking read sees the latest commit, or fails. */
  private long prunedThrough() {
    return sql.queryForObject(
        "SELECT pruned_through FROM cacheaside_buffers WHERE buffer_key = ? FOR UPDATE",
        Long.class,
        key);
  }

  List<Integer> deadPlaces(Batch batch) {
    return sql.queryForList(
        "SELECT place FROM cacheaside_dead_rows WHERE batch = ?", Integer.class, batch.name());
  }

  /** One by one, as a driver may join a JDBC batch into more than a packet can take. */
  void bury(Batch batch, Map<Integer, String> reasons) {
    reasons.forEach(
        (place, reason) -> {
          Row row = batch.rows().get(place);
          sql.update(
              "INSERT INTO cacheaside_dead_rows"
                  + " (batch, place, buffer_key, row_id, kind, row_value, error, died_at)"
                  + " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
              batch.name(),
              place,
              key,
              row.idBytes(),
              row.kind().name().toLowerCase(Locale.ROOT),
              row.valueBytes(),
              reason,
              System.currentTimeMillis());
        });
  }

  void prune(long bornBefore) {
    String old = "FROM cacheaside_batches WHERE buffer_key = ? AND born <= ?";
    Long latest = sql.queryForObject("SELECT MAX(born) " + old, Long.class, key, bornBefore - 1);
    if (latest != null) {
      transaction.executeWithoutResult(
          status -> {
            limitLockWaits();
            sql.update(
                "UPDATE cacheaside_buffers SET pruned_through = ?"
                    + " WHERE buffer_key = ? AND pruned_through < ?",
                latest,
                key,
                latest);
            sql.update("DELETE " + old, key, latest);
          });
    }
  }
}
