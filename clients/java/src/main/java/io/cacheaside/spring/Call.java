package io.cacheaside.spring;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheaside.Entry;
import io.cacheaside.UnavailableException;
import io.cacheaside.internal.Engine;
import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.near.Loading;
import io.cacheaside.internal.read.Options;
import io.cacheaside.internal.read.Reads;
import io.cacheaside.internal.read.Request;
import io.cacheaside.internal.read.Source;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.runtime.Threads;
import io.cacheaside.internal.view.View;
import io.cacheaside.internal.write.Invalidation;
import io.cacheaside.internal.write.Moment;
import io.cacheaside.internal.write.Writer;
import io.cacheaside.spring.Invocation.Style;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.stream.Stream;
import org.springframework.util.ClassUtils;
import reactor.core.scheduler.Schedulers;

/** How a handle's operations run: blocking this thread, or as steps of a future or a publisher. */
final class Call {
  private static final boolean REACTOR =
      ClassUtils.isPresent("reactor.core.scheduler.Schedulers", Call.class.getClassLoader());

  /** Null outside an annotated method. */
  final Invocation invocation;

  final Caller caller;
  private final Engine engine;

  /**
   * The view of the thread that made the call. Steps on other threads must not touch its session.
   */
  private final View callersView;

  private Call(Engine engine, Invocation invocation, Style style) {
    this.engine = engine;
    this.invocation = invocation;
    boolean blocks = style == Style.BLOCKING;
    Threads threads = engine.threads;
    caller =
        blocks
            ? engine.blocking
            : Caller.async(
                engine.link,
                threads,
                style == Style.FUTURE ? threads.futures : threads.publishers,
                invocation == null ? null : invocation.gaveUp);
    callersView = blocks ? null : engine.views.current();
  }

  static Call blocking(Engine engine) {
    return new Call(engine, Invocation.current(), Style.BLOCKING);
  }

  /** Call it on the calling thread. The invocation may be null. */
  static Call async(Engine engine, Invocation invocation) {
    return new Call(engine, invocation, invocation == null ? Style.FUTURE : invocation.style);
  }

  boolean blocks() {
    return caller.blocks();
  }

  /** Null if the caller has none. */
  private View view() {
    return blocks() ? engine.views.current() : reactiveViewOr(callersView);
  }

  private View detachedView() {
    return callersView == null ? null : callersView.detach();
  }

  private View reactiveViewOr(View other) {
    View reactive = invocation == null ? null : invocation.reactiveView(engine.views, caller);
    return reactive != null ? reactive : other;
  }

  Writer writer() {
    if (blocks()) {
      return engine.views.writer();
    }
    View view = view();
    return new Writer(caller, view == null ? null : view.transaction(), invocation.writer);
  }

  /** Waits for a change that no method's end waits for. Its future must not fail. */
  void awaitHere(CompletableFuture<?> change) {
    if (!isOnEventLoop()) {
      Futures.join(engine.views.writer().after(change.thenApply(done -> null)));
    }
  }

  static boolean isOnEventLoop() {
    return REACTOR && Schedulers.isInNonBlockingThread();
  }

  /**
   * Starts a read once the caller's view is known, and fails as Spring's interceptor needs. Call it
   * on the calling thread.
   *
   * @param near gives the result if a copy answers
   */
  <V, T> CompletableFuture<T> read(
      Options<V> options,
      String key,
      Source<V> source,
      Function<Entry<V>, T> near,
      Function<Request<V>, CompletableFuture<T>> read) {
    Request<V> request = Request.of(options, source, caller);
    boolean isLoader = invocation == null ? Loading.isActive() : invocation.readsAsLoader();
    boolean mayUseCopy = options.near && !isLoader;
    CompletableFuture<Void> started = invocation == null ? Futures.done() : invocation.started;
    // Only this thread may scan its session. If the read starts on it, a copy spares the scan.
    View early = started.isDone() ? null : detachedView();
    CompletableFuture<T> result = new CompletableFuture<>();
    started
        .thenCompose(
            none -> {
              View view = reactiveViewOr(callersView);
              Entry<V> hit =
                  mayUseCopy && (invocation == null || !invocation.isLoading)
                      ? engine.nearReads.get(options, key, view == null ? null : view.transaction())
                      : null;
              if (hit != null) {
                return completedFuture(near.apply(hit));
              }
              View detached = view != callersView ? view : early != null ? early : detachedView();
              return read.apply(
                  request.in(detached).within(invocation == null ? null : invocation.outerLoad));
            })
        .whenComplete(
            (value, thrown) -> {
              if (thrown == null) {
                // After a miss, Spring runs the method from here, and a caller by hand its load.
                Runnable leave =
                    invocation != null && invocation.load != null
                        ? invocation.load.enter()
                        : source == null && value == null ? Loading.enter() : () -> {};
                result.complete(value);
                leave.run();
              } else if (invocation != null
                  && Futures.cause(thrown) instanceof UnavailableException own) {
                result.completeExceptionally(new Refusal(own));
              } else {
                result.completeExceptionally(Reads.errorOf(thrown));
              }
            });
    return isLoader && invocation == null ? Loading.carryThrough(result) : result;
  }

  /**
   * The invalidation that puts a value. It stores if nobody else has changed the key since the
   * method, transaction or session began, whichever was first, or since a miss of it.
   *
   * @param missed may be null
   */
  Invalidation put(Options<Object> options, String key, Object value, Moment missed) {
    Invalidation plain = Invalidation.of(key);
    if (invocation != null && invocation.hasRolledBack()) {
      return plain;
    }
    Invocation.Start start = invocation == null ? null : invocation.start;
    if (start != null && start.engine() == engine && missed == null) {
      return plain.putting(options.put(key, value, start.moment(), start.exact()));
    }
    View view = view();
    if (view != null && !view.isDated()) {
      return plain;
    }
    Moment since =
        Stream.of(
                view == null ? null : view.began(),
                invocation == null ? null : invocation.began,
                missed)
            .filter(Objects::nonNull)
            .reduce(Moment::earlier)
            .orElse(null);
    return plain.putting(options.put(key, value, since, false));
  }
}
