package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.cacheaside.spring.CacheasideCacheManager;
import io.micrometer.core.instrument.binder.MeterBinder;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.CachingConfigurer;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.LoggingCacheErrorHandler;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;

class AutoConfigurationTest extends ClientTest {
  private ConfigurableApplicationContext start(List<Class<?>> more, String... properties) {
    setup = Setup.LETTUCE;
    return Annotated.start(setup.nodes().get(0), more, properties);
  }

  @Test
  void springsPropertiesStillApplyAndOursRefineThem() {
    try (var context =
        start(
            List.of(),
            "spring.data.redis.client-type=jedis",
            "spring.cache.type=redis",
            "spring.cache.redis.time-to-live=2h",
            "spring.cache.redis.key-prefix=app:",
            "spring.cache.redis.cache-null-values=false",
            "cacheaside.caches.other.ttl=5h",
            "cacheaside.caches.other.stale=if-error",
            "cacheaside.defaults.backoff=1h",
            "cacheaside.caches.shops.expect=java.lang.IllegalStateException")) {
      Annotated shops = context.getBean(Annotated.class);
      assertThatThrownBy(() -> shops.sync(key, ClientTest::broken))
          .hasMessage("the source is down");
      shops.sync(key, () -> null);
      assertThat(shops.sync(key, () -> "row")).isEqualTo("row");
      assertThat(Duration.ofMillis(ttlMillis("cacheaside:app:shops::" + key)))
          .isBetween(HOUR, HOUR.multipliedBy(2));
      shops.other(key, () -> "old");
      assertThat(Duration.ofMillis(ttlMillis("cacheaside:app:other::" + key)))
          .isGreaterThan(HOUR.multipliedBy(4));
      context.getBean(Cacheaside.class).softInvalidate("cacheaside:app:other::" + key);
      assertThat(shops.other(key, ClientTest::broken)).contains("old");
    }
  }

  static class Customized implements CachingConfigurer {
    @Bean
    RedisCacheConfiguration cacheConfiguration() {
      return RedisCacheConfiguration.defaultCacheConfig()
          .serializeValuesWith(SerializationPair.fromSerializer(RedisSerializer.string()))
          .entryTtl((id, value) -> HOUR.multipliedBy(String.valueOf(value).length()));
    }

    @Bean
    CacheasideCacheManager.Customizer tags() {
      return (name, region) -> region.tagsOf(value -> List.of("value:" + value)).backoff(HOUR);
    }

    @Override
    public CacheErrorHandler errorHandler() {
      return new LoggingCacheErrorHandler();
    }
  }

  @Test
  void anApplicationsBeansApplyAndALenientErrorHandlerCannotTurnUnavailableIntoAQuery() {
    try (var context = start(List.of(Customized.class))) {
      Annotated shops = context.getBean(Annotated.class);
      String stored = "cacheaside:shops::" + key;
      shops.sync(key, () -> "row");
      assertThat(peek(stored)).isEqualTo("hit row");
      assertThat(Duration.ofMillis(ttlMillis(stored))).isGreaterThan(HOUR.multipliedBy(2));
      shops.sync(key + 2, () -> null);
      assertThat(shops.sync(key + 2, Gate::never)).isNull();
      context.getBean(Cacheaside.class).purge(Purge.tags("value:row"));
      assertThatThrownBy(() -> shops.sync(key, ClientTest::broken))
          .hasMessage("the source is down");
      assertThatThrownBy(() -> shops.sync(key, Gate::never))
          .isInstanceOf(UnavailableException.class);
    }
  }

  @Test
  void cachingResumesAfterTheContextIsStoppedAndStarted() {
    try (var context = start(List.of())) {
      Annotated shops = context.getBean(Annotated.class);
      shops.sync(key, () -> "row");
      context.stop();
      context.start();
      assertThat(shops.sync(key, Gate::never)).isEqualTo("row");
    }
  }

  @Test
  void anotherCacheTypeIsLeftAlone() {
    try (var context = start(List.of(), "spring.cache.type=simple")) {
      assertThat(context.getBean(CacheManager.class)).isNotInstanceOf(CacheasideCacheManager.class);
    }
  }

  @Test
  void aBadOrMisspeltPropertyFailsTheStart() {
    assertThatThrownBy(() -> start(List.of(), "cacheaside.caches.shops.jitter=200"))
        .hasStackTraceContaining("jitter is a percentage");
    assertThatThrownBy(() -> start(List.of(), "cacheaside.timout=1s"))
        .hasStackTraceContaining("cacheaside.timout");
  }

  @Test
  void withRedisDownPlainCacheableRunsUnderTheLimitAndIsCounted() {
    try (Server server = Server.standalone();
        var context =
            Annotated.start(
                server,
                List.of(),
                "cacheaside.max-fallback-loads=1",
                "cacheaside.defaults.max-wait=100ms")) {
      Annotated shops = context.getBean(Annotated.class);
      server.kill();
      Gate load = new Gate();
      var first = Waits.spawn(() -> shops.plain("1", load));
      load.awaitCalls(1);
      assertThatThrownBy(() -> shops.plain("2", Gate::never))
          .isInstanceOf(UnavailableException.class);
      load.open("skip");
      first.join();
      assertThatThrownBy(() -> shops.plain("2", ClientTest::broken))
          .hasMessage("the source is down");
      assertThat(shops.plain("2", () -> "row")).isEqualTo("row");
      assertThatThrownBy(() -> shops.evict("2")).isInstanceOf(InvalidationException.class);

      SimpleMeterRegistry registry = new SimpleMeterRegistry();
      context.getBean("cacheasideMetrics", MeterBinder.class).bindTo(registry);
      assertThat(registry.get("cacheaside.fallback.loads").functionCounter().count()).isEqualTo(3);
    }
  }
}
