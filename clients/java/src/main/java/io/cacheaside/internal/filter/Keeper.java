package io.cacheaside.internal.filter;

import io.cacheaside.Counter;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.runtime.Backoff;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.runtime.Threads;
import java.time.Duration;
import java.util.function.BooleanSupplier;

/** Asks whether a filter is due, and builds it if it is. */
public final class Keeper {
  private static final Duration POLL = Duration.ofMillis(500);

  private final Link link;
  private final Threads threads;
  private final Counters counters;
  private final Recipe recipe;
  private final Backoff backoff = new Backoff(Duration.ofMinutes(1));
  private volatile long lastSize;

  public Keeper(Link link, Threads threads, Counters counters, Recipe recipe) {
    this.link = link;
    this.threads = threads;
    this.counters = counters;
    this.recipe = recipe;
  }

  /** Only a wasted scan makes it back off, so that a primary that returns is soon served. */
  public Duration round(BooleanSupplier isStopping) {
    Build build = new Build(link, threads, recipe);
    boolean wasted = false;
    try {
      if (build.beginIfDue()) {
        wasted = true;
        noteSize(build.finish(isStopping));
        counters.add(Counter.FILTER_BUILDS, build.isCommittedAnywhere() ? 1 : 0);
        wasted = !build.isWhole();
        if (!wasted) {
          backoff.reset();
        }
      }
      build.throwFailure();
    } catch (Throwable e) {
      if (!isStopping.getAsBoolean()) {
        counters.warn(
            Counter.FILTER_FAILURES,
            recipe.prefix(),
            "The filter " + Logging.quote(recipe.prefix()) + " was not kept: " + Logging.quote(e),
            e instanceof Outage ? null : e);
      }
    }
    return wasted ? POLL.plus(backoff.next()) : POLL;
  }

  private void noteSize(long keys) {
    if (keys == 0 && lastSize > 0) {
      recipe.warn("was built from no keys, after " + lastSize + ", so it now hides every row");
    }
    lastSize = keys;
  }
}
