package io.cacheaside.internal.read;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheaside.Counter;
import io.cacheaside.UnavailableException;
import io.cacheaside.UnavailableException.Reason;
import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.read.LoaderError.Kind;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.runtime.Threads;
import io.cacheaside.internal.view.TransactionListener;
import io.cacheaside.internal.view.Unsaved;
import io.cacheaside.internal.view.View;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.RejectedExecutionException;
import java.util.function.Function;

/** Runs loaders: keeps their leases alive meanwhile, and ends every token afterwards. */
public final class Loads {
  private static final Duration CATCH_UP = Duration.ofSeconds(1);
  private static final long FIRST_PAUSE_MILLIS = 25;

  private final Link link;
  private final Threads threads;
  private final Counters counters;

  public Loads(Link link, Threads threads, Counters counters) {
    this.link = link;
    this.threads = threads;
    this.counters = counters;
  }

  /** What a load under leases gave, and how many of its values Redis stored. */
  record Result<V>(Map<String, EncodedEntry<V>> entries, long stored) {}

  <V> CompletableFuture<Result<V>> run(Request<V> request, Map<String, Answer> leases) {
    return leases.isEmpty()
        ? completedFuture(new Result<>(Map.of(), 0))
        : run(request, leases, new KeepAlive(link, threads, request.options(), leases));
  }

  private <V> CompletableFuture<Result<V>> run(
      Request<V> request, Map<String, Answer> leases, KeepAlive keepAlive) {
    request.caller().onGivingUp(keepAlive::runOut);
    // Only a preload takes leases in a view.
    View view = request.view();
    Unsaved unsaved =
        view == null ? Unsaved.NOTHING : view.isDated() ? view.unsaved().get() : Unsaved.ANYTHING;
    Long backdate = view == null ? null : view.backdate(System.nanoTime());
    // Tokens are always ended, because other processes may be waiting for these leases.
    return Futures.recover(
        fetch(request, List.copyOf(leases.keySet()), leases, false)
            .whenComplete((entries, error) -> keepAlive.stop())
            .thenCompose(entries -> writeBack(request, leases, entries, unsaved, backdate)),
        error ->
            request
                .caller()
                .sendAlways(giveUp(request.options(), leases, error))
                .handle((sent, closed) -> error)
                .thenCompose(CompletableFuture::failedFuture));
  }

  private static <V> CompletableFuture<Result<V>> writeBack(
      Request<V> request,
      Map<String, Answer> leases,
      Map<String, EncodedEntry<V>> entries,
      Unsaved unsaved,
      Long backdate) {
    Options<V> options = request.options();
    List<Command> writes = new ArrayList<>();
    leases.forEach(
        (key, lease) ->
            writes.add(
                options.stores(entries.get(key))
                        && unsaved.isSaved(entries.get(key).entry().value())
                    ? options.writeBack(key, entries.get(key), lease, backdate)
                    : Command.of(Verb.RELEASE, key, lease.token(), "ALL")));
    return request
        .caller()
        .sendAlways(writes)
        .thenApply(
            replies -> {
              Link.throwMistake(replies);
              return new Result<>(entries, replies.stream().filter(Reply::isOk).count());
            });
  }

  private static List<Command> giveUp(
      Options<?> options, Map<String, Answer> leases, Throwable error) {
    // A version that only this caller asks for says nothing about the source.
    boolean isOutdated = error instanceof UnavailableException && options.minVersion == null;
    if (LoaderError.is(Kind.SOURCE, error) || isOutdated) {
      return Answers.forTokens(Verb.FAIL, leases, Command.option("BACKOFF", options.backoff));
    }
    // Waiters that took turns to get the same error would time out.
    return Answers.forTokens(
        Verb.RELEASE, leases, Command.flag("ALL", !LoaderError.is(Kind.CANCELLED, error)));
  }

