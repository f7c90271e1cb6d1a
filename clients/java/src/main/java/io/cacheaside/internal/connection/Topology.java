package io.cacheaside.internal.connection;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheaside.CacheasideException;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.runtime.Threads;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;

/**
 * Which node serves which key, kept up to date by a {@link Discovery}. A node that stops being a
 * primary is closed, so that its commands, blocked reads too, go on to its successor.
 */
final class Topology {
  private static final Duration BETWEEN_REFRESHES = Duration.ofMillis(100);

  private final Transport transport;
  private final Discovery discovery;
  private final Future<?> polling;
  private final Runnable onChange;
  private final Map<Address, Node> nodes = new HashMap<>();
  private final Breaker breaker;
  private final Queue<Consumer<CacheasideException>> waiting = new ArrayDeque<>();
  private final AtomicBoolean refreshing = new AtomicBoolean();
  private volatile Deadline nextRefresh = Deadline.in(Duration.ZERO);
  private volatile boolean known;
  private volatile List<Node> primaries = List.of();
  private boolean closed;

  /** One for each slot, or only one outside a cluster. Replaced, and never changed. */
  private volatile Node[] owners;

  Topology(Transport transport, Threads threads, Runnable onChange) {
    this.onChange = onChange;
    this.transport = transport;
    discovery = transport.driver.discovery();
    breaker = new Breaker(discovery.seeds());
    polling = discovery.period() == null ? null : threads.every(discovery.period(), this::refresh);
  }

  boolean isCluster() {
    return discovery.isCluster();
  }

  boolean isKnown() {
    return known;
  }

  List<Node> primaries() {
    return primaries;
  }

  synchronized Node node(Address address) {
    Node node = nodes.computeIfAbsent(address, same -> new Node(address, transport));
    if (closed) {
      node.close();
    }
    return node;
  }

  /** The topology must be known. */
  Node nodeFor(Command command) {
    Node[] current = owners;
    if (current.length == 1) {
      return current[0];
    }
    if (command.verb() == Verb.PURGE || command.args().length == 0) {
      return Collections.min(primaries, Comparator.comparingInt(node -> node.breaker.silences()));
    }
    return current[ClusterSlotHashUtil.calculateSlot(command.args()[command.routingIndex()])];
  }

  /** The topology must be known. */
  Node nodeFor(String key) {
    Node[] current = owners;
    return current[
        current.length == 1 ? 0 : ClusterSlotHashUtil.calculateSlot(key.getBytes(UTF_8))];
  }

  /** The same object for as long as no slot changes its owner. */
  Object version() {
    return owners;
  }

  /** Starts the work once the primaries are known, and in the order of these calls. */
  <T> CompletableFuture<T> whenKnown(
      boolean always,
      Supplier<CompletableFuture<T>> work,
      Function<CacheasideException, T> failure) {
    if (known) {
      return work.get();
    }
    if (!always && !breaker.admits()) {
      return CompletableFuture.completedFuture(failure.apply(Outage.paused()));
    }
    CompletableFuture<CacheasideException> turn = new CompletableFuture<>();
    CompletableFuture<T> result =
        turn.thenCompose(
            error ->
                error == null
                    ? work.get()
                    : CompletableFuture.completedFuture(failure.apply(error)));
    if (enqueue(turn::complete)) {
      refresh();
    } else {
      turn.complete(null);
    }
    return result;
  }

  private synchronized boolean enqueue(Consumer<CacheasideException> waiter) {
    return !known && waiting.add(waiter);
  }

  /** Reads a cluster's primaries now, as nothing tells of a new one. It never fails. */
  CompletableFuture<?> reread() {
    return isCluster()
        ? discovery.refresh(this).exceptionally(error -> null)
        : CompletableFuture.completedFuture(null);
  }

  /** A node has failed, which may be because another has taken over. */
  void suspect() {
    if (nextRefresh.passed()) {
      refresh();
    }
  }

  private void refresh() {
    if (refreshing.compareAndSet(false, true)) {
      nextRefresh = Deadline.in(BETWEEN_REFRESHES);
      discovery.refresh(this).whenComplete((done, error) -> refreshed(error));
    }
  }

  private void refreshed(Throwable error) {
    CacheasideException failure = owners != null ? null : transport.driver.translate(error);
    breaker.record(!(failure instanceof Outage));
    while (true) {
      Consumer<CacheasideException> next;
      synchronized (this) {
        next = waiting.poll();
        if (next == null) {
          known = failure == null;
          refreshing.set(false);
          return;
        }
      }
      next.accept(failure);
    }
  }

  void setOwners(Address... addresses) {
    List<Node> former;
    synchronized (this) {
      Node[] current = Stream.of(addresses).map(this::node).toArray(Node[]::new);
      List<Node> distinct = Stream.of(current).distinct().toList();
      if (Arrays.equals(current, owners) && distinct.equals(primaries)) {
        return;
      }
      former = new ArrayList<>(primaries);
      primaries = distinct;
      owners = current;
      former.removeAll(primaries);
      former.forEach(node -> nodes.remove(node.address));
    }
    onChange.run();
    for (Node node : former) {
      Logging.LOG.info("Redis at " + node.address + " is no longer a primary");
      node.close();
    }
  }

  void moved(int slot, Node owner) {
    if (setOwner(slot, owner)) {
      onChange.run();
    }
    suspect();
  }

  private synchronized boolean setOwner(int slot, Node owner) {
    if (owners[slot] == owner || nodes.get(owner.address) != owner) {
      return false;
    }
    Node[] current = owners.clone();
    current[slot] = owner;
    owners = current;
    return true;
  }

  void close() {
    List<Node> all;
    synchronized (this) {
      closed = true;
      all = List.copyOf(nodes.values());
    }
    if (polling != null) {
      polling.cancel(false);
    }
    onChange.run();
    all.forEach(Node::close);
  }
}
