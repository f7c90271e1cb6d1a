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
import java.util.function.Function;
import java.util.stream.IntStream;

/**
 * One writer's wait for near caches. It holds no thread. A whole lease is always enough, so a part
 * that fails ends with that lease.
 */
final class SyncWait {
  /** For a writer that finds no free connection to wait on. */
  private static final Duration ASK_AGAIN = Duration.ofMillis(2);

  private final Link link;
  private final Threads threads;
  private final Counters counters;
  private final AtomicBoolean counted = new AtomicBoolean();
  private final Deadline wholeLease = Deadline.in(Link.NEAR_LEASE);
  private volatile CacheasideException mistake;

  private interface Server extends Function<List<Command>, CompletableFuture<List<Reply>>> {}

  SyncWait(Link link, Threads threads, Counters counters) {
    this.link = link;
    this.threads = threads;
    this.counters = counters;
  }

  /** Takes the SYNCs that did not answer 0. See {@link Syncs.Written} for the result. */
  CompletableFuture<CacheasideException> start(Map<Command, Reply> pending, boolean purgedCluster) {
    return CompletableFuture.allOf(
            follow(pending, link::submitWaiting),
            purgedCluster ? endBy(wholeLease, askPrimaries()) : Futures.done())
        .thenApply(none -> mistake);
  }

  private CompletableFuture<Void> askPrimaries() {
    List<? extends Primary> primaries = link.primaries();
    if (primaries.isEmpty()) {
      return new CompletableFuture<>();
    }
    Command sync = Command.of(Verb.SYNCPURGE, "PRIMARIES", primaries.size());
    return CompletableFuture.allOf(
        primaries.stream()
            .map(
                primary ->
                    primary
                        .submit(sync)
                        .thenCompose(reply -> follow(Map.of(sync, reply), primary::submitWaiting)))
            .toArray(CompletableFuture<?>[]::new));
  }

  private CompletableFuture<Void> follow(Map<Command, Reply> first, Server server) {
    if (first.values().stream().allMatch(Syncs::isSynced)) {
      return Futures.done();
    }
    if (!counted.getAndSet(true)) {
      counters.add(Counter.NEAR_WAITS);
    }
    CompletableFuture<Void> done = new CompletableFuture<>();
    long longest = 0;
    for (Reply reply : first.values()) {
      if (reply.error() != null) {
        first.values().stream().filter(Reply::isForbidden).forEach(one -> mistake = one.error());
        link.suspectPrimaries();
        return endBy(wholeLease, done);
      }
      longest = Math.max(longest, (Long) reply.fields().get(0));
    }
    await(List.copyOf(first.keySet()), server, done);
    return endBy(wholeLease.orIn(Duration.ofMillis(longest)), done);
  }

  private void await(List<Command> syncs, Server server, CompletableFuture<Void> done) {
    Futures.attempt(() -> server.apply(syncs))
        .thenAccept(
            replies -> {
              List<Command> left =
                  IntStream.range(0, syncs.size())
                      .filter(i -> !Syncs.isSynced(replies.get(i)))
                      .mapToObj(syncs::get)
                      .toList();
              if (left.isEmpty()) {
                done.complete(null);
              } else if (!done.isDone()
                  && replies.stream().allMatch(reply -> reply.error() == null)) {
                threads.at(Deadline.in(ASK_AGAIN), () -> await(left, server, done));
              }
            });
  }

  private CompletableFuture<Void> endBy(Deadline time, CompletableFuture<Void> done) {
    // A closing client runs its timers at once, which must not cut the wait short.
    Future<?> timer =
        threads.at(
            time,
            () -> {
              if (time.passed()) {
                done.complete(null);
              } else {
                done.completeOnTimeout(null, time.nanosLeft(), TimeUnit.NANOSECONDS);
              }
            });
    done.thenRun(() -> timer.cancel(false));
    return done;
  }
}
