package io.cacheaside.internal.buffer;

import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Supplier;

/** Where a worker's batches are saved. */
public interface Store {
  /**
   * What became of a batch.
   *
   * @param deaths the reason for each row that died this time
   * @param dead the places of its dead rows, whenever they died
   */
  record Outcome(boolean isRepeat, int savedRows, Collection<String> deaths, Set<Integer> dead) {
    public static Outcome saved(int rows) {
      return new Outcome(false, rows, List.of(), Set.of());
    }
  }

  /**
   * After an exception, the batch comes again.
   *
   * @param unusable finds the rows that a store with dead rows must not save: reasons, by place
   */
  Outcome save(Batch batch, Supplier<Map<Integer, String>> unusable) throws Exception;

  /** Runs once Redis has dropped the batch. */
  default void tidyAfter(Batch batch) {}
}
