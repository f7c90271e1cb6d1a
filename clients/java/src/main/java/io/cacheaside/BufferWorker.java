package io.cacheaside;

import io.cacheaside.internal.Engine;
import io.cacheaside.internal.buffer.Drainer;
import io.cacheaside.internal.buffer.Store;
import io.cacheaside.internal.read.Options;
import io.cacheaside.internal.runtime.Job;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.write.Invalidation;
import java.time.Duration;
import java.util.Collection;
import java.util.Objects;
import java.util.function.Function;

/**
 * Saves a {@link Buffer}'s writes in batches. Any number may run, in any process. As a bean, it
 * starts and stops with the context. Set its options before it starts. A stop finishes the batch in
 * hand, and other writes stay in Redis.
 */
public final class BufferWorker extends BackgroundJob {
  private final Drainer drainer;

  BufferWorker(Engine engine, String key, Store store) {
    this(
        engine,
        key,
        new Drainer(
            engine.link,
            engine.threads,
            engine.counters,
            key,
            store,
            keys -> engine.invalidate(keys.stream().map(Invalidation::of).toList())));
  }

  private BufferWorker(Engine engine, String key, Drainer drainer) {
    super(
        new Job(engine.threads, "The worker of the buffer " + Logging.quote(key), drainer::round));
    this.drainer = drainer;
  }

  /** Gives the keys that depend on an id's row, to be invalidated once it is saved. */
  public BufferWorker invalidates(Function<String, ? extends Collection<String>> keysOfId) {
    drainer.keysOfId = Objects.requireNonNull(keysOfId, "keysOfId");
    return this;
  }

  /** How often it saves. The default is a second. */
  public BufferWorker interval(Duration interval) {
    drainer.interval = Options.positive("interval", interval);
    return this;
  }

  /** How long other workers leave a batch to this one. The default is 30 seconds. */
  public BufferWorker lease(Duration lease) {
    drainer.lease = Options.positive("lease", lease);
    return this;
  }

  /** Like {@link #flush(Duration)}, waiting for up to a minute. */
  public void flush() {
    flush(Duration.ofMinutes(1));
  }

  /**
   * Returns once every earlier write is saved or dead, and its keys are invalidated. It works on
   * another thread, outside the caller's transaction, and throws the first error that it meets.
   *
   * @param wait how long to wait for a batch that another worker has
   */
  public void flush(Duration wait) {
    drainer.flush(Objects.requireNonNull(wait, "wait"));
  }
}
