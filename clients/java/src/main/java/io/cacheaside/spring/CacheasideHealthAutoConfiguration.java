package io.cacheaside.spring;

import io.cacheaside.Cacheaside;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.FactoryBean;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Condition;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.context.annotation.Conditional;
import org.springframework.core.env.Environment;
import org.springframework.core.type.AnnotatedTypeMetadata;

/** Adds {@code cacheaside} to actuator's health: up if every primary answers and has the module. */
@AutoConfiguration(after = CacheasideAutoConfiguration.class)
@ConditionalOnBean(Cacheaside.class)
@Conditional(CacheasideHealthAutoConfiguration.Enabled.class)
public class CacheasideHealthAutoConfiguration {
  @Bean
  @ConditionalOnMissingBean(name = {"cacheasideHealthIndicator", "cacheasideHealthContributor"})
  static FactoryBean<?> cacheasideHealthIndicator(BeanFactory beans) {
    return new HealthIndicatorFactory(beans.getBeanProvider(Cacheaside.class));
  }

  /** Boot's own condition for this is one of the classes that moved. */
  static final class Enabled implements Condition {
    @Override
    public boolean matches(ConditionContext context, AnnotatedTypeMetadata metadata) {
      Environment settings = context.getEnvironment();
      boolean byDefault =
          settings.getProperty("management.health.defaults.enabled", Boolean.class, true);
      return HealthIndicatorFactory.PACKAGE != null
          && settings.getProperty("management.health.cacheaside.enabled", Boolean.class, byDefault);
    }
  }
}
