package io.cacheaside.internal.read;

import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.view.View;
import io.cacheaside.internal.write.Transaction;
import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;

/**
 * One caller's read.
 *
 * @param source null if the caller does the loading
 * @param view null if the caller has none
 */
public record Request<V>(
    Options<V> options, Source<V> source, Caller caller, View view, Nesting nesting) {

  /** Call it on the thread that asks for the read. */
  public static <V> Request<V> of(Options<V> options, Source<V> source, Caller caller) {
    return new Request<>(options, source, caller, null, Nesting.current());
  }

  public Request<V> in(View seen) {
    return new Request<>(options, source, caller, seen, nesting);
  }

  Request<V> with(Consumer<Options<V>> change) {
    return new Request<>(options.with(change), source, caller, view, nesting);
  }

  /** Null outside a transaction. */
  Transaction transaction() {
    return view == null ? null : view.transaction();
  }

  /** Whether it must neither wait for others nor make them wait. */
  boolean isLeaseless(List<String> keys) {
    return view != null
        || Duration.ZERO.equals(options.lease)
        || nesting.outer() != null && keys.stream().anyMatch(nesting::isLoading);
  }

  Deadline deadline() {
    return Deadline.in(options.maxWait);
  }
}
