package io.cacheaside.internal.write;

import io.cacheaside.CacheasideException;
import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.runtime.Futures;
import java.util.concurrent.CompletableFuture;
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

  boolean isInTransaction() {
    return transaction != null && transaction.isOpen();
  }

  /**
   * Goes on once near caches have heard of a change. An open transaction holds locks, so it does
   * that wait after its end. See {@link Syncs.Written} for the result.
   */
  public CompletableFuture<CacheasideException> after(
      CompletableFuture<CacheasideException> synced) {
    return transaction != null && transaction.waitAtEnd(synced)
        ? Futures.done()
        : caller.after(synced);
  }

  /** A thread's changes come one after another, so none of them races its put. */
  public static long threadId() {
    return THREAD_ID.get();
  }

  public static long newId() {
    return ThreadLocalRandom.current().nextLong(1, Long.MAX_VALUE);
  }
}
