package io.cacheaside;

import io.cacheaside.internal.Engine;
import io.cacheaside.internal.filter.Build;
import io.cacheaside.internal.filter.Iterators;
import io.cacheaside.internal.filter.Keeper;
import io.cacheaside.internal.filter.Recipe;
import io.cacheaside.internal.read.Options;
import io.cacheaside.internal.runtime.Job;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.view.Views;
import java.time.Duration;
import java.util.Iterator;
import java.util.Objects;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.util.Assert;

/**
 * A Bloom filter of the keys that exist under a prefix. Reads of other keys get null without a
 * load. In a cluster, each primary has one.
 */
public final class Filter {
  private final Engine engine;
  private final String prefix;
  private final Double errorRate;

  Filter(Engine engine, String prefix, Double errorRate) {
    this.engine = engine;
    this.prefix = Objects.requireNonNull(prefix, "prefix");
    this.errorRate = errorRate;
  }

  /** The share of absent keys that still reach the source. The default is 0.01. */
  public Filter errorRate(double rate) {
    Assert.isTrue(rate > 0 && rate < 1, "errorRate must be between 0 and 1");
    return new Filter(engine, prefix, rate);
  }

  /**
   * Builds the filter and swaps it in. If that fails, the build is freed and the old filter stays.
   * One primary's error is thrown after the others have their filters.
   *
   * @param scan queries the database's primary for whole keys. It is called once the server has
   *     begun to note inserts, because a list made earlier could miss some. The stream is closed.
   * @return how many keys were added
   */
  public long build(long capacity, Duration ttl, Supplier<? extends Stream<String>> scan) {
    Views.refuseInside("A filter's build");
    return new Build(engine.link, engine.threads, recipe(capacity, ttl, scan)).runNow();
  }

  /** Like {@link #build}, from an iterator. One that gave keys to an earlier build is refused. */
  public long buildFromIterator(
      long capacity, Duration ttl, Supplier<? extends Iterator<String>> scan) {
    return build(capacity, ttl, () -> Iterators.readOnce(scan.get()));
  }

  /**
   * Builds the filter in the background whenever it is due: at first, before its TTL is up, and
   * after a restart, a failover or resharding. Call it in every process: only one scans.
   *
   * @param scan as for {@link #build}, but it runs on a thread of the client's
   */
  public FilterKeeper keep(long capacity, Duration ttl, Supplier<? extends Stream<String>> scan) {
    Keeper keeper =
        new Keeper(engine.link, engine.threads, engine.counters, recipe(capacity, ttl, scan));
    String name = "The keeper of the filter " + Logging.quote(prefix);
    return new FilterKeeper(new Job(engine.threads, name, keeper::round));
  }

  private Recipe recipe(long capacity, Duration ttl, Supplier<? extends Stream<String>> scan) {
    Assert.isTrue(capacity > 0, "capacity must be at least 1");
    Objects.requireNonNull(scan, "scan");
    return new Recipe(prefix, capacity, errorRate, Options.positive("ttl", ttl), scan);
  }

  /** Sends reads under the prefix to the source again, until a keeper builds another filter. */
  public void drop() {
    Build.drop(engine.link, prefix);
  }
}
