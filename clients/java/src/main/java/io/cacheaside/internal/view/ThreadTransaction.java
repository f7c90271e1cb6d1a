package io.cacheaside.internal.view;

import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.write.Moment;
import io.cacheaside.internal.write.Transaction;
import io.cacheaside.internal.write.Writer;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import org.springframework.core.Ordered;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** A Spring transaction that is bound to a thread, and what each client does at its end. */
final class ThreadTransaction implements TransactionSynchronization {
  private static final ThreadLocal<ThreadTransaction> INNERMOST = new ThreadLocal<>();

  /** Null if its manager is not being observed. */
  final Moment began;

  private final Object manager;
  private final ThreadTransaction outer;
  private final Map<Views, Transaction> clients = new HashMap<>(2);
  private final Map<Object, Map<Transaction, Integer>> savepoints = new IdentityHashMap<>(2);
  private boolean suspended;
  private boolean completed;
  private volatile boolean finished;
  private RuntimeException failure;

  private ThreadTransaction(Object manager, Moment began, ThreadTransaction outer) {
    this.manager = manager;
    this.began = began;
    this.outer = outer;
  }

  /** Registers the transaction that has just begun. */
  static ThreadTransaction open(Object manager, Moment began) {
    ThreadTransaction opened = new ThreadTransaction(manager, began, innermost());
    TransactionSynchronizationManager.registerSynchronization(opened);
    INNERMOST.set(opened);
    return opened;
  }

  /** A JTA transaction that times out is finished by another thread, so none removes itself. */
  private static ThreadTransaction innermost() {
    ThreadTransaction found = INNERMOST.get();
    while (found != null && found.finished) {
      found = found.outer;
      INNERMOST.set(found);
    }
    return found;
  }

  /** Whether this thread holds a transaction's connection, even a suspended one's. */
  static boolean isAnyOpen() {
    return innermost() != null || TransactionSynchronizationManager.isActualTransactionActive();
  }

  /** The one whose end makes this thread's writes final, or null. */
  static ThreadTransaction current() {
    ThreadTransaction innermost = innermost();
    if (innermost != null && !innermost.suspended) {
      return innermost.deciding();
    }
    return TransactionSynchronizationManager.isActualTransactionActive()
            && TransactionSynchronizationManager.isSynchronizationActive()
        ? open(null, null).deciding()
        : null;
  }

  /** Like {@link #current}, but makes nothing. Null if that has not used the client. */
  static Transaction usedBy(Views client) {
    ThreadTransaction innermost = innermost();
    return innermost == null || innermost.suspended
        ? null
        : innermost.deciding().clients.get(client);
  }

  /** Inside a transaction of another manager, that one's connection can still be used. */
  private ThreadTransaction deciding() {
    ThreadTransaction deciding = this;
    for (ThreadTransaction next = outer; next != null; next = next.outer) {
      if (next.manager != manager && !next.completed) {
        deciding = next;
      }
    }
    return deciding;
  }

  /** Whether the caller is in this one, and not in one inside it. */
  boolean isInnermost() {
    return this == innermost();
  }

  Transaction of(Views client) {
    return clients.computeIfAbsent(
        client, same -> new Transaction(client.invalidator, Writer.threadId()));
  }

  /** First, so that the application's own after-commit callbacks find the cache invalidated. */
  @Override
  public int getOrder() {
    return Ordered.HIGHEST_PRECEDENCE;
  }

  @Override
  public void suspend() {
    suspended = true;
  }

  @Override
  public void resume() {
    suspended = false;
  }

  @Override
  public void savepoint(Object savepoint) {
    Map<Transaction, Integer> progress = new HashMap<>();
    deciding().clients.values().forEach(client -> progress.put(client, client.progress()));
    savepoints.put(savepoint, progress);
  }

  @Override
  public void savepointRollback(Object savepoint) {
    Map<Transaction, Integer> progress = savepoints.getOrDefault(savepoint, Map.of());
    deciding().clients.values().forEach(one -> one.rollBackTo(progress.getOrDefault(one, 0)));
  }

  /**
   * Spring passes on an exception from afterCommit but skips the other callbacks, so throw last.
   */
  @Override
  public void beforeCompletion() {
    if (!clients.isEmpty()) {
      TransactionSynchronizationManager.registerSynchronization(
          new TransactionSynchronization() {
            @Override
            public void afterCommit() {
              throwFailure();
            }
          });
    }
  }

  @Override
  public void afterCommit() {
    end(true);
  }

  @Override
  public void afterCompletion(int status) {
    finished = true;
    if (status != STATUS_COMMITTED && deciding() != this) {
      savepointRollback(this);
    }
    if (status == STATUS_UNKNOWN) {
      clients.values().forEach(Transaction::keepHolds);
    }
    end(status == STATUS_COMMITTED);
    clients.clear();
    throwFailure();
  }

  private void end(boolean committed) {
    completed = true;
    for (var client : List.copyOf(clients.entrySet())) {
      try {
        Futures.join(client.getValue().end(client.getKey().blocking, committed));
      } catch (RuntimeException e) {
        failure = e;
      }
    }
  }

  private void throwFailure() {
    RuntimeException error = failure;
    failure = null;
    if (error != null) {
      throw error;
    }
  }
}
