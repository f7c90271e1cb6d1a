package io.cacheaside.internal.view;

import io.cacheaside.internal.write.Moment;
import java.util.LinkedHashMap;
import java.util.Map;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;

/**
 * When the reactive transactions that are open began. A listener is not told which subscriber a
 * transaction belongs to, so each counts as being as old as the oldest.
 */
final class ReactiveBeginnings implements TransactionExecutionListener {
  static final ReactiveBeginnings LISTENER = new ReactiveBeginnings();

  /** Oldest first. */
  private final Map<TransactionExecution, Moment> open = new LinkedHashMap<>();

  private ReactiveBeginnings() {}

  /** Null if none is known. */
  synchronized Moment oldest() {
    for (var all = open.entrySet().iterator(); all.hasNext(); all.remove()) {
      var first = all.next();
      if (!first.getKey().isCompleted()) {
        return first.getValue();
      }
    }
    return null;
  }

  @Override
  public synchronized void beforeBegin(TransactionExecution execution) {
    open.put(execution, Moment.now());
  }

  @Override
  public void afterBegin(TransactionExecution execution, Throwable failure) {
    if (failure != null) {
      afterRollback(execution, failure);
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
