package io.cacheaside.spring;

import io.cacheaside.Cacheaside;
import io.cacheaside.Region;
import java.time.Duration;
import java.util.Collection;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.function.Function;
import org.springframework.aop.Advisor;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.BeanFactoryCacheOperationSourceAdvisor;
import org.springframework.cache.interceptor.CacheOperationSource;
import org.springframework.core.Ordered;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;

/** Runs Spring's caching annotations on cacheaside. Caches are made on first use. */
public final class CacheasideCacheManager implements CacheManager {
  private final Cacheaside client;
  private final RedisCacheWriter writer;
  private final RedisCacheConfiguration config;
  private final Customizer customizer;
  private final Executor async;
  private final Map<String, CacheasideCache.Shared> caches = new ConcurrentHashMap<>();

  /** Sets a named cache's options. A bean of this type is applied after Boot's properties. */
  @FunctionalInterface
  public interface Customizer {
    Region<Object> customize(String cacheName, Region<Object> region);
  }

  /**
   * Makes a manager.
   *
   * @param config gives the key prefix, key conversion, serializer, TTL and whether nulls are
   *     cached
   */
  public CacheasideCacheManager(
      Cacheaside client,
      RedisConnectionFactory factory,
      RedisCacheConfiguration config,
      Customizer customizer) {
    this.client = client;
    this.writer = RedisCacheWriter.nonLockingRedisCacheWriter(factory);
    this.config = config;
    this.customizer = customizer;
    CustomizableThreadFactory threads = new CustomizableThreadFactory("cacheaside-async-");
    threads.setDaemon(true);
    async = Executors.newCachedThreadPool(threads);
  }

  /**
   * Tells the caches when an annotated method ends. Without it, {@code @Cacheable} without {@code
   * sync} is not limited while Redis is down, and {@code beforeInvocation} evicts only before the
   * method. Boot's auto-configuration registers it.
   */
  public static Advisor advisor(CacheOperationSource operations) {
    var advisor = new BeanFactoryCacheOperationSourceAdvisor();
    advisor.setCacheOperationSource(operations);
    advisor.setAdvice(new Invocations());
    // Outside the cache's interceptor, whatever its order, and inside Spring's
    // ExposeInvocationInterceptor.
    advisor.setOrder(Ordered.HIGHEST_PRECEDENCE + 2);
    return advisor;
  }

  @Override
  public Cache getCache(String name) {
    return new CacheasideCache(caches.computeIfAbsent(name, this::create));
  }

  @Override
  public Collection<String> getCacheNames() {
    return Set.copyOf(caches.keySet());
  }

  private CacheasideCache.Shared create(String name) {
    Format format = new Format(name, writer, config);
    // An annotated method may need its caller's thread: for the security context, say.
    Region<Object> plain = client.region(format).foreground().noStale();
    Region<Object> base = config.getAllowCacheNullValues() ? plain : plain.noNulls();
    RedisCacheWriter.TtlFunction ttl = config.getTtlFunction();
    Function<Object, Region<Object>> regionFor =
        key ->
            customizer.customize(
                name, base.ttlOf(value -> orPolicy(ttl.getTimeToLive(key, value))));
    if (ttl.getClass() == RedisCacheWriter.TtlFunction.persistent().getClass()) {
      // A fixed TTL ignores the key, so one region serves all keys.
      Region<Object> region = regionFor.apply(name);
      regionFor = key -> region;
    }
    return new CacheasideCache.Shared(name, client, format, regionFor, async);
  }

  /** Spring's zero means "for ever", and every entry here has a TTL. */
  private static Duration orPolicy(Duration ttl) {
    return ttl == null || ttl.isZero() || ttl.isNegative() ? null : ttl;
  }
}
