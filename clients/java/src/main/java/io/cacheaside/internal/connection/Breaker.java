package io.cacheaside.internal.connection;

import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Logging;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;

/** Leaves a silent server alone, so that its outage costs few callers a time-out. */
final class Breaker {
  private static final int SILENCES_TO_PAUSE = 3;
  private static final Duration PAUSE = Duration.ofSeconds(1);

  private final Object server;
  private final AtomicInteger silences = new AtomicInteger();
  private final AtomicReference<Deadline> pausedUntil = new AtomicReference<>();

  Breaker(Object server) {
    this.server = server;
  }

  /** While paused, one caller a second finds out whether the server is back. */
  boolean admits() {
    Deadline until = pausedUntil.get();
    return until == null || until.passed() && pausedUntil.compareAndSet(until, Deadline.in(PAUSE));
  }

  boolean isPaused() {
    return pausedUntil.get() != null;
  }

  /** How many there have been in a row. */
  int silences() {
    return silences.get();
  }

  void record(boolean answered) {
    if (!answered) {
      if (silences.incrementAndGet() >= SILENCES_TO_PAUSE) {
        pausedUntil.compareAndSet(null, Deadline.in(PAUSE));
      }
    } else if (silences.get() != 0 || isPaused()) {
      silences.set(0);
      if (pausedUntil.getAndSet(null) != null) {
        Logging.LOG.info("Redis answers again: " + server);
      }
    }
  }
}
