package io.cacheaside.spring;

import io.cacheaside.Cacheaside;
import io.cacheaside.Region;
import io.cacheaside.internal.Engine;
import java.util.Objects;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.springframework.aop.Advisor;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.BeanFactoryCacheOperationSourceAdvisor;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.CacheOperationSource;
import org.springframework.core.Ordered;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.Assert;

/**
 * Runs Spring's caching annotations on cacheaside. It takes its settings as a RedisCacheManager
 * does, and always follows transactions.
 */
public final class CacheasideCacheManager extends RedisCacheManager {
  private final Cacheaside client;
  private final Customizer customizer;
  private volatile Supplier<CacheErrorHandler> errorHandler = () -> null;

  /** Sets a named cache's options. A bean of this type is applied after Boot's properties. */
  @FunctionalInterface
  public interface Customizer {
    Region<Object> customize(String cacheName, Region<Object> region);
  }

  /**
   * Makes a manager whose caches are made on first use.
   *
   * @param config gives the key prefix, key conversion, serializer, TTL and whether nulls are
   *     cached
   */
  public CacheasideCacheManager(
      Cacheaside client,
      RedisConnectionFactory factory,
      RedisCacheConfiguration config,
      Customizer customizer) {
    this(client, RedisCacheManager.builder(factory).cacheDefaults(config), customizer);
  }

  /** Makes a manager with the caches and settings that Spring's own builder has been given. */
  public CacheasideCacheManager(
      Cacheaside client, RedisCacheManagerBuilder settings, Customizer customizer) {
    super(
        writerOf(settings),
        settings.cacheDefaults(),
        settings.build().isAllowRuntimeCacheCreation(),
        settings.getConfiguredCaches().stream()
            .collect(
                Collectors.toMap(
                    name -> name, name -> settings.getCacheConfigurationFor(name).orElseThrow())));
    NamedCache.refuseWhatCannotBeHonoured(
        "The default cache configuration", settings.cacheDefaults());
    this.client = client;
    this.customizer = customizer;
    engine().invalidator.expectPuts(Format.NAMESPACE);
    initializeCaches();
  }

  /** Spring's own writers differ only in how they lock and scan, which is not needed here. */
  private static RedisCacheWriter writerOf(RedisCacheManagerBuilder settings) {
    Object writer = new DirectFieldAccessor(settings).getPropertyValue("cacheWriter");
    Assert.isTrue(
        writer != null && writer.getClass().getPackage() == RedisCacheWriter.class.getPackage(),
        () -> "cacheaside sends its own commands, and cannot use this RedisCacheWriter: " + writer);
    return (RedisCacheWriter) writer;
  }

  /**
   * Tells the caches when an annotated method starts and ends. Without it, {@code @CachePut} is
   * unordered, {@code @Cacheable} without {@code sync} is not limited while Redis is down, {@code
   * beforeInvocation} evicts only before the method, and reactive transactions are not seen. Boot's
   * auto-configuration registers it.
   */
  public static Advisor advisor(CacheOperationSource operations) {
    return advisor(operations, () -> null);
  }

  /**
   * Keeps the reads in a {@code sync} method's Mono or Flux from using near copies. Register it
   * after Spring's own cache advisor, as Boot's auto-configuration does.
   */
  public static Advisor bodyAdvisor(CacheOperationSource operations) {
    return Invocations.bodies(operations);
  }

  static Advisor advisor(CacheOperationSource operations, Supplier<Engine> engine) {
    var advisor = new BeanFactoryCacheOperationSourceAdvisor();
    advisor.setCacheOperationSource(operations);
    advisor.setAdvice(new Invocations(operations, engine));
    // Outside the cache's interceptor, whatever its order, and inside Spring's
    // ExposeInvocationInterceptor.
    advisor.setOrder(Ordered.HIGHEST_PRECEDENCE + 2);
    return advisor;
  }

  /** Hears of evictions and puts that fail after their method, as at a commit. Boot sets it. */
  public void setErrorHandler(Supplier<CacheErrorHandler> handler) {
    errorHandler = Objects.requireNonNull(handler, "handler");
  }

  /** The key that a cache's entry has in Redis, for the client's own methods. */
  public String key(String cacheName, Object key) {
    CacheasideCache cache = (CacheasideCache) super.getCache(cacheName);
    Assert.notNull(cache, () -> "There is no cache named " + cacheName);
    return cache.keyInRedis(key);
  }

  @Override
  public Cache getCache(String name) {
    CacheasideCache cache = (CacheasideCache) super.getCache(name);
    return cache == null ? null : cache.forCall(Invocation.resolving());
  }

  @Override
  protected RedisCache createRedisCache(String name, RedisCacheConfiguration config) {
    return new CacheasideCache(
        new NamedCache(
            name, client, getCacheWriter(), config, customizer, () -> errorHandler.get()),
        null);
  }

  /** Spring's decorator for transactions would put after the commit, with nothing to order it. */
  @Override
  protected Cache decorateCache(Cache cache) {
    return cache;
  }

  Engine engine() {
    return Engine.ofClient.apply(client);
  }
}
