package io.cacheaside.internal.write;

import io.cacheaside.CacheasideException;
import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.runtime.Logging;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;

/**
 * What one client keeps back until a transaction ends: invalidations, puts and loaded values. A
 * future may end on any thread, so any may call it.
 */
public final class Transaction {
  private static final int MOST_KEPT = 10_000;

  /**
   * A value that the transaction has loaded or put, for its own later reads.
   *
   * @param check asks whether anybody else has changed the key since; null for a put
   * @param fill stores it after the commit; null if it is not to be stored
   * @param isCommitted says, after the commit, whether what the load saw has been saved
   */
  public record Kept(
      byte[] data, Long version, Command check, Command fill, BooleanSupplier isCommitted) {}

  final long writer;
  private final Invalidator invalidator;
  private final List<Invalidation> deferred = new ArrayList<>();
  private final Map<String, Invalidation> lastByKey = new HashMap<>();
  private final Set<PurgeNames> purges = new HashSet<>();
  private final Map<String, Kept> kept = new HashMap<>();
  private final List<Invalidation> storedEarly = new ArrayList<>();

  /** Ends when near caches have heard of the changes that it has not deferred. */
  private CompletableFuture<CacheasideException> synced = Futures.done();

  private boolean over;
  private boolean committed;

  public Transaction(Invalidator invalidator, long writer) {
    this.invalidator = invalidator;
    this.writer = writer;
  }

  /** Whether it has changed the key's row, and Redis has yet to hear. */
  public synchronized boolean changed(String key) {
    return !over
        && (lastByKey.containsKey(key) || purges.stream().anyMatch(purge -> purge.mayCover(key)));
  }

  /** Not if it has a value of its own for the key, or may have changed it. */
  public synchronized boolean mayUseCopy(String key) {
    return synced.isDone() && !changed(key) && kept(key) == null;
  }

  /** Answers false if it is too late for that. */
  synchronized boolean waitAtEnd(CompletableFuture<CacheasideException> more) {
    if (!over) {
      synced = synced.thenCombine(more, (first, second) -> first != null ? first : second);
    }
    return !over;
  }

  public synchronized Kept kept(String key) {
    return over ? null : kept.get(key);
  }

  /** Answers false if it has committed already, so that the value may be stored at once. */
  public synchronized boolean keep(String key, Kept value) {
    if (!over && (kept.size() < MOST_KEPT || kept.containsKey(key))) {
      kept.put(key, value);
    }
    return !committed;
  }

  synchronized boolean isOpen() {
    return !over;
  }

  synchronized boolean hasRolledBack() {
    return over && !committed;
  }

  /** One hold covers all of a transaction's changes to a key. */
  synchronized byte[] holdOn(String key) {
    return lastByKey.containsKey(key) ? lastByKey.get(key).hold : null;
  }

  /** Answers false if it is too late for that. */
  synchronized boolean defer(List<Invalidation> invalidations) {
    if (!over) {
      invalidations.forEach(this::defer);
    }
    return !over;
  }

  private void defer(Invalidation one) {
    if (one.purge != null) {
      kept.keySet().removeIf(one.purge::mayCover);
      purges.add(one.purge);
      deferred.add(one);
      return;
    }
    kept.remove(one.key);
    if (one.put != null) {
      keep(one.key, new Kept(one.put.data(), null, null, null, null));
    }
    Invalidation last = lastByKey.put(one.key, one);
    if (last == null || !last.isPlain() || !one.isPlain() || last.hold != one.hold) {
      deferred.add(one);
    }
  }

  /** For a value that is in the cache already, and may rest on its writes. */
  public synchronized void invalidateOnRollback(String key) {
    storedEarly.add(Invalidation.of(key));
  }

  /** How much has been deferred so far, for {@link #rollBackTo}. */
  public synchronized int progress() {
    return deferred.size();
  }

  /** After a rollback to a savepoint. Invalidations stay, as their keys are held. */
  public synchronized void rollBackTo(int progress) {
    deferred.subList(progress, deferred.size()).replaceAll(Invalidation::uncommitted);
    kept.clear();
  }

  /** Its commit got no answer and may yet go through, so its holds are left to run out. */
  public synchronized void keepHolds() {
    deferred.replaceAll(one -> one.ending(null));
  }

  /** Only the first call counts. Values go last, so that its own purges fence them. */
  public CompletableFuture<Void> end(Caller caller, boolean didCommit) {
    synchronized (this) {
      if (over) {
        return Futures.done();
      }
      over = true;
      committed = didCommit;
      if (!didCommit) {
        rollBackTo(0);
        deferred.addAll(storedEarly);
      }
    }
    return Futures.always(
        invalidator
            .announce(new Writer(caller, null, writer), withoutRepeats())
            .thenCompose(affected -> caller.send(fills()))
            .thenAccept(Transaction::logMistake),
        () -> caller.after(synced).thenAccept(Syncs::logMistake));
  }

  private List<Command> fills() {
    return kept.values().stream()
        .filter(value -> value.fill != null && value.isCommitted.getAsBoolean())
        .map(Kept::fill)
        .toList();
  }

  /**
   * Only the last of equal purges is needed, and nobody may see a put that a later one replaced.
   */
  private List<Invalidation> withoutRepeats() {
    Set<List<Object>> later = new HashSet<>();
    Deque<Invalidation> all = new ArrayDeque<>();
    for (int i = deferred.size() - 1; i >= 0; i--) {
      Invalidation one = deferred.get(i);
      if (one.version != null || later.add(Arrays.asList(one.key, one.purge, one.soft, one.hold))) {
        all.addFirst(one);
      }
    }
    return List.copyOf(all);
  }

  /** A commit must not fail over a value that could not be cached. */
  private static void logMistake(List<Reply> replies) {
    try {
      Link.throwMistake(replies);
    } catch (CacheasideException e) {
      Logging.LOG.error("Redis refused what a transaction loaded", e);
    }
  }
}
