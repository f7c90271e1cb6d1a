package io.cacheaside.internal.connection;

import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Reply;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** One server, for commands that name no key. No method blocks, and no future fails. */
public interface Primary {
  CompletableFuture<Reply> submit(Command command);

  /** See {@link Link#submitWaiting}. */
  CompletableFuture<List<Reply>> submitWaiting(List<Command> syncs);

  Channel openChannel();
}
