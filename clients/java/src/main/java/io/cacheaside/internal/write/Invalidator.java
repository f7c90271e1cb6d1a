package io.cacheaside.internal.write;

import io.cacheaside.CacheasideException;
import io.cacheaside.Counter;
import io.cacheaside.InvalidationException;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.runtime.Threads;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;

/**
 * Sends invalidations, and retries those that an outage stopped. Until one gets through, this
 * process reads its key from the source: a Redis that only hung still has the old value.
 */
public final class Invalidator {
  private static final int LIMIT = 10_000;
  private static final int RETRY_BATCH = 256;
  private static final Duration RETRY_EVERY = Duration.ofMillis(500);

  /** Stands for the key of a purge, which may cover any key. */
  private static final Object EVERY_KEY = new Object();

  private record Pending(Object key, Command command) {}

  private final Link link;
  private final Counters counters;
  private final BlockingQueue<Pending> queue = new LinkedBlockingQueue<>(LIMIT);
  private final Map<Object, Integer> pendingByKey = new ConcurrentHashMap<>();

  public Invalidator(Link link, Threads threads, Counters counters) {
    this.link = link;
    this.counters = counters;
    threads.every(RETRY_EVERY, this::retry);
  }

  public boolean isPending(String key) {
    return !pendingByKey.isEmpty()
        && (pendingByKey.containsKey(key) || pendingByKey.containsKey(EVERY_KEY));
  }

  public void announce(List<Invalidation> invalidations, boolean committed) {
    List<Command> commands =
        invalidations.stream()
            .map(invalidation -> committed ? invalidation.onCommit() : invalidation.always())
            .toList();
    List<Reply> replies = link.sendAlways(commands);
    List<String> failedKeys = new ArrayList<>();
    CacheasideException failure = null;
    for (int i = 0; i < invalidations.size(); i++) {
      CacheasideException error = replies.get(i).error();
      if (error == null) {
        continue;
      }
      failure = error;
      String key = invalidations.get(i).key();
      if (key != null) {
        failedKeys.add(key);
      }
      counters.warn(
          Counter.FAILED_INVALIDATIONS, "An invalidation failed: " + error.getMessage(), null);
      if (error instanceof Outage) {
        add(new Pending(key == null ? EVERY_KEY : key, commands.get(i)));
      }
    }
    if (failure != null) {
      throw new InvalidationException(failedKeys, failure);
    }
    if (committed) {
      Link.throwMistake(
          link.send(
              invalidations.stream().map(Invalidation::through).filter(Objects::nonNull).toList()));
    }
  }

  private void add(Pending pending) {
    pendingByKey.merge(pending.key(), 1, Integer::sum);
    if (!queue.offer(pending)) {
      forget(pending);
      Logging.LOG.error("Too many failed invalidations: giving up on " + describe(pending));
    }
  }

  private void forget(Pending pending) {
    pendingByKey.computeIfPresent(pending.key(), (key, count) -> count == 1 ? null : count - 1);
  }

  private static String describe(Pending pending) {
    return pending.key() == EVERY_KEY ? "a purge" : Logging.quote(pending.key());
  }

  public synchronized void retry() {
    boolean progress = true;
    while (progress) {
      List<Pending> batch = new ArrayList<>();
      queue.drainTo(batch, RETRY_BATCH);
      List<Reply> replies = link.sendAlways(batch.stream().map(Pending::command).toList());
      progress = false;
      for (int i = 0; i < batch.size(); i++) {
        CacheasideException error = replies.get(i).error();
        if (error instanceof Outage) {
          add(batch.get(i));
        } else if (error != null) {
          Logging.LOG.error("Redis refused the retry of " + describe(batch.get(i)), error);
        }
        progress |= !(error instanceof Outage);
        forget(batch.get(i));
      }
    }
  }

  public void close() {
    retry();
    if (!queue.isEmpty()) {
      Logging.LOG.error(
          "Closing with " + queue.size() + " invalidations that Redis never confirmed");
    }
  }
}
