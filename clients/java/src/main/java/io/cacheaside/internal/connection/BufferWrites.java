package io.cacheaside.internal.connection;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.runtime.Permits;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.function.Supplier;

/**
 * One node's connections for writes to buffers. Such a write cannot be sent again, so a connection
 * that has been idle is tested first. They are apart from the node's others so that one that fails
 * the test can be closed, which would end the leases on those.
 */
final class BufferWrites {
  /** Less than the shortest idle time-out that Redis can be given. */
  private static final Duration IDLE = Duration.ofMillis(500);

  private static final int WAITS_AT_ONCE = 64;
  private static final List<WireCommand> PING = List.of(WireCommand.of("PING"));

  private final Transport transport;
  private final Supplier<Connection> open;

  /** WAIT blocks its connection, and speaks only of that connection's writes. */
  private final Pool waits;

  private final Permits turns = new Permits(WAITS_AT_ONCE);
  private Connection shared;

  BufferWrites(Transport transport, Supplier<Connection> open) {
    this.transport = transport;
    this.open = open;
    waits = new Pool(WAITS_AT_ONCE, open);
  }

  /** The write is the last of the requests. */
  CompletableFuture<List<Reply>> send(List<WireCommand> requests, boolean waitForReplica) {
    if (waitForReplica) {
      return sendInTurn(requests);
    }
    return test(shared()).thenCompose(tested -> shared().send(requests, Duration.ZERO, false));
  }

  private synchronized Connection shared() {
    if (shared == null || shared.isClosed()) {
      shared = open.get();
    }
    return shared;
  }

  /** Closes the connection if it is dead. */
  private static CompletableFuture<Void> test(Connection connection) {
    if (connection.hasHeardWithin(IDLE)) {
      return Futures.done();
    }
    return connection
        .send(PING, Duration.ZERO, false)
        .thenAccept(
            replies -> {
              if (replies.get(0).isSilence()) {
                connection.close(replies.get(0).error());
              }
            });
  }

  private CompletableFuture<List<Reply>> sendInTurn(List<WireCommand> requests) {
    CompletableFuture<Void> turn = turns.acquire();
    CompletableFuture<Boolean> inTime = turn.thenApply(none -> true);
    if (!inTime.isDone()) {
      Future<?> timer = transport.at(Deadline.in(transport.timeout), () -> inTime.complete(false));
      inTime.thenRun(() -> timer.cancel(false));
    }
    return inTime
        .thenCompose(
            hasTurn ->
                hasTurn
                    ? sendOnItsOwn(requests)
                    : completedFuture(
                        Collections.nCopies(
                            requests.size(),
                            Reply.failed(Outage.of("too many writes are waiting for a replica")))))
        .whenComplete((replies, never) -> turns.release(turn));
  }

  private CompletableFuture<List<Reply>> sendOnItsOwn(List<WireCommand> requests) {
    return waits
        .tryUse(
            connection ->
                test(connection)
                    .thenCompose(
                        tested ->
                            connection.isClosed()
                                ? Futures.<List<Reply>>done()
                                : sendAndWait(connection, requests)))
        .thenCompose(
            replies -> {
              if (replies != null) {
                return completedFuture(replies);
              }
              // The other spares have been idle for longer.
              Outage idle = Outage.of("the connection was idle");
              waits.removeSpares().forEach(spare -> spare.close(idle));
              return waits.tryUse(connection -> sendAndWait(connection, requests));
            });
  }

  private CompletableFuture<List<Reply>> sendAndWait(
      Connection connection, List<WireCommand> requests) {
    int last = requests.size() - 1;
    List<WireCommand> wait = List.of(WireCommand.of("WAIT", 1, transport.timeout.toMillis()));
    return connection
        .send(requests, Duration.ZERO, false)
        .thenCompose(
            replies ->
                replies.get(last).error() != null
                    ? completedFuture(replies)
                    : connection
                        .send(wait, transport.timeout, false)
                        .thenApply(
                            waited -> {
                              List<Reply> all = new ArrayList<>(replies);
                              all.set(last, confirmed(replies.get(last), waited.get(0)));
                              return all;
                            }));
  }

  private static Reply confirmed(Reply write, Reply wait) {
    if (wait.error() != null) {
      return Reply.inDoubt(wait.error());
    }
    return (Long) wait.fields().get(0) > 0
        ? write
        : Reply.inDoubt(Outage.of("no replica confirmed it in time"));
  }

  synchronized List<Connection> connections() {
    List<Connection> all = new ArrayList<>(waits.connections());
    if (shared != null) {
      all.add(shared);
    }
    return all;
  }
}
