package io.cacheaside;

import io.cacheaside.internal.runtime.Job;

/**
 * Rebuilds a {@link Filter} whenever it is due. As a bean, it stops with the context. A stop gives
 * up any build that is under way, and the filter stays until its TTL ends.
 */
public final class FilterKeeper extends BackgroundJob {
  FilterKeeper(Job job) {
    super(job);
    job.start();
  }
}
