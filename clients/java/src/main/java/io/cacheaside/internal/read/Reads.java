package io.cacheaside.internal.read;

import io.cacheaside.CacheasideException;
import io.cacheaside.Counter;
import io.cacheaside.Entry;
import io.cacheaside.UnavailableException;
import io.cacheaside.UnavailableException.Reason;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Answer.Status;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.write.TransactionTracker;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import java.util.function.Supplier;

/** The read-through loop, for one key and for many. */
public final class Reads {
  private static final long LONGEST_POLL_MILLIS = 100;
  private static final int PRELOAD_KEYS = 500;

  private final Link link;
  private final Loads loads;
  private final Fallback fallback;
  private final LeaselessReads leaselessReads;
  private final TransactionTracker transactions;
  private final Counters counters;
  private final Coalescer coalescer;

  public Reads(
      Link link,
      Loads loads,
      Fallback fallback,
      LeaselessReads leaselessReads,
      TransactionTracker transactions,
      Counters counters) {
    this.link = link;
    this.loads = loads;
    this.fallback = fallback;
    this.leaselessReads = leaselessReads;
    this.transactions = transactions;
    this.counters = counters;
    coalescer = new Coalescer(counters);
  }

  public <V> Entry<V> get(Options<V> options, String key, Source<V> source) {
    try {
      return read(options, key, source).entry();
    } catch (RuntimeException e) {
      return staleOrThrow(options, List.of(key), e).get(key).entry();
    }
  }

  private <V> EncodedEntry<V> read(Options<V> options, String key, Source<V> source) {
    if (transactions.current() != null) {
      return leaselessReads.readThrough(options, List.of(key), source).get(key);
    }
    Answer answer =
        leaselessReads.mayRead(key)
            ? unlessOutage(() -> link.read(Verb.GET, key, options.leasing()))
            : null;
    if (answer != null && !mustWait(options, answer)) {
      return loadOrServe(options, key, answer, source);
    }
    Deadline deadline = Deadline.in(options.maxWait);
    return answer == null
        ? fallback.load(options, key, source, deadline)
        : await(options, key, source, deadline);
  }

  private static Answer unlessOutage(Supplier<Answer> read) {
    try {
      return read.get();
    } catch (Outage e) {
      return null;
    }
  }

  private static boolean mustWait(Options<?> options, Answer answer) {
    return answer.status() == Status.WAIT
        || answer.status() == Status.UNAVAILABLE && options.waitForSlot;
  }

  private static boolean mustLoad(Options<?> options, Answer answer) {
    return answer.status() == Status.MISS || answer.token() != null && !options.background;
  }

  private <V> EncodedEntry<V> loadOrServe(
      Options<V> options, String key, Answer answer, Source<V> source) {
    if (answer.status() == Status.UNAVAILABLE) {
      throw counters.unavailable(Reason.REFUSED, key, null);
    }
    if (mustLoad(options, answer)) {
      return loads.run(options, Map.of(key, answer), source).entries().get(key);
    }
    if (answer.token() != null) {
      loads.refresh(options, Map.of(key, answer), source);
    }
    return options.cached(answer);
  }

  private <V> EncodedEntry<V> await(
      Options<V> options, String key, Source<V> source, Deadline deadline) {
    return coalescer.share(
        options,
        key,
        deadline,
        startNext -> {
          Answer answer = unlessOutage(() -> block(options, key, deadline));
          startNext.run();
          // The wait for a Redis that hung may have used up the deadline.
          return answer != null
              ? loadOrServe(options, key, answer, source)
              : fallback.load(options, key, source, Deadline.in(options.maxWait));
        });
  }

  /** Waits in the server, or polls for as long as no connection is free for that. */
  private Answer block(Options<?> options, String key, Deadline deadline) {
    for (long pause = 5; ; pause = Math.min(pause * 2, LONGEST_POLL_MILLIS)) {
      Answer answer = link.tryBlock(key, options.leasing(), deadline);
      if (answer == null) {
        deadline.pause(pause);
        answer = link.read(Verb.GET, key, options.leasing());
        if (mustWait(options, answer) && !deadline.passed()) {
          continue;
        }
      }
      if (answer.status() != Status.WAIT) {
        return answer;
      }
      if (deadline.passed()) {
        throw counters.unavailable(Reason.WAIT_TIMEOUT, key, null);
      }
    }
  }

  public <V> Map<String, EncodedEntry<V>> getMany(
      Options<V> options, List<String> keys, Source<V> source) {
    Map<String, EncodedEntry<V>> entries = new HashMap<>();
    try {
      if (transactions.current() != null) {
        return leaselessReads.readThrough(options, keys, source);
      }
      readMany(options, keys, source, entries);
    } catch (RuntimeException e) {
      entries.putAll(staleOrThrow(options, keysNotIn(keys, entries), e));
    }
    return entries;
  }

