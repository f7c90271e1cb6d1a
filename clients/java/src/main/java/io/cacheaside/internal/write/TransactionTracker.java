package io.cacheaside.internal.write;

import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.runtime.Logging;
import java.util.concurrent.atomic.AtomicBoolean;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.Assert;

/** Follows the calling thread's Spring transactions. */
public final class TransactionTracker implements TransactionExecutionListener {
  final Link link;
  final Invalidator invalidator;
  private final ThreadLocal<History> history = ThreadLocal.withInitial(History::new);
  private final AtomicBoolean warned = new AtomicBoolean();

  private static final class History {
    long beganNanos;
    long rollbacks;
  }

  public TransactionTracker(Link link, Invalidator invalidator) {
    this.link = link;
    this.invalidator = invalidator;
  }

  /** Null outside a transaction. */
  public TransactionState current() {
    if (!TransactionSynchronizationManager.isActualTransactionActive()) {
      return null;
    }
    if (!TransactionSynchronizationManager.isSynchronizationActive()) {
      return TransactionState.over(this);
    }
    // Kept among the synchronizations, so that Spring suspends and resumes it with its transaction.
    for (TransactionSynchronization one : TransactionSynchronizationManager.getSynchronizations()) {
      if (one instanceof TransactionState transaction && transaction.owner == this) {
        return transaction;
      }
    }
    return register(null);
  }

  /**
   * How many this thread has had. A loader's own transaction can roll back without an exception.
   */
  public long rollbacks() {
    return history.get().rollbacks;
  }

  public static void refuseInside(String operation) {
    Assert.state(
        !TransactionSynchronizationManager.isActualTransactionActive(),
        () -> operation + " cannot run in a transaction, whose snapshot may be out of date");
  }

  void warnUnobserved() {
    if (!warned.getAndSet(true)) {
      Logging.LOG.warn(
          "Loads in transactions are not cached: pass the transaction manager to Cacheaside.observe");
    }
  }

  @Override
  public void beforeBegin(TransactionExecution execution) {
    history.get().beganNanos = System.nanoTime();
  }

  @Override
  public void afterBegin(TransactionExecution execution, Throwable failure) {
    if (failure == null
        && execution.isNewTransaction()
        && !execution.isNested()
        && TransactionSynchronizationManager.isSynchronizationActive()) {
      register(history.get().beganNanos);
    }
  }

  @Override
  public void afterRollback(TransactionExecution execution, Throwable failure) {
    history.get().rollbacks++;
  }

  private TransactionState register(Long beganNanos) {
    TransactionState transaction = new TransactionState(this, beganNanos);
    TransactionSynchronizationManager.registerSynchronization(transaction);
    return transaction;
  }
}
