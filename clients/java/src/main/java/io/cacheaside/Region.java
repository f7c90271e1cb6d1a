package io.cacheaside;

import io.cacheaside.internal.Engine;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.read.EncodedEntry;
import io.cacheaside.internal.read.Options;
import io.cacheaside.internal.read.Reads;
import io.cacheaside.internal.read.Source;
import io.cacheaside.internal.view.Views;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.function.ToLongFunction;
import java.util.stream.Stream;
import org.springframework.util.Assert;

/**
 * Values of one type, with the options that they are cached under. A region is immutable and safe
 * to share: each option returns a copy, so options can also be added for one call. Times that are
 * not set come from the server's policy for the key.
 */
public final class Region<V> {
  static {
    Engine.optionsOfRegion = region -> ((Region<?>) region).options;
  }

  private final Engine engine;
  private final Options<V> options;

  Region(Engine engine, Options<V> options) {
    this.engine = engine;
    this.options = options;
  }

  /**
   * The cached value, or else the loader's. Null means "no such row", and is cached too.
   *
   * @throws UnavailableException if there is no value and the source must not be asked
   */
  public V get(String key, Supplier<? extends V> loader) {
    return getEntry(key, loader).value();
  }

  /** Like {@link #get}, with the value's status, version and age. */
  public Entry<V> getEntry(String key, Supplier<? extends V> loader) {
    Objects.requireNonNull(key, "key");
    Objects.requireNonNull(loader, "loader");
    Entry<V> near = engine.nearHit(options, key);
    return near != null
        ? near
        : Reads.join(engine.reads.get(engine.request(options, Source.of(loader)), key));
  }

  /**
   * The values of many ids, in their order, with all misses loaded in one call. An id that has no
   * row is left out, by the loader and from the result.
   */
  public <K> Map<K, V> getMany(
      Collection<K> ids, Function<? super K, String> keyOf, Function<List<K>, Map<K, V>> loader) {
    Map<String, K> byKey = index(ids, keyOf);
    Source<V> source = Source.of(byKey, loader);
    Map<String, Entry<V>> entries = new HashMap<>();
    List<String> left = new ArrayList<>();
    for (String key : byKey.keySet()) {
      if (entries.compute(key, (same, none) -> engine.nearHit(options, key)) == null) {
        left.add(key);
      }
    }
    if (!left.isEmpty()) {
      Reads.join(engine.reads.getMany(engine.request(options, source), left))
          .forEach((key, found) -> entries.put(key, found.entry()));
    }
    Map<K, V> values = new LinkedHashMap<>();
    byKey.forEach((key, id) -> values.compute(id, (same, none) -> entries.get(key).value()));
    return values;
  }

  /**
   * Loads ids in batches, cached or not, except those that someone else is loading.
   *
   * @return how many were stored
   */
  public <K> long preload(
      Collection<K> ids, Function<? super K, String> keyOf, Function<List<K>, Map<K, V>> loader) {
    Map<String, K> byKey = index(ids, keyOf);
    Views.refuseInside("preload");
    return engine.reads.preload(
        engine.request(options, Source.of(byKey, loader)), List.copyOf(byKey.keySet()));
  }

  /** A read in two steps, for frameworks that call the loader themselves. Prefer {@link #get}. */
  public Lookup<V> lookup(String key) {
    Objects.requireNonNull(key, "key");
    Entry<V> near = engine.nearHit(options, key);
    return near != null ? new Lookup<>(near) : new Lookup<>(engine.lookup(options, key));
  }

  /**
   * Like {@link Cacheaside#write(String, Supplier)}, for an action that returns the new row, or
   * null if it deleted it. The row's {@link #version} is announced, and no lower one is cached.
   */
  public V write(String key, Supplier<V> action) {
    return engine.write(
        List.of(key), action, (plain, row) -> plain.atVersion(options.version(row)));
  }

  /**
   * Like {@link #write}, and stores the new row after the commit. Only its version orders it, so
   * every other invalidation of the key must carry a version too.
   */
  public V writeThrough(String key, Supplier<V> action) {
    Assert.state(options.versionOf != null, "writeThrough needs a region with version(...)");
    return engine.write(
        List.of(key),
        action,
        (plain, row) -> {
          if (row == null) {
            return plain;
          }
          EncodedEntry<V> encoded = options.loaded(row, Duration.ZERO, true);
          Long version = encoded.entry().version();
          return plain
              .atVersion(version)
              .through(options.store(key, encoded, Command.option("VERSION", version)));
        });
  }

  /** How long a value is fresh, from the start of its load. */
  public Region<V> ttl(Duration ttl) {
    Options.positive("ttl", ttl);
    return ttlOf(value -> ttl);
  }

  /** A TTL for each value, which is null for a null row. Returning null leaves it to the policy. */
  public Region<V> ttlOf(Function<? super V, Duration> ttlOf) {
    return with(o -> o.ttl = Objects.requireNonNull(ttlOf, "ttlOf"));
  }

  /** The TTL of "no such row". */
  public Region<V> nullTtl(Duration ttl) {
    return with(o -> o.nullTtl = Options.positive("nullTtl", ttl));
  }

  /** Does not cache "no such row". */
  public Region<V> noNulls() {
    return with(o -> o.cacheNulls = false);
  }

  /** How long a value is kept after its TTL, and served as stale unless another option says not. */
  public Region<V> grace(Duration grace) {
    return with(o -> o.grace = Options.notNegative("grace", grace));
  }

