package io.cacheaside;

import java.time.Duration;
import java.util.EnumMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.LongAdder;

/** Counts events, and logs them without flooding the log during an incident. */
final class Counters {
  private static final Duration QUIET = Duration.ofSeconds(5);

  private final Map<Counter, LongAdder> counts = new EnumMap<>(Counter.class);
  private final Map<Counter, Deadline> quietUntil = new ConcurrentHashMap<>();

  Counters() {
    for (Counter counter : Counter.values()) {
      counts.put(counter, new LongAdder());
    }
  }

  long get(Counter counter) {
    return counts.get(counter).sum();
  }

  void add(Counter counter) {
    counts.get(counter).increment();
  }

  void warn(Counter counter, String message, Throwable trace) {
    add(counter);
    Deadline quiet = quietUntil.get(counter);
    if (quiet == null || quiet.passed()) {
      quietUntil.put(counter, Deadline.in(QUIET));
      Logging.LOG.warn(message + " (" + counter + ": " + get(counter) + ")", trace);
    }
  }

  UnavailableException unavailable(
      UnavailableException.Reason reason, String key, Throwable cause) {
    add(Counter.UNAVAILABLE);
    return new UnavailableException(reason, key, cause);
  }
}
