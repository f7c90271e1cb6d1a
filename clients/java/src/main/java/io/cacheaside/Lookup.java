package io.cacheaside;

import io.cacheaside.internal.near.Loading;
import io.cacheaside.internal.read.LeaselessReads;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Futures;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicBoolean;
import org.springframework.util.Assert;

/** A read whose caller does the loading, and may never write back. It keeps nobody waiting. */
public final class Lookup<V> {
  private final Entry<V> entry;

  /** Null if a copy answered. */
  private final LeaselessReads.Found<V> found;

  private final AtomicBoolean over = new AtomicBoolean();

  Lookup(Entry<V> near) {
    entry = near;
    found = null;
  }

  Lookup(LeaselessReads.Found<V> found) {
    this.found = found;
    entry = found.entry();
    if (entry == null) {
      AtomicBoolean ended = over;
      Deadline end = Deadline.in(Loading.AFTER_MISS);
      Loading.lastsWhile(() -> !ended.get() && !end.passed());
    }
  }

  /** The cached entry, or nothing if the caller has to load. */
  public Optional<Entry<V>> entry() {
    return Optional.ofNullable(entry);
  }

  /**
   * If Redis is down, waits for one of the {@code maxFallbackLoads} places to load.
   *
   * @return what this thread must run when its load is over, however it ends
   */
  public Runnable admit() {
    if (found == null) {
      return () -> {};
    }
    Runnable leave = found.admitThread();
    return () -> {
      over.set(true);
      leave.run();
    };
  }

  /**
   * Offers a value whose load began after this lookup. It is dropped if the key was invalidated
   * since, and in a transaction it waits for the commit.
   */
  public void fill(V value) {
    Assert.state(entry == null, "This lookup found a value, so there is nothing to fill");
    over.set(true);
    Futures.join(found.fill(value));
  }
}
