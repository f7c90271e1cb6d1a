package io.cacheaside.internal.write;

import io.cacheaside.internal.connection.Caller;
import java.util.concurrent.ThreadLocalRandom;

/**
 * Who makes a change.
 *
 * @param transaction null outside one
 * @param id tells the server whose changes do not count against this writer's put
 */
public record Writer(Caller caller, Transaction transaction, long id) {
  private static final ThreadLocal<Long> THREAD_ID = ThreadLocal.withInitial(Writer::newId);

  public Writer {
    id = transaction == null ? id : transaction.writer;
  }

  /** A thread's changes come one after another, so none of them races its put. */
  public static long threadId() {
    return THREAD_ID.get();
  }

  public static long newId() {
    return ThreadLocalRandom.current().nextLong(1, Long.MAX_VALUE);
  }
}
