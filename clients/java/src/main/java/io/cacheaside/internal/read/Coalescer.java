package io.cacheaside.internal.read;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheaside.Counter;
import io.cacheaside.UnavailableException;
import io.cacheaside.UnavailableException.Reason;
import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.read.LoaderError.Kind;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Futures;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Lets callers that want the same key share one wait or load.
 *
 * <p>A caller never joins work that has begun: that work could be older than an invalidation which
 * returned before the caller arrived. It joins the next group, whose leader starts when the group
 * ahead lets it. So whatever a caller is given was asked for after it arrived.
 */
final class Coalescer {
  private final Map<List<Object>, Group> newest = new ConcurrentHashMap<>();
  private final Duration patience;
  private final Answers answers;
  private final Counters counters;

  /** A leader waits for the group ahead no longer than its patience, which may be null. */
  Coalescer(Duration patience, Answers answers, Counters counters) {
    this.patience = patience;
    this.answers = answers;
    this.counters = counters;
  }

  private static final class Group {
    final CompletableFuture<Void> nextMayStart = new CompletableFuture<>();
    final CompletableFuture<Outcome> outcome = new CompletableFuture<>();

    /** Ends when the leader has a lease, or else with the outcome. */
    final CompletableFuture<Void> news = new CompletableFuture<>();

    CompletableFuture<Void> ahead;
    volatile boolean started;

    void end(Outcome result) {
      outcome.complete(result);
      news.complete(null);
    }
  }

  /** With neither, the leader gave up, which says nothing about the others' chances. */
  private record Outcome(EncodedEntry<?> entry, Throwable error) {}

  /** One caller's part, whichever it turns out to be. */
  interface Work<V> {
    /**
     * For the group. It may let the next group start before it is done, and say that it has a
     * lease.
     */
    CompletableFuture<EncodedEntry<V>> lead(Runnable startNext, Runnable tookLease);

    /** For a follower whose leader's result or error is for the leader only. */
    CompletableFuture<EncodedEntry<V>> alone();

    /** For a follower whose leader has a lease, in case there is one for it too. Null if not. */
    default CompletableFuture<EncodedEntry<V>> alongside() {
      return Futures.done();
    }
  }

  <V> CompletableFuture<EncodedEntry<V>> share(
      Request<V> request, String key, Deadline deadline, Work<V> work) {
    List<Object> groupKey = List.of(key, request.options().accepting());
    return Futures.repeat(
        () -> {
          Group mine = new Group();
          Group group =
              newest.compute(
                  groupKey,
                  (same, last) -> {
                    mine.ahead = last == null ? null : last.nextMayStart;
                    return last == null || last.started ? mine : last;
                  });
          return group == mine
              ? lead(request, key, groupKey, mine, deadline, work)
              : follow(request, key, group, deadline, work);
        });
  }

  private <V> CompletableFuture<EncodedEntry<V>> lead(
      Request<V> request,
      String key,
      List<Object> groupKey,
      Group group,
      Deadline deadline,
      Work<V> work) {
    Runnable startNext =
        () -> {
          newest.remove(groupKey, group);
          group.nextMayStart.complete(null);
        };
    CompletableFuture<Void> ahead = group.ahead != null ? group.ahead : Futures.done();
    Deadline turn = patience == null ? deadline : deadline.orIn(patience);
    return request
        .caller()
        .await(ahead, turn)
        .thenCompose(
            ended -> {
              group.started = ended || turn != deadline;
              request.caller().onGivingUp(() -> group.end(new Outcome(null, null)));
              return group.started
                  ? work.lead(startNext, () -> group.news.complete(null))
                  : timedOut(key);
            })
        .whenComplete(
            (entry, thrown) -> {
              (group.started || patience != null ? Futures.done() : ahead).thenRun(startNext);
              group.started = true;
              Throwable error = Futures.cause(thrown);
              group.end(new Outcome(entry, gaveUp(error) ? null : error));
            });
  }

  private static boolean gaveUp(Throwable error) {
    return error instanceof UnavailableException refusal && refusal.reason() == Reason.WAIT_TIMEOUT
        || LoaderError.is(Kind.CANCELLED, error)
        || Thread.currentThread().isInterrupted();
  }

  /** Null if the follower has to try again. */
  private <V> CompletableFuture<EncodedEntry<V>> follow(
      Request<V> request, String key, Group group, Deadline deadline, Work<V> work) {
    Caller caller = request.caller();
    return caller
        .await(group.news, deadline)
        .thenCompose(ended -> ended && !group.outcome.isDone() ? work.alongside() : Futures.done())
        .thenCompose(
            own ->
                own != null
                    ? completedFuture(own)
                    : caller
                        .await(group.outcome, deadline)
                        .thenCompose(
                            ended ->
                                ended
                                    ? take(request, key, group.outcome.join(), work)
                                    : timedOut(key)));
  }

  private <V> CompletableFuture<EncodedEntry<V>> take(
      Request<V> request, String key, Outcome outcome, Work<V> work) {
    if (outcome.error instanceof UnavailableException refusal) {
      return failedFuture(counters.unavailable(refusal.reason(), key, refusal.getCause()));
    }
    if (LoaderError.is(Kind.SOURCE, outcome.error)) {
      return failedFuture(counters.unavailable(Reason.LOAD_FAILED, key, outcome.error.getCause()));
    }
    EncodedEntry<?> shared = outcome.entry;
    if (shared == null && outcome.error == null) {
      return Futures.done();
    }
    EncodedEntry<V> copy =
        shared != null && shared.committed()
            ? answers.decode(request.options(), key, shared.data(), shared.entry())
            : null;
    if (copy == null) {
      return work.alone();
    }
    counters.add(Counter.COALESCED);
    return completedFuture(copy);
  }

  private <T> CompletableFuture<T> timedOut(String key) {
    return failedFuture(counters.unavailable(Reason.WAIT_TIMEOUT, key, null));
  }
}
