package io.cacheaside.internal.connection;

import java.util.concurrent.CompletableFuture;

/** A driver's open connection to one server. It knows no time-out. */
interface Socket {
  /**
   * Sends the requests behind all earlier ones, and hands the pipeline each reply.
   *
   * @param mayBlock whether the I/O may be done on this thread
   */
  void write(Pipeline pipeline, boolean mayBlock);

  /** Completes, with the cause, if the socket breaks or the server closes it. */
  CompletableFuture<Throwable> lost();

  void close();
}
