package io.cacheaside;

import io.cacheaside.Command.Verb;
import io.cacheaside.UnavailableException.Reason;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.atomic.AtomicBoolean;

/** Runs loaders: keeps their leases alive meanwhile, and ends every token afterwards. */
final class Loads {
  private static final Duration CATCH_UP = Duration.ofSeconds(1);

  private final Link link;
  private final Transactions transactions;
  private final Threads threads;
  private final Counters counters;

  Loads(Link link, Transactions transactions, Threads threads, Counters counters) {
    this.link = link;
    this.transactions = transactions;
    this.threads = threads;
    this.counters = counters;
  }

  /** What a load under leases gave, and how many of its values Redis stored. */
  record Result<V>(Map<String, Answer<V>> answers, long stored) {}

  <V> Result<V> run(Options<V> options, Map<String, Reply> grants, Source<V> source) {
    return grants.isEmpty()
        ? new Result<>(Map.of(), 0)
        : run(options, grants, source, keepAlive(options, grants));
  }

  private <V> Result<V> run(
      Options<V> options, Map<String, Reply> grants, Source<V> source, Future<?> keepAlive) {
    // Past the source, an error is this caller's own: a value that cannot be encoded, say.
    AtomicBoolean sourceFailed = new AtomicBoolean();
    Source<V> watched =
        keys -> {
          sourceFailed.set(true);
          Map<String, V> rows = source.load(keys);
          sourceFailed.set(false);
          return rows;
        };
    try {
      Map<String, Answer<V>> answers =
          fetch(options, List.copyOf(grants.keySet()), grants, watched);
      List<Command> writes = new ArrayList<>();
      grants.forEach((key, grant) -> writes.add(options.writeBack(key, answers.get(key), grant)));
      // Insisted on, because other processes may be waiting for these leases.
      List<Outcome> outcomes = link.insist(writes);
      Link.throwRefusal(outcomes);
      return new Result<>(answers, outcomes.stream().filter(Outcome::isOk).count());
    } catch (Throwable e) {
      if (sourceFailed.get() && !options.expects(e) || e instanceof UnavailableException) {
        link.toTokens(Verb.FAIL, grants, Command.option("BACKOFF", options.backoff));
      } else {
        link.toTokens(Verb.RELEASE, grants, List.of());
      }
      throw e;
    } finally {
      keepAlive.cancel(false);
    }
  }

  /** Loads on another thread. If too many refreshes are queued, leaves these to a later reader. */
  <V> void refresh(Options<V> options, Map<String, Reply> grants, Source<V> source) {
    if (grants.isEmpty()) {
      return;
    }
    Future<?> keepAlive = keepAlive(options, grants);
    try {
      threads.refreshes.execute(
          () -> {
            try {
              run(options, grants, source, keepAlive);
            } catch (RuntimeException e) {
              Counters.LOG.warn("The refresh of " + Counters.quote(grants.keySet()) + " failed", e);
            }
          });
    } catch (RejectedExecutionException e) {
      keepAlive.cancel(false);
      link.toTokens(Verb.RELEASE, grants, List.of());
    }
  }

  /** Calls the loader, and again for rows that a lagging replica gave at too low a version. */
  <V> Map<String, Answer<V>> fetch(
      Options<V> options, List<String> keys, Map<String, Reply> grants, Source<V> source) {
    Map<String, Answer<V>> answers = new HashMap<>();
    Deadline catchUp = null;
    List<String> wanted = keys;
    for (long pause = 25; ; pause *= 2) {
      long start = System.nanoTime();
      long rollbacks = transactions.rollbacks();
      Map<String, V> rows = call(options, wanted, source);
      Duration age = Duration.ofNanos(System.nanoTime() - start);
      boolean committed = rollbacks == transactions.rollbacks();
      wanted.forEach(key -> answers.put(key, options.loaded(rows.get(key), age, committed)));
      wanted =
          wanted.stream()
              .filter(key -> isBehind(options, answers.get(key), grants.get(key)))
              .toList();
      if (wanted.isEmpty()) {
        return answers;
      }
      catchUp = catchUp != null ? catchUp : Deadline.in(CATCH_UP);
      if (catchUp.passed()) {
        throw counters.unavailable(Reason.OUTDATED, wanted.get(0), null);
      }
      catchUp.pause(pause);
    }
  }

  private <V> Map<String, V> call(Options<V> options, List<String> keys, Source<V> source) {
    try {
      return source.load(keys);
    } catch (Throwable e) {
      if (!options.expects(e)) {
        counters.add(Counter.LOADER_ERRORS);
      }
      throw e;
    }
  }

  private static boolean isBehind(Options<?> options, Answer<?> answer, Reply grant) {
    Long version = answer.entry().version();
    return version != null
        && (options.minVersion != null && version < options.minVersion
            || grant != null && grant.version() != null && version < grant.version());
  }

  /** Extends for a limited time only, so that a loader that hangs is replaced in the end. */
  private Future<?> keepAlive(Options<?> options, Map<String, Reply> grants) {
    Deadline end = Deadline.in(options.extendFor);
    return threads.every(
        options.lease == null ? Duration.ofSeconds(1) : options.lease.dividedBy(3),
        () -> {
          if (!end.passed()) {
            link.toTokens(Verb.EXTEND, grants, Command.option("LEASE", options.lease));
          }
        });
  }
}
