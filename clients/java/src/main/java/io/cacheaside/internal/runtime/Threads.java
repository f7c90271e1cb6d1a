package io.cacheaside.internal.runtime;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;

/** The client's threads. All are daemons, started on demand. */
public final class Threads {
  private static final int REFRESH_THREADS = 4;
  private static final int QUEUED_REFRESHES = 64;

  /** For work that waits on Redis. Its users bound how much there is. */
  public final ExecutorService io = Executors.newCachedThreadPool(named("io"));

  public final Executor refreshes;
  private final ThreadPoolExecutor ownRefreshes =
      new ThreadPoolExecutor(
          REFRESH_THREADS,
          REFRESH_THREADS,
          1,
          TimeUnit.MINUTES,
          new LinkedBlockingQueue<>(QUEUED_REFRESHES),
          named("refresh"));
  private final ScheduledThreadPoolExecutor timer =
      new ScheduledThreadPoolExecutor(1, named("timer"));

  public Threads(Executor refreshes) {
    this.refreshes = refreshes != null ? refreshes : ownRefreshes;
    ownRefreshes.allowCoreThreadTimeOut(true);
    timer.setRemoveOnCancelPolicy(true);
  }

  /**
   * Repeats a task, one run at a time and off the timer, so that a slow run delays no other task.
   */
  public Future<?> every(Duration period, Runnable task) {
    Semaphore turn = new Semaphore(1);
    Runnable tick =
        () -> {
          if (turn.tryAcquire()) {
            CompletableFuture.runAsync(task, io).whenComplete((done, error) -> turn.release());
          }
        };
    return timer.scheduleWithFixedDelay(
        tick, period.toNanos(), period.toNanos(), TimeUnit.NANOSECONDS);
  }

  public void close() {
    timer.shutdownNow();
    ownRefreshes.shutdownNow();
    io.shutdownNow();
  }

  private static ThreadFactory named(String name) {
    CustomizableThreadFactory factory = new CustomizableThreadFactory("cacheaside-" + name + "-");
    factory.setDaemon(true);
    return factory;
  }
}
