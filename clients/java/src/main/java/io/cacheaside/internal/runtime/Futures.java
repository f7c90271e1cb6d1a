package io.cacheaside.internal.runtime;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.Function;
import java.util.function.Supplier;

/**
 * Control flow for futures. The client's logic is written once, as steps on futures. For a caller
 * that blocks, each step is done by the time that it returns.
 */
public final class Futures {
  private Futures() {}

  public static <T> CompletableFuture<T> done() {
    return completedFuture(null);
  }

  /** Runs a step, and has its future fail if it throws. */
  public static <T> CompletableFuture<T> attempt(Supplier<CompletableFuture<T>> step) {
    try {
      return step.get();
    } catch (Throwable e) {
      return failedFuture(e);
    }
  }

  /** Repeats a step until its result is not null. Steps that are done at once use no stack. */
  public static <T> CompletableFuture<T> repeat(Supplier<CompletableFuture<T>> step) {
    while (true) {
      CompletableFuture<T> next = attempt(step);
      if (!next.isDone()) {
        return next.thenCompose(result -> result != null ? next : repeat(step));
      }
      if (next.isCompletedExceptionally() || next.join() != null) {
        return next;
      }
    }
  }

  /** Goes on with the future's error, as it was thrown. */
  public static <T> CompletableFuture<T> recover(
      CompletableFuture<T> future, Function<Throwable, CompletableFuture<T>> next) {
    return future.exceptionallyCompose(error -> next.apply(cause(error)));
  }

  /** Takes off the wrapper that a future puts around its error. */
  public static Throwable cause(Throwable error) {
    return error instanceof CompletionException && error.getCause() != null
        ? error.getCause()
        : error;
  }

  /** Runs a step however the future ends. If both fail, the first error carries the second. */
  public static <T> CompletableFuture<T> always(
      CompletableFuture<T> future, Supplier<CompletableFuture<Void>> step) {
    return future
        .handle(
            (result, error) ->
                recover(
                    attempt(step),
                    second -> {
                      if (error == null) {
                        return failedFuture(second);
                      }
                      cause(error).addSuppressed(second);
                      return done();
                    }))
        .thenCompose(last -> last)
        .thenCompose(none -> future);
  }

  /** The result, or the error as it was thrown. */
  public static <T> T join(CompletableFuture<T> future) {
    try {
      return future.join();
    } catch (CompletionException e) {
      throw rethrow(cause(e));
    }
  }

  /** Throws even a checked error unchanged, as a Kotlin loader's must be. */
  @SuppressWarnings("unchecked")
  public static <E extends Throwable> RuntimeException rethrow(Throwable error) throws E {
    throw (E) error;
  }
}
