package io.cacheaside.internal.read;

import static io.cacheaside.internal.protocol.Command.flag;
import static io.cacheaside.internal.protocol.Command.option;

import io.cacheaside.Entry;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.write.Invalidation.Put;
import io.cacheaside.internal.write.Moment;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.function.ToLongFunction;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.util.Assert;

/** A region's settings, and the arguments that they become. Null means the server's policy. */
public final class Options<V> implements Cloneable {
  private static final Duration LONGEST_TTL = Duration.ofDays(3650);

  /** When a stale value is served. */
  public enum Stale {
    SERVE,
    NEVER,
    IF_ERROR
  }

  final RedisSerializer<V> serializer;
  public Function<? super V, Duration> ttl = value -> null;
  public Duration nullTtl;
  public Duration grace;
  public Integer jitter;
  public List<String> tags = List.of();
  public Function<? super V, ? extends Collection<String>> tagsOf = value -> List.of();
  public ToLongFunction<? super V> versionOf;
  public boolean primary;
  public boolean cacheNulls = true;
  public Duration lease;
  public Duration extendFor = Duration.ofMinutes(1);
  public Duration backoff;
  // Longer than the server's default lease, so that a waiter outlasts a lost loader.
  public Duration maxWait = Duration.ofSeconds(15);
  public boolean waitForSlot;
  public Stale stale;
  public boolean background;
  public boolean early;
  public boolean near;
  public boolean immutable;
  public Duration maxAge;
  public Long minVersion;
  public Predicate<Throwable> expected = error -> false;
  public Predicate<Throwable> backOffOn = LoaderError::isLostConnectionOrTimeout;

  // Encoded on first use, so that a hit does not pay for it again.
  private volatile byte[][] leasing;
  private volatile byte[][] fencing;

  public Options(RedisSerializer<V> serializer) {
    this.serializer = Objects.requireNonNull(serializer, "serializer");
  }

  @SuppressWarnings("unchecked")
  public Options<V> with(Consumer<Options<V>> change) {
    try {
      Options<V> copy = (Options<V>) clone();
      copy.leasing = null;
      copy.fencing = null;
      change.accept(copy);
      return copy;
    } catch (CloneNotSupportedException e) {
      throw new AssertionError(e);
    }
  }

  /** The options of a read that takes a lease, which BOUND ends at once if this process dies. */
  byte[][] leasing() {
    if (leasing == null) {
      leasing = Command.words(option("LEASE", lease), "BOUND", flag("EARLY", early), accepting());
    }
    return leasing;
  }

  /** The options of a read that may never write back. */
  byte[][] fencing() {
    if (fencing == null) {
      fencing = Command.words("LEASE", 0, accepting());
    }
    return fencing;
  }

  /** A grace is of no use but to be served, so it asks for stale values. */
  Stale stale() {
    return stale != null ? stale : grace == null || grace.isZero() ? Stale.NEVER : Stale.SERVE;
  }

  /** The options that say which values this region accepts. */
  List<Object> accepting() {
    return List.of(
        flag("NOSTALE", stale() != Stale.SERVE),
        option("MAXAGE", maxAge),
        option("MINVERSION", minVersion));
  }

  /** A transaction does not note the ages and versions of the values that it keeps. */
  boolean takesAnyAge() {
    return maxAge == null && minVersion == null;
  }

  boolean accepts(Answer answer) {
    return (answer.status() == Answer.Status.HIT || answer.hasValue() && stale() != Stale.NEVER)
        && accepts(answer.ageMillis(), answer.version());
  }

  boolean accepts(long ageMillis, Long version) {
    return (maxAge == null || ageMillis <= maxAge.toMillis())
        && (minVersion == null || version != null && version >= minVersion);
  }

  V decode(byte[] data) {
    return data == null ? null : serializer.deserialize(data);
  }

  public EncodedEntry<V> loaded(V value, Duration age, boolean committed) {
    byte[] data =
        value == null
            ? null
            : Objects.requireNonNull(serializer.serialize(value), "the serializer returned null");
    return new EncodedEntry<>(
        new Entry<>(value, Entry.Status.LOADED, version(value), age), data, committed);
  }

  public Long version(V value) {
    if (value == null || versionOf == null) {
      return null;
    }
    long version = versionOf.applyAsLong(value);
    Assert.isTrue(version >= 0, "A version cannot be negative");
    return version;
  }

  boolean stores(EncodedEntry<V> encoded) {
    return encoded.committed() && (encoded.data() != null || cacheNulls);
  }

  /** The backdate may be null. */
  Command writeBack(String key, EncodedEntry<V> encoded, Answer grant, Long backdate) {
    Long version = encoded.entry().version();
    return store(
        key,
        encoded,
        List.of(
            option("TOKEN", grant.token()),
            option("BACKDATE", backdate),
            option("VERSION", version == null && primary ? grant.version() : version)));
  }

  /** Null if there is nothing to store. It may be the only copy, so by default it has no jitter. */
  public Put put(String key, V value, Moment since, boolean exact) {
    return with(copy -> copy.jitter = jitter == null ? 0 : jitter)
        .putLoaded(key, value, since, exact);
  }

  /** The same for a value that can be loaded again. */
  Put putLoaded(String key, V value, Moment since, boolean exact) {
    EncodedEntry<V> encoded = loaded(value, Duration.ZERO, true);
    Command store = store(key, encoded, option("VERSION", encoded.entry().version()));
    return stores(encoded) ? new Put(encoded.data(), store, since, exact) : null;
  }

  public Command store(String key, EncodedEntry<V> encoded, List<Object> guard) {
    V value = encoded.entry().value();
    List<Object> rest = List.of(guard, option("JITTER", jitter), tags(value));
    if (value == null) {
      // A short TTL shortens that of null rows too, or they would outlive real ones.
      return Command.of(
          Verb.SETNULL,
          key,
          nullTtl != null ? option("PX", nullTtl) : option("MAXTTL", ttlOf(null)),
          rest);
    }
    return Command.of(
        Verb.SET, key, encoded.data(), option("PX", ttlOf(value)), option("GRACE", grace), rest);
  }

  /** Asks whether a value that was loaded under this grant is still current. */
  Command check(String key, Answer grant, V value) {
    return Command.of(Verb.CHECK, key, grant.token(), tags(value));
  }

  private List<Object> tags(V value) {
    return List.of(
        Command.each("TAG", tags),
        Command.each("TAG", value == null ? List.of() : tagsOf.apply(value)));
  }

  /** People write a century for "for ever". */
  private Duration ttlOf(V value) {
    Duration time = ttl.apply(value);
    return time != null && time.compareTo(LONGEST_TTL) > 0 ? LONGEST_TTL : time;
  }

  public static Duration positive(String name, Duration time) {
    Assert.isTrue(
        time != null && time.toMillis() > 0, () -> name + " must be at least 1 ms, not " + time);
    return time;
  }

  public static Duration notNegative(String name, Duration time) {
    Assert.isTrue(
        time != null && !time.isNegative(), () -> name + " must be 0 or more, not " + time);
    return time;
  }
}
