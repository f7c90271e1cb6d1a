package differential;

import static differential.Threads.finish;

import java.util.concurrent.CompletableFuture;

/** Holds one thread until the end of a try block. */
final class Gate implements AutoCloseable {
  private final CompletableFuture<Void> reached = new CompletableFuture<>();
  private final CompletableFuture<Void> released = new CompletableFuture<>();

  void pass() {
    reached.complete(null);
    released.join();
  }

  void awaitThread() {
    finish(reached);
  }

  @Override
  public void close() {
    released.complete(null);
  }
}
