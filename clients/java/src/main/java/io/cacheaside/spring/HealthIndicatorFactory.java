package io.cacheaside.spring;

import io.cacheaside.Cacheaside;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.stream.Stream;
import org.springframework.beans.factory.FactoryBean;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.util.ClassUtils;

/**
 * Makes a HealthIndicator by reflection, because Boot 3 and Boot 4 have it in different packages.
 */
final class HealthIndicatorFactory implements FactoryBean<Object> {
  private static final ClassLoader LOADER = HealthIndicatorFactory.class.getClassLoader();

  /** Null without actuator. */
  static final String PACKAGE =
      Stream.of(
              "org.springframework.boot.health.contributor.",
              "org.springframework.boot.actuate.health.")
          .filter(name -> ClassUtils.isPresent(name + "HealthIndicator", LOADER))
          .findFirst()
          .orElse(null);

  private final ObjectProvider<Cacheaside> clients;

  HealthIndicatorFactory(ObjectProvider<Cacheaside> clients) {
    this.clients = clients;
  }

  @Override
  public Class<?> getObjectType() {
    return ClassUtils.resolveClassName(PACKAGE + "HealthIndicator", LOADER);
  }

  @Override
  public Object getObject() {
    return Proxy.newProxyInstance(LOADER, new Class<?>[] {getObjectType()}, this::invoke);
  }

  private Object invoke(Object proxy, Method method, Object[] args) throws Throwable {
    if (method.isDefault()) {
      return InvocationHandler.invokeDefault(proxy, method, args);
    }
    return switch (method.getName()) {
      case "health" -> health(method.getReturnType());
      case "equals" -> proxy == args[0];
      default -> method.invoke(this, args);
    };
  }

  private Object health(Class<?> health) throws ReflectiveOperationException {
    Object builder = health.getMethod("up").invoke(null);
    try {
      clients.forEach(Cacheaside::check);
    } catch (RuntimeException e) {
      builder.getClass().getMethod("down", Throwable.class).invoke(builder, e);
    }
    return builder.getClass().getMethod("build").invoke(builder);
  }
}
