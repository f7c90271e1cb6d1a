package io.cacheaside.internal.read;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheaside.UnavailableException.Reason;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Answer.Status;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Futures;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

/** The read-through loop with leases: one caller loads a key, and the others wait for it. */
public final class LeasedReads {
  private final Answers answers;
  private final Loads loads;
  private final Waits waits;
  private final Fallback fallback;
  private final LeaselessReads leaseless;
  private final Counters counters;
  private final Coalescer coalescer;

  public LeasedReads(
      Answers answers,
      Loads loads,
      Waits waits,
      Fallback fallback,
      LeaselessReads leaseless,
      Counters counters) {
    this.leaseless = leaseless;
    this.answers = answers;
    this.loads = loads;
    this.waits = waits;
    this.fallback = fallback;
    this.counters = counters;
    coalescer = new Coalescer(null, answers, counters);
  }

  /** Adds to the entries as it goes, so that they show how far a failed read came. */
  <V> CompletableFuture<?> read(
      Request<V> request, List<String> keys, Map<String, EncodedEntry<V>> entries) {
    return new Read<>(request, entries, false).all(keys);
  }

  static List<String> keysNotIn(List<String> keys, Map<String, ?> answered) {
    return keys.stream().filter(key -> !answered.containsKey(key)).toList();
  }

  private final class Read<V> {
    private final Request<V> request;
    private final Options<V> options;
    private final Map<String, EncodedEntry<V>> entries;

    /** It passes over values that did not decode. */
    private final boolean isSecond;

    private Deadline deadline;

    Read(Request<V> request, Map<String, EncodedEntry<V>> entries, boolean isSecond) {
      this.request = request;
      this.options = request.options();
      this.entries = entries;
      this.isSecond = isSecond;
    }

    /** The caller's own loads do not use up its time to wait. */
    private Deadline deadline() {
      deadline = deadline != null ? deadline : request.deadline();
      return deadline;
    }

    CompletableFuture<Boolean> all(List<String> keys) {
      return Futures.repeat(
          () -> {
            List<String> left = entries.isEmpty() ? keys : keysNotIn(keys, entries);
            Request<V> now = entries.isEmpty() ? request : request.afterLoad();
            if (now.view() != null) {
              return leaseless.read(now, left, entries).thenApply(done -> true);
            }
            return answers
                .ask(request, left, options.leasing())
                .thenCompose(
                    found ->
                        act(left, found).thenCompose(loaded -> waitForOne(left, found, loaded)));
          });
    }

    /**
     * Serves, loads or falls back for each key that needs no wait. Says whether it may have loaded.
     */
    private CompletableFuture<Boolean> act(List<String> keys, Map<String, Answer> found) {
      Map<String, Answer> mine = new LinkedHashMap<>();
      Map<String, Answer> background = new LinkedHashMap<>();
      Map<String, Answer> undecodable = new LinkedHashMap<>();
      found.forEach(
          (key, answer) -> {
            boolean isMine = answer.token() != null && !(answer.hasValue() && options.background);
            EncodedEntry<V> cached =
                answer.hasValue() && !isMine ? answers.decode(options, key, answer) : null;
            if (cached != null) {
              entries.put(key, cached);
            }
            if (answer.token() != null) {
              (cached != null ? background : mine).put(key, answer);
            } else if (answer.hasValue() && cached == null) {
              undecodable.put(key, answer);
            }
          });
      loads.refresh(request, background);
      if (mine.isEmpty() && undecodable.isEmpty() && found.size() == keys.size()) {
        return completedFuture(false);
      }
      // Own leases end before any wait, or two overlapping batches would wait for each other.
      return loads
          .run(request, mine)
          .thenAccept(result -> entries.putAll(result.entries()))
          .thenCompose(none -> withoutRedis(keysNotIn(keys, found)))
          .thenCompose(none -> replace(undecodable))
          .thenApply(none -> true);
    }

    /** The wait for a Redis that hung may have used up the deadline, so this has a new one. */
    private CompletableFuture<Void> withoutRedis(List<String> keys) {
      if (keys.size() == 1) {
        return fallback.load(request, keys.get(0)).thenAccept(one -> entries.put(keys.get(0), one));
      }
      return keys.isEmpty()
          ? Futures.done()
          : fallback.load(request, keys, request.deadline()).thenAccept(entries::putAll);
    }

    /** If the replacement does not decode either, another version of the program has written it. */
    private CompletableFuture<?> replace(Map<String, Answer> undecodable) {
      List<String> keys = List.copyOf(undecodable.keySet());
      if (keys.isEmpty()) {
        return Futures.done();
      }
      return isSecond
          ? loads.fetch(request, keys, Map.of(), false).thenAccept(entries::putAll)
          : Answers.passingOver(request, undecodable.values())
              .thenCompose(again -> new Read<>(again, entries, true).all(keys));
    }

    /** True when all are read, and null for another round. */
    private CompletableFuture<Boolean> waitForOne(
        List<String> keys, Map<String, Answer> found, boolean hasLoaded) {
      List<String> pending = keysNotIn(keys, entries);
      if (pending.isEmpty() || hasLoaded) {
        // After a load, ask again at once: others have had time, and own leases held load slots.
        return completedFuture(pending.isEmpty() ? true : null);
      }
      for (String key : pending) {
        if (!Waits.mustWait(options, found.get(key))) {
          return failedFuture(counters.unavailable(Reason.REFUSED, key, null));
        }
      }
      String key = pending.get(0);
      return coalescer
          .share(request, key, deadline(), new Wait(key))
          .thenApply(
              entry -> {
                entries.put(key, entry);
                return pending.size() == 1 ? true : null;
              });
    }

    /** This read's wait for one key. */
    private final class Wait implements Coalescer.Work<V> {
      private final String key;

      Wait(String key) {
        this.key = key;
      }

      @Override
      public CompletableFuture<EncodedEntry<V>> lead(Runnable startNext, Runnable tookLease) {
        return waits
            .await(request, key, deadline())
            .thenCompose(
                found -> {
                  startNext.run();
                  if (status(found) == Status.MISS) {
                    tookLease.run();
                  }
                  return finish(found);
                });
      }

      /** After RELEASE ALL, every caller gets a lease. */
      @Override
      public CompletableFuture<EncodedEntry<V>> alongside() {
        return ask()
            .thenCompose(
                found -> found.isEmpty() || isRefused(found) ? Futures.done() : finish(found));
      }

      /** A caller that was waiting keeps its place, so at the load limit it queues. */
      @Override
      public CompletableFuture<EncodedEntry<V>> alone() {
        Request<V> patient = request.with(copy -> copy.waitForSlot = true);
        return ask()
            .thenCompose(
                found ->
                    isRefused(found)
                        ? waits.await(patient, key, deadline())
                        : completedFuture(found))
            .thenCompose(this::finish);
      }

      private CompletableFuture<Map<String, Answer>> ask() {
        return answers.ask(request, List.of(key), options.leasing());
      }

      /** Null in an outage. */
      private Status status(Map<String, Answer> found) {
        return found.isEmpty() ? null : found.get(key).status();
      }

      private boolean isRefused(Map<String, Answer> found) {
        return status(found) == Status.WAIT || status(found) == Status.UNAVAILABLE;
      }

      private CompletableFuture<EncodedEntry<V>> finish(Map<String, Answer> found) {
        return isRefused(found)
            ? failedFuture(counters.unavailable(Reason.REFUSED, key, null))
            : act(List.of(key), found).thenApply(loaded -> entries.get(key));
      }
    }
  }
}
