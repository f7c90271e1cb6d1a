package io.cacheaside.internal.view;

import io.cacheaside.internal.write.Moment;
import org.springframework.transaction.ConfigurableTransactionManager;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** Notes when a manager's transactions begin and roll back. Two for one manager are equal. */
public record TransactionListener(ConfigurableTransactionManager manager)
    implements TransactionExecutionListener {
  private static final ThreadLocal<History> HISTORY = ThreadLocal.withInitial(History::new);

  private static final class History {
    Moment began;
    long rollbacks;
  }

  public static void observe(ConfigurableTransactionManager manager) {
    TransactionExecutionListener listener =
        manager instanceof PlatformTransactionManager
            ? new TransactionListener(manager)
            : ReactiveBeginnings.LISTENER;
    if (!manager.getTransactionExecutionListeners().contains(listener)) {
      manager.addListener(listener);
    }
  }

  /**
   * How many this thread has had. A loader's own transaction can roll back without an exception.
   */
  public static long rollbacks() {
    return HISTORY.get().rollbacks;
  }

  @Override
  public void beforeBegin(TransactionExecution execution) {
    if (!execution.isNested()) {
      HISTORY.get().began = Sessions.began(Moment.now());
    }
  }

  @Override
  public void afterBegin(TransactionExecution execution, Throwable failure) {
    if (failure == null
        && !execution.isNested()
        && TransactionSynchronizationManager.isSynchronizationActive()) {
      ThreadTransaction.open(manager, HISTORY.get().began);
    }
  }

  @Override
  public void afterRollback(TransactionExecution execution, Throwable failure) {
    HISTORY.get().rollbacks++;
  }
}
