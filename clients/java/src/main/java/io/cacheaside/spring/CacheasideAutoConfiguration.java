package io.cacheaside.spring;

import io.cacheaside.Cacheaside;
import io.cacheaside.Counter;
import io.cacheaside.Region;
import io.cacheaside.internal.Engine;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.function.Supplier;
import org.springframework.aop.Advisor;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.cache.interceptor.CacheOperationSource;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Role;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.transaction.annotation.AnnotationTransactionAttributeSource;
import org.springframework.transaction.interceptor.TransactionAttributeSource;
import org.springframework.util.function.SingletonSupplier;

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
  static Observers cacheasideObservers() {
    return new Observers();
  }

  @Bean
  @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
  static Advisor cacheasideScopeAdvisor(ObjectProvider<TransactionAttributeSource> attributes) {
    return Observers.scopes(attributes.getIfUnique(AnnotationTransactionAttributeSource::new));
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
      ObjectProvider<CacheAspectSupport> interceptor,
      ObjectProvider<CacheasideCacheManager.Customizer> customizers,
      ApplicationContext context) {
    List<CacheasideCacheManager.Customizer> beans = customizers.orderedStream().toList();
    var settings = SpringSettings.builder(context, factory);
    CacheasideCacheManager manager =
        new CacheasideCacheManager(
            client,
            settings,
            (name, region) -> {
              boolean hasOwnTtl =
                  settings
                      .getCacheConfigurationFor(name)
                      .filter(
                          own -> own.getTtlFunction() != settings.cacheDefaults().getTtlFunction())
                      .isPresent();
              Region<Object> result = properties.applyTo(name, region, hasOwnTtl);
              for (CacheasideCacheManager.Customizer bean : beans) {
                result = bean.customize(name, result);
              }
              return result;
            });
    manager.setErrorHandler(
        SingletonSupplier.of(
            () -> interceptor.stream().findFirst().orElseThrow().getErrorHandler()));
    // A bad value fails the start, not the first request.
    Region<Object> trial = client.region(RedisSerializer.java());
    properties.defaults().applyTo(trial, true);
    properties.caches().values().forEach(own -> own.applyTo(trial, true));
    return SpringSettings.customize(context, manager);
  }

  @Bean
  @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
  @ConditionalOnBean({CacheasideCacheManager.class, CacheOperationSource.class})
  static Advisor cacheasideAdvisor(
      CacheOperationSource operations, ObjectProvider<CacheasideCacheManager> managers) {
    Supplier<Optional<Engine>> engine =
        SingletonSupplier.of(
            () -> Optional.ofNullable(managers.getIfUnique()).map(CacheasideCacheManager::engine));
    return CacheasideCacheManager.advisor(operations, () -> engine.get().orElse(null));
  }

  @Bean
  @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
  @ConditionalOnBean({CacheasideCacheManager.class, CacheOperationSource.class})
  static Advisor cacheasideBodyAdvisor(CacheOperationSource operations) {
    return CacheasideCacheManager.bodyAdvisor(operations);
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
        Gauge.builder("cacheaside.near.copies", client, Cacheaside::nearCopies).register(registry);
        Gauge.builder("cacheaside.near.bytes", client, Cacheaside::nearBytes).register(registry);
      };
    }
  }
}
