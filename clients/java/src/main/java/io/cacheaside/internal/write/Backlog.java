package io.cacheaside.internal.write;

import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.runtime.Threads;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import java.util.stream.Collectors;

/**
 * Invalidations that an outage stopped. They are retried, and until one gets through, this process
 * reads its key from the source: a Redis that only hung still has the old value.
 */
public final class Backlog {
  private static final int LIMIT = 10_000;
  private static final int BATCH = 1000;
  private static final Duration RETRY_EVERY = Duration.ofMillis(500);

  /** Invalidations of one kind and key differ only in their versions and holds, and so merge. */
  private record Kind(boolean soft, boolean versioned, boolean holds) {}

  /** One tag or prefix of a purge. */
  private record Name(String text, boolean isTag, boolean soft) {}

  private final Syncs syncs;
  private final Writer writer;

  // Each failure puts in a new value, so that a retry removes only what it has sent.
  private final Map<String, Map<Kind, Invalidation>> keys = new ConcurrentHashMap<>();
  private final Map<Name, Object> purges = new ConcurrentHashMap<>();

  public Backlog(Syncs syncs, Caller blocking, Threads threads) {
    this.syncs = syncs;
    writer = new Writer(blocking, null, Writer.newId());
    threads.every(RETRY_EVERY, this::retry);
  }

  public boolean covers(String key) {
    return keys.containsKey(key)
        || !purges.isEmpty()
            && purges.keySet().stream().anyMatch(name -> name.isTag || key.startsWith(name.text));
  }

  void add(Invalidation failed) {
    if (failed.purge != null) {
      failed.purge.tags().forEach(tag -> add(new Name(tag, true, failed.soft)));
      failed.purge.prefixes().forEach(prefix -> add(new Name(prefix, false, failed.soft)));
    } else if (hasRoom(keys, failed.key, failed.key)) {
      keys.compute(
          failed.key,
          (key, kinds) -> {
            Map<Kind, Invalidation> merged = new HashMap<>(kinds == null ? Map.of() : kinds);
            Kind kind = new Kind(failed.soft, failed.version != null, failed.holdFor != null);
            merged.merge(kind, failed.bare(), Backlog::merge);
            return merged;
          });
    }
  }

  private void add(Name name) {
    if (hasRoom(purges, name, name.text)) {
      purges.put(name, new Object());
    }
  }

  /** If both end a hold, the earlier hold runs out by itself. */
  private static Invalidation merge(Invalidation earlier, Invalidation later) {
    return later
        .atVersion(later.version == null ? null : (Long) Math.max(earlier.version, later.version))
        .ending(later.hold != null ? later.hold : earlier.hold);
  }

  private static boolean hasRoom(Map<?, ?> pending, Object id, String text) {
    boolean hasRoom = pending.size() < LIMIT || pending.containsKey(id);
    if (!hasRoom) {
      Logging.LOG.error("Too many failed invalidations: giving up on " + Logging.quote(text));
    }
    return hasRoom;
  }

  public synchronized void retry() {
    retry(keys, this::sendKeys);
    retry(purges, this::sendPurges);
  }

  /** Stops at a batch of which nothing got through. Their order is random, so none is starved. */
  private static <K, V> void retry(Map<K, V> pending, Function<Map<K, V>, Set<K>> send) {
    List<Map.Entry<K, V>> all = new ArrayList<>(Map.copyOf(pending).entrySet());
    Collections.shuffle(all);
    for (int from = 0; from < all.size(); from += BATCH) {
      Map<K, V> batch = new HashMap<>();
      all.subList(from, Math.min(from + BATCH, all.size()))
          .forEach(one -> batch.put(one.getKey(), one.getValue()));
      batch.keySet().removeAll(send.apply(batch));
      if (batch.isEmpty()) {
        return;
      }
      batch.forEach(pending::remove);
    }
  }

  /** Answers those that failed again. */
  private Set<String> sendKeys(Map<String, Map<Kind, Invalidation>> batch) {
    List<Invalidation> all = batch.values().stream().flatMap(k -> k.values().stream()).toList();
    List<Reply> replies = send(all.stream().map(one -> one.command(null)).toList());
    Set<String> failed = new HashSet<>();
    for (int i = 0; i < all.size(); i++) {
      if (needsRetry(replies.get(i), all.get(i).key)) {
        failed.add(all.get(i).key);
      }
    }
    return failed;
  }

  /** Many names go in one PURGE, which takes seconds while a node of a cluster is down. */
  private Set<Name> sendPurges(Map<Name, Object> batch) {
    Set<Name> failed = new HashSet<>();
    batch.keySet().stream()
        .collect(Collectors.groupingBy(Name::soft))
        .forEach(
            (soft, names) -> {
              PurgeNames purge = new PurgeNames(texts(names, true), texts(names, false));
              if (needsRetry(send(List.of(purge.command(soft, null))).get(0), purge)) {
                failed.addAll(names);
              }
            });
    return failed;
  }

  /** It waits for the near caches, as this process's own may still hold the old values. */
  private List<Reply> send(List<Command> commands) {
    return syncs.sendAndWait(writer, commands, Syncs::logMistake);
  }

  private static List<String> texts(List<Name> names, boolean ofTags) {
    return names.stream().filter(name -> name.isTag == ofTags).map(Name::text).toList();
  }

  private static boolean needsRetry(Reply reply, Object what) {
    if (reply.error() != null && !(reply.error() instanceof Outage)) {
      Logging.LOG.error("Redis refused the retry of " + Logging.quote(what), reply.error());
    }
    return reply.error() instanceof Outage;
  }

  public void close() {
    retry();
    int left = keys.size() + purges.size();
    if (left > 0) {
      Logging.LOG.error("Closing with " + left + " invalidations that Redis never confirmed");
    }
  }
}
