package io.cacheaside.internal.near;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import com.github.benmanes.caffeine.cache.Policy;
import io.cacheaside.internal.protocol.News;
import io.cacheaside.internal.runtime.Futures;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

/**
 * The copies of all of a client's watchers, within one limit of bytes.
 *
 * <p>Keeping a copy and applying news take one lock, under which no code of the application runs. A
 * hit takes none. Caffeine's own expiry was turned down, as each hit would read the clock twice.
 *
 * <p>Writers everywhere wait while news is applied, so that only marks its copies. Freeing them
 * costs far more, and goes in slices.
 */
public final class Copies {
  /** Caffeine is told of only a sample of the hits, as noting one is a write that threads share. */
  private static final int HITS_PER_NOTE = 16;

  private static final int SLICE = 256;
  private static final long BETWEEN_SLICES_NANOS = 100_000;

  private final Executor sweeper;
  private final Cache<String, Copy> store;
  private final Policy<String, Copy> policy;

  /**
   * To be freed. Caffeine evicts under its own locks, on any thread, and must not wait for ours.
   */
  private final Queue<Copy> dropped = new ConcurrentLinkedQueue<>();

  /** Rises between applying news and extending the lease that came with it. */
  private volatile long renewals;

  public Copies(long mostBytes, Executor sweeper) {
    this.sweeper = sweeper;
    store =
        Caffeine.newBuilder()
            .maximumWeight(mostBytes)
            .executor(Runnable::run)
            .<String, Copy>weigher((key, copy) -> copy.weight())
            .evictionListener((key, copy, cause) -> dropped.add(copy))
            .build();
    policy = store.policy();
  }

  /** The key's copy, if a read that had begun by that time may use it. Otherwise null. */
  public Copy get(String key, long nowNanos) {
    while (true) {
      long before = renewals;
      Copy copy =
          ThreadLocalRandom.current().nextInt(HITS_PER_NOTE) == 0
              ? store.getIfPresent(key)
              : policy.getIfPresentQuietly(key);
      if (copy == null
          || copy.isDropped
          || nowNanos - copy.endNanos >= 0
          || nowNanos - copy.holder.leaseEndNanos >= 0) {
        return null;
      }
      // The lease must be from before the look-up, or the news of this copy's end may have renewed
      // it.
      if (before == renewals) {
        return copy;
      }
    }
  }

  /** Offers what a reader has decoded to later ones, who get it only if it is immutable. */
  public void share(Copy copy, Object serializer, Object value, boolean saidImmutable) {
    Copy.Decoded first = copy.decoded;
    if (first == null || saidImmutable && value != null && first.value() == null) {
      boolean isProven = Serializers.isStock(serializer) && Immutables.includes(value);
      copy.decoded =
          new Copy.Decoded(serializer, isProven || saidImmutable ? value : null, isProven);
      // This weighs it again.
      store.asMap().replace(copy.key, copy, copy);
    }
  }

  /** Unless news may have overtaken its read, which was sent after that many answers. */
  synchronized void keep(Copy copy, long answersBefore) {
    if (copy.holder.mayHaveChanged(copy.name, answersBefore)) {
      return;
    }
    // Two strings can have the same bytes, and a key's last copy can be another watcher's.
    Optional.ofNullable(copy.holder.get(copy.name)).ifPresent(this::free);
    copy.holder.add(copy);
    Copy replaced = store.asMap().put(copy.key, copy);
    if (replaced != null) {
      replaced.holder.remove(replaced);
    }
    sweep(copy.holder);
  }

  /** Takes the answer to a poll that was sent at that time. Polls also free expired copies. */
  synchronized void apply(Holdings holder, News news, long sentNanos) {
    if (!holder.hasEnded()) {
      holder.apply(news, this::drop);
      renewals++;
      holder.leaseEndNanos = sentNanos + TimeUnit.MILLISECONDS.toNanos(news.leaseMillis());
      sweep(holder);
    }
  }

  synchronized void end(Holdings holder) {
    holder.end();
    sweep(holder);
  }

  private void drop(Copy copy) {
    if (!copy.isDropped) {
      copy.isDropped = true;
      dropped.add(copy);
    }
  }

  /** Frees one slice now, and leaves the rest to another thread. */
  private void sweep(Holdings holder) {
    if (!holder.isSwept && freeSlice(holder)) {
      Runnable rest =
          () -> {
            do {
              // The lock is not fair.
              LockSupport.parkNanos(BETWEEN_SLICES_NANOS);
            } while (freeSlice(holder));
          };
      // Only a closed client refuses.
      Futures.attempt(() -> CompletableFuture.runAsync(rest, sweeper));
    }
  }

  /** Answers whether there may be more. */
  private synchronized boolean freeSlice(Holdings holder) {
    long now = System.nanoTime();
    holder.isSwept = true;
    for (int i = 0; i < SLICE && holder.isSwept; i++) {
      Copy copy = dropped.isEmpty() ? holder.firstExpired(now) : dropped.poll();
      if (copy == null) {
        holder.isSwept = false;
      } else {
        free(copy);
      }
    }
    return holder.isSwept;
  }

  private void free(Copy copy) {
    store.asMap().remove(copy.key, copy);
    copy.holder.remove(copy);
  }

  public long count() {
    return store.estimatedSize();
  }

  public long bytes() {
    return policy.eviction().orElseThrow().weightedSize().orElseThrow();
  }
}
