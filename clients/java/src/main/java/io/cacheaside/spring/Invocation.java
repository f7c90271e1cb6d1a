package io.cacheaside.spring;

import io.cacheaside.internal.Engine;
import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.near.Loading;
import io.cacheaside.internal.read.Nesting;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.view.TransactionListener;
import io.cacheaside.internal.view.View;
import io.cacheaside.internal.view.Views;
import io.cacheaside.internal.write.Moment;
import io.cacheaside.internal.write.Writer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiFunction;
import java.util.function.Supplier;

/**
 * One call of an annotated method, of whose start and end Spring's Cache interface gives no sign.
 */
final class Invocation {
  private static final ThreadLocal<Invocation> CURRENT = new ThreadLocal<>();

  /** When a method's work is done. */
  enum Style {
    BLOCKING,
    FUTURE,
    PUBLISHER
  }

  final Style style;
  volatile Moment began = Moment.now();

  /** Its load after a miss, and the one that its subscriber is a part of. Either may be null. */
  volatile Nesting load;

  volatile Nesting outerLoad;

  /** It has ended in an error or been cancelled, perhaps at its commit. */
  volatile boolean failed;

  final long writer;

  /**
   * Ends once its reads may begin. For a publisher, that is after Spring has subscribed to them.
   */
  final CompletableFuture<Void> started = new CompletableFuture<>();

  /** Ends if its caller cancels it or times out. */
  final CompletableFuture<Void> gaveUp = new CompletableFuture<>();

  /** It is a part of another value's load, or will put, so that its own reads use no copy. */
  volatile boolean isLoading;

  final boolean puts;

  /** Set if it will put, and its thread had read nothing before. */
  Start start;

  private final Invocation outer = CURRENT.get();
  private final Runnable leaveBody = Loading.enter();
  private final long rollbacks = TransactionListener.rollbacks();
  private final List<Supplier<CompletableFuture<?>>> evictAgain = new ArrayList<>();
  private final Deque<Supplier<CompletableFuture<?>>> atEnd = new ArrayDeque<>(0);
  private volatile BiFunction<Views, Caller, View> views = (client, caller) -> null;
  private int cachesToResolve;
  private boolean ended;

  /** If it is exact, its mark is from the only server that there is. */
  record Start(Engine engine, Moment moment, boolean exact) {}

  private Invocation(Style style, int caches, boolean puts) {
    this.puts = puts;
    isLoading = puts;
    this.style = style;
    cachesToResolve = caches;
    writer = style == Style.BLOCKING ? Writer.threadId() : Writer.newId();
  }

  static Invocation enter(Style style, int caches, boolean puts) {
    Invocation entered = new Invocation(style, caches, puts);
    CURRENT.set(entered);
    return entered;
  }

  void leave() {
    leaveBody.run();
    CURRENT.set(outer);
  }

  /** Whether a read for one of its annotations, on its thread, must use no copy. */
  boolean readsAsLoader() {
    return isLoading || Loading.isDeeperThan(1);
  }

  /** The innermost on this thread, or null. */
  static Invocation current() {
    return CURRENT.get();
  }

  /** Spring asks for its annotations' caches first. Later requests come from the method itself. */
  static Invocation resolving() {
    Invocation current = CURRENT.get();
    return current != null && current.cachesToResolve-- > 0 ? current : null;
  }

  /** Its own transaction may have rolled back without an exception. */
  boolean hasRolledBack() {
    return this == CURRENT.get() && rollbacks != TransactionListener.rollbacks();
  }

  View reactiveView(Views client, Caller caller) {
    return views.apply(client, caller);
  }

  /**
   * A publisher's work begins here, and it can be subscribed to again. The outer call may be null.
   */
  void subscribe(BiFunction<Views, Caller, View> subscribers, Invocation around, boolean inLoader) {
    began = Moment.now();
    failed = false;
    isLoading = puts || inLoader || around != null || Loading.isActive();
    outerLoad = around == null ? null : around.load != null ? around.load : around.outerLoad;
    synchronized (this) {
      ended = false;
    }
    views = subscribers;
  }

  /** Answers false if it has ended, so that the caller must do the work now. */
  synchronized boolean atEnd(Supplier<CompletableFuture<?>> work) {
    return !ended && atEnd.add(work);
  }

  /** Runs something that does not block when the call ends, the latest first, or now if it has. */
  void afterLoad(Runnable work) {
    synchronized (this) {
      if (!ended) {
        atEnd.addFirst(() -> CompletableFuture.runAsync(work, Runnable::run));
        return;
      }
    }
    work.run();
  }

  /** It comes first at the end, of each subscription if there are several. */
  synchronized void evictAgain(Supplier<CompletableFuture<?>> eviction) {
    evictAgain.add(eviction);
  }

  /** The outermost call on this thread that will evict again when its method returns, or null. */
  synchronized Invocation evictingAgain() {
    Invocation found = outer == null ? null : outer.evictingAgain();
    return found == null && style == Style.BLOCKING && !evictAgain.isEmpty() ? this : found;
  }

  CompletableFuture<Void> fail() {
    failed = true;
    return end();
  }

  /** Runs each piece of work after the one before, even if that failed. */
  CompletableFuture<Void> end() {
    List<Supplier<CompletableFuture<?>>> all;
    synchronized (this) {
      if (ended || atEnd.isEmpty() && evictAgain.isEmpty()) {
        ended = true;
        return Futures.done();
      }
      ended = true;
      all = new ArrayList<>(evictAgain);
      all.addAll(atEnd);
      atEnd.clear();
    }
    CompletableFuture<Void> done = Futures.done();
    for (var work : all) {
      done = Futures.always(done, () -> work.get().thenAccept(result -> {}));
    }
    return done;
  }
}
