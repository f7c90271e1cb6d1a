package io.cacheaside.spring;

import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheaside.internal.Engine;
import io.cacheaside.internal.near.Loading;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.write.Moment;
import io.cacheaside.spring.Invocation.Style;
import java.lang.reflect.Method;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.Advisor;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.support.StaticMethodMatcherPointcutAdvisor;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationSource;
import org.springframework.cache.interceptor.CachePutOperation;
import org.springframework.cache.interceptor.CacheableOperation;
import org.springframework.core.KotlinDetector;
import org.springframework.core.MethodClassKey;
import org.springframework.core.ReactiveAdapterRegistry;

/** Opens an {@link Invocation} around each annotated method, and ends it when its work is done. */
final class Invocations implements MethodInterceptor {
  private final CacheOperationSource operations;
  private final Supplier<Engine> engine;
  private final Map<MethodClassKey, Shape> shapes = new ConcurrentHashMap<>();

  /** Whether it marks is about a put through the application's one cache manager. */
  private record Shape(Style style, int caches, boolean puts, boolean marks) {}

  /** The supplier gives null if the client is not known. */
  Invocations(CacheOperationSource operations, Supplier<Engine> engine) {
    this.operations = operations;
    this.engine = engine;
  }

  @Override
  public Object invoke(MethodInvocation call) throws Throwable {
    Class<?> type = AopProxyUtils.ultimateTargetClass(Objects.requireNonNull(call.getThis()));
    Shape shape = knownShapeOf(call.getMethod(), type);
    Invocation invocation = Invocation.enter(shape.style, shape.caches, shape.puts);
    if (shape.style != Style.PUBLISHER) {
      invocation.started.complete(null);
    }
    Object result;
    try {
      if (shape.marks && shape.style == Style.BLOCKING) {
        invocation.start = start();
      }
      result = call.proceed();
      if (shape.style == Style.BLOCKING) {
        Futures.join(invocation.end());
        return result;
      }
    } catch (Throwable e) {
      endAfter(e, invocation);
      throw e;
    } finally {
      invocation.leave();
    }
    if (shape.style == Style.FUTURE && result instanceof CompletableFuture<?> future) {
      CompletableFuture<?> ended =
          Futures.recover(
              Futures.always(
                  future,
                  () -> future.isCompletedExceptionally() ? invocation.fail() : invocation.end()),
              error -> failedFuture(Refusal.unwrap(error)));
      CompletableFuture<?> whole = Loading.isActive() ? Loading.carryThrough(ended) : ended;
      // Only its caller can end it first, by cancel or orTimeout.
      whole.whenComplete(
          (value, error) -> {
            if (!future.isDone()) {
              invocation.gaveUp.complete(null);
            }
          });
      return whole;
    }
    if (shape.style == Style.PUBLISHER && Publishers.adapts(result)) {
      return Publishers.around(result, invocation);
    }
    endHere(invocation);
    return result;
  }

  /** For the inside of Spring's interceptor, where the result is that of the method's own body. */
  static Advisor bodies(CacheOperationSource operations) {
    MethodInterceptor mark =
        call -> {
          Object result = call.proceed();
          return Publishers.adapts(result) ? Publishers.asLoader(result) : result;
        };
    var advisor =
        new StaticMethodMatcherPointcutAdvisor(mark) {
          private static final long serialVersionUID = 1;

          @Override
          public boolean matches(Method method, Class<?> type) {
            return styleOf(method) == Style.PUBLISHER
                && operationsOf(operations, method, type).stream()
                    .anyMatch(
                        one -> one instanceof CacheableOperation cacheable && cacheable.isSync());
          }
        };
    advisor.setClassFilter(operations::isCandidateClass);
    return advisor;
  }

  private static Collection<CacheOperation> operationsOf(
      CacheOperationSource operations, Method method, Class<?> type) {
    return Objects.requireNonNullElse(operations.getCacheOperations(method, type), List.of());
  }

  private static void endAfter(Throwable error, Invocation invocation) {
    try {
      endHere(invocation);
    } catch (RuntimeException e) {
      error.addSuppressed(e);
    }
  }

  /** For a call that has no future or publisher to end with. The end may take a near lease. */
  private static void endHere(Invocation invocation) {
    invocation.started.complete(null);
    if (invocation.style != Style.BLOCKING && Call.isOnEventLoop()) {
      invocation.end().exceptionally(Change::log);
    } else {
      Futures.join(invocation.end());
    }
  }

  /** A mark before the method orders its put exactly among other changes. */
  private Invocation.Start start() {
    Engine client = engine.get();
    if (client == null || client.views.current() != null) {
      return null;
    }
    Moment mark = client.link.isCluster() ? null : client.invalidator.mark(client.link);
    return new Invocation.Start(client, mark != null ? mark : Moment.now(), mark != null);
  }

  /** computeIfAbsent alone would lock on every call of a method that shares its hash bucket. */
  private Shape knownShapeOf(Method method, Class<?> type) {
    MethodClassKey key = new MethodClassKey(method, type);
    Shape known = shapes.get(key);
    return known != null ? known : shapes.computeIfAbsent(key, same -> shapeOf(method, type));
  }

  private Shape shapeOf(Method method, Class<?> type) {
    int caches = 0;
    boolean puts = false;
    boolean marks = false;
    for (CacheOperation operation : operationsOf(operations, method, type)) {
      caches += Math.max(1, operation.getCacheNames().size());
      puts |= operation instanceof CachePutOperation;
      marks |= operation instanceof CachePutOperation && operation.getCacheManager().isEmpty();
    }
    return new Shape(styleOf(method), caches, puts, marks);
  }

  private static Style styleOf(Method method) {
    Class<?> returned = method.getReturnType();
    if (returned != Object.class && returned.isAssignableFrom(CompletableFuture.class)) {
      return Style.FUTURE;
    }
    return ReactiveAdapterRegistry.getSharedInstance().getAdapter(returned) != null
                && !CompletionStage.class.isAssignableFrom(returned)
            || KotlinDetector.isSuspendingFunction(method)
        ? Style.PUBLISHER
        : Style.BLOCKING;
  }
}
