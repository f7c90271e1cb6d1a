package io.cacheaside.internal.connection;

import io.cacheaside.CacheasideException;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Deadline;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/**
 * Requests that are written to one socket together, and their replies. Each reply renews the time
 * limit, because a long pipeline is no outage while replies keep coming.
 */
final class Pipeline {
  final List<WireCommand> requests;

  /** Never fails: what is not answered in time has a silence for its reply. */
  final CompletableFuture<List<Reply>> result = new CompletableFuture<>();

  private final Connection connection;
  private final Duration limit;
  private final Reply[] replies;
  private int answered;
  private boolean abandoned;
  private boolean written;
  private volatile Deadline deadline;

  Pipeline(Connection connection, List<WireCommand> requests, Duration limit) {
    this.connection = connection;
    this.requests = requests;
    this.limit = limit;
    replies = new Reply[requests.size()];
    deadline = Deadline.in(limit);
  }

  Deadline deadline() {
    return deadline;
  }

  /** False if it has been abandoned: its caller has then been told that it was never sent. */
  synchronized boolean beginWriting() {
    written = !abandoned;
    return written;
  }

  void answer(int index, Reply reply) {
    if (reply.isSilence()) {
      // The driver failed it, so the socket can no longer be trusted.
      connection.close(reply.error());
      return;
    }
    boolean late;
    boolean last;
    synchronized (this) {
      late = abandoned;
      last = ++answered == replies.length;
      if (!late) {
        replies[index] = reply;
      }
    }
    if (last) {
      connection.finished(this);
    } else {
      deadline = Deadline.in(limit);
    }
    if (late) {
      // BOUND does not end these leases, since the socket stays open.
      connection.sendAndForget(requests.get(index).releases(reply));
    } else if (last) {
      result.complete(Arrays.asList(replies));
    }
  }

  /** Stops waiting for the replies that have not come. */
  void abandon(CacheasideException error) {
    synchronized (this) {
      abandoned = true;
      Reply failure = written ? Reply.inDoubt(error) : Reply.failed(error);
      for (int i = 0; i < replies.length; i++) {
        replies[i] = replies[i] != null ? replies[i] : failure;
      }
    }
    result.complete(Arrays.asList(replies));
  }
}
