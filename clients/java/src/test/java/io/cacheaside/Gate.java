package io.cacheaside;

import java.net.ConnectException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;

/** A loader that stops until the test lets it go on. */
final class Gate implements Supplier<String> {
  final AtomicInteger calls = new AtomicInteger();
  private final CompletableFuture<String> result = new CompletableFuture<>();

  @Override
  public String get() {
    calls.incrementAndGet();
    return result.copy().orTimeout(50, TimeUnit.SECONDS).join();
  }

  void awaitCalls(int count) {
    Waits.until(() -> calls.get() >= count);
  }

  void open(String value) {
    result.complete(value);
  }

  void fail() {
    result.completeExceptionally(lostConnection());
  }

  static IllegalStateException lostConnection() {
    return new IllegalStateException("the source is down", new ConnectException());
  }

  /** A loader for reads that must not reach the source. */
  static <T> T never() {
    throw new AssertionError("the loader was called");
  }
}
