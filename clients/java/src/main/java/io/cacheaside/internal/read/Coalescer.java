package io.cacheaside.internal.read;

import io.cacheaside.Counter;
import io.cacheaside.Entry;
import io.cacheaside.UnavailableException;
import io.cacheaside.UnavailableException.Reason;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeoutException;

/**
 * Lets threads that want the same key share one wait or load.
 *
 * <p>A thread never joins work that has begun: that work could be older than an invalidation which
 * returned before the thread arrived. It joins the next group, whose leader starts when the group
 * ahead lets it. So whatever a thread is given was asked for after it arrived.
 */
final class Coalescer {
  private final Map<List<Object>, Group> newest = new ConcurrentHashMap<>();
  private final Counters counters;

  Coalescer(Counters counters) {
    this.counters = counters;
  }

  private static final class Group {
    final CompletableFuture<Void> nextMayStart = new CompletableFuture<>();

    /** Null if the followers have to try again. */
    final CompletableFuture<EncodedEntry<?>> result = new CompletableFuture<>();

    CompletableFuture<Void> ahead;
    volatile boolean started;
  }

  /** Work that may let the next group start before it is done. */
  interface Work<V> {
    EncodedEntry<V> run(Runnable startNext);
  }

  <V> EncodedEntry<V> share(Options<V> options, String key, Deadline deadline, Work<V> work) {
    List<Object> groupKey = List.of(key, options.accepting());
    try {
      while (true) {
        Group mine = new Group();
        Group group =
            newest.compute(
                groupKey,
                (same, last) -> {
                  mine.ahead = last == null ? null : last.nextMayStart;
                  return last == null || last.started ? mine : last;
                });
        EncodedEntry<V> encoded =
            group == mine
                ? lead(options, groupKey, mine, deadline, work)
                : follow(options, key, group, deadline);
        if (encoded != null) {
          return encoded;
        }
      }
    } catch (TimeoutException e) {
      throw counters.unavailable(Reason.WAIT_TIMEOUT, key, null);
    }
  }

  private <V> EncodedEntry<V> lead(
      Options<V> options, List<Object> groupKey, Group group, Deadline deadline, Work<V> work)
      throws TimeoutException {
    Runnable startNext =
        () -> {
          newest.remove(groupKey, group);
          group.nextMayStart.complete(null);
        };
    CompletableFuture<Void> ahead =
        group.ahead != null ? group.ahead : CompletableFuture.completedFuture(null);
    try {
      deadline.await(ahead);
      group.started = true;
      EncodedEntry<V> encoded = work.run(startNext);
      group.result.complete(encoded.committed() ? encoded : null);
      return encoded;
    } catch (RuntimeException e) {
      // This thread's own time-out or interruption says nothing about the others' chances.
      if (!options.expects(e) && !deadline.passed() && !Thread.currentThread().isInterrupted()) {
        group.result.completeExceptionally(e);
      }
      throw e;
    } finally {
      group.started = true;
      ahead.thenRun(startNext);
      group.result.complete(null);
    }
  }

  private <V> EncodedEntry<V> follow(Options<V> options, String key, Group group, Deadline deadline)
      throws TimeoutException {
    EncodedEntry<?> shared;
    try {
      shared = deadline.await(group.result);
    } catch (UnavailableException e) {
      throw counters.unavailable(e.reason(), key, e.getCause());
    } catch (RuntimeException e) {
      throw Thread.currentThread().isInterrupted()
          ? e
          : counters.unavailable(Reason.LOAD_FAILED, key, e);
    }
    if (shared == null) {
      return null;
    }
    counters.add(Counter.COALESCED);
    Entry<?> entry = shared.entry();
    return new EncodedEntry<>(
        new Entry<>(options.decode(shared.data()), entry.status(), entry.version(), entry.age()),
        shared.data(),
        true);
  }
}
