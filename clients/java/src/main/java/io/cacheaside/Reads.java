package io.cacheaside;

import io.cacheaside.Command.Verb;
import io.cacheaside.Reply.Status;
import io.cacheaside.UnavailableException.Reason;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import java.util.function.Supplier;

/** The read-through loop, for one key and for many. */
final class Reads {
  private static final long LONGEST_POLL_MILLIS = 100;
  private static final int PRELOAD_KEYS = 500;

  private final Link link;
  private final Loads loads;
  private final Fallback fallback;
  private final Lookups lookups;
  private final Transactions transactions;
  private final Counters counters;
  private final Flights flights;

  Reads(
      Link link,
      Loads loads,
      Fallback fallback,
      Lookups lookups,
      Transactions transactions,
      Counters counters) {
    this.link = link;
    this.loads = loads;
    this.fallback = fallback;
    this.lookups = lookups;
    this.transactions = transactions;
    this.counters = counters;
    flights = new Flights(counters);
  }

  <V> Entry<V> get(Options<V> options, String key, Source<V> source) {
    try {
      return read(options, key, source).entry();
    } catch (RuntimeException e) {
      return staleOrThrow(options, List.of(key), e).get(key).entry();
    }
  }

  private <V> Answer<V> read(Options<V> options, String key, Source<V> source) {
    if (transactions.current() != null) {
      return lookups.readThrough(options, List.of(key), source).get(key);
    }
    Reply reply =
        lookups.mayRead(key)
            ? unlessOutage(() -> link.read(Verb.GET, key, options.leasing()))
            : null;
    if (reply != null && !mustWait(options, reply)) {
      return settle(options, key, reply, source);
    }
    Deadline deadline = Deadline.in(options.maxWait);
    return reply == null
        ? fallback.load(options, key, source, deadline)
        : await(options, key, source, deadline);
  }

  private static Reply unlessOutage(Supplier<Reply> read) {
    try {
      return read.get();
    } catch (Outage e) {
      return null;
    }
  }

  private static boolean mustWait(Options<?> options, Reply reply) {
    return reply.status() == Status.WAIT
        || reply.status() == Status.UNAVAILABLE && options.waitForSlot;
  }

  private static boolean mustLoad(Options<?> options, Reply reply) {
    return reply.status() == Status.MISS || reply.token() != null && !options.background;
  }

  private <V> Answer<V> settle(Options<V> options, String key, Reply reply, Source<V> source) {
    if (reply.status() == Status.UNAVAILABLE) {
      throw counters.unavailable(Reason.REFUSED, key, null);
    }
    if (mustLoad(options, reply)) {
      return loads.run(options, Map.of(key, reply), source).answers().get(key);
    }
    if (reply.token() != null) {
      loads.refresh(options, Map.of(key, reply), source);
    }
    return options.cached(reply);
  }

  private <V> Answer<V> await(Options<V> options, String key, Source<V> source, Deadline deadline) {
    return flights.share(
        options,
        key,
        deadline,
        makeWay -> {
          Reply reply = unlessOutage(() -> block(options, key, deadline));
          makeWay.run();
          // The wait for a Redis that hung may have used up the deadline.
          return reply != null
              ? settle(options, key, reply, source)
              : fallback.load(options, key, source, Deadline.in(options.maxWait));
        });
  }

  /** Waits in the server, or polls for as long as no connection is free for that. */
  private Reply block(Options<?> options, String key, Deadline deadline) {
    for (long pause = 5; ; pause = Math.min(pause * 2, LONGEST_POLL_MILLIS)) {
      Reply reply = link.tryBlock(key, options.leasing(), deadline);
      if (reply == null) {
        deadline.pause(pause);
        reply = link.read(Verb.GET, key, options.leasing());
        if (mustWait(options, reply) && !deadline.passed()) {
          continue;
        }
      }
      if (reply.status() != Status.WAIT) {
        return reply;
      }
      if (deadline.passed()) {
        throw counters.unavailable(Reason.WAIT_TIMEOUT, key, null);
      }
    }
  }

  <V> Map<String, Answer<V>> getMany(Options<V> options, List<String> keys, Source<V> source) {
    Map<String, Answer<V>> answers = new HashMap<>();
    try {
      if (transactions.current() != null) {
        return lookups.readThrough(options, keys, source);
      }
      readMany(options, keys, source, answers);
    } catch (RuntimeException e) {
      answers.putAll(staleOrThrow(options, unanswered(keys, answers), e));
    }
    return answers;
  }

