package io.cacheaside.internal.read;

import io.cacheaside.Counter;
import io.cacheaside.UnavailableException;
import io.cacheaside.UnavailableException.Reason;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.runtime.Threads;
import io.cacheaside.internal.write.TransactionTracker;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.atomic.AtomicBoolean;

/** Runs loaders: keeps their leases alive meanwhile, and ends every token afterwards. */
public final class Loads {
  private static final Duration CATCH_UP = Duration.ofSeconds(1);

  private final Link link;
  private final TransactionTracker transactions;
  private final Threads threads;
  private final Counters counters;

  public Loads(Link link, TransactionTracker transactions, Threads threads, Counters counters) {
    this.link = link;
    this.transactions = transactions;
    this.threads = threads;
    this.counters = counters;
  }

  /** What a load under leases gave, and how many of its values Redis stored. */
  record Result<V>(Map<String, EncodedEntry<V>> entries, long stored) {}

  <V> Result<V> run(Options<V> options, Map<String, Answer> leases, Source<V> source) {
    return leases.isEmpty()
        ? new Result<>(Map.of(), 0)
        : run(options, leases, source, keepAlive(options, leases));
  }

  private <V> Result<V> run(
      Options<V> options, Map<String, Answer> leases, Source<V> source, Future<?> keepAlive) {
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
      Map<String, EncodedEntry<V>> entries =
          fetch(options, List.copyOf(leases.keySet()), leases, watched);
      List<Command> writes = new ArrayList<>();
      leases.forEach((key, lease) -> writes.add(options.writeBack(key, entries.get(key), lease)));
      // Always sent, because other processes may be waiting for these leases.
      List<Reply> replies = link.sendAlways(writes);
      Link.throwMistake(replies);
      return new Result<>(entries, replies.stream().filter(Reply::isOk).count());
    } catch (Throwable e) {
      if (sourceFailed.get() && !options.expects(e) || e instanceof UnavailableException) {
        link.sendForTokens(Verb.FAIL, leases, Command.option("BACKOFF", options.backoff));
      } else {
        link.sendForTokens(Verb.RELEASE, leases, List.of());
      }
      throw e;
    } finally {
      keepAlive.cancel(false);
    }
  }

  /** Loads on another thread. If too many refreshes are queued, leaves these to a later reader. */
  <V> void refresh(Options<V> options, Map<String, Answer> leases, Source<V> source) {
    if (leases.isEmpty()) {
      return;
    }
    Future<?> keepAlive = keepAlive(options, leases);
    try {
      threads.refreshes.execute(
          () -> {
            try {
              run(options, leases, source, keepAlive);
            } catch (RuntimeException e) {
              Logging.LOG.warn("The refresh of " + Logging.quote(leases.keySet()) + " failed", e);
            }
          });
    } catch (RejectedExecutionException e) {
      keepAlive.cancel(false);
      link.sendForTokens(Verb.RELEASE, leases, List.of());
    }
  }

  /** Calls the loader, and again for rows that a lagging replica gave at too low a version. */
  <V> Map<String, EncodedEntry<V>> fetch(
      Options<V> options, List<String> keys, Map<String, Answer> leases, Source<V> source) {
    Map<String, EncodedEntry<V>> entries = new HashMap<>();
    Deadline catchUp = null;
    List<String> wanted = keys;
    for (long pause = 25; ; pause *= 2) {
      long start = System.nanoTime();
      long rollbacks = transactions.rollbacks();
      Map<String, V> rows = call(options, wanted, source);
      Duration age = Duration.ofNanos(System.nanoTime() - start);
      boolean committed = rollbacks == transactions.rollbacks();
      wanted.forEach(key -> entries.put(key, options.loaded(rows.get(key), age, committed)));
      wanted =
          wanted.stream()
              .filter(key -> isBehind(options, entries.get(key), leases.get(key)))
              .toList();
      if (wanted.isEmpty()) {
        return entries;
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

  private static boolean isBehind(Options<?> options, EncodedEntry<?> encoded, Answer lease) {
    Long version = encoded.entry().version();
    return version != null
        && (options.minVersion != null && version < options.minVersion
            || lease != null && lease.version() != null && version < lease.version());
  }

  /** Extends for a limited time only, so that a loader that hangs is replaced in the end. */
  private Future<?> keepAlive(Options<?> options, Map<String, Answer> leases) {
    Deadline end = Deadline.in(options.extendFor);
    return threads.every(
        options.lease == null ? Duration.ofSeconds(1) : options.lease.dividedBy(3),
        () -> {
          if (!end.passed()) {
            link.sendForTokens(Verb.EXTEND, leases, Command.option("LEASE", options.lease));
          }
        });
  }
}
