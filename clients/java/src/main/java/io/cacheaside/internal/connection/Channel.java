package io.cacheaside.internal.connection;

import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;

/**
 * A watcher's own connection. It never reconnects, and closes when the client leaves its server.
 */
public final class Channel {
  private final Connection connection;
  private final Duration timeout;
  private final Set<Channel> open;

  Channel(Address address, Transport transport, Set<Channel> open) {
    connection =
        new Connection(address, transport, Duration.ZERO, transport.driver::connectWatcher);
    timeout = transport.timeout;
    this.open = open;
    open.add(this);
  }

  /** The future may end on an I/O thread. */
  public CompletableFuture<Reply> send(Command command) {
    return send(command, timeout);
  }

  /** With a time limit in place of the client's. */
  public CompletableFuture<Reply> send(Command command, Duration limit) {
    return connection
        .send(List.of(WireCommand.of(command)), limit.minus(timeout), false)
        .thenApply(replies -> replies.get(0));
  }

  public void close() {
    open.remove(this);
    connection.close(Outage.of("the client has closed the connection"));
  }
}
