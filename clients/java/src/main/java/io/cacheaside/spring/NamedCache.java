package io.cacheaside.spring;

import io.cacheaside.Cacheaside;
import io.cacheaside.Region;
import io.cacheaside.internal.Engine;
import io.cacheaside.internal.read.Options;
import io.cacheaside.internal.runtime.Logging;
import java.time.Duration;
import java.util.function.Function;
import java.util.function.Supplier;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.util.Assert;

/** What all handles on one cache share. */
final class NamedCache {
  final String name;
  final Engine engine;
  final RedisCacheWriter unusedWriter;
  final RedisCacheConfiguration config;
  final Format format;
  final CacheStatisticsCollector statistics = CacheStatisticsCollector.create();

  /** Gives null where there is no cache interceptor. */
  final Supplier<CacheErrorHandler> errorHandler;

  private final Function<Object, Options<Object>> optionsByKey;

  NamedCache(
      String name,
      Cacheaside client,
      RedisCacheWriter unusedWriter,
      RedisCacheConfiguration config,
      CacheasideCacheManager.Customizer customizer,
      Supplier<CacheErrorHandler> errorHandler) {
    refuseWhatCannotBeHonoured("The cache " + Logging.quote(name), config);
    this.name = name;
    this.engine = Engine.ofClient.apply(client);
    this.unusedWriter = unusedWriter;
    this.config = config;
    this.errorHandler = errorHandler;
    format = new Format(name, unusedWriter, config);
    Region<Object> plain = client.region(format);
    Region<Object> base = config.getAllowCacheNullValues() ? plain : plain.noNulls();
    RedisCacheWriter.TtlFunction ttl = config.getTtlFunction();
    Function<Object, Options<Object>> make =
        key ->
            optionsOf(
                customizer.customize(
                    name, base.ttlOf(value -> orPolicy(ttl.getTimeToLive(key, value)))));
    // A fixed TTL ignores the key, so one set of options serves all keys.
    Options<Object> fixed = make.apply(name);
    boolean isFixed = ttl.getClass() == RedisCacheWriter.TtlFunction.persistent().getClass();
    optionsByKey = isFixed ? key -> fixed : make;
  }

  static void refuseWhatCannotBeHonoured(String whose, RedisCacheConfiguration config) {
    Assert.isTrue(
        !config.isTimeToIdleEnabled(),
        () ->
            whose
                + " enables time-to-idle, which cacheaside does not have:"
                + " a value's TTL is the limit on its age. Remove enableTimeToIdle()");
  }

  Options<Object> options(Object key) {
    return optionsByKey.apply(key);
  }

  void countRead(boolean isHit) {
    statistics.incGets(name);
    if (isHit) {
      statistics.incHits(name);
    } else {
      statistics.incMisses(name);
    }
  }

  @SuppressWarnings("unchecked")
  private static Options<Object> optionsOf(Region<Object> region) {
    return (Options<Object>) Engine.optionsOfRegion.apply(region);
  }

  /** Spring's zero means "for ever", and every entry here has a TTL. */
  private static Duration orPolicy(Duration ttl) {
    return ttl == null || ttl.isZero() || ttl.isNegative() ? null : ttl;
  }
}
