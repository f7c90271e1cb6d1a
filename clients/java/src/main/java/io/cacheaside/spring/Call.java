package io.cacheaside.spring;

import io.cacheaside.UnavailableException;
import io.cacheaside.internal.Engine;
import io.cacheaside.internal.connection.Caller;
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

/** How a handle's operations run: blocking this thread, or as steps of a future or a publisher. */
final class Call {
  /** Null outside an annotated method. */
  final Invocation invocation;

  final Caller caller;
  private final Engine engine;

  /** The view of the thread that made the call, for steps that run on others. */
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
    View view = blocks ? null : engine.views.current();
    callersView = view == null ? null : view.detach();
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
  View view() {
    if (blocks()) {
      return engine.views.current();
    }
    View reactive = invocation == null ? null : invocation.reactiveView(engine.views, caller);
    return reactive != null ? reactive : callersView;
  }

  Writer writer() {
    if (blocks()) {
      return engine.views.writer();
    }
    View view = view();
    return new Writer(caller, view == null ? null : view.transaction(), invocation.writer);
  }

  /** Starts a read once the caller's view is known, and fails as Spring's interceptor needs. */
  <V, T> CompletableFuture<T> read(
      Options<V> options, Source<V> source, Function<Request<V>, CompletableFuture<T>> read) {
    Request<V> request = Request.of(options, source, caller);
    CompletableFuture<T> result = new CompletableFuture<>();
    (invocation == null ? Futures.done() : invocation.started)
        .thenCompose(
            none ->
                read.apply(
                    request.in(view()).within(invocation == null ? null : invocation.outerLoad)))
        .whenComplete(
            (value, thrown) -> {
              if (thrown == null) {
                // Spring runs the method from here after a miss.
                Runnable leave =
                    invocation == null || invocation.load == null
                        ? () -> {}
                        : invocation.load.enter();
                result.complete(value);
                leave.run();
              } else if (invocation != null
                  && Futures.cause(thrown) instanceof UnavailableException own) {
                result.completeExceptionally(new Refusal(own));
              } else {
                result.completeExceptionally(Reads.errorOf(thrown));
              }
            });
    return result;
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
