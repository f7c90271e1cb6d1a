package io.cacheaside.internal.runtime;

import io.cacheaside.CacheasideException;
import java.time.Duration;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** An instant on the monotonic clock. */
public record Deadline(long nanos) {
  public static Deadline in(Duration time) {
    return new Deadline(System.nanoTime() + time.toNanos());
  }

  /** This, or that long from now if that is sooner. */
  public Deadline orIn(Duration time) {
    return nanosLeft() <= time.toNanos() ? this : in(time);
  }

  public long nanosLeft() {
    return nanos - System.nanoTime();
  }

  public boolean passed() {
    return nanosLeft() <= 0;
  }

  /** Waits for a future whose failure is unchecked. */
  public <T> T await(Future<T> future) throws TimeoutException {
    try {
      return future.get(nanosLeft(), TimeUnit.NANOSECONDS);
    } catch (InterruptedException e) {
      throw interrupted(e);
    } catch (ExecutionException e) {
      if (e.getCause() instanceof Error error) {
        throw error;
      }
      throw e.getCause() instanceof RuntimeException cause
          ? cause
          : new CompletionException(e.getCause());
    }
  }

  /** Sleeps that long, or until the deadline. */
  public void pause(long millis) {
    try {
      TimeUnit.NANOSECONDS.sleep(Math.min(nanosLeft(), TimeUnit.MILLISECONDS.toNanos(millis)));
    } catch (InterruptedException e) {
      throw interrupted(e);
    }
  }

  private static CacheasideException interrupted(InterruptedException e) {
    Thread.currentThread().interrupt();
    return new CacheasideException("Interrupted while waiting", e);
  }
}
