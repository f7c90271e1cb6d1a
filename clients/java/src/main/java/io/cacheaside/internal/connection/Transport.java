package io.cacheaside.internal.connection;

import io.cacheaside.internal.runtime.Deadline;
import java.time.Duration;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** What all of a client's connections share: the driver, the limits and the timer. */
final class Transport {
  final Driver driver;
  final Duration timeout;
  final int maxWaiting;
  private final ScheduledThreadPoolExecutor timer =
      new ScheduledThreadPoolExecutor(1, IoThreads.named("timer"));

  Transport(Driver driver, Duration timeout, int maxWaiting) {
    this.driver = driver;
    this.timeout = timeout;
    this.maxWaiting = maxWaiting;
    timer.setRemoveOnCancelPolicy(true);
  }

  Future<?> at(Deadline time, Runnable task) {
    return timer.schedule(task, time.nanosLeft(), TimeUnit.NANOSECONDS);
  }

  /** Every connection must be closed first. */
  void close() {
    timer.shutdownNow();
    driver.close();
  }
}