  private <V> void readMany(
      Options<V> options,
      List<String> keys,
      Source<V> source,
      Map<String, EncodedEntry<V>> entries) {
    Deadline deadline = null;
    for (List<String> left = keys; !left.isEmpty(); left = keysNotIn(left, entries)) {
      Map<String, Answer> answers = askMany(options, left);
      Map<String, Answer> mine = select(answers, answer -> mustLoad(options, answer));
      loads.refresh(
          options,
          select(answers, answer -> answer.token() != null && !mustLoad(options, answer)),
          source);
      try {
        select(answers, answer -> answer.hasValue() && !mustLoad(options, answer))
            .forEach((key, answer) -> entries.put(key, options.cached(answer)));
      } catch (RuntimeException e) {
        link.sendForTokens(Verb.RELEASE, mine, List.of());
        throw e;
      }
      // Own leases end before any wait, or two overlapping batches would wait for each other.
      entries.putAll(loads.run(options, mine, source).entries());
      deadline = deadline != null ? deadline : Deadline.in(options.maxWait);
      entries.putAll(fallback.load(options, keysNotIn(left, answers), source, deadline));

      // After a load, ask again at once: others have had time, and own leases held load slots.
      List<String> pending = keysNotIn(left, entries);
      if (mine.isEmpty() && !pending.isEmpty()) {
        String key =
            pending.stream()
                .filter(k -> !mustWait(options, answers.get(k)))
                .findFirst()
                .orElse(pending.get(0));
        Answer answer = answers.get(key);
        entries.put(
            key,
            mustWait(options, answer)
                ? await(options, key, source, deadline)
                : loadOrServe(options, key, answer, source));
      }
    }
  }

  private Map<String, Answer> askMany(Options<?> options, List<String> keys) {
    return link.readMany(keys.stream().filter(leaselessReads::mayRead).toList(), options.leasing());
  }

  public <V> long preload(Options<V> options, List<String> keys, Source<V> source) {
    TransactionTracker.refuseInside("preload");
    byte[][] reloading =
        Command.words(Command.option("LEASE", options.lease), "BOUND", "RELOAD", "NOSTALE");
    long stored = 0;
    for (int from = 0; from < keys.size(); from += PRELOAD_KEYS) {
      List<String> left = keys.subList(from, Math.min(from + PRELOAD_KEYS, keys.size()));
      while (!left.isEmpty()) {
        Map<String, Answer> answers = link.readMany(left, reloading);
        Map<String, Answer> mine = select(answers, answer -> answer.token() != null);
        stored += loads.run(options, mine, source).stored();
        if (answers.size() < left.size()) {
          throw new CacheasideException(
              "Redis failed during a preload, after " + stored + " keys", null);
        }
        // In a cluster each slot's keys take a load slot, so the limits may have cut this round
        // short.
        left =
            List.copyOf(
                select(answers, answer -> answer.token() == null && answer.status() != Status.WAIT)
                    .keySet());
        if (mine.isEmpty()) {
          select(answers, answer -> answer.status() == Status.UNAVAILABLE).keySet().stream()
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
  private <V> Map<String, EncodedEntry<V>> staleOrThrow(
      Options<V> options, List<String> keys, RuntimeException error) {
    if (options.stale != Options.Stale.IF_ERROR
        || options.expects(error)
        || keys.isEmpty()
        || !keys.stream().allMatch(leaselessReads::mayRead)) {
      throw error;
    }
    List<Reply> replies = link.send(keys.stream().map(key -> Command.of(Verb.PEEK, key)).toList());
    Map<String, EncodedEntry<V>> entries = new HashMap<>();
    for (int i = 0; i < keys.size(); i++) {
      Answer answer =
          replies.get(i).error() == null ? Answer.parse(replies.get(i).fields(), 0) : null;
      if (answer == null || !options.accepts(answer)) {
        throw error;
      }
      entries.put(keys.get(i), options.cached(answer));
    }
    String message = "Serving " + Logging.quote(keys) + " stale in place of an error";
    if (error instanceof UnavailableException) {
      counters.warn(Counter.STALE_ON_ERROR, message, error);
    } else {
      // A loader's error is always logged. Its back-off limits how often that is.
      counters.add(Counter.STALE_ON_ERROR);
      Logging.LOG.warn(message, error);
    }
    return entries;
  }

  private static List<String> keysNotIn(List<String> keys, Map<String, ?> answered) {
    return keys.stream().filter(key -> !answered.containsKey(key)).toList();
  }

  private static Map<String, Answer> select(Map<String, Answer> answers, Predicate<Answer> wanted) {
    Map<String, Answer> selected = new LinkedHashMap<>(answers);
    selected.values().removeIf(wanted.negate());
    return selected;
  }
}
