package io.cacheaside;

import java.time.Duration;

/**
 * A value and where it came from.
 *
 * @param value null for "no such row"
 * @param version null if it has none
 * @param age the time since its load began
 */
public record Entry<V>(V value, Status status, Long version, Duration age) {
  /** Where a value came from. */
  public enum Status {
    /** From the cache, and fresh. */
    HIT,
    /** From the cache, but past its TTL, softly invalidated, or older than a restart of Redis. */
    STALE,
    /** From a loader in this process, just now. */
    LOADED
  }
}
