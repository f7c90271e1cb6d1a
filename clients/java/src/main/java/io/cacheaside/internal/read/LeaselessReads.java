package io.cacheaside.internal.read;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheaside.Entry;
import io.cacheaside.UnavailableException.Reason;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Answer.Status;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.view.TransactionListener;
import io.cacheaside.internal.view.Unsaved;
import io.cacheaside.internal.view.View;
import io.cacheaside.internal.write.Invalidation;
import io.cacheaside.internal.write.Moment;
import io.cacheaside.internal.write.Transaction;
import io.cacheaside.internal.write.Transaction.Kept;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

/**
 * Reads with LEASE 0, which neither wait nor make others wait. They are for callers that may never
 * write back, as in a transaction or Spring's get-then-put, and for those that hold a connection.
 */
public final class LeaselessReads {
  private final Answers answers;
  private final Loads loads;
  private final Fallback fallback;
  private final Counters counters;

  public LeaselessReads(Answers answers, Loads loads, Fallback fallback, Counters counters) {
    this.answers = answers;
    this.loads = loads;
    this.fallback = fallback;
    this.counters = counters;
  }

  /** A read of one key whose caller does the loading. */
  public <V> CompletableFuture<Found<V>> lookup(Request<V> request, String key) {
    return find(request, List.of(key), new HashMap<>())
        .thenApply(misses -> new Found<>(key, misses));
  }

  <V> CompletableFuture<?> read(
      Request<V> request, List<String> keys, Map<String, EncodedEntry<V>> entries) {
    return find(request, keys, entries)
        .thenCompose(
            misses -> {
              List<String> missing = LeasedReads.keysNotIn(keys, entries);
              if (missing.isEmpty()) {
                return Futures.done();
              }
              return (misses.isOutage
                      ? fallback.load(request, missing, request.deadline())
                      : loads.fetch(request, missing, Map.of(), false))
                  .thenCompose(
                      loaded -> {
                        entries.putAll(loaded);
                        return misses.fill(loaded);
                      });
            });
  }

  private <V> CompletableFuture<Misses<V>> find(
      Request<V> request, List<String> keys, Map<String, EncodedEntry<V>> entries) {
    Misses<V> misses = new Misses<>(request, entries);
    return recall(request, keys, entries)
        .thenCompose(none -> ask(request, LeasedReads.keysNotIn(keys, entries), misses, false))
        .thenApply(
            none -> {
              // What a loader reads of its own key is only a part of its work, and must not be
              // stored.
              misses.grants.keySet().removeIf(request.nesting()::isLoading);
              if (request.view() != null && !misses.grants.isEmpty()) {
                misses.unsaved = request.view().unsaved().get();
              }
              return misses;
            });
  }

  /** Takes what the transaction has kept, unless the server knows of a change since. */
  private <V> CompletableFuture<Void> recall(
      Request<V> request, List<String> keys, Map<String, EncodedEntry<V>> entries) {
    Map<String, Kept> kept = new LinkedHashMap<>();
    List<Command> checks = new ArrayList<>();
    for (String key : request.transaction() == null ? List.<String>of() : keys) {
      Kept value = request.transaction().kept(key);
      if (value != null && answers.mayRead(key) && request.options().takesAnyAge()) {
        kept.put(key, value);
        if (value.check() != null) {
          checks.add(value.check());
        }
      }
    }
    if (kept.isEmpty()) {
      return Futures.done();
    }
    return request
        .caller()
        .send(checks)
        .thenAccept(
            replies -> {
              Iterator<Reply> each = replies.iterator();
              kept.forEach(
                  (key, value) -> {
                    if (value.check() == null || List.of(1L).equals(each.next().fields())) {
                      Entry<?> like =
                          new Entry<>(null, Entry.Status.HIT, value.version(), Duration.ZERO);
                      entries.compute(
                          key,
                          (same, none) ->
                              answers.decode(request.options(), key, value.data(), like));
                    }
                  });
            });
  }

  private <V> CompletableFuture<Void> ask(
      Request<V> request, List<String> keys, Misses<V> misses, boolean isSecond) {
    if (keys.isEmpty()) {
      return Futures.done();
    }
    return answers
        .ask(request, keys, request.options().fencing())
        .thenCompose(
            found -> {
              long arrived = System.nanoTime();
              misses.isOutage |= found.size() < keys.size();
              Map<String, Answer> unusable = new LinkedHashMap<>();
              found.forEach(
                  (key, answer) -> {
                    if (answer.token() != null) {
                      // With a stale value too, this caller is the one to refresh it.
                      misses.grants.put(key, new Grant(answer, arrived));
                    } else if (!serve(request, key, answer, misses.entries)) {
                      unusable.put(key, answer);
                    }
                  });
              return unusable.isEmpty() || isSecond
                  ? Futures.done()
                  : Answers.passingOver(request, unusable.values())
                      .thenCompose(
                          again -> ask(again, List.copyOf(unusable.keySet()), misses, true));
            });
  }

