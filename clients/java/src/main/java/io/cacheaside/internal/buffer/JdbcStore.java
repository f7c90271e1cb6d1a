package io.cacheaside.internal.buffer;

import io.cacheaside.Row;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.runtime.Logging;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import javax.sql.DataSource;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.support.TransactionTemplate;
import org.springframework.util.Assert;

/**
 * Saves a batch and its name in one transaction: steps 2 to 5 in docs/write-behind.md.
 *
 * <p>The transaction manager is its own, not the application's. JPA's cannot go on after an error,
 * so it could not look for the bad rows.
 */
public final class JdbcStore implements Store {
  private static final Duration KEEP_NAMES = Duration.ofDays(1);
  private static final Duration BETWEEN_PRUNES = Duration.ofMinutes(1);
  private static final String TOO_OLD =
      "the batch is older than the record of saved batches, so it may have been saved";

  /** Going back defers them again, for the next half. */
  private static final String CHECK_DEFERRED =
      "SAVEPOINT cacheaside; SET CONSTRAINTS ALL IMMEDIATE;"
          + " ROLLBACK TO cacheaside; RELEASE cacheaside";

  private final JdbcTemplate sql;
  private final TransactionTemplate transaction;
  private final String key;
  private final Saver saver;
  private volatile Tables prepared;
  private volatile Deadline nextPrune = Deadline.in(Duration.ZERO);

  /** The application's function. */
  public interface Saver {
    void save(List<Row> rows) throws Exception;
  }

  public JdbcStore(DataSource dataSource, String key, Saver saver) {
    var manager = new DataSourceTransactionManager(dataSource);
    // Or putting auto-commit back could commit what is left.
    manager.setRollbackOnCommitFailure(true);
    sql = new JdbcTemplate(manager.getDataSource());
    transaction = new TransactionTemplate(manager);
    this.key = key;
    this.saver = saver;
  }

  @Override
  public Outcome save(Batch batch) {
    Tables known = prepared;
    Tables tables = known != null ? known : new Tables(sql, transaction, key);
    // After a failure the tables are looked for again.
    prepared = null;
    Outcome outcome = transaction.execute(status -> new Attempt(tables, status, batch).run());
    prepared = tables;
    return outcome;
  }

  @Override
  public void tidyAfter(Batch batch) {
    Tables tables = prepared;
    if (tables != null && nextPrune.passed()) {
      nextPrune = Deadline.in(BETWEEN_PRUNES);
      try {
        tables.prune(Math.min(batch.born(), System.currentTimeMillis()) - KEEP_NAMES.toMillis());
      } catch (RuntimeException e) {
        Logging.LOG.warn("cacheaside_batches was not pruned: " + Logging.quote(e));
      }
    }
  }

  private final class Attempt {
    private final Tables tables;
    private final TransactionStatus status;
    private final Batch batch;
    private final Map<Integer, String> dead = new TreeMap<>();
    private final Participants participants = new Participants();

    Attempt(Tables tables, TransactionStatus status, Batch batch) {
      this.tables = tables;
      this.status = status;
      this.batch = batch;
    }

    Outcome run() {
      if (!tables.insertName(batch)) {
        status.setRollbackOnly();
        return Outcome.REPEAT;
      }
      int size = batch.rows().size();
      boolean isTooOld = batch.born() <= tables.prunedThrough();
      if (isTooOld) {
        for (int place = 0; place < size; place++) {
          dead.put(place, TOO_OLD);
        }
        // Some may have died when the batch came before.
        tables.deadPlaces(batch).forEach(dead::remove);
      } else {
        save(0, size);
        Assert.state(
            tables.hasName(batch), "The function has caught an error that ended the transaction");
      }
      tables.bury(batch, dead);
      return new Outcome(false, isTooOld ? 0 : size - dead.size(), dead.values());
    }

    private void save(int from, int to) {
      Exception fault = tryToSave(batch.rows().subList(from, to));
      if (fault != null && to - from == 1) {
        dead.put(from, RowErrors.reason(fault));
      } else if (fault != null) {
        save(from, (from + to) / 2);
        save((from + to) / 2, to);
      }
    }

    /** Returns the error if it is the rows' own fault, having undone what they did. */
    private Exception tryToSave(List<Row> rows) {
      Object savepoint = status.createSavepoint();
      Exception fault = null;
      try {
        saver.save(new ArrayList<>(rows));
        participants.flush();
        if (tables.isPostgres) {
          sql.execute(CHECK_DEFERRED);
        }
      } catch (Exception e) {
        if (!RowErrors.isRowsFault(e)) {
          throw Futures.rethrow(e);
        }
        fault = e;
        participants.discard();
        status.rollbackToSavepoint(savepoint);
      }
      status.releaseSavepoint(savepoint);
      return fault;
    }
  }
}
