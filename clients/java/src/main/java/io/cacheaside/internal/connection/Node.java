package io.cacheaside.internal.connection;

import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Deadline;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;

/**
 * One server and our connections to it. Prompt commands share a socket. A command that waits in the
 * server gets one to itself: behind it, a write-back would deadlock.
 */
final class Node implements Primary {
  private static final Duration LONGEST_BLOCK = Duration.ofSeconds(30);
  private static final Duration BETWEEN_RECONNECTS = Duration.ofSeconds(1);
  private static final Duration RETIREMENT = Duration.ofMinutes(1);
  private static final int PURGES_AT_ONCE = 8;
  private static final int SYNCS_AT_ONCE = 64;

  final Address address;
  final Breaker breaker;
  final BufferWrites bufferWrites;
  private final Transport transport;
  private final Pool callers;
  private final Pool blocked;
  private final Pool purges;
  private final Pool syncs;
  private final PurgeQueue purgeQueue;
  private final Set<Channel> channels = ConcurrentHashMap.newKeySet();
  private final Set<Connection> retired = ConcurrentHashMap.newKeySet();

  /** Closing a connection ends its leases, so a hiccup is sat out: three time-outs in all. */
  private final Duration patience;

  private volatile Connection shared;
  private volatile Deadline leaveAt;
  private volatile Deadline nextReconnect = Deadline.in(Duration.ZERO);
  private volatile boolean closed;

  Node(Address address, Transport transport) {
    this.address = address;
    this.transport = transport;
    breaker = new Breaker(address);
    patience = transport.timeout.multipliedBy(2);
    callers = new Pool(transport.driver.callerSockets(), () -> open(Duration.ZERO));
    blocked = new Pool(transport.maxWaiting, () -> open(Duration.ZERO));
    purges = new Pool(PURGES_AT_ONCE, () -> open(Duration.ZERO));
    syncs = new Pool(SYNCS_AT_ONCE, () -> open(Duration.ZERO));
    bufferWrites = new BufferWrites(transport, () -> open(Duration.ZERO));
    purgeQueue = new PurgeQueue(purges, transport.timeout);
  }

  private Connection open(Duration itsPatience) {
    Connection connection = new Connection(address, transport, itsPatience);
    if (closed) {
      connection.close(left());
    }
    return connection;
  }

  private Connection shared() {
    Connection current = shared;
    return current != null && !current.isClosed() ? current : replaceShared();
  }

  private synchronized Connection replaceShared() {
    if (shared == null || shared.isClosed()) {
      shared = open(patience);
    }
    return shared;
  }

  CompletableFuture<List<Reply>> send(List<WireCommand> requests, Duration allowance) {
    return shared().send(requests, allowance, false);
  }

  CompletableFuture<List<Reply>> ask(WireCommand... requests) {
    return send(List.of(requests), Duration.ZERO);
  }

  /** For a caller that will wait. With Jedis it does its own I/O, unless that would overtake. */
  CompletableFuture<List<Reply>> sendOnThisThread(List<WireCommand> requests) {
    var sent =
        transport.driver.callerSockets() > 0 && shared().isIdle()
            ? callers.trySend(requests, Duration.ZERO, true)
            : null;
    return sent != null ? sent : send(requests, Duration.ZERO);
  }

  boolean canBlock() {
    return !breaker.isPaused() && blocked.hasRoom();
  }

  /** Adds BLOCK to the last request, a GET. If no connection is free, it is answered at once. */
  CompletableFuture<List<Reply>> block(List<WireCommand> requests, Deadline deadline) {
    long millis =
        Math.max(1, Math.min(deadline.nanosLeft() / 1_000_000 + 1, LONGEST_BLOCK.toMillis()));
    List<WireCommand> blocking = new ArrayList<>(requests);
    WireCommand get = blocking.remove(blocking.size() - 1);
    blocking.add(WireCommand.of(Command.of(Verb.GET, get.args(), "BLOCK", millis)));
    var sent = blocked.trySend(blocking, Duration.ofMillis(millis), false);
    return sent != null ? sent : send(requests, Duration.ZERO);
  }

  CompletableFuture<List<Reply>> purge(List<WireCommand> requests) {
    return purgeQueue.send(requests);
  }

  @Override
  public CompletableFuture<Reply> submit(Command command) {
    return ask(WireCommand.of(command)).thenApply(replies -> replies.get(0));
  }

  @Override
  public CompletableFuture<Reply> trySubmitWaiting(Command sync) {
    WireCommand waiting = WireCommand.of(Command.of(sync.verb(), sync.args(), "WAIT"));
    var sent = syncs.trySend(List.of(waiting), Link.NEAR_LEASE, false);
    return sent == null ? null : sent.thenApply(replies -> replies.get(0));
  }

  @Override
  public Channel openChannel() {
    Channel channel = new Channel(address, transport, channels);
    if (closed) {
      channel.close();
    }
    return channel;
  }

  @Override
  public String toString() {
    return address.toString();
  }

  /** Notes whether commands were answered, and leaves the connections of a silent server. */
  void record(boolean answered) {
    breaker.record(answered);
    Deadline leave = leaveAt;
    if (answered) {
      if (leave != null) {
        leaveAt = null;
      }
    } else if (leave == null) {
      leaveAt = Deadline.in(patience);
      retireSpares();
    } else if (leave.passed()) {
      leaveAt = null;
      closeConnections();
    }
  }

  /** They may lead to where the server was. They stay open for the leases bound to them. */
  private void retireSpares() {
    for (Pool pool : closed ? List.<Pool>of() : List.of(callers, blocked, purges, syncs)) {
      for (Connection spare : pool.removeSpares()) {
        retired.add(spare);
        transport.at(
            Deadline.in(RETIREMENT),
            () -> {
              retired.remove(spare);
              spare.close(left());
            });
      }
    }
  }

  /** For a server that has become a replica: its name may lead to the new primary by now. */
  void reconnect() {
    if (nextReconnect.passed()) {
      nextReconnect = Deadline.in(BETWEEN_RECONNECTS);
      closeConnections();
    }
  }

  void close() {
    closed = true;
    closeConnections();
  }

  private void closeConnections() {
    List<Connection> all = new ArrayList<>(retired);
    all.add(replaceShared());
    all.addAll(bufferWrites.connections());
    channels.forEach(Channel::close);
    Stream.of(callers, blocked, purges, syncs).forEach(pool -> all.addAll(pool.connections()));
    all.forEach(connection -> connection.close(left()));
  }

  private Outage left() {
    return Outage.silence(new IOException("the client has left " + address));
  }
}
