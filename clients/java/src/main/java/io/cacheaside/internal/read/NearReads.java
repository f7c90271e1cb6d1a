package io.cacheaside.internal.read;

import io.cacheaside.Counter;
import io.cacheaside.Entry;
import io.cacheaside.internal.near.Copies;
import io.cacheaside.internal.near.Copy;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.write.Backlog;
import io.cacheaside.internal.write.Transaction;
import java.time.Duration;

/** Answers reads from copies, on the caller's thread and with no future. */
public final class NearReads {
  private final Copies copies;
  private final Backlog backlog;
  private final Counters counters;

  public NearReads(Copies copies, Backlog backlog, Counters counters) {
    this.copies = copies;
    this.backlog = backlog;
    this.counters = counters;
  }

  /**
   * For a caller that is not loading. Null if it has to ask Redis.
   *
   * @param transaction may be null
   */
  public <V> Entry<V> get(Options<V> options, String key, Transaction transaction) {
    if (backlog.covers(key) || transaction != null && !transaction.mayUseCopy(key)) {
      return null;
    }
    long now = System.nanoTime();
    Copy copy = copies.get(key, now);
    if (copy == null) {
      return null;
    }
    long age = copy.ageMillis(now);
    if (!options.accepts(age, copy.version)) {
      return null;
    }
    @SuppressWarnings("unchecked")
    V value = (V) copy.shared(options.serializer, options.immutable);
    if (value == null && copy.data != null) {
      try {
        // A serializer may hand out the array that it is given, or change it.
        value = options.decode(copy.data.clone());
      } catch (RuntimeException | LinkageError e) {
        // The read from Redis counts that, and replaces the value.
        return null;
      }
      copies.share(copy, options.serializer, value, options.immutable);
    }
    counters.add(Counter.NEAR_HITS);
    return new Entry<>(value, Entry.Status.HIT, copy.version, Duration.ofMillis(age));
  }
}
