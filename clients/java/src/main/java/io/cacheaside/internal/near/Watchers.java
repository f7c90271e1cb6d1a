package io.cacheaside.internal.near;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.connection.Primary;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Futures;
import java.time.Duration;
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
  private final String name = ProcessName.find();

  /** While it is above 0, no watcher opens. */
  private int stops;

  private volatile Deadline openFrom = Deadline.in(Duration.ZERO);

  /** Ends when the servers have heard of the end of every watcher so far. */
  private CompletableFuture<Void> ended = Futures.done();

  public Watchers(Link link, Copies copies, Counters counters) {
    this.link = link;
    this.copies = copies;
    this.counters = counters;
    link.onChangeOfPrimaries(this::primariesChanged);
  }

  /** For a read of keys in this one's slot. Null while their primary has no watcher. */
  public Ticket ticket(String key) {
    Primary primary = link.primaryOf(key);
    if (primary == null || !openFrom.passed()) {
      return null;
    }
    Watcher watcher = byPrimary.get(primary);
    if (watcher != null && !watcher.isDueForReplacement()) {
      return watcher.ticket();
    }
    Optional.ofNullable(replace(primary, watcher)).ifPresent(next -> next.open(name));
    return null;
  }

  /** Null if another thread has. */
  private synchronized Watcher replace(Primary primary, Watcher old) {
    if (stops > 0 || byPrimary.get(primary) != old) {
      return null;
    }
    Watcher next = new Watcher(primary, copies, counters);
    byPrimary.put(primary, next);
    return next;
  }

  /**
   * Changes come in bursts, from a resharding or from servers that disagree, and each would cost a
   * connection to every primary. A new primary allows no copy for a lease anyway.
   */
  private void primariesChanged() {
    if (!byPrimary.isEmpty()) {
      openFrom = Deadline.in(Link.NEAR_LEASE);
    }
    endAll();
  }

  private CompletableFuture<Void> endAll() {
    CompletableFuture<Void> these = new CompletableFuture<>();
    CompletableFuture<Void> soFar;
    List<Watcher> all;
    synchronized (this) {
      all = List.copyOf(byPrimary.values());
      byPrimary.clear();
      ended = CompletableFuture.allOf(ended, these);
      soFar = ended;
    }
    CompletableFuture.allOf(all.stream().map(Watcher::close).toArray(CompletableFuture<?>[]::new))
        .whenComplete((done, error) -> these.complete(null));
    return soFar;
  }

  /** Ends them all, and opens none until the work is done. */
  public void without(Runnable work) {
    try {
      close();
      work.run();
    } finally {
      synchronized (this) {
        stops--;
      }
    }
  }

  /** Ends them all for good, which spares writers their leases. */
  public void close() {
    synchronized (this) {
      stops++;
    }
    // After a lease it would spare them nothing.
    long most = Link.NEAR_LEASE.toMillis();
    Caller.blocking(link).after(endAll().copy().completeOnTimeout(null, most, MILLISECONDS));
  }
}
