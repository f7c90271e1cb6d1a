package io.cacheaside.internal.read;

import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.runtime.Threads;
import java.time.Duration;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;

/** Extends a load's leases, for a limited time only, so that a loader that hangs is replaced. */
final class KeepAlive {
  /** The policy's lease may be short, and only the answer to EXTEND tells its length. */
  private static final Duration FIRST = Duration.ofMillis(25);

  private final Link link;
  private final Threads threads;
  private final Duration lease;
  private final Deadline end;
  private volatile Map<String, Answer> leases;
  private Duration period = Duration.ofSeconds(1);
  private volatile Future<?> next;
  private volatile boolean stopped;

  KeepAlive(Link link, Threads threads, Options<?> options, Map<String, Answer> leases) {
    this.link = link;
    this.threads = threads;
    this.leases = leases;
    lease = options.lease;
    end = Deadline.in(options.extendFor);
    boolean isShort = lease != null && lease.dividedBy(3).compareTo(FIRST) < 0;
    next = threads.at(Deadline.in(isShort ? lease.dividedBy(3) : FIRST), this::extend);
  }

  private void extend() {
    if (!stopped && !end.passed()) {
      List<Command> commands =
          Answers.forTokens(Verb.EXTEND, leases, Command.option("LEASE", lease), "WITHLEASE");
      Futures.attempt(() -> link.submit(commands)).thenAccept(this::goOn);
    }
  }

  private void goOn(List<Reply> replies) {
    Map<String, Answer> live = new LinkedHashMap<>();
    long shortest = Long.MAX_VALUE;
    Iterator<Reply> each = replies.iterator();
    for (var held : leases.entrySet()) {
      Reply reply = each.next();
      Long length = reply.error() == null ? (Long) reply.fields().get(0) : null;
      if (length == null || length > 0) {
        live.put(held.getKey(), held.getValue());
        shortest = length == null ? shortest : Math.min(shortest, length);
      }
    }
    leases = live;
    period = shortest == Long.MAX_VALUE ? period : Duration.ofMillis(shortest).dividedBy(3);
    if (!live.isEmpty() && !stopped) {
      next = threads.at(Deadline.in(period), this::extend);
    }
  }

  /** Lets the next caller load. The tokens still write, if the load does end. */
  void runOut() {
    if (!stopped) {
      stop();
      link.submit(Answers.forTokens(Verb.EXTEND, leases, "LEASE", 0));
    }
  }

  void stop() {
    stopped = true;
    next.cancel(false);
  }
}
