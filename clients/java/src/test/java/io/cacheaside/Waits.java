package io.cacheaside;

import io.cacheaside.internal.runtime.Deadline;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.IntFunction;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.awaitility.Awaitility;

/** Threads and polling for tests. */
final class Waits {
  private static final ExecutorService THREADS = Executors.newCachedThreadPool();

  private Waits() {}

  static void until(Callable<Boolean> condition) {
    Awaitility.await()
        .pollInSameThread()
        .pollInterval(Duration.ofMillis(10))
        .atMost(Duration.ofSeconds(30))
        .until(condition);
  }

  static <T> CompletableFuture<T> spawn(Supplier<T> work) {
    return CompletableFuture.supplyAsync(work, THREADS);
  }

  static <T> List<CompletableFuture<T>> spawn(int count, IntFunction<T> work) {
    return IntStream.range(0, count).mapToObj(i -> spawn(() -> work.apply(i))).toList();
  }

  static <T> List<T> join(List<CompletableFuture<T>> futures) {
    return futures.stream().map(CompletableFuture::join).toList();
  }

  static void sleep(long millis) {
    Deadline.in(Duration.ofMillis(millis)).pause(millis);
  }
}
