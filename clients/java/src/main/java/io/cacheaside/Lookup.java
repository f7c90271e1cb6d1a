package io.cacheaside;

import io.cacheaside.internal.read.LeaselessReads;
import io.cacheaside.internal.runtime.Futures;
import java.util.Optional;
import org.springframework.util.Assert;

/** A read whose caller does the loading, and may never write back. It keeps nobody waiting. */
public final class Lookup<V> {
  private final LeaselessReads.Found<V> found;

  Lookup(LeaselessReads.Found<V> found) {
    this.found = found;
  }

  /** The cached entry, or nothing if the caller has to load. */
  public Optional<Entry<V>> entry() {
    return Optional.ofNullable(found.entry());
  }

  /**
   * If Redis is down, waits for one of the {@code maxFallbackLoads} places to load.
   *
   * @return what this thread must run when its load is over, however it ends
   */
  public Runnable admit() {
    return found.admitThread();
  }

  /**
   * Offers a value whose load began after this lookup. It is dropped if the key was invalidated
   * since, and in a transaction it waits for the commit.
   */
  public void fill(V value) {
    Assert.state(found.entry() == null, "This lookup found a value, so there is nothing to fill");
    Futures.join(found.fill(value));
  }
}
