package io.cacheaside;

import io.cacheaside.internal.Engine;
import io.cacheaside.internal.read.Options;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.view.TransactionListener;
import io.cacheaside.internal.write.Invalidation;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.context.SmartLifecycle;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.transaction.ConfigurableTransactionManager;
import org.springframework.util.Assert;
import org.springframework.util.unit.DataSize;

/**
 * The client of the cacheaside Redis module. Make one for each Redis and share it. Values are read
 * through a {@link Region}; writes and purges are announced here.
 *
 * <p>In a Spring transaction, invalidations and purges are sent when it ends, and the commit throws
 * any {@link InvalidationException}.
 */
public final class Cacheaside implements AutoCloseable, SmartLifecycle {
  static final int PHASE = 1;

  static {
    Engine.ofClient = client -> ((Cacheaside) client).engine;
  }

  private final AtomicBoolean closed = new AtomicBoolean();
  private final Engine engine;
  private volatile boolean running = true;

  private Cacheaside(Builder config) {
    engine =
        new Engine(
            config.factory,
            config.timeout,
            config.hold,
            config.maxFallbackLoads,
            config.maxWaiting,
            config.nearSize.toBytes(),
            config.refreshExecutor);
  }

  /** A client with the default settings, for a started Lettuce or Jedis factory. */
  public static Cacheaside create(RedisConnectionFactory factory) {
    return builder(factory).build();
  }

  public static Builder builder(RedisConnectionFactory factory) {
    return new Builder(Objects.requireNonNull(factory, "factory"));
  }

  /** Values that this serializer reads and writes. It never sees null. */
  public <V> Region<V> region(RedisSerializer<V> serializer) {
    return new Region<>(engine, new Options<>(serializer));
  }

  /**
   * Runs a database write with its key held, and invalidates the key after the commit, or after an
   * exception. Even if this process dies in between, nothing stale is left.
   *
   * @throws InvalidationException if the action ran, but Redis did not confirm the invalidation
   */
  public <T> T write(String key, Supplier<T> action) {
    return write(List.of(key), action);
  }

  /** Like {@link #write(String, Supplier)}, for several keys. */
  public <T> T write(Collection<String> keys, Supplier<T> action) {
    return engine.write(keys, action, (plain, result) -> plain);
  }

  /** Like {@link #write(String, Supplier)}, for an action without a result. */
  public void write(String key, Runnable action) {
    write(List.of(key), action);
  }

  /** Like {@link #write(String, Supplier)}, for several keys and an action without a result. */
  public void write(Collection<String> keys, Runnable action) {
    write(
        keys,
        () -> {
          action.run();
          return null;
        });
  }

  /**
   * Drops the values and fences their running loads.
   *
   * @return how many keys had a value or a load to affect; 0 in a transaction, which defers it
   */
  public int invalidate(String... keys) {
    return engine.invalidate(Stream.of(keys).map(Invalidation::of).toList());
  }

  /** Says that the source is at this version or later. A value that is already there stays. */
  public int invalidate(String key, long version) {
    return engine.invalidate(List.of(Invalidation.of(key).atVersion(version)));
  }

  /** Only makes the values stale, so that those who accept that need not wait for the refresh. */
  public int softInvalidate(String... keys) {
    return engine.invalidate(Stream.of(keys).map(key -> Invalidation.of(key).soft(true)).toList());
  }

  /** Like {@link #softInvalidate(String...)}, with the version that the source is at. */
  public int softInvalidate(String key, long version) {
    return engine.invalidate(List.of(Invalidation.of(key).soft(true).atVersion(version)));
  }

  /** Invalidates now, and caches nothing for this long: the "delayed double delete". */
  public void hold(String key, Duration time) {
    Invalidation hold = Invalidation.of(key).holdingFor(Options.positive("time", time));
    Futures.join(engine.writes.invalidateNow(engine.views.writer(), hold));
  }

