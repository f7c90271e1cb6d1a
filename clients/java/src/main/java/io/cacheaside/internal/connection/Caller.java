package io.cacheaside.internal.connection;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.runtime.Threads;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;
import java.util.function.Function;

/**
 * How one call waits: by blocking its own thread, or by going on later on an executor. Either way,
 * no step of it runs on a thread of Redis's driver.
 */
public abstract class Caller {
  final Link link;

  /** Ends if the caller stops waiting for its answer. Null for one that blocks, which cannot. */
  private final CompletableFuture<?> gaveUp;

  private Caller(Link link, CompletableFuture<?> gaveUp) {
    this.link = link;
    this.gaveUp = gaveUp;
  }

  /** Its futures are always done, so every step runs on the calling thread. */
  public static Caller blocking(Link link) {
    return new Blocking(link);
  }

  public static Caller async(
      Link link, Threads threads, Executor steps, CompletableFuture<?> gaveUp) {
    return new Async(link, threads, steps, gaveUp);
  }

  /** The work must not block. */
  public void onGivingUp(Runnable work) {
    if (gaveUp != null) {
      gaveUp.thenRun(work);
    }
  }

  public boolean blocks() {
    return this instanceof Blocking;
  }

  /** See {@link Link#send}. */
  public abstract CompletableFuture<List<Reply>> send(List<Command> commands);

  /** See {@link Link#sendAlways}. */
  public abstract CompletableFuture<List<Reply>> sendAlways(List<Command> commands);

  /** Says whether the future, which must not fail, has ended by the deadline. */
  public abstract CompletableFuture<Boolean> await(CompletableFuture<?> future, Deadline deadline);

  /** Goes on after work that has a time limit of its own. No interrupt cuts that short. */
  public abstract <T> CompletableFuture<T> after(CompletableFuture<T> work);

  /** Sleeps that long, or until the deadline. */
  public CompletableFuture<Boolean> pause(long millis, Deadline deadline) {
    return await(new CompletableFuture<>(), deadline.orIn(Duration.ofMillis(millis)));
  }

  private static final class Blocking extends Caller {
    Blocking(Link link) {
      super(link, null);
    }

    @Override
    public <T> CompletableFuture<T> after(CompletableFuture<T> work) {
      return work.isDone() ? work : Futures.attempt(() -> completedFuture(Link.await(() -> work)));
    }

    @Override
    public CompletableFuture<List<Reply>> send(List<Command> commands) {
      return Futures.attempt(() -> completedFuture(link.send(commands)));
    }

    @Override
    public CompletableFuture<List<Reply>> sendAlways(List<Command> commands) {
      return Futures.attempt(() -> completedFuture(link.sendAlways(commands)));
    }

    @Override
    public CompletableFuture<Boolean> await(CompletableFuture<?> future, Deadline deadline) {
      try {
        deadline.await(future);
        return completedFuture(true);
      } catch (TimeoutException e) {
        return completedFuture(false);
      } catch (RuntimeException e) {
        return failedFuture(e);
      }
    }
  }

  private static final class Async extends Caller {
    private final Threads threads;
    private final Executor steps;

    Async(Link link, Threads threads, Executor steps, CompletableFuture<?> gaveUp) {
      super(link, gaveUp);
      this.threads = threads;
      this.steps = steps;
    }

    @Override
    public CompletableFuture<List<Reply>> send(List<Command> commands) {
      return resume(commands, link::submit);
    }

    @Override
    public CompletableFuture<List<Reply>> sendAlways(List<Command> commands) {
      return resume(commands, link::submitAlways);
    }

    @Override
    public <T> CompletableFuture<T> after(CompletableFuture<T> work) {
      return work.isDone() ? work : work.thenApplyAsync(same -> same, steps);
    }

    private CompletableFuture<List<Reply>> resume(
        List<Command> commands, Function<List<Command>, CompletableFuture<List<Reply>>> submit) {
      return commands.isEmpty()
          ? completedFuture(List.of())
          : Futures.attempt(() -> submit.apply(commands)).thenApplyAsync(same -> same, steps);
    }

    @Override
    public CompletableFuture<Boolean> await(CompletableFuture<?> future, Deadline deadline) {
      CompletableFuture<Boolean> ended = new CompletableFuture<>();
      future.whenComplete((result, error) -> ended.complete(true));
      if (!ended.isDone()) {
        Future<?> timer = threads.at(deadline, () -> ended.complete(false));
        ended.thenRun(() -> timer.cancel(false));
      }
      return ended.thenApplyAsync(same -> same, steps);
    }
  }
}
