package differential;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.IntFunction;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.awaitility.Awaitility;
import reactor.core.publisher.Mono;

/** Work on other threads, always under a deadline. */
final class Threads {
  /** Generous, yet under the 15 s that a read waits for a load and the 30 s for a connection. */
  static final Duration DEADLINE = Duration.ofSeconds(14);

  private Threads() {}

  /** On a new thread, which can have nothing left over from another case. */
  static <T> CompletableFuture<T> start(Supplier<T> work) {
    return CompletableFuture.supplyAsync(work, task -> new Thread(task).start());
  }

  static <T> List<CompletableFuture<T>> start(int threads, IntFunction<T> work) {
    return IntStream.range(0, threads).mapToObj(i -> start(() -> work.apply(i))).toList();
  }

  /** The result, or the work's own exception. */
  static <T> T finish(CompletableFuture<T> work) {
    try {
      return work.get(DEADLINE.toMillis(), TimeUnit.MILLISECONDS);
    } catch (ExecutionException e) {
      if (e.getCause() instanceof RuntimeException cause) {
        throw cause;
      }
      throw new AssertionError(e.getCause());
    } catch (InterruptedException | TimeoutException e) {
      throw new AssertionError("Still waiting after " + DEADLINE, e);
    }
  }

  static <T> T finish(Mono<T> work) {
    return finish(work.toFuture());
  }

  static <T> List<T> finish(List<CompletableFuture<T>> work) {
    return work.stream().map(Threads::finish).toList();
  }

  static void elsewhere(Runnable work) {
    finish(CompletableFuture.runAsync(work, task -> new Thread(task).start()));
  }

  /** Lets all the threads go at the same moment. */
  static <T> List<T> together(int threads, IntFunction<T> work) {
    CompletableFuture<Void> go = new CompletableFuture<>();
    List<CompletableFuture<T>> running =
        start(
            threads,
            i -> {
              finish(go);
              return work.apply(i);
            });
    go.complete(null);
    return finish(running);
  }

  static void until(Callable<Boolean> condition) {
    Awaitility.await()
        .pollInSameThread()
        .pollInterval(Duration.ofMillis(10))
        .atMost(DEADLINE)
        .until(condition);
  }
}
