package io.cacheaside.internal.runtime;

import io.cacheaside.Counter;
import io.cacheaside.UnavailableException;
import java.time.Duration;
import java.util.EnumMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.LongAdder;

/** Counts events, and logs them without flooding the log during an incident. */
public final class Counters {
  private static final Duration QUIET = Duration.ofSeconds(5);

  private final Map<Counter, LongAdder> counts = new EnumMap<>(Counter.class);
  private final Map<Object, Deadline> quietUntil = new ConcurrentHashMap<>();

  public Counters() {
    for (Counter counter : Counter.values()) {
      counts.put(counter, new LongAdder());
    }
  }

  public long get(Counter counter) {
    return counts.get(counter).sum();
  }

  public void add(Counter counter) {
    counts.get(counter).increment();
  }

  public void add(Counter counter, long amount) {
    counts.get(counter).add(amount);
  }

  public void warn(Counter counter, String message, Throwable trace) {
    warn(counter, counter, message, trace);
  }

  /** One subject's lines silence no other's. There must be few subjects. */
  public void warn(Counter counter, Object subject, String message, Throwable trace) {
    add(counter);
    Deadline quiet = quietUntil.get(subject);
    if (quiet == null || quiet.passed()) {
      quietUntil.put(subject, Deadline.in(QUIET));
      Logging.LOG.warn(message + " (" + counter + ": " + get(counter) + ")", trace);
    }
  }

  public UnavailableException unavailable(
      UnavailableException.Reason reason, String key, Throwable cause) {
    add(Counter.UNAVAILABLE);
    return new UnavailableException(reason, key, cause);
  }
}
