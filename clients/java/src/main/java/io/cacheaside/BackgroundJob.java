package io.cacheaside;

import io.cacheaside.internal.runtime.Job;
import org.springframework.context.SmartLifecycle;

/** A {@link BufferWorker} or a {@link FilterKeeper}, started and stopped by hand or as a bean. */
// Public, or a caller could not loop over a list of both.
public abstract class BackgroundJob implements AutoCloseable, SmartLifecycle {
  private final Job job;

  BackgroundJob(Job job) {
    this.job = job;
  }

  @Override
  public void start() {
    job.start();
  }

  /** Waits for up to 10 seconds for the work in hand to end, and then interrupts it. */
  @Override
  public void stop() {
    job.stop();
  }

  @Override
  public boolean isRunning() {
    return job.isRunning();
  }

  /** As a bean, it stops after the web server, and just before the client. */
  @Override
  public int getPhase() {
    return Cacheaside.PHASE + 1;
  }

  @Override
  public void close() {
    stop();
  }
}