  /** Loads on another thread. If too many refreshes are queued, leaves these to a later reader. */
  <V> void refresh(Request<V> request, Map<String, Answer> leases) {
    if (leases.isEmpty()) {
      return;
    }
    KeepAlive keepAlive = new KeepAlive(link, threads, request.options(), leases);
    try {
      threads.refreshes.execute(
          () -> {
            try {
              Futures.join(
                  run(
                      Request.of(request.options(), request.source(), Caller.blocking(link)),
                      leases,
                      keepAlive));
            } catch (RuntimeException e) {
              Logging.LOG.warn(
                  "The refresh of " + Logging.quote(leases.keySet()) + " failed",
                  LoaderError.unwrap(e));
            }
          });
    } catch (RejectedExecutionException e) {
      keepAlive.stop();
      link.submit(Answers.forTokens(Verb.RELEASE, leases));
    }
  }

  /**
   * Calls the loader, and again for rows that a lagging replica gave at too low a version.
   *
   * @param known answers that name the lowest versions
   * @param hasPermit the load has a place among those that may run while Redis is down
   */
  <V> CompletableFuture<Map<String, EncodedEntry<V>>> fetch(
      Request<V> request, List<String> keys, Map<String, Answer> known, boolean hasPermit) {
    Nesting nesting = request.nesting().with(keys, hasPermit);
    Function<List<String>, CompletableFuture<Map<String, EncodedEntry<V>>>> load =
        wanted -> call(request, wanted, nesting);
    return load.apply(keys)
        .thenCompose(
            entries ->
                catchUp(request, entries, known, load, Deadline.in(CATCH_UP), FIRST_PAUSE_MILLIS));
  }

  private <V> CompletableFuture<Map<String, EncodedEntry<V>>> catchUp(
      Request<V> request,
      Map<String, EncodedEntry<V>> entries,
      Map<String, Answer> known,
      Function<List<String>, CompletableFuture<Map<String, EncodedEntry<V>>>> load,
      Deadline end,
      long pause) {
    List<String> behind =
        entries.keySet().stream()
            .filter(key -> isBehind(request.options(), entries.get(key), known.get(key)))
            .toList();
    if (behind.isEmpty()) {
      return completedFuture(entries);
    }
    if (end.passed()) {
      return failedFuture(counters.unavailable(Reason.OUTDATED, behind.get(0), null));
    }
    return request
        .caller()
        .pause(pause, end)
        .thenCompose(ended -> load.apply(behind))
        .thenAccept(entries::putAll)
        .thenCompose(none -> catchUp(request, entries, known, load, end, pause * 2));
  }

  private <V> CompletableFuture<Map<String, EncodedEntry<V>>> call(
      Request<V> request, List<String> keys, Nesting nesting) {
    long start = System.nanoTime();
    long rollbacks = TransactionListener.rollbacks();
    Runnable leave = nesting.enter();
    CompletableFuture<Map<String, V>> rows;
    try {
      rows = Futures.recover(request.source().load(keys), error -> failed(request, error));
    } catch (Throwable e) {
      rows = failed(request, e);
    } finally {
      leave.run();
    }
    boolean committed = rollbacks == TransactionListener.rollbacks();
    return rows.thenApply(
        found -> {
          Duration age = Duration.ofNanos(System.nanoTime() - start);
          Map<String, EncodedEntry<V>> entries = new LinkedHashMap<>();
          keys.forEach(
              key -> entries.put(key, request.options().loaded(found.get(key), age, committed)));
          return entries;
        });
  }

  private <T> CompletableFuture<T> failed(Request<?> request, Throwable thrown) {
    LoaderError error = new LoaderError(request.options(), thrown);
    if (error.kind != Kind.EXPECTED) {
      counters.add(Counter.LOADER_ERRORS);
    }
    return failedFuture(error);
  }

  private static boolean isBehind(Options<?> options, EncodedEntry<?> encoded, Answer lease) {
    Long version = encoded.entry().version();
    return version != null
        && (options.minVersion != null && version < options.minVersion
            || lease != null && lease.version() != null && version < lease.version());
  }
}
