package io.cacheaside.internal.read;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheaside.CacheasideException;
import io.cacheaside.Counter;
import io.cacheaside.Entry;
import io.cacheaside.UnavailableException;
import io.cacheaside.UnavailableException.Reason;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Answer.Status;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.read.LoaderError.Kind;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.write.Transaction;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Predicate;

/** Where reads start: it picks the loop, and serves a cached value in place of an error. */
public final class Reads {
  private static final int PRELOAD_KEYS = 500;

  private final Answers answers;
  private final Loads loads;
  private final LeasedReads leased;
  private final LeaselessReads leaseless;
  private final Counters counters;

  public Reads(
      Answers answers,
      Loads loads,
      LeasedReads leased,
      LeaselessReads leaseless,
      Counters counters) {
    this.answers = answers;
    this.loads = loads;
    this.leased = leased;
    this.leaseless = leaseless;
    this.counters = counters;
  }

  /** For a caller that blocks. A loader's error is thrown as it was. */
  public static <T> T join(CompletableFuture<T> read) {
    try {
      return Futures.join(read);
    } catch (LoaderError e) {
      throw Futures.rethrow(e.getCause());
    }
  }

  /** What a read that does not block has failed with. */
  public static Throwable errorOf(Throwable thrown) {
    return LoaderError.unwrap(Futures.cause(thrown));
  }

  public <V> CompletableFuture<Entry<V>> get(Request<V> request, String key) {
    return getMany(request, List.of(key)).thenApply(entries -> entries.get(key).entry());
  }

  public <V> CompletableFuture<Map<String, EncodedEntry<V>>> getMany(
      Request<V> request, List<String> keys) {
    Map<String, EncodedEntry<V>> entries = new HashMap<>();
    return Futures.recover(
        Futures.attempt(
            () ->
                (request.isLeaseless(keys)
                        ? leaseless.read(request, keys, entries)
                        : leased.read(request, keys, entries))
                    .thenApply(done -> entries)),
        error -> cachedOrFail(request, LeasedReads.keysNotIn(keys, entries), entries, error));
  }

  /** Asks afresh for the values, because they may have been invalidated during the load. */
  private <V> CompletableFuture<Map<String, EncodedEntry<V>>> cachedOrFail(
      Request<V> request,
      List<String> keys,
      Map<String, EncodedEntry<V>> entries,
      Throwable error) {
    Options<V> options = request.options();
    Transaction transaction = request.transaction();
    boolean isRefusal = error instanceof UnavailableException;
    boolean isFailure = LoaderError.is(Kind.SOURCE, error) || LoaderError.is(Kind.OTHER, error);
    if (options.stale() == Options.Stale.NEVER && !options.early
        || !isRefusal && !(isFailure && error.getCause() instanceof Exception)
        || !keys.stream().allMatch(answers::mayRead)
        || transaction != null && keys.stream().anyMatch(transaction::changed)) {
      return failedFuture(error);
    }
    return request
        .caller()
        .send(keys.stream().map(key -> Command.of(Verb.PEEK, key)).toList())
        .thenCompose(
            replies -> {
              for (int i = 0; i < keys.size(); i++) {
                String key = keys.get(i);
                Answer answer =
                    replies.get(i).error() == null
                        ? Answer.parse(replies.get(i).fields(), 0)
                        : null;
                if (answer == null
                    || !options.accepts(answer)
                    || entries.compute(key, (same, none) -> answers.decode(options, key, answer))
                        == null) {
                  return failedFuture(error);
                }
              }
              counters.warn(
                  Counter.STALE_ON_ERROR,
                  "Serving " + Logging.quote(keys) + " from the cache in place of an error",
                  LoaderError.unwrap(error));
              return completedFuture(entries);
            });
  }

  /** Blocks, and answers how many values were stored. */
  public <V> long preload(Request<V> request, List<String> keys) {
    byte[][] reloading =
        Command.words(
            Command.option("LEASE", request.options().lease), "BOUND", "RELOAD", "NOSTALE");
    long stored = 0;
    for (int from = 0; from < keys.size(); from += PRELOAD_KEYS) {
      List<String> left = keys.subList(from, Math.min(from + PRELOAD_KEYS, keys.size()));
      while (!left.isEmpty()) {
        Map<String, Answer> found = join(answers.ask(request, left, reloading));
        Map<String, Answer> mine = select(found, answer -> answer.token() != null);
        stored += join(loads.run(request, mine)).stored();
        if (found.size() < left.size()) {
          throw new CacheasideException(
              "Redis failed during a preload, after " + stored + " keys", null);
        }
        // In a cluster each slot's keys take a load slot, so the limits may have cut this round
        // short.
        left =
            List.copyOf(
                select(found, answer -> answer.token() == null && answer.status() != Status.WAIT)
                    .keySet());
        if (mine.isEmpty()) {
          for (String key :
              select(found, answer -> answer.status() == Status.UNAVAILABLE).keySet()) {
            throw counters.unavailable(Reason.REFUSED, key, null);
          }
          break;
        }
      }
    }
    return stored;
  }

  private static Map<String, Answer> select(Map<String, Answer> found, Predicate<Answer> wanted) {
    Map<String, Answer> selected = new LinkedHashMap<>(found);
    selected.values().removeIf(wanted.negate());
    return selected;
  }
}
