package io.cacheaside;

import io.cacheaside.Command.Verb;
import io.cacheaside.Reply.Status;
import io.cacheaside.UnavailableException.Reason;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * Reads with LEASE 0, for callers that may never write back: transactions, which can roll back, and
 * Spring's get-then-put. Nor may a transaction wait, holding a connection that the loader needs.
 */
final class Lookups {
  private final Link link;
  private final Loads loads;
  private final Fallback fallback;
  private final Backlog backlog;
  private final Transactions transactions;
  private final Counters counters;
  private final EarlierTokens earlierTokens = new EarlierTokens();

  Lookups(
      Link link,
      Loads loads,
      Fallback fallback,
      Backlog backlog,
      Transactions transactions,
      Counters counters) {
    this.link = link;
    this.loads = loads;
    this.fallback = fallback;
    this.backlog = backlog;
    this.transactions = transactions;
    this.counters = counters;
  }

  /** False if this process knows of a change that Redis has yet to hear of. */
  boolean mayRead(String key) {
    Transaction transaction = transactions.current();
    return !backlog.covers(key) && (transaction == null || !transaction.changed(key));
  }

  <V> Lookup<V> lookup(Options<V> options, String key) {
    Transaction transaction = transactions.current();
    Reply reply = ask(options, List.of(key)).get(key);
    if (reply == null) {
      return transaction != null && transaction.changed(key)
          ? new Lookup<>(null, value -> {})
          : new Lookup<>(
              null, value -> {}, () -> fallback.enter(key, Deadline.in(options.maxWait)));
    }
    if (isUsable(reply)) {
      return new Lookup<>(options.cached(reply).entry(), null);
    }
    Reply grant = transaction == null ? reply : earlierTokens.exchange(key, reply, transaction);
    Thread thread = Thread.currentThread();
    long rollbacks = transactions.rollbacks();
    return new Lookup<>(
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
            Link.throwRefusal(link.send(List.of(write)));
          } else {
            transaction.fill(write);
          }
        });
  }

  /** Read-through for the current transaction. */
  <V> Map<String, Answer<V>> readThrough(Options<V> options, List<String> keys, Source<V> source) {
    Transaction transaction = transactions.current();
    Map<String, Reply> replies = ask(options, keys);
    Map<String, Answer<V>> answers = new HashMap<>();
    Map<String, Reply> grants = new HashMap<>();
    List<String> missing = new ArrayList<>();
    boolean outage = false;
    for (String key : keys) {
      Reply reply = replies.get(key);
      if (reply != null && isUsable(reply)) {
        answers.put(key, options.cached(reply));
        continue;
      }
      missing.add(key);
      outage |= reply == null && !transaction.changed(key);
      grants.compute(
          key,
          (same, none) -> reply == null ? null : earlierTokens.exchange(key, reply, transaction));
    }
    if (!missing.isEmpty()) {
      answers.putAll(
          outage
              ? fallback.load(options, missing, source, Deadline.in(options.maxWait))
              : loads.fetch(options, missing, Map.of(), source));
    }
    grants.forEach(
        (key, grant) -> transaction.fill(options.writeBack(key, answers.get(key), grant)));
    return answers;
  }

  /** With a token, the caller is the one to refresh a stale value. */
  private static boolean isUsable(Reply reply) {
    return reply.hasValue() && reply.token() == null;
  }

  private Map<String, Reply> ask(Options<?> options, List<String> keys) {
    Map<String, Reply> replies;
    try {
      if (keys.size() != 1) {
        replies = link.readMany(keys.stream().filter(this::mayRead).toList(), options.fencing());
      } else {
        String key = keys.get(0);
        replies =
            mayRead(key) ? Map.of(key, link.read(Verb.GET, key, options.fencing())) : Map.of();
      }
    } catch (Outage e) {
      return Map.of();
    }
    replies.forEach(
        (key, reply) -> {
          if (reply.status() == Status.UNAVAILABLE) {
            throw counters.unavailable(Reason.REFUSED, key, null);
          }
        });
    return replies;
  }
}
