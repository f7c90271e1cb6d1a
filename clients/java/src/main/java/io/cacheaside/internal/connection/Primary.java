package io.cacheaside.internal.connection;

import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Reply;
import java.util.concurrent.CompletableFuture;

/** One server, whose redirects are not followed. No method blocks, and no future fails. */
public interface Primary {
  CompletableFuture<Reply> submit(Command command);

  /** Sends a SYNC with WAIT, on a connection that nothing else needs. Null if none is free. */
  CompletableFuture<Reply> trySubmitWaiting(Command sync);

  Channel openChannel();
}
