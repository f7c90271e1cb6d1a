package io.cacheaside.internal.connection;

import io.cacheaside.CacheasideException;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Deadline;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;
import java.util.function.Function;

/**
 * One socket, from before it is open. It keeps the order of what is sent, times pipelines out, and
 * closes itself once the server has gone silent. It never reconnects: its owner makes another.
 *
 * <p>There is one alarm for the connection, not one for each command, which would make a hit wake
 * the timer's thread. No future is completed under the lock.
 */
final class Connection {
  private final Address address;
  private final Transport transport;
  private final long patienceNanos;
  private final Function<Address, CompletableFuture<Socket>> connector;
  private final Set<Pipeline> unanswered = new LinkedHashSet<>();
  private final Queue<Pipeline> unsent = new ArrayDeque<>();
  private Socket socket;
  private boolean connecting;
  private long lastHeard = System.nanoTime();
  private Future<?> alarm;
  private long alarmAt;
  private volatile CacheasideException closedBy;

  /** The patience is how much longer than a time-out the server may be silent. */
  Connection(Address address, Transport transport, Duration patience) {
    this(address, transport, patience, transport.driver::connect);
  }

  Connection(
      Address address,
      Transport transport,
      Duration patience,
      Function<Address, CompletableFuture<Socket>> connector) {
    this.connector = connector;
    this.address = address;
    this.transport = transport;
    this.patienceNanos = patience.toNanos();
  }

  /** The allowance is how long the server may take on purpose, on top of the time-out. */
  CompletableFuture<List<Reply>> send(
      List<WireCommand> requests, Duration allowance, boolean mayBlock) {
    Pipeline pipeline = new Pipeline(this, requests, transport.timeout.plus(allowance));
    Socket open = null;
    boolean first = false;
    synchronized (this) {
      if (closedBy == null) {
        unanswered.add(pipeline);
        wakeBy(pipeline.deadline().nanos());
        open = socket;
        if (open == null) {
          unsent.add(pipeline);
          first = !connecting;
          connecting = true;
        }
      }
    }
    if (closedBy != null) {
      pipeline.abandon(closedBy);
    } else if (open != null) {
      write(open, pipeline, mayBlock);
    } else if (first) {
      connect();
    }
    return pipeline.result;
  }

  void sendAndForget(List<Command> commands) {
    if (!commands.isEmpty()) {
      send(commands.stream().map(WireCommand::of).toList(), Duration.ZERO, false);
    }
  }

  private void connect() {
    CompletableFuture.completedFuture(address)
        .thenCompose(connector)
        .thenAccept(this::connected)
        .exceptionally(
            error -> {
              close(error);
              return null;
            });
  }

  /** Others see the socket only once the queue is empty, so that nothing overtakes the queue. */
  private void connected(Socket opened) {
    opened.lost().thenAccept(this::close);
    while (true) {
      Pipeline next;
      synchronized (this) {
        if (closedBy != null) {
          break;
        }
        next = unsent.poll();
        if (next == null) {
          socket = opened;
          return;
        }
      }
      write(opened, next, false);
    }
    opened.close();
  }

  private void write(Socket open, Pipeline pipeline, boolean mayBlock) {
    if (!pipeline.beginWriting()) {
      finished(pipeline);
      return;
    }
    try {
      open.write(pipeline, mayBlock);
    } catch (RuntimeException e) {
      close(e);
    }
  }

  synchronized void finished(Pipeline pipeline) {
    unanswered.remove(pipeline);
    lastHeard = System.nanoTime();
  }

  private void wakeBy(long nanos) {
    if (alarm == null || nanos - alarmAt < 0) {
      if (alarm != null) {
        alarm.cancel(false);
      }
      alarmAt = nanos;
      alarm = transport.at(new Deadline(nanos), this::checkTimes);
    }
  }

  private void checkTimes() {
    List<Pipeline> overdue = new ArrayList<>();
    boolean silent;
    synchronized (this) {
      alarm = null;
      if (unanswered.isEmpty()) {
        return;
      }
      long now = System.nanoTime();
      long oldestLeft = unanswered.iterator().next().deadline().nanos() - now;
      long left =
          Math.max(oldestLeft, lastHeard + transport.timeout.toNanos() - now) + patienceNanos;
      silent = left <= 0;
      for (Pipeline pipeline : unanswered) {
        long itsLeft = pipeline.deadline().nanos() - now;
        if (itsLeft > 0) {
          left = Math.min(left, itsLeft);
        } else if (!pipeline.result.isDone()) {
          overdue.add(pipeline);
        }
      }
      wakeBy(now + left);
    }
    if (silent || !overdue.isEmpty()) {
      Outage timeout = Outage.silence(new TimeoutException(address + " timed out"));
      if (silent) {
        close(timeout);
      }
      overdue.forEach(pipeline -> pipeline.abandon(timeout));
    }
  }

  boolean isClosed() {
    return closedBy != null;
  }

  synchronized boolean hasHeardWithin(Duration time) {
    return System.nanoTime() - lastHeard < time.toNanos();
  }

  synchronized boolean isIdle() {
    return unanswered.isEmpty();
  }

  /** Fails what is unanswered. The server ends the leases that are bound to the socket. */
  void close(Throwable cause) {
    List<Pipeline> failed;
    Socket open;
    synchronized (this) {
      if (closedBy != null) {
        return;
      }
      closedBy = transport.driver.translate(cause);
      failed = List.copyOf(unanswered);
      unanswered.clear();
      unsent.clear();
      open = socket;
      if (alarm != null) {
        alarm.cancel(false);
      }
    }
    if (open != null) {
      open.close();
    }
    failed.forEach(pipeline -> pipeline.abandon(closedBy));
  }
}
