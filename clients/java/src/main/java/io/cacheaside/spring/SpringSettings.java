package io.cacheaside.spring;

import java.lang.reflect.Method;
import java.time.Duration;
import java.util.List;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.cache.CacheManager;
import org.springframework.context.ApplicationContext;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheManager.RedisCacheManagerBuilder;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** Gathers what Boot would give its own RedisCacheManager. */
final class SpringSettings {
  // By name, because Boot 3 and Boot 4 keep their customizers in different packages.
  private static final List<String> PACKAGES =
      List.of(
          "org.springframework.boot.autoconfigure.cache.",
          "org.springframework.boot.cache.autoconfigure.");

  private SpringSettings() {}

  static RedisCacheManagerBuilder builder(
      ApplicationContext context, RedisConnectionFactory factory) {
    Binder binder = Binder.get(context.getEnvironment());
    RedisCacheManagerBuilder builder =
        RedisCacheManager.builder(factory)
            .cacheDefaults(
                context
                    .getBeanProvider(RedisCacheConfiguration.class)
                    .getIfAvailable(() -> defaults(binder, context.getClassLoader())));
    binder
        .bind("spring.cache.cache-names", Bindable.setOf(String.class))
        .ifBound(builder::initialCacheNames);
    forEachBean(context, "RedisCacheManagerBuilderCustomizer", builder);
    return builder;
  }

  /** Applies the application's CacheManagerCustomizer beans. */
  static <T extends CacheManager> T customize(ApplicationContext context, T manager) {
    forEachBean(context, "CacheManagerCustomizers", manager);
    return manager;
  }

  private static void forEachBean(ApplicationContext context, String simpleName, Object target) {
    for (String name : PACKAGES) {
      if (ClassUtils.isPresent(name + simpleName, context.getClassLoader())) {
        Class<?> type = ClassUtils.resolveClassName(name + simpleName, context.getClassLoader());
        Method customize = ClassUtils.getMethod(type, "customize", (Class<?>[]) null);
        context
            .getBeanProvider(type)
            .orderedStream()
            .forEach(bean -> ReflectionUtils.invokeMethod(customize, bean, target));
      }
    }
  }

  private static RedisCacheConfiguration defaults(Binder binder, ClassLoader loader) {
    RedisCacheConfiguration config =
        RedisCacheConfiguration.defaultCacheConfig(loader)
            .entryTtl(
                binder
                    .bind("spring.cache.redis.time-to-live", Duration.class)
                    .orElse(Duration.ZERO))
            .prefixCacheNameWith(
                binder.bind("spring.cache.redis.key-prefix", String.class).orElse(""));
    if (!binder.bind("spring.cache.redis.cache-null-values", Boolean.class).orElse(true)) {
      config = config.disableCachingNullValues();
    }
    return binder.bind("spring.cache.redis.use-key-prefix", Boolean.class).orElse(true)
        ? config
        : config.disableKeyPrefix();
  }
}
