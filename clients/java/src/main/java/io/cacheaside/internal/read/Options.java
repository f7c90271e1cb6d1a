package io.cacheaside.internal.read;

import static io.cacheaside.internal.protocol.Command.flag;
import static io.cacheaside.internal.protocol.Command.option;

import io.cacheaside.Entry;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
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
  private static final Duration DEFAULT_NULL_TTL = Duration.ofSeconds(30);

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
  public Stale stale = Stale.SERVE;
  public boolean background = true;
  public boolean early;
  public Duration maxAge;
  public Long minVersion;
  public Predicate<Throwable> expected = error -> false;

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

  /** The options that say which values this region accepts. */
  List<Object> accepting() {
    return List.of(
        flag("NOSTALE", stale != Stale.SERVE),
        option("MAXAGE", maxAge),
        option("MINVERSION", minVersion));
  }

  boolean accepts(Answer answer) {
    return answer.hasValue()
        && (maxAge == null || answer.ageMillis() <= maxAge.toMillis())
        && (minVersion == null || answer.version() != null && answer.version() >= minVersion);
  }

  V decode(byte[] data) {
    return data == null ? null : serializer.deserialize(data);
  }

  EncodedEntry<V> cached(Answer answer) {
    Entry.Status status =
        answer.status() == Answer.Status.HIT ? Entry.Status.HIT : Entry.Status.STALE;
    Entry<V> entry =
        new Entry<>(
            decode(answer.value()),
            status,
            answer.version(),
            Duration.ofMillis(answer.ageMillis()));
    return new EncodedEntry<>(entry, answer.value(), true);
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

  /** What ends a token once its load is done. */
  Command writeBack(String key, EncodedEntry<V> encoded, Answer grant) {
    if (!encoded.committed() || encoded.data() == null && !cacheNulls) {
      return Command.of(Verb.RELEASE, key, grant.token());
    }
    Long version = encoded.entry().version();
    return store(
        key,
        encoded,
        List.of(
            "TOKEN",
            grant.token(),
            option("VERSION", version == null && primary ? grant.version() : version)));
  }

  public Command store(String key, EncodedEntry<V> encoded, List<Object> guard) {
    V value = encoded.entry().value();
    List<Object> rest = List.of(guard, option("JITTER", jitter), Command.each("TAG", tags));
    if (value == null) {
      return Command.of(Verb.SETNULL, key, option("PX", ttlOfNull()), rest);
    }
    return Command.of(
        Verb.SET,
        key,
        encoded.data(),
        option("PX", ttl.apply(value)),
        option("GRACE", grace),
        rest,
        Command.each("TAG", tagsOf.apply(value)));
  }

  /** A short TTL shortens that of null rows too, or they would outlive real ones. */
  private Duration ttlOfNull() {
    if (nullTtl != null) {
      return nullTtl;
    }
    Duration time = ttl.apply(null);
    return time != null && time.compareTo(DEFAULT_NULL_TTL) < 0 ? time : null;
  }

  /** Whether the error is an ordinary answer, such as "not found", and no fault of the source. */
  boolean expects(Throwable error) {
    return error != null && (expected.test(error) || expects(error.getCause()));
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
