package io.cacheaside.internal.connection;

import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Deadline;
import java.time.Duration;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * A cluster's PURGEs wait in the server for the other primaries, so each takes a connection of a
 * small pool. One that gets none in the time that it could have taken is not sent.
 */
final class PurgeQueue {
  private static final Duration SERVER_WAIT = Duration.ofSeconds(2);

  private final Pool pool;
  private final Duration longestWait;
  private final Queue<Queued> queue = new ConcurrentLinkedQueue<>();
  private final AtomicInteger wakeUps = new AtomicInteger();

  private record Queued(
      List<WireCommand> requests, Deadline deadline, CompletableFuture<List<Reply>> result) {}

  PurgeQueue(Pool pool, Duration timeout) {
    this.pool = pool;
    longestWait = timeout.plus(SERVER_WAIT);
  }

  CompletableFuture<List<Reply>> send(List<WireCommand> requests) {
    Queued purge = new Queued(requests, Deadline.in(longestWait), new CompletableFuture<>());
    queue.add(purge);
    wake();
    return purge.result;
  }

  /** The first thread in does the work of those that come meanwhile, itself included. */
  private void wake() {
    if (wakeUps.getAndIncrement() == 0) {
      do {
        while (pool.hasRoom() && !queue.isEmpty()) {
          start(queue.remove());
        }
      } while (wakeUps.decrementAndGet() != 0);
    }
  }

  private void start(Queued purge) {
    if (purge.deadline.passed()) {
      purge.result.complete(List.of(Reply.failed(Outage.of("Too many purges are waiting"))));
      return;
    }
    pool.trySend(purge.requests, SERVER_WAIT, false)
        .thenAccept(
            replies -> {
              wake();
              purge.result.complete(replies);
            });
  }
}
