package io.cacheaside.internal.read;

import io.cacheaside.UnavailableException.Reason;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Answer.Status;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Futures;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;

/** Waits in the server for a key, or polls for as long as no connection is free for that. */
public final class Waits {
  private static final long FIRST_POLL_MILLIS = 5;
  private static final long LONGEST_POLL_MILLIS = 100;

  /** A BLOCK that was refused after this long had run out, in the queue for a load slot. */
  private static final Duration WHOLE_BLOCK = Duration.ofSeconds(29);

  private final Link link;
  private final Answers answers;
  private final Counters counters;

  public Waits(Link link, Answers answers, Counters counters) {
    this.link = link;
    this.answers = answers;
    this.counters = counters;
  }

  static boolean mustWait(Options<?> options, Answer answer) {
    return answer.status() == Status.WAIT
        || answer.status() == Status.UNAVAILABLE && options.waitForSlot;
  }

  /** The key's answer once the waiting is over, or none in an outage. */
  CompletableFuture<Map<String, Answer>> await(Request<?> request, String key, Deadline deadline) {
    AtomicLong pause = new AtomicLong(FIRST_POLL_MILLIS);
    return Futures.repeat(
        () -> {
          CompletableFuture<Reply> blocked = link.block(key, request.options().leasing(), deadline);
          return (blocked != null
                  ? block(request, key, blocked)
                  : poll(request, key, pause, deadline))
              .thenApply(
                  found -> {
                    if (found == null && deadline.passed()) {
                      throw counters.unavailable(Reason.WAIT_TIMEOUT, key, null);
                    }
                    return found;
                  });
        });
  }

  /** Null to go on waiting. */
  private CompletableFuture<Map<String, Answer>> block(
      Request<?> request, String key, CompletableFuture<Reply> blocked) {
    Deadline ranOut = Deadline.in(WHOLE_BLOCK);
    // The link gives up on a silent server by itself, long before this.
    return request
        .caller()
        .await(blocked, Deadline.in(Duration.ofHours(1)))
        .whenComplete((ended, interrupted) -> abandon(key, blocked, interrupted != null))
        .thenApply(
            ended -> {
              Map<String, Answer> found = Answers.of(key, blocked.join());
              Status status = found.isEmpty() ? null : found.get(key).status();
              return status == Status.WAIT || status == Status.UNAVAILABLE && ranOut.passed()
                  ? null
                  : found;
            });
  }

  /** The link ends a lease that comes after the cancellation, but not one that came just before. */
  private void abandon(String key, CompletableFuture<Reply> blocked, boolean isInterrupted) {
    if (isInterrupted && !blocked.cancel(false) && blocked.join().error() == null) {
      link.submit(Answers.forTokens(Command.Verb.RELEASE, Answers.of(key, blocked.join())));
    }
  }

  private CompletableFuture<Map<String, Answer>> poll(
      Request<?> request, String key, AtomicLong pause, Deadline deadline) {
    return request
        .caller()
        .pause(pause.getAndUpdate(last -> Math.min(2 * last, LONGEST_POLL_MILLIS)), deadline)
        .thenCompose(ended -> answers.ask(request, List.of(key), request.options().leasing()))
        .thenApply(
            found ->
                !found.isEmpty() && mustWait(request.options(), found.get(key)) ? null : found);
  }
}
