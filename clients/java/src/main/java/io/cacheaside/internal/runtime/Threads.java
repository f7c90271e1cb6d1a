package io.cacheaside.internal.runtime;

import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.ForkJoinWorkerThread;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;
import org.springframework.util.ClassUtils;

/** The client's threads. All are daemons, started on demand. */
public final class Threads {
  private static final int REFRESH_THREADS = 4;
  private static final int FUTURE_THREADS = 32;
  private static final int QUEUED_REFRESHES = 64;

  /** For work that waits on Redis. Its users bound how much there is. */
  public final ExecutorService io = Executors.newCachedThreadPool(named("io"));

  /** For the steps of reactive calls, which do not block. */
  public final ExecutorService publishers = pool(Runtime.getRuntime().availableProcessors());

  /** For the steps of calls that return a future, whose methods often do block. */
  public final ExecutorService futures = pool(FUTURE_THREADS);

  public final Executor refreshes;
  final Set<Job> jobs = ConcurrentHashMap.newKeySet();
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

  /** Runs a task that does not block. After the close it runs at once, so that nobody hangs. */
  public Future<?> at(Deadline time, Runnable task) {
    try {
      return timer.schedule(task, time.nanosLeft(), TimeUnit.NANOSECONDS);
    } catch (RejectedExecutionException e) {
      return CompletableFuture.runAsync(task, Runnable::run);
    }
  }

  /**
   * It starts threads only as it needs them, replaces one that joins a future, and needs no close.
   */
  private static ExecutorService pool(int size) {
    ClassLoader loader = ClassUtils.getDefaultClassLoader();
    return new ForkJoinPool(
        size,
        pool -> {
          ForkJoinWorkerThread thread = new ForkJoinWorkerThread(pool) {};
          thread.setName("cacheaside-async");
          thread.setContextClassLoader(loader);
          return thread;
        },
        null,
        true);
  }

  /** Lets them end their steps, all at once. */
  public void stopJobs() {
    List.copyOf(jobs).stream().map(Job::beginToStop).toList().forEach(Runnable::run);
  }

  public void close() {
    timer.shutdown();
    ownRefreshes.shutdownNow();
    io.shutdownNow();
  }

  private static ThreadFactory named(String name) {
    CustomizableThreadFactory factory = new CustomizableThreadFactory("cacheaside-" + name + "-");
    factory.setDaemon(true);
    return factory;
  }
}
