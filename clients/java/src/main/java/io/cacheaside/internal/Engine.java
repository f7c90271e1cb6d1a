package io.cacheaside.internal;

import io.cacheaside.Entry;
import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.near.Copies;
import io.cacheaside.internal.near.Loading;
import io.cacheaside.internal.near.Watchers;
import io.cacheaside.internal.read.Answers;
import io.cacheaside.internal.read.Fallback;
import io.cacheaside.internal.read.LeasedReads;
import io.cacheaside.internal.read.LeaselessReads;
import io.cacheaside.internal.read.Loads;
import io.cacheaside.internal.read.NearReads;
import io.cacheaside.internal.read.Options;
import io.cacheaside.internal.read.Reads;
import io.cacheaside.internal.read.Request;
import io.cacheaside.internal.read.Source;
import io.cacheaside.internal.read.Waits;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.runtime.Threads;
import io.cacheaside.internal.view.Views;
import io.cacheaside.internal.write.Backlog;
import io.cacheaside.internal.write.Invalidation;
import io.cacheaside.internal.write.Invalidator;
import io.cacheaside.internal.write.Syncs;
import io.cacheaside.internal.write.Writes;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Executor;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.function.Supplier;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** One client's parts, which the API and the Spring package share. */
public final class Engine {
  /** How the Spring package gets inside a client and a region, whose public faces do not say. */
  public static Function<Object, Engine> ofClient;

  public static Function<Object, Options<?>> optionsOfRegion;

  public final Counters counters = new Counters();
  public final Threads threads;
  public final Link link;
  public final Caller blocking;
  public final Syncs syncs;
  public final Backlog backlog;
  public final Invalidator invalidator;
  public final Writes writes;
  public final Views views;
  public final Copies copies;
  public final Watchers watchers;
  public final NearReads nearReads;
  public final LeaselessReads leaselessReads;
  public final Reads reads;

  /** The executor may be null. */
  public Engine(
      RedisConnectionFactory factory,
      Duration timeout,
      Duration hold,
      int maxFallbackLoads,
      int maxWaiting,
      long nearBytes,
      Executor refreshes) {
    threads = new Threads(refreshes);
    link = Link.open(factory, timeout, maxWaiting, threads, counters);
    blocking = Caller.blocking(link);
    syncs = new Syncs(link, threads, counters);
    backlog = new Backlog(syncs, blocking, threads);
    invalidator = new Invalidator(syncs, backlog, counters);
    writes = new Writes(syncs, invalidator, hold);
    views = new Views(invalidator, blocking);
    copies = new Copies(nearBytes, threads.io);
    watchers = new Watchers(link, copies, counters);
    nearReads = new NearReads(copies, backlog, counters);
    Answers answers = new Answers(link, watchers, backlog, counters);
    Loads loads = new Loads(link, threads, counters);
    Fallback fallback = new Fallback(loads, answers, maxFallbackLoads, threads, counters);
    Waits waits = new Waits(link, answers, counters);
    leaselessReads = new LeaselessReads(answers, loads, fallback, counters);
    LeasedReads leased = new LeasedReads(answers, loads, waits, fallback, leaselessReads, counters);
    reads = new Reads(answers, loads, leased, leaselessReads, counters);
  }

  /** What a copy answers to a read on this thread, or null. */
  public <V> Entry<V> nearHit(Options<V> options, String key) {
    return options.near && !Loading.isActive()
        ? nearReads.get(options, key, views.usedTransaction())
        : null;
  }

  /** A read that blocks the calling thread, in that thread's view. */
  public <V> Request<V> request(Options<V> options, Source<V> source) {
    return Request.of(options, source, blocking).following(views::current);
  }

  /** A read on this thread whose caller does the loading. */
  public <V> LeaselessReads.Found<V> lookup(Options<V> options, String key) {
    return Futures.join(leaselessReads.lookup(request(options, null), key));
  }

  /**
   * See {@link Writes#write}. The action uses no copy: its result may be stored, and in a
   * transaction its keys' copies may outlast their holds.
   */
  public <T> T write(
      Collection<String> keys,
      Supplier<T> action,
      BiFunction<Invalidation, T, Invalidation> refine) {
    Objects.requireNonNull(action, "action");
    return writes.write(views.writer(), keys, () -> Loading.run(action), refine);
  }

  /** Blocks, or leaves it to the calling thread's transaction. */
  public int invalidate(List<Invalidation> all) {
    return Futures.join(writes.invalidate(views.writer(), all));
  }
}
