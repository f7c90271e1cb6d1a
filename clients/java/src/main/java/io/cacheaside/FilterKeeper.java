package io.cacheaside;

import io.cacheaside.internal.runtime.Job;
import org.springframework.context.SmartLifecycle;

/** Rebuilds a {@link Filter} whenever it is due. As a bean, it stops with the context. */
public final class FilterKeeper implements AutoCloseable, SmartLifecycle {
  private final Job job;

  FilterKeeper(Job job) {
    this.job = job;
    job.start();
  }

  @Override
  public void start() {
    job.start();
  }

  /** Gives up any build that is under way. The filter stays until its TTL ends. */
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
