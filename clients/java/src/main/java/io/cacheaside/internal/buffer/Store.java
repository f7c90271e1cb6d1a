package io.cacheaside.internal.buffer;

import java.util.Collection;
import java.util.List;

/** Where a worker's batches are saved. */
public interface Store {
  /**
   * What became of a batch.
   *
   * @param deaths the reason for each dead row
   */
  record Outcome(boolean isRepeat, int savedRows, Collection<String> deaths) {
    static final Outcome REPEAT = new Outcome(true, 0, List.of());

    public static Outcome saved(int rows) {
      return new Outcome(false, rows, List.of());
    }
  }

  /** After an exception, the batch comes again. */
  Outcome save(Batch batch) throws Exception;

  /** Runs once Redis has dropped the batch. */
  default void tidyAfter(Batch batch) {}
}
