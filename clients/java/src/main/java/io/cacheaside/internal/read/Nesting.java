package io.cacheaside.internal.read;

import io.cacheaside.internal.near.Loading;
import java.util.Collection;
import java.util.List;
import java.util.Set;

/**
 * The loads that are running on this thread, which a read from inside one must not wait for.
 *
 * @param hasPermit one of them has a place among the loads that may run while Redis is down
 */
public record Nesting(Collection<String> keys, boolean hasPermit, Nesting outer) {
  private static final Nesting NONE = new Nesting(Set.of(), false, null);
  private static final ThreadLocal<Nesting> CURRENT = ThreadLocal.withInitial(() -> NONE);

  static Nesting current() {
    return CURRENT.get();
  }

  Nesting with(List<String> more, boolean permit) {
    return new Nesting(more.size() == 1 ? more : Set.copyOf(more), hasPermit || permit, this);
  }

  boolean isLoading(String key) {
    return keys.contains(key) || outer != null && outer.isLoading(key);
  }

  /** Makes this the thread's, and returns what undoes that. */
  public Runnable enter() {
    Nesting before = CURRENT.get();
    CURRENT.set(this);
    Runnable leave = Loading.enter();
    return () -> {
      leave.run();
      CURRENT.set(before);
    };
  }
}
