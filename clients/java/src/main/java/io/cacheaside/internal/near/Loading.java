package io.cacheaside.internal.near;

import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;

/**
 * Whether a thread is working out a value that may be cached. It must then use no copy: one may be
 * a lease behind a change that the server knows of, and the result would be stored for a whole TTL.
 */
public final class Loading {
  /** How long after a miss its put may still come, when nothing else tells. */
  public static final Duration AFTER_MISS = Duration.ofSeconds(10);

  private static final int MOST_MISSES = 256;
  private static final ThreadLocal<Loading> CURRENT = ThreadLocal.withInitial(Loading::new);

  /** Oldest first. */
  private final Deque<BooleanSupplier> misses = new ArrayDeque<>(0);

  private int depth;

  private Loading() {}

  public static boolean isActive() {
    return isDeeperThan(0);
  }

  /** For a caller that has entered that many times itself, and has yet to run anything. */
  public static boolean isDeeperThan(int own) {
    Loading thread = CURRENT.get();
    thread.forgetLatestEnded();
    return thread.depth > own || !thread.misses.isEmpty();
  }

  private void forgetLatestEnded() {
    while (!misses.isEmpty() && !misses.getLast().getAsBoolean()) {
      misses.removeLast();
    }
  }

  /** Returns what this thread must run when the load is over. */
  public static Runnable enter() {
    Loading thread = CURRENT.get();
    thread.depth++;
    return new Runnable() {
      private boolean left;

      @Override
      public void run() {
        thread.depth -= left ? 0 : 1;
        left = true;
      }
    };
  }

  public static <T> T run(Supplier<T> load) {
    Runnable leave = enter();
    try {
      return load.get();
    } finally {
      leave.run();
    }
  }

  /** For a future that a load has asked for: the steps that follow it are a part of that load. */
  public static <T> CompletableFuture<T> carryThrough(CompletableFuture<T> future) {
    CompletableFuture<T> carried = new CompletableFuture<>();
    future.whenComplete(
        (value, error) ->
            run(
                () ->
                    error == null
                        ? carried.complete(value)
                        : carried.completeExceptionally(error)));
    return carried;
  }

  /** After a miss whose caller does the loading, until the test first fails. */
  public static void lastsWhile(BooleanSupplier mayStillPut) {
    Loading thread = CURRENT.get();
    // Or the loads that have ended inside a long one would push it out.
    thread.forgetLatestEnded();
    Deque<BooleanSupplier> misses = thread.misses;
    while (!misses.isEmpty()
        && (misses.size() >= MOST_MISSES || !misses.getFirst().getAsBoolean())) {
      misses.removeFirst();
    }
    misses.add(mayStillPut);
  }
}
