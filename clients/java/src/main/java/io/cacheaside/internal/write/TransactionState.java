package io.cacheaside.internal.write;

import io.cacheaside.CacheasideException;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Command;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import org.springframework.core.Ordered;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** What the cache has to do when one Spring transaction ends. */
public final class TransactionState implements TransactionSynchronization {
  final TransactionTracker owner;
  private final Long beganNanos;
  private final List<Invalidation> invalidations = new ArrayList<>();
  private final Set<String> changedKeys = new HashSet<>();
  private final List<Command> fills = new ArrayList<>();
  private boolean purged;
  private boolean partlyRolledBack;
  private boolean over;
  private CacheasideException failure;

  /** {@code beganNanos} is null if the transaction's manager is not being observed. */
  TransactionState(TransactionTracker owner, Long beganNanos) {
    this.owner = owner;
    this.beganNanos = beganNanos;
  }

  /** Stands for a transaction whose connection is still bound while its last callbacks run. */
  static TransactionState over(TransactionTracker owner) {
    TransactionState transaction = new TransactionState(owner, null);
    transaction.over = true;
    return transaction;
  }

  boolean isOver() {
    return over;
  }

  public boolean changed(String key) {
    return !over && (purged || changedKeys.contains(key));
  }

  public boolean mayFill() {
    if (beganNanos == null && !over) {
      owner.warnUnobserved();
    }
    Integer isolation = TransactionSynchronizationManager.getCurrentTransactionIsolationLevel();
    return beganNanos != null
        && !over
        && !Objects.equals(isolation, TransactionDefinition.ISOLATION_READ_UNCOMMITTED);
  }

  public boolean beganAfter(long nanos) {
    return beganNanos - nanos > 0;
  }

  void defer(List<Invalidation> more) {
    invalidations.addAll(more);
    for (Invalidation invalidation : more) {
      purged |= invalidation.key() == null;
      changedKeys.add(invalidation.key());
    }
  }

  public void fill(Command write) {
    fills.add(write);
  }

  /** First, so that the application's own after-commit callbacks find the cache invalidated. */
  @Override
  public int getOrder() {
    return Ordered.HIGHEST_PRECEDENCE;
  }

  @Override
  public void savepointRollback(Object savepoint) {
    partlyRolledBack = true;
  }

  /**
   * Spring passes on an exception from afterCommit but then skips the other callbacks, so throw
   * last.
   */
  @Override
  public void beforeCompletion() {
    TransactionSynchronizationManager.registerSynchronization(
        new TransactionSynchronization() {
          @Override
          public void afterCommit() {
            if (failure != null) {
              throw failure;
            }
          }
        });
  }

  @Override
  public void afterCommit() {
    try {
      announce(!partlyRolledBack);
    } catch (CacheasideException e) {
      failure = e;
    }
  }

  @Override
  public void afterCompletion(int status) {
    boolean committed = status == STATUS_COMMITTED && !partlyRolledBack;
    if (!over) {
      announce(committed);
    }
    // A transaction that wrote may have loaded a state between its writes, which never was
    // committed.
    if (committed && invalidations.isEmpty()) {
      Link.throwMistake(owner.link.send(fills));
    }
  }

  private void announce(boolean committed) {
    over = true;
    owner.invalidator.announce(invalidations, committed);
  }
}
