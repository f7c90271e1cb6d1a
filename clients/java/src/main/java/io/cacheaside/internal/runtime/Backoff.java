package io.cacheaside.internal.runtime;

import java.time.Duration;

/** Pauses that double, up to a limit. */
public final class Backoff {
  private static final long FIRST_MILLIS = 250;

  private final long longestMillis;
  private long millis = FIRST_MILLIS;

  public Backoff(Duration longest) {
    longestMillis = longest.toMillis();
  }

  public synchronized Duration next() {
    Duration pause = Duration.ofMillis(millis);
    millis = Math.min(2 * millis, longestMillis);
    return pause;
  }

  public synchronized void reset() {
    millis = FIRST_MILLIS;
  }
}
