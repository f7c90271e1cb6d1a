package io.cacheaside.internal.near;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import com.github.benmanes.caffeine.cache.Policy;
import io.cacheaside.internal.protocol.News;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;

/**
 * The copies of all of a client's watchers, within one limit of bytes.
 *
 * <p>Keeping a copy and applying news take one lock, under which no code of the application runs. A
 * hit takes none. Caffeine's own expiry was turned down, as each hit would read the clock twice.
 */
public final class Copies {
  /** Caffeine is told of only a sample of the hits, as noting one is a write that threads share. */
  private static final int HITS_PER_NOTE = 16;

  private final Cache<String, Copy> store;
  private final Policy<String, Copy> policy;

  /** Caffeine evicts under its own locks, on any thread, and so must not wait for ours. */
  private final Queue<Copy> evicted = new ConcurrentLinkedQueue<>();

  /** Rises between applying news and extending the lease that came with it. */
  private volatile long renewals;

  public Copies(long mostBytes) {
    store =
        Caffeine.newBuilder()
            .maximumWeight(mostBytes)
            .executor(Runnable::run)
            .<String, Copy>weigher((key, copy) -> copy.weight())
            .evictionListener((key, copy, cause) -> evicted.add(copy))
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
      boolean isProven = Immutables.includes(value);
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
    Optional.ofNullable(copy.holder.get(copy.name)).ifPresent(this::drop);
    copy.holder.add(copy);
    Copy replaced = store.asMap().put(copy.key, copy);
    if (replaced != null) {
      replaced.holder.remove(replaced);
    }
    forgetEvicted();
  }

  /** Takes the answer to a poll that was sent at that time. Polls also free expired copies. */
  synchronized void apply(Holdings holder, News news, long sentNanos) {
    if (!holder.hasEnded()) {
      holder.apply(news, this::drop);
      renewals++;
      holder.leaseEndNanos = sentNanos + TimeUnit.MILLISECONDS.toNanos(news.leaseMillis());
      holder.expired().forEach(this::drop);
      forgetEvicted();
    }
  }

  synchronized void end(Holdings holder) {
    holder.end().forEach(this::drop);
    forgetEvicted();
  }

  private void drop(Copy copy) {
    store.asMap().remove(copy.key, copy);
    copy.holder.remove(copy);
  }

  private void forgetEvicted() {
    for (Copy copy = evicted.poll(); copy != null; copy = evicted.poll()) {
      copy.holder.remove(copy);
    }
  }

  public long count() {
    return store.estimatedSize();
  }

  public long bytes() {
    return policy.eviction().orElseThrow().weightedSize().orElseThrow();
  }
}
