package io.cacheaside.internal.read;

import io.cacheaside.Counter;
import io.cacheaside.UnavailableException.Reason;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Semaphore;
import java.util.function.Supplier;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** Loads without Redis, a few at a time, so that an outage of the cache spares the source. */
public final class Fallback {
  private final Loads loads;
  private final Counters counters;
  private final Coalescer coalescer;
  private final Semaphore permits;

  // Transactions hold database connections, which the holders of the other permits may be waiting
  // for.
  private final Semaphore permitsInTransactions;

  // A loader that reads through the cache itself would otherwise wait for its own permit.
  private final ThreadLocal<Boolean> loading = new ThreadLocal<>();

  public Fallback(Loads loads, int limit, Counters counters) {
    this.loads = loads;
    this.counters = counters;
    coalescer = new Coalescer(counters);
    permits = new Semaphore(limit, true);
    permitsInTransactions = new Semaphore(limit, true);
  }

  <V> EncodedEntry<V> load(Options<V> options, String key, Source<V> source, Deadline deadline) {
    Supplier<EncodedEntry<V>> load = () -> load(options, List.of(key), source, deadline).get(key);
    return loading.get() != null
        ? load.get()
        : coalescer.share(options, key, deadline, startNext -> load.get());
  }

  <V> Map<String, EncodedEntry<V>> load(
      Options<V> options, List<String> keys, Source<V> source, Deadline deadline) {
    if (keys.isEmpty()) {
      return Map.of();
    }
    Runnable leave = enter(keys.get(0), deadline);
    try {
      return loads.fetch(options, keys, Map.of(), source);
    } finally {
      leave.run();
    }
  }

  /** Takes a permit for this thread, and returns what gives it back. */
  Runnable enter(String key, Deadline deadline) {
    if (loading.get() != null) {
      countLoad();
      return () -> {};
    }
    Semaphore limit =
        TransactionSynchronizationManager.isActualTransactionActive()
            ? permitsInTransactions
            : permits;
    if (!deadline.acquire(limit)) {
      throw counters.unavailable(Reason.WAIT_TIMEOUT, key, null);
    }
    countLoad();
    loading.set(true);
    return () -> {
      loading.remove();
      limit.release();
    };
  }

  private void countLoad() {
    counters.warn(Counter.FALLBACK_LOADS, "Loading from the source without the cache", null);
  }
}
