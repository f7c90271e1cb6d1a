package io.cacheaside;

import io.cacheaside.internal.Engine;
import io.cacheaside.internal.buffer.JdbcStore;
import io.cacheaside.internal.buffer.Store;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Reply;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.UUID;
import javax.sql.DataSource;
import org.springframework.util.Assert;

/**
 * Takes writes in Redis, for a {@link BufferWorker} to save to the database a moment later. A write
 * is sent at once, and no transaction's rollback undoes it. An id is a String, a Long, an Integer
 * or a UUID, and comes back as its text.
 */
public final class Buffer {
  private final Engine engine;
  private final String key;
  private final boolean waitsForReplica;

  /** Saves rows in the worker's transaction. It is called again, with fewer, if some are bad. */
  @FunctionalInterface
  public interface Saver {
    void save(List<Row> rows) throws Exception;
  }

  /** Saves a batch together with its name, unless it has that name already. */
  @FunctionalInterface
  public interface BatchSaver {
    void save(List<Row> rows, String batch) throws Exception;
  }

  Buffer(Engine engine, String key, boolean waitsForReplica) {
    this.engine = engine;
    this.key = Objects.requireNonNull(key, "key");
    this.waitsForReplica = waitsForReplica;
  }

  /** The same buffer, with writes that throw unless a replica has them within the time-out. */
  public Buffer waitForReplica() {
    return new Buffer(engine, key, true);
  }

  /**
   * Adds to the id's pending sum.
   *
   * @throws BufferWriteException if Redis did not confirm it
   */
  public void add(Object id, long n) {
    write(Verb.BUFADD, id, n);
  }

  /**
   * Replaces whatever is pending for the id.
   *
   * @throws BufferWriteException if Redis did not confirm it
   */
  public void put(Object id, String value) {
    write(Verb.BUFPUT, id, Objects.requireNonNull(value, "value"));
  }

  /** Like {@link #put(Object, String)}, for {@link Row#valueBytes}. */
  public void put(Object id, byte[] value) {
    write(Verb.BUFPUT, id, value.clone());
  }

  private void write(Verb verb, Object id, Object value) {
    Assert.isTrue(
        id instanceof String || id instanceof Long || id instanceof Integer || id instanceof UUID,
        "An id is a String, a Long, an Integer or a UUID");
    Reply reply = engine.link.sendOnce(Command.of(verb, key, id, value), waitsForReplica);
    if (reply.error() != null) {
      engine.counters.add(Counter.FAILED_BUFFER_WRITES);
      boolean maybeTaken = reply.isInDoubt() || "INTERNAL".equals(reply.errorCode());
      throw new BufferWriteException(key, maybeTaken, reply.error());
    }
  }

  /**
   * A worker that saves each batch once, in a transaction of its own on MySQL, MariaDB, PostgreSQL
   * or H2. It needs spring-jdbc, and has yet to be started.
   *
   * @param dataSource the one that the function's JdbcTemplate, JdbcClient or MyBatis uses
   */
  public BufferWorker worker(DataSource dataSource, Saver saver) {
    Objects.requireNonNull(dataSource, "dataSource");
    Objects.requireNonNull(saver, "saver");
    Store store = new JdbcStore(dataSource, key, rows -> ConfinedRows.save(saver, rows));
    return new BufferWorker(engine, key, store);
  }

  /**
   * A worker for those who keep their own record of batches. A batch comes again, under the same
   * name, until the function has returned and Redis has heard of that.
   */
  public BufferWorker worker(BatchSaver saver) {
    Objects.requireNonNull(saver, "saver");
    return new BufferWorker(
        engine,
        key,
        (batch, unusable) -> {
          saver.save(new ArrayList<>(batch.rows()), batch.name());
          return Store.Outcome.saved(batch.rows().size());
        });
  }
}
