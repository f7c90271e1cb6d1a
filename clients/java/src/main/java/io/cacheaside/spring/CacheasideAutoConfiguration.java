package io.cacheaside.spring;

import io.cacheaside.Cacheaside;
import io.cacheaside.Counter;
import io.cacheaside.Region;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import org.springframework.aop.Advisor;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.cache.interceptor.CacheOperationSource;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Role;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.transaction.ConfigurableTransactionManager;

/** Provides a {@link Cacheaside}, and with {@code @EnableCaching} the CacheManager. */
// By name, because Boot 3 and Boot 4 keep these classes in different packages.
@AutoConfiguration(
    afterName = {
      "org.springframework.boot.autoconfigure.data.redis.RedisAutoConfiguration",
      "org.springframework.boot.data.redis.autoconfigure.DataRedisAutoConfiguration"
    },
    beforeName = {
      "org.springframework.boot.autoconfigure.cache.CacheAutoConfiguration",
      "org.springframework.boot.cache.autoconfigure.CacheAutoConfiguration"
    })
@ConditionalOnBean(RedisConnectionFactory.class)
@EnableConfigurationProperties(CacheasideProperties.class)
public class CacheasideAutoConfiguration {
  @Bean
  @ConditionalOnMissingBean
  Cacheaside cacheaside(RedisConnectionFactory factory, CacheasideProperties properties) {
    return properties.applyTo(Cacheaside.builder(factory)).build();
  }

  @Bean
  SmartInitializingSingleton cacheasideTransactions(
      ObjectProvider<Cacheaside> clients, ObjectProvider<ConfigurableTransactionManager> managers) {
    return () -> clients.forEach(client -> managers.forEach(client::observe));
  }

  /**
   * Takes the place of Boot's Redis cache, and leaves any other {@code spring.cache.type} alone.
   */
  @Bean
  @ConditionalOnBean(CacheAspectSupport.class)
  @ConditionalOnMissingBean(value = CacheManager.class, name = "cacheResolver")
  @ConditionalOnProperty(name = "spring.cache.type", havingValue = "redis", matchIfMissing = true)
  CacheasideCacheManager cacheManager(
      Cacheaside client,
      RedisConnectionFactory factory,
      CacheasideProperties properties,
      ObjectProvider<RedisCacheConfiguration> config,
      ObjectProvider<CacheasideCacheManager.Customizer> customizers,
      ApplicationContext context) {
    List<CacheasideCacheManager.Customizer> beans = customizers.orderedStream().toList();
    CacheasideCacheManager manager =
        new CacheasideCacheManager(
            client,
            factory,
            config.getIfAvailable(() -> fromSpringProperties(context)),
            (name, region) -> {
              Region<Object> result = properties.applyTo(name, region);
              for (CacheasideCacheManager.Customizer bean : beans) {
                result = bean.customize(name, result);
              }
              return result;
            });
    // A bad value fails the start, not the first request.
    properties
        .caches()
        .keySet()
        .forEach(name -> properties.applyTo(name, client.region(RedisSerializer.java())));
    properties.defaults().applyTo(client.region(RedisSerializer.java()));
    return manager;
  }

  @Bean
  @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
  @ConditionalOnBean({CacheasideCacheManager.class, CacheOperationSource.class})
  static Advisor cacheasideAdvisor(CacheOperationSource operations) {
    return CacheasideCacheManager.advisor(operations);
  }

  private static RedisCacheConfiguration fromSpringProperties(ApplicationContext context) {
    Binder binder = Binder.get(context.getEnvironment());
    RedisCacheConfiguration config =
        RedisCacheConfiguration.defaultCacheConfig(context.getClassLoader())
            .entryTtl(
                binder
                    .bind("spring.cache.redis.time-to-live", Duration.class)
                    .orElse(Duration.ZERO))
            .prefixCacheNameWith(
                binder.bind("spring.cache.redis.key-prefix", String.class).orElse(""));
    return binder.bind("spring.cache.redis.cache-null-values", Boolean.class).orElse(true)
        ? config
        : config.disableCachingNullValues();
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(MeterBinder.class)
  static class Metrics {
    @Bean
    MeterBinder cacheasideMetrics(Cacheaside client) {
      return registry -> {
        for (Counter counter : Counter.values()) {
          String name = "cacheaside." + counter.name().toLowerCase(Locale.ROOT).replace('_', '.');
          FunctionCounter.builder(name, client, c -> c.count(counter)).register(registry);
        }
      };
    }
  }
}