  private <V> void readMany(
      Options<V> options, List<String> keys, Source<V> source, Map<String, Answer<V>> answers) {
    Deadline deadline = null;
    for (List<String> left = keys; !left.isEmpty(); left = unanswered(left, answers)) {
      Map<String, Reply> replies = askMany(options, left);
      Map<String, Reply> mine = select(replies, reply -> mustLoad(options, reply));
      loads.refresh(
          options,
          select(replies, reply -> reply.token() != null && !mustLoad(options, reply)),
          source);
      try {
        select(replies, reply -> reply.hasValue() && !mustLoad(options, reply))
            .forEach((key, reply) -> answers.put(key, options.cached(reply)));
      } catch (RuntimeException e) {
        link.toTokens(Verb.RELEASE, mine, List.of());
        throw e;
      }
      // Own leases end before any wait, or two overlapping batches would wait for each other.
      answers.putAll(loads.run(options, mine, source).answers());
      deadline = deadline != null ? deadline : Deadline.in(options.maxWait);
      answers.putAll(fallback.load(options, unanswered(left, replies), source, deadline));

      // After a load, ask again at once: others have had time, and own leases held load slots.
      List<String> pending = unanswered(left, answers);
      if (mine.isEmpty() && !pending.isEmpty()) {
        String key =
            pending.stream()
                .filter(k -> !mustWait(options, replies.get(k)))
                .findFirst()
                .orElse(pending.get(0));
        Reply reply = replies.get(key);
        answers.put(
            key,
            mustWait(options, reply)
                ? await(options, key, source, deadline)
                : settle(options, key, reply, source));
      }
    }
  }

  private Map<String, Reply> askMany(Options<?> options, List<String> keys) {
    return link.readMany(keys.stream().filter(lookups::mayRead).toList(), options.leasing());
  }

  <V> long preload(Options<V> options, List<String> keys, Source<V> source) {
    Transactions.refuseInside("preload");
    byte[][] reloading =
        Command.words(Command.option("LEASE", options.lease), "BOUND", "RELOAD", "NOSTALE");
    long stored = 0;
    for (int from = 0; from < keys.size(); from += PRELOAD_KEYS) {
      List<String> left = keys.subList(from, Math.min(from + PRELOAD_KEYS, keys.size()));
      while (!left.isEmpty()) {
        Map<String, Reply> replies = link.readMany(left, reloading);
        Map<String, Reply> mine = select(replies, reply -> reply.token() != null);
        stored += loads.run(options, mine, source).stored();
        if (replies.size() < left.size()) {
          throw new CacheasideException(
              "Redis failed during a preload, after " + stored + " keys", null);
        }
        // In a cluster each slot's keys take a load slot, so the limits may have cut this round
        // short.
        left =
            List.copyOf(
                select(replies, reply -> reply.token() == null && reply.status() != Status.WAIT)
                    .keySet());
        if (mine.isEmpty()) {
          select(replies, reply -> reply.status() == Status.UNAVAILABLE).keySet().stream()
              .findFirst()
              .ifPresent(
                  key -> {
                    throw counters.unavailable(Reason.REFUSED, key, null);
                  });
          break;
        }
      }
    }
    return stored;
  }

  /** Asks afresh for the stale values, because they may have been invalidated during the load. */
  private <V> Map<String, Answer<V>> staleOrThrow(
      Options<V> options, List<String> keys, RuntimeException error) {
    if (options.stale != Options.Stale.IF_ERROR
        || options.expects(error)
        || keys.isEmpty()
        || !keys.stream().allMatch(lookups::mayRead)) {
      throw error;
    }
    List<Outcome> outcomes =
        link.send(keys.stream().map(key -> Command.of(Verb.PEEK, key)).toList());
    Map<String, Answer<V>> answers = new HashMap<>();
    for (int i = 0; i < keys.size(); i++) {
      Reply reply =
          outcomes.get(i).error() == null ? Reply.parse(outcomes.get(i).fields(), 0) : null;
      if (reply == null || !options.accepts(reply)) {
        throw error;
      }
      answers.put(keys.get(i), options.cached(reply));
    }
    String message = "Serving " + Counters.quote(keys) + " stale in place of an error";
    if (error instanceof UnavailableException) {
      counters.warn(Counter.STALE_ON_ERROR, message, error);
    } else {
      // A loader's error is always logged. Its back-off limits how often that is.
      counters.add(Counter.STALE_ON_ERROR);
      Counters.LOG.warn(message, error);
    }
    return answers;
  }

  private static List<String> unanswered(List<String> keys, Map<String, ?> answered) {
    return keys.stream().filter(key -> !answered.containsKey(key)).toList();
  }

  private static Map<String, Reply> select(Map<String, Reply> replies, Predicate<Reply> wanted) {
    Map<String, Reply> selected = new LinkedHashMap<>(replies);
    selected.values().removeIf(wanted.negate());
    return selected;
  }
}
