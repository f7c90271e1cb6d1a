package io.cacheaside.spring;

import io.cacheaside.Cacheaside;
import io.cacheaside.Region;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.function.BiFunction;
import java.util.stream.Stream;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.util.unit.DataSize;

/** The {@code cacheaside.*} properties. What is not set keeps the client's default. */
@ConfigurationProperties(prefix = "cacheaside", ignoreUnknownFields = false)
record CacheasideProperties(
    Duration timeout,
    Duration hold,
    Integer maxFallbackLoads,
    Integer maxWaiting,
    DataSize nearSize,
    @DefaultValue CacheProperties defaults,
    @DefaultValue Map<String, CacheProperties> caches) {

  /** When a value that is no longer fresh is served. */
  enum Stale {
    NEVER,
    IF_ERROR,
    WHILE_REFRESHING
  }

  record CacheProperties(
      Duration ttl,
      Duration nullTtl,
      Duration grace,
      Integer jitter,
      Duration lease,
      Duration backoff,
      Duration maxWait,
      Stale stale,
      Boolean near,
      Boolean immutable,
      @DefaultValue List<Class<? extends Throwable>> expect,
      @DefaultValue List<Class<? extends Throwable>> backOffOn) {

    Region<Object> applyTo(Region<Object> region, boolean withTtl) {
      Region<Object> result = set(region, withTtl ? ttl : null, Region::ttl);
      result = set(result, nullTtl, Region::nullTtl);
      result = set(result, grace, Region::grace);
      result = set(result, jitter, Region::jitter);
      result = set(result, lease, Region::lease);
      result = set(result, backoff, Region::backoff);
      result = set(result, maxWait, Region::maxWait);
      result = set(result, stale, CacheProperties::serve);
      result = set(result, near, Region::near);
      result = set(result, immutable, Region::immutable);
      for (Class<? extends Throwable> type : expect) {
        result = result.expect(type);
      }
      for (Class<? extends Throwable> type : backOffOn) {
        result = result.backOffOn(type);
      }
      return result;
    }

    private static Region<Object> serve(Region<Object> region, Stale stale) {
      return switch (stale) {
        case NEVER -> region.noStale();
        case IF_ERROR -> region.staleIfError();
        case WHILE_REFRESHING -> region.serveStale();
      };
    }
  }

  Cacheaside.Builder applyTo(Cacheaside.Builder builder) {
    set(builder, timeout, Cacheaside.Builder::timeout);
    set(builder, hold, Cacheaside.Builder::hold);
    set(builder, nearSize, Cacheaside.Builder::nearSize);
    set(builder, maxFallbackLoads, Cacheaside.Builder::maxFallbackLoads);
    return set(builder, maxWaiting, Cacheaside.Builder::maxWaiting);
  }

  /** A TTL that Spring was given for this one cache comes before the default. */
  Region<Object> applyTo(String cacheName, Region<Object> region, boolean hasOwnTtl) {
    return set(
        defaults.applyTo(region, !hasOwnTtl),
        of(cacheName),
        (base, own) -> own.applyTo(base, true));
  }

  /**
   * Boot drops a colon or the like from a name without brackets, and capitals from a variable's.
   */
  private CacheProperties of(String cacheName) {
    return Stream.of(
            cacheName,
            cacheName.replaceAll("[^a-zA-Z0-9_-]", ""),
            cacheName.replaceAll("[^a-zA-Z0-9]", "").toLowerCase(Locale.ROOT))
        .map(caches::get)
        .filter(Objects::nonNull)
        .findFirst()
        .orElse(null);
  }

  private static <T, V> T set(T target, V value, BiFunction<T, V, T> setter) {
    return value == null ? target : setter.apply(target, value);
  }
}
