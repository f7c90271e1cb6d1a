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
  private String firstBatch;
  private boolean hasProgressed;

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
  boolean hasProgressed() {
    return hasProgressed;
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
    hasOlder = !hasLooked || number(info, "oldest_ms") + 2 >= elapsed;
    String first = info.text(placeOf(info, "first_batch"));
    hasProgressed = hasLooked && !first.equals(firstBatch);
    firstBatch = first;
    rowsLeft = hasLooked ? rowsLeft : number(info, "ids");
    hasLooked = true;
    return true;
  }

  private static long number(Reply info, String name) {
    return (Long) info.fields().get(placeOf(info, name));
  }

  private static int placeOf(Reply info, String name) {
    for (int at = 0; at + 1 < info.fields().size(); at += 2) {
      if (name.equals(info.text(at))) {
        return at + 1;
      }
    }
    throw new IllegalStateException("BUFINFO has no " + name);
  }
}
