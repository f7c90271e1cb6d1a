package io.cacheaside;

import java.util.Optional;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.springframework.util.Assert;

/** A read whose caller does the loading, and may never write back. It keeps nobody waiting. */
public final class Lookup<V> {
  private final Entry<V> entry;
  private final Consumer<V> fill;
  private final Supplier<Runnable> admit;

  Lookup(Entry<V> entry, Consumer<V> fill, Supplier<Runnable> admit) {
    this.admit = admit;
    this.entry = entry;
    this.fill = fill;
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
    return admit.get();
  }

  /**
   * Offers a value whose load began after this lookup. It is dropped if the key was invalidated
   * since, and in a transaction it waits for the commit.
   */
  public void fill(V value) {
    Assert.state(entry == null, "This lookup found a value, so there is nothing to fill");
    fill.accept(value);
  }
}
