package io.cacheaside;

import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;

/** One method for each way to use the annotations. The test supplies the method's body. */
class Annotated {
  @Cacheable(cacheNames = "shops", key = "#id", unless = "#result == 'skip'")
  public String plain(String id, Supplier<String> body) {
    return body.get();
  }

  @Cacheable(cacheNames = "shops", key = "#id", sync = true)
  public String sync(String id, Supplier<String> body) {
    return body.get();
  }

  @Cacheable(cacheNames = "other", key = "#id", sync = true)
  public Optional<String> other(String id, Supplier<String> body) {
    return Optional.ofNullable(body.get());
  }

  @Cacheable(cacheNames = "shops", key = "#id")
  public CompletableFuture<String> future(String id, Supplier<String> body) {
    return Waits.spawn(body);
  }

  @Cacheable(cacheNames = "shops", key = "#id", sync = true)
  public CompletableFuture<String> syncFuture(String id, Supplier<String> body) {
    return Waits.spawn(body);
  }

  @CachePut(cacheNames = "shops", key = "#id")
  public String put(String id, Supplier<String> body) {
    return body.get();
  }

  @CacheEvict(cacheNames = "shops", key = "#id")
  public void evict(String id) {}

  @CacheEvict(cacheNames = "shops", key = "#id", beforeInvocation = true)
  public void evictBefore(String id, Runnable body) {
    body.run();
  }

  @CacheEvict(cacheNames = "shops", allEntries = true)
  public void evictAll() {}

  /** An application that knows nothing of cacheaside. */
  @EnableAutoConfiguration
  @EnableCaching
  static class Application {
    @Bean
    Annotated annotated() {
      return new Annotated();
    }
  }

  static ConfigurableApplicationContext start(
      Server server, List<Class<?>> more, String... properties) {
    return start(server.port, more, properties);
  }

  static ConfigurableApplicationContext start(int port, List<Class<?>> more, String... properties) {
    return new SpringApplicationBuilder(Application.class)
        .sources(more.toArray(Class<?>[]::new))
        .properties(
            "spring.main.banner-mode=off",
            "spring.data.redis.host=" + Server.HOST,
            "spring.data.redis.port=" + port,
            "cacheaside.timeout=20s")
        .properties(properties)
        .run();
  }
}
