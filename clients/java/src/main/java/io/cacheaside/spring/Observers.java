package io.cacheaside.spring;

import io.cacheaside.internal.view.Sessions;
import io.cacheaside.internal.view.TransactionListener;
import io.cacheaside.internal.view.Views;
import java.lang.reflect.Method;
import java.util.Set;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.Advisor;
import org.springframework.aop.support.StaticMethodMatcherPointcutAdvisor;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.core.PriorityOrdered;
import org.springframework.transaction.ConfigurableTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.interceptor.TransactionAttribute;
import org.springframework.transaction.interceptor.TransactionAttributeSource;

/** Has the application's transactions and sessions note when they begin. */
final class Observers implements BeanPostProcessor, PriorityOrdered {
  private static final Set<Integer> WITHOUT_TRANSACTION =
      Set.of(
          TransactionDefinition.PROPAGATION_SUPPORTS,
          TransactionDefinition.PROPAGATION_NOT_SUPPORTED,
          TransactionDefinition.PROPAGATION_NEVER);

  /** As each bean is made, because another may use it from its own start-up code. */
  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    if (bean instanceof ConfigurableTransactionManager manager) {
      TransactionListener.observe(manager);
    }
    Sessions.observe(bean);
    return bean;
  }

  @Override
  public int getOrder() {
    return LOWEST_PRECEDENCE;
  }

  /** For scopes that open no transaction, of which Spring tells no listener. */
  static Advisor scopes(TransactionAttributeSource attributes) {
    MethodInterceptor note =
        call -> {
          Views.noteScope();
          return call.proceed();
        };
    var advisor =
        new StaticMethodMatcherPointcutAdvisor(note) {
          private static final long serialVersionUID = 1;

          @Override
          public boolean matches(Method method, Class<?> type) {
            TransactionAttribute attribute = attributes.getTransactionAttribute(method, type);
            return attribute != null
                && WITHOUT_TRANSACTION.contains(attribute.getPropagationBehavior());
          }
        };
    advisor.setClassFilter(attributes::isCandidateClass);
    advisor.setOrder(HIGHEST_PRECEDENCE + 2);
    return advisor;
  }
}
