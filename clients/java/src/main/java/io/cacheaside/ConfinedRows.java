package io.cacheaside;

import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/**
 * Keeps one call's rows on the worker's thread. What another thread writes is outside the
 * transaction, and would be written again whenever the rows are.
 */
final class ConfinedRows {
  private final Thread owner = Thread.currentThread();
  private IllegalStateException refusal;
  private boolean isSaved;

  private ConfinedRows() {}

  static void save(Buffer.Saver saver, List<Row> rows) throws Exception {
    ConfinedRows call = new ConfinedRows();
    List<Row> confined = new Sequential();
    rows.forEach(row -> confined.add(row.checkedBy(call::checkThread)));
    boolean returned = false;
    try {
      saver.save(confined);
      returned = true;
    } finally {
      call.end(returned);
    }
  }

  private synchronized void checkThread() {
    if (!isSaved && Thread.currentThread() != owner) {
      refusal =
          new IllegalStateException(
              "A buffer's function cannot use its rows on another thread,"
                  + " which is outside the worker's transaction");
      throw refusal;
    }
  }

  /** The refusal comes first, whether the function caught it or threw something else. */
  private synchronized void end(boolean returned) {
    if (refusal != null) {
      throw refusal;
    }
    isSaved = returned;
  }

  private static final class Sequential extends ArrayList<Row> {
    private static final long serialVersionUID = 1;

    @Override
    public Stream<Row> parallelStream() {
      return stream();
    }
  }
}