  /** Invalidates by tag or prefix, on every node of a cluster. */
  public void purge(Purge purge) {
    if (!purge.isEmpty()) {
      engine.invalidate(List.of(purge.invalidation()));
    }
  }

  /** The existence filter for keys under this prefix. */
  public Filter filter(String prefix) {
    return new Filter(engine, prefix, null);
  }

  /** The write-behind buffer that has this key in Redis. */
  public Buffer buffer(String key) {
    return new Buffer(engine, key, false);
  }

  /**
   * Lets the client see this manager's transactions begin and roll back. Without that, nothing
   * loaded in a transaction is cached. Boot's auto-configuration calls it for every manager.
   */
  public void observe(ConfigurableTransactionManager manager) {
    TransactionListener.observe(manager);
  }

  /** Throws a {@link CacheasideException} unless Redis answers and has loaded the module. */
  public void check() {
    engine.link.check();
  }

  /** The total since this client was made. */
  public long count(Counter counter) {
    return engine.counters.get(counter);
  }

  /** How many copies the near cache holds now. */
  public long nearCopies() {
    return engine.copies.count();
  }

  /** The memory that they take, with their keys, tags and index. */
  public long nearBytes() {
    return engine.copies.bytes();
  }

  /**
   * Stops workers and keepers, tries failed invalidations once more, and closes the client's
   * connections, not the factory.
   */
  @Override
  public void close() {
    if (!closed.getAndSet(true)) {
      engine.threads.stopJobs();
      engine.watchers.close();
      engine.backlog.close();
      engine.threads.close();
      engine.link.close();
    }
  }

  /** As a bean, the client stops just before the connection factory, whose threads it needs. */
  @Override
  public int getPhase() {
    return PHASE;
  }

  @Override
  public void start() {
    running = true;
  }

  @Override
  public boolean isRunning() {
    return running && !closed.get();
  }

  @Override
  public void stop() {
    running = false;
    engine.watchers.without(
        () -> {
          engine.backlog.retry();
          engine.link.disconnect();
        });
  }

  /** Settings for the whole client. */
  public static final class Builder {
    private final RedisConnectionFactory factory;
    private Duration timeout = Duration.ofSeconds(1);
    private Duration hold = Duration.ofSeconds(10);
    private int maxFallbackLoads = 8;
    private int maxWaiting = 64;
    private DataSize nearSize = DataSize.ofMegabytes(64);
    private Executor refreshExecutor;

    private Builder(RedisConnectionFactory factory) {
      this.factory = factory;
    }

    /** How long Redis may take over a command before it counts as down. The default is a second. */
    public Builder timeout(Duration timeout) {
      this.timeout = Options.positive("timeout", timeout);
      return this;
    }

    /** How long a write's hold lasts if its writer dies. The default is 10 seconds. */
    public Builder hold(Duration hold) {
      this.hold = Options.positive("hold", hold);
      return this;
    }

    /** How many loads may run at once while Redis is down. The default is 8, and 0 allows none. */
    public Builder maxFallbackLoads(int limit) {
      Assert.isTrue(limit >= 0, "maxFallbackLoads cannot be negative");
      maxFallbackLoads = limit;
      return this;
    }

    /** How many keys may be waited for in each server, each on a connection. Others are polled. */
    public Builder maxWaiting(int limit) {
      Assert.isTrue(limit >= 0, "maxWaiting cannot be negative");
      maxWaiting = limit;
      return this;
    }

    /**
     * The most memory that the copies of all {@link Region#near} regions take. The default is 64
     * MB.
     */
    public Builder nearSize(DataSize size) {
      Assert.isTrue(size.toBytes() > 0, "nearSize must be at least 1 byte");
      nearSize = size;
      return this;
    }

    /** Where background refreshes run, in place of the client's own four threads. */
    public Builder refreshExecutor(Executor executor) {
      refreshExecutor = Objects.requireNonNull(executor, "executor");
      return this;
    }

    /** Connects. If Redis is down, the client starts all the same and loads from the source. */
    public Cacheaside build() {
      return new Cacheaside(this);
    }
  }
}
