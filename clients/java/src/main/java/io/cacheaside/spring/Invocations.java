package io.cacheaside.spring;

import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;

/** Runs work at the end of an annotated method, of which Spring's Cache interface gives no sign. */
final class Invocations implements MethodInterceptor {
  private static final ThreadLocal<List<Runnable>> AT_END = new ThreadLocal<>();

  static boolean isOpen() {
    return AT_END.get() != null;
  }

  static void atEnd(Runnable work) {
    AT_END.get().add(work);
  }

  @Override
  public Object invoke(MethodInvocation invocation) throws Throwable {
    List<Runnable> outer = AT_END.get();
    List<Runnable> work = new ArrayList<>();
    AT_END.set(work);
    // As a resource, so that a failure here is added to the method's own exception, not put in its
    // place.
    try (AutoCloseable end = () -> runFrom(work.iterator())) {
      return invocation.proceed();
    } finally {
      AT_END.set(outer);
    }
  }

  private static void runFrom(Iterator<Runnable> work) {
    if (work.hasNext()) {
      try {
        work.next().run();
      } finally {
        runFrom(work);
      }
    }
  }
}
