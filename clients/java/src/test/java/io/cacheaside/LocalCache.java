package io.cacheaside;

import com.github.benmanes.caffeine.cache.Caffeine;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.function.Function;
import org.redisson.Redisson;
import org.redisson.api.RLocalCachedMap;
import org.redisson.api.RedissonClient;
import org.redisson.api.options.LocalCachedMapOptions;
import org.redisson.config.Config;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.cache.caffeine.CaffeineCacheManager;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.util.unit.DataSize;

/**
 * One process's cache over a source that is a map, for {@link NearBench}.
 *
 * @param written tells the cache that the source has a new value for a key
 */
record LocalCache(Function<String, Object> read, Consumer<String> written, Runnable stop)
    implements AutoCloseable {
  static final Map<String, Object> SOURCE = new ConcurrentHashMap<>();

  /** An application's service. */
  static class Rows {
    @Cacheable(cacheNames = "rows", sync = true)
    public Object find(String key) {
      return SOURCE.get(key);
    }

    @CacheEvict("rows")
    public void written(String key) {}
  }

  /** The same on Spring's own Caffeine cache. */
  @EnableCaching
  static class OnCaffeine {
    @Bean
    CacheManager cacheManager() {
      return new CaffeineCacheManager();
    }
  }

  static LocalCache region(int port, RedisSerializer<?> serializer, boolean near, DataSize size) {
    var factory = (LettuceConnectionFactory) Library.LETTUCE.factory(NearFixture.at(port));
    Cacheaside client = Cacheaside.builder(factory).nearSize(size).build();
    @SuppressWarnings("unchecked")
    Region<Object> region = client.region((RedisSerializer<Object>) serializer).near(near);
    return new LocalCache(
        key -> region.get(key, () -> SOURCE.get(key)),
        client::invalidate,
        () -> {
          client.close();
          factory.destroy();
        });
  }

  static LocalCache cacheable(int port, DataSize size) {
    return of(
        Annotated.start(
            port,
            List.of(Rows.class),
            "cacheaside.timeout=1s",
            "cacheaside.caches.rows.near=true",
            "cacheaside.near-size=" + size));
  }

  static LocalCache cacheableOnCaffeine() {
    return of(new AnnotationConfigApplicationContext(OnCaffeine.class, Rows.class));
  }

  private static LocalCache of(ConfigurableApplicationContext context) {
    Rows rows = context.getBean(Rows.class);
    return new LocalCache(rows::find, rows::written, context::close);
  }

  static LocalCache caffeine() {
    var cache = Caffeine.newBuilder().maximumSize(100_000).<String, Object>build();
    return new LocalCache(key -> cache.get(key, SOURCE::get), cache::invalidate, () -> {});
  }

  static LocalCache redisson(int port) {
    Config config = new Config();
    config.useSingleServer().setAddress("redis://" + Server.HOST + ":" + port);
    RedissonClient client = Redisson.create(config);
    RLocalCachedMap<String, Object> map =
        client.getLocalCachedMap(LocalCachedMapOptions.name("rows"));
    Consumer<String> written = key -> map.fastPut(key, SOURCE.get(key));
    return new LocalCache(
        key -> {
          Object value = map.get(key);
          if (value == null) {
            written.accept(key);
          }
          return value != null ? value : SOURCE.get(key);
        },
        written,
        () -> client.shutdown(0, 1, TimeUnit.SECONDS));
  }

  @Override
  public void close() {
    stop.run();
  }
}
