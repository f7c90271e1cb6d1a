package io.cacheaside.internal.buffer;

import io.cacheaside.CacheasideException;
import io.cacheaside.Counter;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Backoff;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.runtime.Threads;
import java.time.Duration;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.Function;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.util.Assert;

/**
 * Claims a buffer's batches, has them saved, invalidates, and confirms them. It needs no lock:
 * Redis hands out one batch at a time, whoever asks.
 */
public final class Drainer {
  /** A batch of puts can have 64 MB. */
  private static final Duration CLAIM_ALLOWANCE = Duration.ofSeconds(4);

  private static final long POLL_MILLIS = 50;

  public volatile Function<String, ? extends Collection<String>> keysOfId;
  public volatile Duration interval = Duration.ofSeconds(1);
  public volatile Duration lease = Duration.ofSeconds(30);

  private final Link link;
  private final Threads threads;
  private final Counters counters;
  private final String key;
  private final Store store;
  private final Consumer<Collection<String>> invalidate;
  private final Backoff backoff = new Backoff(Duration.ofSeconds(10));

  /** Kept for the next attempt, as nobody can claim it again before its lease is up. */
  private final AtomicReference<Claim> failed = new AtomicReference<>();

  private record Claim(Batch batch, Deadline until) {}

  public Drainer(
      Link link,
      Threads threads,
      Counters counters,
      String key,
      Store store,
      Consumer<Collection<String>> invalidate) {
    this.link = link;
    this.threads = threads;
    this.counters = counters;
    this.key = key;
    this.store = store;
    this.invalidate = invalidate;
  }

  /** Later writes wait for the next round, or steady ones would be saved one by one. */
  public Duration round(BooleanSupplier isStopping) {
    Round round = newRound();
    try {
      while (!isStopping.getAsBoolean() && round.surelyHasMore() && saveNext(round)) {
        backoff.reset();
      }
      backoff.reset();
      return interval.minusNanos(round.elapsedNanos());
    } catch (Throwable e) {
      Duration pause = backoff.next();
      counters.add(Counter.WORKER_FAILURES);
      Logging.LOG.error(
          "The worker of the buffer %s failed, and tries again in %d ms: %s"
              .formatted(Logging.quote(key), pause.toMillis(), Logging.quote(clearest(e))),
          e instanceof Outage ? null : e);
      return pause;
    }
  }

  private static Throwable clearest(Throwable e) {
    boolean explains = e instanceof CacheasideException && !(e instanceof Outage);
    return explains ? e : NestedExceptionUtils.getMostSpecificCause(e);
  }

  /** On another thread, as the caller's may have a transaction or a session bound to it. */
  public void flush(Duration wait) {
    Assert.state(!threads.io.isShutdown(), "This Cacheaside is closed");
    Round round = newRound();
    AtomicBoolean gaveUp = new AtomicBoolean();
    Future<?> done = threads.io.submit(() -> drain(round, wait, gaveUp));
    try {
      done.get();
    } catch (InterruptedException e) {
      gaveUp.set(true);
      Thread.currentThread().interrupt();
      throw new CacheasideException("Interrupted while flushing", e);
    } catch (ExecutionException e) {
      throw e.getCause() instanceof RuntimeException cause
          ? cause
          : new CacheasideException("A batch was not saved: " + e.getCause(), e.getCause());
    }
  }

  private Void drain(Round round, Duration wait, AtomicBoolean gaveUp) throws Exception {
    Deadline patience = Deadline.in(wait);
    boolean isAlone = true;
    while (!gaveUp.get() && round.mayHaveMore(isAlone)) {
      if (saveNext(round)) {
        patience = Deadline.in(wait);
      } else if (round.hasProgressed()) {
        isAlone = false;
        patience = Deadline.in(wait);
      } else if (patience.passed()) {
        throw new CacheasideException("Another worker has a batch of " + Logging.quote(key), null);
      } else {
        isAlone = false;
        patience.pause(POLL_MILLIS);
      }
    }
    return null;
  }

  private Round newRound() {
    return new Round(() -> send(Command.of(Verb.BUFINFO, key)));
  }

  /** False if there is no batch to be had. */
  private boolean saveNext(Round round) throws Exception {
    Claim claim = claim();
    if (claim == null) {
      return false;
    }
    Batch batch = claim.batch;
    try {
      Store.Outcome outcome = store.save(batch, () -> withoutKeys(batch));
      report(batch, outcome);
      // For a repeat too, whose first worker may have died before this.
      invalidate(batch, outcome.dead());
      send(Command.of(Verb.BUFSAVED, key, batch.name())).orThrow();
    } catch (Throwable e) {
      failed.set(claim);
      throw e;
    }
    round.count(batch);
    store.tidyAfter(batch);
    return true;
  }

  private Claim claim() {
    Claim last = failed.getAndSet(null);
    if (last != null && !last.until.passed()) {
      return last;
    }
    Deadline until = Deadline.in(lease);
    Command claim = Command.of(Verb.BUFCLAIM, key, Command.option("LEASE", lease));
    Reply reply = link.sendAllowing(claim, CLAIM_ALLOWANCE);
    return reply.isNil() ? null : new Claim(Batch.parse(reply), until);
  }

  private void report(Batch batch, Store.Outcome outcome) {
    counters.add(outcome.isRepeat() ? Counter.REPEATED_BATCHES : Counter.SAVED_BATCHES);
    counters.add(Counter.SAVED_ROWS, outcome.savedRows());
    counters.add(Counter.DEAD_ROWS, outcome.deaths().size());
    if (!outcome.deaths().isEmpty()) {
      // The rest of a reason may quote the values of rows.
      List<String> kinds =
          outcome.deaths().stream().map(reason -> reason.split(":", 2)[0]).distinct().toList();
      Logging.LOG.error(
          "%d rows of the buffer %s went to cacheaside_dead_rows, in batch %s: %s"
              .formatted(
                  outcome.deaths().size(),
                  Logging.quote(key),
                  batch.name(),
                  String.join(", ", kinds)));
    }
  }

  private List<String> keysOf(Batch batch, int place) {
    return keysOfId == null ? List.of() : List.copyOf(keysOfId.apply(batch.rows().get(place).id()));
  }

  /** Rows that could never be invalidated once saved. Any other error may end with the save. */
  private Map<Integer, String> withoutKeys(Batch batch) {
    Map<Integer, String> reasons = new TreeMap<>();
    for (int place = 0; place < batch.rows().size(); place++) {
      try {
        keysOf(batch, place);
      } catch (Exception e) {
        if (RowErrors.isRowsFault(e)) {
          reasons.put(place, RowErrors.reason(e));
        }
      }
    }
    return reasons;
  }

  /** A saved row with no keys fails the batch, after the others have been invalidated. */
  private void invalidate(Batch batch, Set<Integer> dead) throws Exception {
    Set<String> keys = new LinkedHashSet<>();
    Exception failure = null;
    for (int place = 0; place < batch.rows().size(); place++) {
      try {
        keys.addAll(keysOf(batch, place));
      } catch (Exception e) {
        failure = failure != null || dead.contains(place) ? failure : e;
      }
    }
    invalidate.accept(keys);
    if (failure != null) {
      throw failure;
    }
  }

  private Reply send(Command command) {
    return link.sendAlways(List.of(command)).get(0);
  }
}
