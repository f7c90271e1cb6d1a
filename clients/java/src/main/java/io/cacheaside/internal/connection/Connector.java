package io.cacheaside.internal.connection;

import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.runtime.Deadline;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeoutException;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.function.Supplier;

/** Keeps a connection, and opens it on another thread so that callers can give up on time. */
final class Connector<T> {
  private final Supplier<T> open;
  private final Predicate<T> usable;
  private final Consumer<T> close;
  private final Executor threads;
  private volatile CompletableFuture<T> current;

  Connector(Supplier<T> open, Predicate<T> usable, Consumer<T> close, Executor threads) {
    this.open = open;
    this.usable = usable;
    this.close = close;
    this.threads = threads;
  }

  T get(Deadline deadline) {
    CompletableFuture<T> attempt = current;
    try {
      return deadline.await(isSpent(attempt) ? replace(attempt) : attempt);
    } catch (TimeoutException | RuntimeException e) {
      throw Outage.silence(e);
    }
  }

  private boolean isSpent(CompletableFuture<T> attempt) {
    return attempt == null
        || attempt.isDone() && (attempt.isCompletedExceptionally() || !usable.test(attempt.join()));
  }

  private synchronized CompletableFuture<T> replace(CompletableFuture<T> spent) {
    if (current == spent || current == null) {
      disconnect();
      current = CompletableFuture.supplyAsync(open, threads);
    }
    return current;
  }

  synchronized void disconnect() {
    if (current != null) {
      current.thenAccept(close);
      current = null;
    }
  }
}
