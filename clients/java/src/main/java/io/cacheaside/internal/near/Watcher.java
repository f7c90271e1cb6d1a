package io.cacheaside.internal.near;

import io.cacheaside.Counter;
import io.cacheaside.internal.connection.Channel;
import io.cacheaside.internal.connection.Primary;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.News;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Futures;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.function.Supplier;

/**
 * What one primary knows this process by. Each step runs on the I/O thread that ended the last, so
 * no thread of the application can delay a poll. Any failure ends it, and nothing resumes it.
 */
final class Watcher {
  private static final Duration POLL_LIMIT = Duration.ofSeconds(1);
  private static final Duration AFTER_FAILED_POLL = Duration.ofMillis(100);
  private static final Duration AFTER_FAILED_OPEN = Duration.ofSeconds(1);

  private final Primary primary;
  private final Channel channel;
  private final Copies copies;
  private final Counters counters;
  private final Holdings holdings = new Holdings();
  private final AtomicReference<Deadline> replaceAt = new AtomicReference<>();
  private volatile byte[] id;

  Watcher(Primary primary, Copies copies, Counters counters) {
    this.primary = primary;
    this.copies = copies;
    this.counters = counters;
    channel = primary.openChannel();
  }

  void open(String name) {
    step(
        () -> channel.send(Command.of(Verb.NEAR, "OPEN", "NAME", name)),
        fields -> id = (byte[]) fields.get(0));
  }

  private void poll() {
    long sent = System.nanoTime();
    step(
        () -> channel.send(Command.of(Verb.NEAR, "POLL", id, holdings.answers), POLL_LIMIT),
        fields -> copies.apply(holdings, News.parse(fields), sent));
  }

  private void step(Supplier<CompletableFuture<Reply>> send, Consumer<List<Object>> apply) {
    Futures.attempt(send)
        .thenAccept(reply -> apply.accept(reply.orThrow()))
        .whenComplete(
            (done, error) -> {
              if (error != null) {
                fail(Futures.cause(error));
              } else if (replaceAt.get() == null) {
                poll();
              }
            });
  }

  private void fail(Throwable error) {
    Duration pause = holdings.answers == 0 ? AFTER_FAILED_OPEN : AFTER_FAILED_POLL;
    if (replaceAt.compareAndSet(null, Deadline.in(pause))) {
      close();
      counters.warn(
          Counter.NEAR_FAILURES,
          "The near cache is off for " + primary + " until it reconnects: " + error.getMessage(),
          null);
    }
  }

  /** No copy of it is used after this. The future ends when the server has heard, or failed to. */
  CompletableFuture<?> close() {
    replaceAt.compareAndSet(null, Deadline.in(Duration.ZERO));
    copies.end(holdings);
    channel.close();
    return id == null
        ? Futures.done()
        : Futures.attempt(() -> primary.submit(Command.of(Verb.NEAR, "CLOSE", id)));
  }

  boolean isDueForReplacement() {
    Deadline time = replaceAt.get();
    return time != null && time.passed();
  }

  /** Null until it has a lease, and after its end. */
  Ticket ticket() {
    long answers = holdings.answers;
    return answers == 0 || replaceAt.get() != null
        ? null
        : new Ticket(id, copies, holdings, answers);
  }
}
