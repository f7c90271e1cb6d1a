package io.cacheaside.internal.buffer;

import io.cacheaside.Row;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Logging;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import javax.sql.DataSource;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;

/**
 * Saves batches through a DataSource, and prunes their names.
 *
 * <p>The transaction manager is its own, not the application's. JPA's cannot go on after an error,
 * so it could not look for the bad rows.
 */
public final class JdbcStore implements Store {
  private static final Duration KEEP_NAMES = Duration.ofDays(1);
  private static final Duration BETWEEN_PRUNES = Duration.ofMinutes(1);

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
  public Outcome save(Batch batch, Supplier<Map<Integer, String>> unusable) {
    Tables known = prepared;
    Tables tables = known != null ? known : new Tables(sql, transaction, key);
    // After a failure the tables are looked for again.
    prepared = null;
    Outcome outcome = new Saving(tables, transaction, saver, batch, unusable.get()).run();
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
}
