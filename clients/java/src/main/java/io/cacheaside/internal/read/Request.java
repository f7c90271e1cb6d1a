package io.cacheaside.internal.read;

import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.view.View;
import io.cacheaside.internal.write.Transaction;
import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Supplier;

/**
 * One caller's read.
 *
 * @param source null if the caller does the loading
 * @param view null if the caller has none
 * @param views finds the view anew; null if it cannot change
 */
public record Request<V>(
    Options<V> options,
    Source<V> source,
    Caller caller,
    View view,
    Supplier<View> views,
    Nesting nesting) {

  /** Call it on the thread that asks for the read. */
  public static <V> Request<V> of(Options<V> options, Source<V> source, Caller caller) {
    return new Request<>(options, source, caller, null, null, Nesting.current());
  }

  public Request<V> in(View seen) {
    return new Request<>(options, source, caller, seen, null, nesting);
  }

  /** In whatever view its thread has, which a load can begin by using an empty session. */
  public Request<V> following(Supplier<View> thread) {
    return new Request<>(options, source, caller, thread.get(), thread, nesting);
  }

  Request<V> afterLoad() {
    return views == null ? this : following(views);
  }

  /** As a part of that load, if it is not null. */
  public Request<V> within(Nesting load) {
    return load == null ? this : new Request<>(options, source, caller, view, views, load);
  }

  Request<V> with(Consumer<Options<V>> change) {
    return new Request<>(options.with(change), source, caller, view, views, nesting);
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
