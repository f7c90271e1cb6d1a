package io.cacheaside.internal.read;

import io.cacheaside.Entry;
import io.cacheaside.UnavailableException.Reason;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Answer.Status;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.write.Invalidator;
import io.cacheaside.internal.write.TransactionState;
import io.cacheaside.internal.write.TransactionTracker;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Supplier;

/**
 * Reads with LEASE 0, for callers that may never write back: transactions, which can roll back, and
 * Spring's get-then-put. Nor may a transaction wait, holding a connection that the loader needs.
 */
public final class LeaselessReads {
  private final Link link;
  private final Loads loads;
  private final Fallback fallback;
  private final Invalidator invalidator;
  private final TransactionTracker transactions;
  private final Counters counters;
  private final EarlierTokens earlierTokens = new EarlierTokens();

  public LeaselessReads(
      Link link,
      Loads loads,
      Fallback fallback,
      Invalidator invalidator,
      TransactionTracker transactions,
      Counters counters) {
    this.link = link;
    this.loads = loads;
    this.fallback = fallback;
    this.invalidator = invalidator;
    this.transactions = transactions;
    this.counters = counters;
  }

  /** False if this process knows of a change that Redis has yet to hear of. */
  boolean mayRead(String key) {
    TransactionState transaction = transactions.current();
    return !invalidator.isPending(key) && (transaction == null || !transaction.changed(key));
  }

  /**
   * What a lookup found, and what its caller may do next.
   *
   * @param entry null if the caller has to load
   * @param fill takes the loaded value; null if there is an entry
   * @param admit waits until the caller may load, and returns what to run afterwards
   */
  public record Result<V>(Entry<V> entry, Consumer<V> fill, Supplier<Runnable> admit) {
    Result(Entry<V> entry, Consumer<V> fill) {
      this(entry, fill, () -> () -> {});
    }
  }

  public <V> Result<V> lookup(Options<V> options, String key) {
    TransactionState transaction = transactions.current();
    Answer answer = ask(options, List.of(key)).get(key);
    if (answer == null) {
      return transaction != null && transaction.changed(key)
          ? new Result<>(null, value -> {})
          : new Result<>(
              null, value -> {}, () -> fallback.enter(key, Deadline.in(options.maxWait)));
    }
    if (isUsable(answer)) {
      return new Result<>(options.cached(answer).entry(), null);
    }
    Answer grant = transaction == null ? answer : earlierTokens.exchange(key, answer, transaction);
    Thread thread = Thread.currentThread();
    long rollbacks = transactions.rollbacks();
    return new Result<>(
        null,
        value -> {
          if (grant == null || transactions.current() != transaction) {
            return;
          }
          boolean committed =
              thread != Thread.currentThread() || rollbacks == transactions.rollbacks();
          Command write =
              options.writeBack(key, options.loaded(value, Duration.ZERO, committed), grant);
          if (transaction == null) {
            Link.throwMistake(link.send(List.of(write)));
          } else {
            transaction.fill(write);
          }
        });
  }

  /** Read-through for the current transaction. */
  <V> Map<String, EncodedEntry<V>> readThrough(
      Options<V> options, List<String> keys, Source<V> source) {
    TransactionState transaction = transactions.current();
    Map<String, Answer> answers = ask(options, keys);
    Map<String, EncodedEntry<V>> entries = new HashMap<>();
    Map<String, Answer> grants = new HashMap<>();
    List<String> missing = new ArrayList<>();
    boolean outage = false;
    for (String key : keys) {
      Answer answer = answers.get(key);
      if (answer != null && isUsable(answer)) {
        entries.put(key, options.cached(answer));
        continue;
      }
      missing.add(key);
      outage |= answer == null && !transaction.changed(key);
      grants.compute(
          key,
          (same, none) -> answer == null ? null : earlierTokens.exchange(key, answer, transaction));
    }
    if (!missing.isEmpty()) {
      entries.putAll(
          outage
              ? fallback.load(options, missing, source, Deadline.in(options.maxWait))
              : loads.fetch(options, missing, Map.of(), source));
    }
    grants.forEach(
        (key, grant) -> transaction.fill(options.writeBack(key, entries.get(key), grant)));
    return entries;
  }

  /** With a token, the caller is the one to refresh a stale value. */
  private static boolean isUsable(Answer answer) {
    return answer.hasValue() && answer.token() == null;
  }

  private Map<String, Answer> ask(Options<?> options, List<String> keys) {
    Map<String, Answer> answers;
    try {
      if (keys.size() != 1) {
        answers = link.readMany(keys.stream().filter(this::mayRead).toList(), options.fencing());
      } else {
        String key = keys.get(0);
        answers =
            mayRead(key) ? Map.of(key, link.read(Verb.GET, key, options.fencing())) : Map.of();
      }
    } catch (Outage e) {
      return Map.of();
    }
    answers.forEach(
        (key, answer) -> {
          if (answer.status() == Status.UNAVAILABLE) {
            throw counters.unavailable(Reason.REFUSED, key, null);
          }
        });
    return answers;
  }
}
