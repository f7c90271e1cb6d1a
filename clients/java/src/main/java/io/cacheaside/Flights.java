package io.cacheaside;

import io.cacheaside.UnavailableException.Reason;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeoutException;

/**
 * Lets threads that want the same key share one wait or load.
 *
 * <p>A thread never joins work that has begun: that work could be older than an invalidation which
 * returned before the thread arrived. It boards the next flight, which departs when the one ahead
 * has made way. So whatever a thread is given was asked for after it arrived.
 */
final class Flights {
  private final Map<List<Object>, Flight> boarding = new ConcurrentHashMap<>();
  private final Counters counters;

  Flights(Counters counters) {
    this.counters = counters;
  }

  private static final class Flight {
    final CompletableFuture<Void> madeWay = new CompletableFuture<>();

    /** Null if the passengers have to try again. */
    final CompletableFuture<Answer<?>> landed = new CompletableFuture<>();

    CompletableFuture<Void> ahead;
    volatile boolean departed;
  }

  /** Work that may let the next flight depart before it is done. */
  interface Work<V> {
    Answer<V> run(Runnable makeWay);
  }

  <V> Answer<V> share(Options<V> options, String key, Deadline deadline, Work<V> work) {
    List<Object> route = List.of(key, options.accepting());
    try {
      while (true) {
        Flight mine = new Flight();
        Flight flight =
            boarding.compute(
                route,
                (same, last) -> {
                  mine.ahead = last == null ? null : last.madeWay;
                  return last == null || last.departed ? mine : last;
                });
        Answer<V> answer =
            flight == mine
                ? fly(options, route, mine, deadline, work)
                : ride(options, key, flight, deadline);
        if (answer != null) {
          return answer;
        }
      }
    } catch (TimeoutException e) {
      throw counters.unavailable(Reason.WAIT_TIMEOUT, key, null);
    }
  }

  private <V> Answer<V> fly(
      Options<V> options, List<Object> route, Flight flight, Deadline deadline, Work<V> work)
      throws TimeoutException {
    Runnable makeWay =
        () -> {
          boarding.remove(route, flight);
          flight.madeWay.complete(null);
        };
    CompletableFuture<Void> ahead =
        flight.ahead != null ? flight.ahead : CompletableFuture.completedFuture(null);
    try {
      deadline.await(ahead);
      flight.departed = true;
      Answer<V> answer = work.run(makeWay);
      flight.landed.complete(answer.committed() ? answer : null);
      return answer;
    } catch (RuntimeException e) {
      // This thread's own time-out or interruption says nothing about the others' chances.
      if (!options.expects(e) && !deadline.passed() && !Thread.currentThread().isInterrupted()) {
        flight.landed.completeExceptionally(e);
      }
      throw e;
    } finally {
      flight.departed = true;
      ahead.thenRun(makeWay);
      flight.landed.complete(null);
    }
  }

  private <V> Answer<V> ride(Options<V> options, String key, Flight flight, Deadline deadline)
      throws TimeoutException {
    Answer<?> shared;
    try {
      shared = deadline.await(flight.landed);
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
    return new Answer<>(
        new Entry<>(options.decode(shared.data()), entry.status(), entry.version(), entry.age()),
        shared.data(),
        true);
  }
}
