package io.cacheaside.internal.near;

import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.connection.Primary;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;

/** A watcher for each primary that a near read has gone to. No read waits for one to open. */
public final class Watchers {
  private final Link link;
  private final Copies copies;
  private final Counters counters;
  private final Map<Primary, Watcher> byPrimary = new ConcurrentHashMap<>();
  private boolean closed;

  public Watchers(Link link, Copies copies, Counters counters) {
    this.link = link;
    this.copies = copies;
    this.counters = counters;
    link.onChangeOfPrimaries(this::endAll);
  }

  /** For a read of keys in this one's slot. Null while their primary has no watcher. */
  public Ticket ticket(String key) {
    Primary primary = link.primaryOf(key);
    if (primary == null) {
      return null;
    }
    Watcher watcher = byPrimary.get(primary);
    if (watcher != null && !watcher.isDueForReplacement()) {
      return watcher.ticket();
    }
    Optional.ofNullable(replace(primary, watcher)).ifPresent(Watcher::open);
    return null;
  }

  /** Null if another thread has. */
  private synchronized Watcher replace(Primary primary, Watcher old) {
    if (closed || byPrimary.get(primary) != old) {
      return null;
    }
    Watcher next = new Watcher(primary, copies, counters);
    byPrimary.put(primary, next);
    return next;
  }

  private CompletableFuture<Void> endAll() {
    List<Watcher> all;
    synchronized (this) {
      all = List.copyOf(byPrimary.values());
      byPrimary.clear();
    }
    return CompletableFuture.allOf(
        all.stream().map(Watcher::close).toArray(CompletableFuture<?>[]::new));
  }

  /** Ends them all, which spares writers their leases. The next near read opens another. */
  public void stop() {
    // After a lease it would spare them nothing.
    Caller.blocking(link).await(endAll(), Deadline.in(Link.NEAR_LEASE));
  }

  public void close() {
    synchronized (this) {
      closed = true;
    }
    stop();
  }
}
