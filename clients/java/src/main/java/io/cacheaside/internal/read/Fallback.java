package io.cacheaside.internal.read;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheaside.Counter;
import io.cacheaside.UnavailableException.Reason;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Permits;
import io.cacheaside.internal.runtime.Threads;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;

/** Loads without Redis, a few at a time, so that an outage of the cache spares the source. */
public final class Fallback {
  /** A load that hangs must not hold up the callers that came after it. */
  private static final Duration PATIENCE = Duration.ofSeconds(1);

  private final Loads loads;
  private final boolean isOff;
  private final Threads threads;
  private final Counters counters;
  private final Coalescer coalescer;
  private final Permits permits;

  public Fallback(Loads loads, Answers answers, int limit, Threads threads, Counters counters) {
    this.threads = threads;
    this.loads = loads;
    this.counters = counters;
    isOff = limit == 0;
    coalescer = new Coalescer(PATIENCE, answers, counters);
    permits = new Permits(limit);
  }

  /** Callers of one key share a load. */
  <V> CompletableFuture<EncodedEntry<V>> load(Request<V> request, String key) {
    Deadline deadline = request.deadline();
    Coalescer.Work<V> work =
        new Coalescer.Work<>() {
          @Override
          public CompletableFuture<EncodedEntry<V>> lead(Runnable startNext, Runnable tookLease) {
            return alone();
          }

          @Override
          public CompletableFuture<EncodedEntry<V>> alone() {
            return load(request, List.of(key), deadline).thenApply(entries -> entries.get(key));
          }
        };
    return request.nesting().hasPermit()
        ? work.alone()
        : coalescer.share(request, key, deadline, work);
  }

  <V> CompletableFuture<Map<String, EncodedEntry<V>>> load(
      Request<V> request, List<String> keys, Deadline deadline) {
    return admit(request, keys.get(0), deadline)
        .thenCompose(
            leave ->
                loads
                    .fetch(request, keys, Map.of(), true)
                    .whenComplete((entries, error) -> leave.run()));
  }

  /**
   * Waits for a permit, and gives what returns it. A loader's own reads share its permit. A view
   * needs none: it has its connection, which the holders of permits may be waiting for.
   */
  CompletableFuture<Runnable> admit(Request<?> request, String key, Deadline deadline) {
    if (isOff) {
      return failedFuture(counters.unavailable(Reason.REFUSED, key, Outage.paused()));
    }
    if (request.nesting().hasPermit() || request.view() != null) {
      countLoad();
      return completedFuture(() -> {});
    }

    CompletableFuture<Void> turn = permits.acquire();
    AtomicBoolean left = new AtomicBoolean();
    Runnable leave =
        () -> {
          if (!left.getAndSet(true)) {
            permits.release(turn);
          }
        };
    return request
        .caller()
        .await(turn, deadline)
        .thenApply(
            admitted -> {
              if (!admitted) {
                throw counters.unavailable(Reason.WAIT_TIMEOUT, key, null);
              }
              countLoad();
              if (!request.caller().blocks()) {
                // A read in a later step of this load may not know of it, and wait for its permit.
                threads.at(Deadline.in(PATIENCE), leave);
              }
              return leave;
            })
        .whenComplete(
            (admitted, error) -> {
              if (error != null) {
                leave.run();
              }
            });
  }

  private void countLoad() {
    counters.warn(Counter.FALLBACK_LOADS, "Loading from the source without the cache", null);
  }
}
