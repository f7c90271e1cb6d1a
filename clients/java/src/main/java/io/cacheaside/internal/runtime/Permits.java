package io.cacheaside.internal.runtime;

import java.util.LinkedHashSet;
import java.util.Set;
import java.util.concurrent.CompletableFuture;

/** A fair semaphore whose waiters need no thread. */
public final class Permits {
  private final Set<CompletableFuture<Void>> waiting = new LinkedHashSet<>();
  private int free;

  public Permits(int count) {
    free = count;
  }

  /** Ends once the permit is the caller's. Each is followed by one {@link #release}. */
  public synchronized CompletableFuture<Void> acquire() {
    if (free > 0) {
      free--;
      return Futures.done();
    }
    CompletableFuture<Void> turn = new CompletableFuture<>();
    waiting.add(turn);
    return turn;
  }

  /** Gives the permit back, or leaves the queue for it. */
  public void release(CompletableFuture<Void> turn) {
    CompletableFuture<Void> next;
    synchronized (this) {
      if (waiting.remove(turn)) {
        return;
      }
      if (waiting.isEmpty()) {
        free++;
        return;
      }
      next = waiting.iterator().next();
      waiting.remove(next);
    }
    next.complete(null);
  }
}