  private <V> boolean serve(
      Request<V> request, String key, Answer answer, Map<String, EncodedEntry<V>> entries) {
    if (answer.status() == Status.UNAVAILABLE) {
      throw counters.unavailable(Reason.REFUSED, key, null);
    }
    return (request.transaction() == null || !request.transaction().changed(key))
        && entries.compute(key, (same, none) -> answers.decode(request.options(), key, answer))
            != null;
  }

  private record Grant(Answer answer, long arrivedNanos) {}

  /** What is needed to store the keys that were not found. */
  private static final class Misses<V> {
    final Request<V> request;
    final Map<String, EncodedEntry<V>> entries;
    final Map<String, Grant> grants = new HashMap<>();
    Unsaved unsaved = Unsaved.NOTHING;
    boolean isOutage;

    Misses(Request<V> request, Map<String, EncodedEntry<V>> entries) {
      this.request = request;
      this.entries = entries;
    }

    /** Answers false if the server refused one. */
    CompletableFuture<Boolean> fill(Map<String, EncodedEntry<V>> loaded) {
      List<Command> now = new ArrayList<>();
      grants.forEach(
          (key, grant) -> {
            Command write = offer(key, grant, loaded.get(key));
            if (write != null) {
              now.add(write);
            }
          });
      return request
          .caller()
          .send(now)
          .thenApply(
              replies -> {
                Link.throwMistake(replies);
                return replies.stream().allMatch(Reply::isOk);
              });
    }

    /** Null if the value is not to be stored, or not yet. */
    private Command offer(String key, Grant grant, EncodedEntry<V> encoded) {
      View view = request.view();
      if (!request.options().stores(encoded)) {
        return null;
      }
      if (view == null) {
        return request.options().writeBack(key, encoded, grant.answer, null);
      }
      Transaction transaction = view.transaction();
      Object value = encoded.entry().value();
      Command write =
          view.isDated() && (transaction == null || !transaction.changed(key))
              ? request
                  .options()
                  .writeBack(key, encoded, grant.answer, view.backdate(grant.arrivedNanos))
              : null;
      boolean isDeferred =
          transaction != null
              && transaction.keep(
                  key,
                  new Kept(
                      encoded.data(),
                      encoded.entry().version(),
                      request.options().check(key, grant.answer, encoded.entry().value()),
                      view.readOnly() ? null : write,
                      unsaved.watch(value)))
              && !view.readOnly();
      return !isDeferred && unsaved.isSaved(value) ? write : null;
    }
  }

  /** What a lookup found, and what its caller may do next. */
  public final class Found<V> {
    private final String key;
    private final Misses<V> misses;
    private final Thread thread = Thread.currentThread();
    private final long rollbacks = TransactionListener.rollbacks();

    private Found(String key, Misses<V> misses) {
      this.key = key;
      this.misses = misses;
    }

    /** Null if the caller has to load. */
    public Entry<V> entry() {
      return misses.entries.containsKey(key) ? misses.entries.get(key).entry() : null;
    }

    /** Waits until the caller may load, and gives what to run afterwards. */
    public CompletableFuture<Runnable> admit() {
      return misses.isOutage
          ? fallback.admit(misses.request, key, misses.request.deadline())
          : completedFuture(() -> {});
    }

    /** What the caller's load is, to the reads that it makes itself. */
    public Nesting nesting() {
      return misses.request.nesting().with(List.of(key), misses.isOutage);
    }

    /** Whether it was made in that transaction, or like it in none. */
    public boolean isIn(Transaction transaction) {
      return misses.request.transaction() == transaction;
    }

    /** Like {@link #admit}, for a load on this thread, which its own reads then know of. */
    public Runnable admitThread() {
      Runnable release = Futures.join(admit());
      Runnable leave = nesting().enter();
      return () -> {
        leave.run();
        release.run();
      };
    }

    /** Answers false if the server refused it, or there was no token. */
    public CompletableFuture<Boolean> fill(V value) {
      boolean committed =
          thread != Thread.currentThread() || rollbacks == TransactionListener.rollbacks();
      return misses.grants.isEmpty()
          ? completedFuture(false)
          : misses.fill(
              Map.of(key, misses.request.options().loaded(value, Duration.ZERO, committed)));
    }

    /**
     * The value as a put, for a lookup outside a transaction that has a {@link #guard}. Null if its
     * token has been overtaken.
     */
    public CompletableFuture<Invalidation> asPut(V value, Moment missed) {
      Request<V> request = misses.request;
      Moment since =
          request.view() == null ? missed : Moment.earlier(request.view().began(), missed);
      return request
          .caller()
          .send(List.of(request.options().check(key, misses.grants.get(key).answer, value)))
          .thenApply(
              replies -> {
                Link.throwMistake(replies);
                return List.of(1L).equals(replies.get(0).fields())
                    ? Invalidation.of(key)
                        .putting(request.options().putLoaded(key, value, since, false))
                    : null;
              });
    }

    /** The options of a write that this lookup's token orders, or null if it has none. */
    public List<Object> guard() {
      Grant grant = misses.grants.get(key);
      View view = misses.request.view();
      if (grant == null || view != null && !view.isDated()) {
        return null;
      }
      Long backdate = view == null ? null : view.backdate(grant.arrivedNanos);
      return List.of("TOKEN", grant.answer.token(), Command.option("BACKDATE", backdate));
    }
  }
}
