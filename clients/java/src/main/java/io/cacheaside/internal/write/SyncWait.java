package io.cacheaside.internal.write;

import io.cacheaside.CacheasideException;
import io.cacheaside.Counter;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.connection.Primary;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.runtime.Threads;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * One writer's wait for near caches. It holds no thread. A whole lease is always enough, so the
 * wait ends with that, and a part that fails just never ends.
 */
final class SyncWait {
  /** For a writer that finds no free connection to wait on. */
  private static final Duration TRY_AGAIN = Duration.ofMillis(5);

  private final Link link;
  private final Threads threads;
  private final Counters counters;
  private final AtomicBoolean counted = new AtomicBoolean();
  private final Deadline wholeLease = Deadline.in(Link.NEAR_LEASE);
  private volatile CacheasideException mistake;

  SyncWait(Link link, Threads threads, Counters counters) {
    this.link = link;
    this.threads = threads;
    this.counters = counters;
  }

  /** Takes the SYNCs that did not answer 0. See {@link Syncs.Written} for the result. */
  CompletableFuture<CacheasideException> start(Map<Command, Reply> pending, boolean purgedCluster) {
    CompletableFuture<Void> parts =
        CompletableFuture.allOf(
            pending.containsValue(Reply.OUT_OF_ORDER)
                ? askAgain(List.copyOf(pending.keySet()))
                : follow(pending),
            purgedCluster ? askPrimaries() : Futures.done());
    return endBy(wholeLease, parts.exceptionallyCompose(closed -> never()))
        .thenApply(none -> mistake);
  }

  private CompletableFuture<Void> askAgain(List<Command> syncs) {
    return link.submitAlways(syncs)
        .thenCompose(
            replies ->
                follow(
                    IntStream.range(0, syncs.size())
                        .boxed()
                        .collect(Collectors.toMap(syncs::get, replies::get))));
  }

  private CompletableFuture<Void> askPrimaries() {
    List<? extends Primary> primaries = link.primaries();
    Command sync = Command.of(Verb.SYNCPURGE, "PRIMARIES", primaries.size());
    return primaries.isEmpty()
        ? never()
        : all(
            primaries.stream()
                .map(
                    one ->
                        one.submit(sync)
                            .thenCompose(reply -> follow(Map.of(sync, reply.from(one))))));
  }

  private CompletableFuture<Void> follow(Map<Command, Reply> first) {
    var left = first.entrySet().stream().filter(one -> !Syncs.isSynced(one.getValue())).toList();
    if (!left.isEmpty() && !counted.getAndSet(true)) {
      counters.add(Counter.NEAR_WAITS);
    }
    if (first.values().stream().anyMatch(reply -> reply.error() != null)) {
      first.values().stream().filter(Reply::isForbidden).forEach(one -> mistake = one.error());
      link.suspectPrimaries();
      return never();
    }
    // A takeover is of one slot, so a WAIT for another would not cover it.
    if (first.values().stream().anyMatch(reply -> millis(reply) >= Link.NEAR_LEASE.toMillis())) {
      return never();
    }
    // Any other WAIT covers all of its server's news.
    var byServer =
        left.stream()
            .collect(
                Collectors.toMap(
                    one -> (Primary) one.getValue().server(),
                    one -> one,
                    (one, two) -> millis(one.getValue()) >= millis(two.getValue()) ? one : two));
    return all(
        byServer.entrySet().stream()
            .map(one -> await(one.getKey(), one.getValue().getKey(), one.getValue().getValue())));
  }

  private CompletableFuture<Void> await(Primary server, Command sync, Reply first) {
    CompletableFuture<Void> done =
        endBy(wholeLease.orIn(Duration.ofMillis(millis(first))), never());
    sendWait(server, sync, done);
    return done;
  }

  private void sendWait(Primary server, Command sync, CompletableFuture<Void> done) {
    if (done.isDone()) {
      return;
    }
    CompletableFuture<Reply> sent = server.trySubmitWaiting(sync);
    if (sent == null) {
      at(Deadline.in(TRY_AGAIN), () -> sendWait(server, sync, done));
    } else {
      sent.thenAccept(
          reply -> {
            if (Syncs.isSynced(reply)) {
              done.complete(null);
            }
          });
    }
  }

  private CompletableFuture<Void> endBy(Deadline time, CompletableFuture<Void> done) {
    if (!done.isDone()) {
      Future<?> timer = at(time, () -> done.complete(null));
      done.thenRun(() -> timer.cancel(false));
    }
    return done;
  }

  /** A closed client runs its timers at once, which must not cut the wait short. */
  private Future<?> at(Deadline time, Runnable task) {
    return threads.at(
        time,
        () -> {
          if (time.passed()) {
            task.run();
          } else {
            CompletableFuture.delayedExecutor(time.nanosLeft(), TimeUnit.NANOSECONDS, Runnable::run)
                .execute(task);
          }
        });
  }

  private static long millis(Reply reply) {
    return (Long) reply.fields().get(0);
  }

  private static CompletableFuture<Void> never() {
    return new CompletableFuture<>();
  }

  private static CompletableFuture<Void> all(Stream<CompletableFuture<Void>> parts) {
    return CompletableFuture.allOf(parts.toArray(CompletableFuture<?>[]::new));
  }
}
