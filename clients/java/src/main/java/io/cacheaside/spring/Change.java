package io.cacheaside.spring;

import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.write.Invalidation;
import io.cacheaside.internal.write.Writer;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import java.util.function.Supplier;
import org.springframework.cache.interceptor.CacheErrorHandler;

/** Sends one eviction or put of Spring's, at the right point of its method. */
final class Change {
  private final NamedCache cache;
  private final Call call;
  private final Handling handling;

  /** Passes an error to the CacheErrorHandler, which Spring can do only if it comes at once. */
  interface Handling extends BiConsumer<CacheErrorHandler, RuntimeException> {}

  Change(NamedCache cache, Call call, Handling handling) {
    this.cache = cache;
    this.call = call;
    this.handling = handling;
  }

  void send(Invalidation change) {
    if (!call.blocks()) {
      Supplier<CompletableFuture<?>> send =
          () -> submit(handled(call.invocation.failed ? change.uncommitted() : change));
      if (!call.invocation.atEnd(send)) {
        // A resolver has kept the handle for another call.
        call.awaitHere(send.get().exceptionally(Change::log));
      }
      return;
    }
    Miss.noteChange();
    Writer writer = call.writer();
    Futures.join(submit(writer, writer.transaction() != null ? handled(change) : change));
    Invocation evicting = call.invocation == null ? null : call.invocation.evictingAgain();
    if (evicting != null) {
      // Its second eviction would undo a put, so what it does meanwhile is repeated after that.
      Invalidation again = change.onFailure(error -> {});
      evicting.atEnd(() -> submit(evicting.hasRolledBack() ? again.uncommitted() : again));
    }
  }

  /**
   * Evicts now, and again at the end: a reader may cache the old row while the method runs.
   *
   * @param onRemoval for the first eviction; may be null
   */
  void sendBeforeMethod(Invalidation eviction, Runnable onRemoval) {
    Writer writer = call.writer();
    Invocation invocation = call.invocation;
    boolean hasEnd =
        invocation != null && call.blocks() == (invocation.style == Invocation.Style.BLOCKING);
    boolean inTransaction = call.blocks() && writer.transaction() != null;
    Invalidation first = eviction.onRemoval(onRemoval);
    if (!hasEnd && !inTransaction) {
      send(first);
      return;
    }
    Miss.noteChange();
    // A failure says that the write ran, so it is for the second eviction to report.
    cache.engine.writes.invalidateNow(writer, first.onFailure(error -> {}));
    if (inTransaction) {
      send(eviction);
    }
    if (hasEnd) {
      invocation.evictAgain(() -> submit(handled(eviction)));
    }
  }

  private CompletableFuture<Integer> submit(Invalidation change) {
    return submit(call.writer(), change);
  }

  private CompletableFuture<Integer> submit(Writer writer, Invalidation change) {
    return cache.engine.writes.invalidate(writer, List.of(change));
  }

  private Invalidation handled(Invalidation change) {
    CacheErrorHandler handler = cache.errorHandler.get();
    return handler == null ? change : change.onFailure(error -> handling.accept(handler, error));
  }

  static <T> T log(Throwable error) {
    Logging.LOG.warn("A change to the cache failed after its method had ended", error);
    return null;
  }
}
