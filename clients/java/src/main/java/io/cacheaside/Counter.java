package io.cacheaside;

/** What the server cannot see. Hits, misses and write outcomes are in CACHEASIDE.STATS. */
public enum Counter {
  /** Commands that failed because Redis was down, slow or out of memory. */
  REDIS_ERRORS,
  /** Loads made without Redis. */
  FALLBACK_LOADS,
  /** Exceptions from loaders, in the background too. */
  LOADER_ERRORS,
  /** Stale values served in place of an error. */
  STALE_ON_ERROR,
  /** Reads that ended in an {@link UnavailableException}. */
  UNAVAILABLE,
  /** Reads answered by another thread's wait or load. */
  COALESCED,
  /** Invalidations and purges that Redis did not confirm at the first try. */
  FAILED_INVALIDATIONS,
  /** Entries that did not decode, and so were loaded again. */
  DECODE_ERRORS,
  /** Reads answered from a copy in this process. The server does not see them. */
  NEAR_HITS,
  /** Watchers that failed, and lost their copies. */
  NEAR_FAILURES,
  /** Writes that had to wait for a near cache, in any process. */
  NEAR_WAITS,
  /** Writes to a buffer that ended in a {@link BufferWriteException}. */
  FAILED_BUFFER_WRITES,
  /** Batches that this process's workers have saved. */
  SAVED_BATCHES,
  /** The rows of those, without the dead ones. */
  SAVED_ROWS,
  /** Batches that came again, and were recognised. */
  REPEATED_BATCHES,
  /** Rows that went to {@code cacheaside_dead_rows}. */
  DEAD_ROWS,
  /** Rounds of a worker that failed, and were followed by a pause. */
  WORKER_FAILURES,
  /** Filters that this process's keepers have built. */
  FILTER_BUILDS,
  /** Rounds of a keeper that failed, on any primary. */
  FILTER_FAILURES
}
