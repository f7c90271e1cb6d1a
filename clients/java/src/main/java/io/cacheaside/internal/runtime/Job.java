package io.cacheaside.internal.runtime;

import java.time.Duration;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.BooleanSupplier;
import org.springframework.util.Assert;

/** Repeats a step on a thread of its own, until it or the client is stopped. */
public final class Job {
  /** How long a stop waits for the step to end, before it interrupts it. */
  private static final Duration PATIENCE = Duration.ofSeconds(10);

  private final Threads threads;
  private final String name;
  private final Step step;
  private CountDownLatch stopping;
  private Future<?> run;

  /** It deals with its own errors. */
  public interface Step {
    /** Answers how long to pause. It should end soon once the job is stopping. */
    Duration run(BooleanSupplier isStopping);
  }

  public Job(Threads threads, String name, Step step) {
    this.name = name;
    this.threads = threads;
    this.step = step;
  }

  public synchronized void start() {
    Assert.state(!threads.io.isShutdown(), "This Cacheaside is closed");
    if (run == null) {
      CountDownLatch latch = new CountDownLatch(1);
      stopping = latch;
      run = threads.io.submit(() -> repeat(latch));
      threads.jobs.add(this);
    }
  }

  private void repeat(CountDownLatch latch) {
    BooleanSupplier isStopping = () -> latch.getCount() == 0 || threads.io.isShutdown();
    while (!isStopping.getAsBoolean()) {
      Duration pause = step.run(isStopping);
      // The application's code may have left an interrupt behind, which would skip the pause.
      Thread.interrupted();
      try {
        latch.await(pause.toNanos(), TimeUnit.NANOSECONDS);
      } catch (InterruptedException e) {
        // Only a stop ends the job. This may be a late one from a time limit around the step.
      }
    }
  }

  public synchronized boolean isRunning() {
    return run != null;
  }

  public void stop() {
    beginToStop().run();
  }

  /** Returns the wait for its end. */
  synchronized Runnable beginToStop() {
    Future<?> ending = run;
    if (ending == null) {
      return () -> {};
    }
    run = null;
    threads.jobs.remove(this);
    stopping.countDown();
    Deadline deadline = Deadline.in(PATIENCE);
    return () -> {
      try {
        ending.get(deadline.nanosLeft(), TimeUnit.NANOSECONDS);
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
      } catch (ExecutionException | TimeoutException e) {
        Logging.LOG.warn(name + " did not stop by itself: " + e);
        ending.cancel(true);
      }
    };
  }
}