  /** Shortens each TTL by a random part of up to this percentage. */
  public Region<V> jitter(int percent) {
    Assert.isTrue(percent >= 0 && percent <= 100, "jitter is a percentage, from 0 to 100");
    return with(o -> o.jitter = percent);
  }

  /** Adds tags to every value and null row. */
  public Region<V> tags(String... tags) {
    return with(o -> o.tags = Stream.concat(o.tags.stream(), List.of(tags).stream()).toList());
  }

  /** Tags that come from the value. */
  public Region<V> tagsOf(Function<? super V, ? extends Collection<String>> tagsOf) {
    return with(o -> o.tagsOf = Objects.requireNonNull(tagsOf, "tagsOf"));
  }

  /** The source's own number for a row, which rises with every change. */
  public Region<V> version(ToLongFunction<? super V> versionOf) {
    return with(o -> o.versionOf = Objects.requireNonNull(versionOf, "versionOf"));
  }

  /**
   * Says that loaders read the database's primary, so a result without a version, such as a deleted
   * row, counts as being at the version last announced and can be cached.
   */
  public Region<V> primary() {
    return with(o -> o.primary = true);
  }

  /** How long others are kept from loading, from the last extension. With 0, nobody waits. */
  public Region<V> lease(Duration lease) {
    return with(o -> o.lease = Options.notNegative("lease", lease));
  }

  /** How long a running load's lease is extended. The default is a minute. */
  public Region<V> extendFor(Duration time) {
    return with(o -> o.extendFor = Options.notNegative("extendFor", time));
  }

  /** How long nobody loads a key after the source has failed its loader. */
  public Region<V> backoff(Duration backoff) {
    return with(o -> o.backoff = Options.notNegative("backoff", backoff));
  }

  /** An exception that means that the source is failing, as lost connections and time-outs do. */
  public Region<V> backOffOn(Class<? extends Throwable> type) {
    return with(o -> o.backOffOn = o.backOffOn.or(type::isInstance));
  }

  /** An exception that is an ordinary answer: it is not counted, and no stale value replaces it. */
  public Region<V> expect(Class<? extends Throwable> type) {
    return with(o -> o.expected = o.expected.or(type::isInstance));
  }

  /** How long to wait for another caller's load or a load slot. The default is 15 seconds. */
  public Region<V> maxWait(Duration time) {
    return with(o -> o.maxWait = Options.notNegative("maxWait", time));
  }

  /** Waits for a slot when the source is at its load limit, where the default is to fail fast. */
  public Region<V> waitForSlot() {
    return with(o -> o.waitForSlot = true);
  }

  /** Serves a stale value while one caller refreshes it: logical expiry. */
  public Region<V> serveStale() {
    return with(o -> o.stale = Options.Stale.SERVE);
  }

  /** Treats a stale value as missing: the mutex strategy. The default, without a grace. */
  public Region<V> noStale() {
    return with(o -> o.stale = Options.Stale.NEVER);
  }

  /** Serves a stale value only when the loader fails or the source is unavailable. */
  public Region<V> staleIfError() {
    return with(o -> o.stale = Options.Stale.IF_ERROR);
  }

  /** Refreshes on another thread, after the caller has its answer. The loader must allow that. */
  public Region<V> background() {
    return with(o -> o.background = true);
  }

  /** Refreshes on the caller's thread. This is the default. */
  public Region<V> foreground() {
    return with(o -> o.background = false);
  }

  /** Refreshes a value that is read shortly before its TTL. */
  public Region<V> early() {
    return with(o -> o.early = true);
  }

  /**
   * Keeps copies in this process, which answer reads without a round trip. None is older than a
   * write that has returned, in any process.
   */
  public Region<V> near() {
    return near(true);
  }

  /** Turns {@link #near()} on or off. */
  public Region<V> near(boolean on) {
    return with(o -> o.near = on);
  }

  /**
   * Says that all callers decode a value alike and none changes it, so that near hits share one
   * object. Otherwise each decodes its own, unless the serializer is Spring's for strings or JDK
   * serialization, and the client can see that the value is immutable.
   */
  public Region<V> immutable() {
    return immutable(true);
  }

  /** Turns {@link #immutable()} on or off. */
  public Region<V> immutable(boolean on) {
    return with(o -> o.immutable = on);
  }

  /** Treats an older value as missing. */
  public Region<V> maxAge(Duration age) {
    return with(o -> o.maxAge = Options.notNegative("maxAge", age));
  }

  /** Treats a value with a lower version, or none, as missing: read your own write. */
  public Region<V> minVersion(long version) {
    Assert.isTrue(version >= 0, "A version cannot be negative");
    return with(o -> o.minVersion = version);
  }

  private Region<V> with(Consumer<Options<V>> change) {
    return new Region<>(engine, options.with(change));
  }

  private <K> Map<String, K> index(Collection<K> ids, Function<? super K, String> keyOf) {
    Assert.isNull(options.minVersion, "minVersion is for one key, not for a batch");
    Map<String, K> byKey = new LinkedHashMap<>();
    for (K id : ids) {
      K other = byKey.put(Objects.requireNonNull(keyOf.apply(id), "key"), id);
      Assert.isTrue(other == null || other.equals(id), "Two different ids have the same key");
    }
    return byKey;
  }
}
