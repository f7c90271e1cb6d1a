package io.cacheaside.internal.buffer;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.cacheaside.internal.protocol.Reply;
import java.util.function.Supplier;

/**
 * Tells when the writes that a buffer had at one moment are saved, as it may never be empty. Their
 * age is by the server's clock, which can jump, so they are counted too.
 */
final class Round {
  private final long began = System.nanoTime();
  private final Supplier<Reply> bufinfo;
  private boolean hasLooked;
  private long rowsLeft;
  private boolean hasOlder;
  private long rows;
  private boolean hasShrunk;

  Round(Supplier<Reply> bufinfo) {
    this.bufinfo = bufinfo;
  }

  long elapsedNanos() {
    return System.nanoTime() - began;
  }

  /** By both signs, for a worker that will come back anyway. */
  boolean surelyHasMore() {
    return look() && hasOlder && rowsLeft > 0;
  }

  /** By either sign. The count means nothing once another worker has had a batch. */
  boolean mayHaveMore(boolean isAlone) {
    return look() && (hasOlder || isAlone && rowsLeft > 0);
  }

  /** Whether the last look showed that some worker had saved a batch. */
  boolean hasShrunk() {
    return hasShrunk;
  }

  void count(Batch saved) {
    rowsLeft -= saved.rows().size();
  }

  /** False if the buffer is empty. */
  private boolean look() {
    long elapsed = NANOSECONDS.toMillis(elapsedNanos());
    Reply info = bufinfo.get();
    if (info.isNil()) {
      return false;
    }
    // The server counts in whole milliseconds.
    hasOlder = !hasLooked || field(info, "oldest_ms") + 2 >= elapsed;
    hasShrunk = field(info, "ids") < rows;
    rows = field(info, "ids");
    rowsLeft = hasLooked ? rowsLeft : rows;
    hasLooked = true;
    return true;
  }

  private static long field(Reply info, String name) {
    for (int at = 0; at + 1 < info.orThrow().size(); at += 2) {
      if (name.equals(info.text(at))) {
        return (Long) info.fields().get(at + 1);
      }
    }
    throw new IllegalStateException("BUFINFO has no " + name);
  }
}
