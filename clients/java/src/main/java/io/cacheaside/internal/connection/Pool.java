package io.cacheaside.internal.connection;

import io.cacheaside.internal.protocol.Reply;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Stream;

/**
 * Connections to one node that each serve one caller at a time. It closes no spare one, as that
 * would end the leases that are bound to it.
 */
final class Pool {
  private final int size;
  private final Supplier<Connection> open;
  private final Set<Connection> taken = new HashSet<>();
  private final Deque<Connection> spare = new ArrayDeque<>();

  Pool(int size, Supplier<Connection> open) {
    this.size = size;
    this.open = open;
  }

  synchronized boolean hasRoom() {
    return taken.size() < size;
  }

  /** Returns null if all the connections are taken. */
  CompletableFuture<List<Reply>> trySend(
      List<WireCommand> requests, Duration allowance, boolean mayBlock) {
    return tryUse(connection -> connection.send(requests, allowance, mayBlock));
  }

  /** The same for several exchanges on one connection. */
  <T> CompletableFuture<T> tryUse(Function<Connection, CompletableFuture<T>> work) {
    Connection connection = take();
    return connection == null
        ? null
        : work.apply(connection).whenComplete((result, never) -> giveBack(connection));
  }

  private synchronized Connection take() {
    if (!hasRoom()) {
      return null;
    }
    Connection connection = spare.poll();
    while (connection != null && connection.isClosed()) {
      connection = spare.poll();
    }
    connection = connection != null ? connection : open.get();
    taken.add(connection);
    return connection;
  }

  private synchronized void giveBack(Connection connection) {
    taken.remove(connection);
    spare.push(connection);
  }

  /** Takes the spare connections out of the pool, still open. */
  synchronized List<Connection> removeSpares() {
    List<Connection> removed = List.copyOf(spare);
    spare.clear();
    return removed;
  }

  synchronized List<Connection> connections() {
    return Stream.concat(taken.stream(), spare.stream()).toList();
  }
}
