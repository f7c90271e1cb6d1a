package io.cacheaside.internal.view;

import io.cacheaside.internal.write.Moment;
import java.util.Map;
import java.util.WeakHashMap;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;

/**
 * When the reactive transactions that are open began. A listener is not told which subscriber a
 * transaction belongs to, so each counts as being as old as the oldest.
 */
final class ReactiveBeginnings implements TransactionExecutionListener {
  static final ReactiveBeginnings LISTENER = new ReactiveBeginnings();

  // Weak, because nothing tells of one that is cancelled while it waits for its connection.
  private final Map<TransactionExecution, Moment> beginning = new WeakHashMap<>();
  private final Map<TransactionExecution, Moment> open = new WeakHashMap<>();

  private ReactiveBeginnings() {}

  /** Null if none is known. */
  synchronized Moment oldest() {
    open.keySet().removeIf(TransactionExecution::isCompleted);
    return open.values().stream().reduce(Moment::earlier).orElse(null);
  }

  @Override
  public synchronized void beforeBegin(TransactionExecution execution) {
    beginning.put(execution, Moment.now());
  }

  @Override
  public synchronized void afterBegin(TransactionExecution execution, Throwable failure) {
    Moment began = beginning.remove(execution);
    if (failure == null && began != null) {
      open.put(execution, began);
    }
  }

  @Override
  public void afterCommit(TransactionExecution execution, Throwable failure) {
    afterRollback(execution, failure);
  }

  @Override
  public synchronized void afterRollback(TransactionExecution execution, Throwable failure) {
    open.remove(execution);
  }
}
