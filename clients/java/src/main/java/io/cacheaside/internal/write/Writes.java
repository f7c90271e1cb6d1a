package io.cacheaside.internal.write;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheaside.CacheasideException;
import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Futures;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.BiFunction;
import java.util.function.Supplier;

/** HOLD before a database write, and INVALIDATE, PURGE or a put once it is over. */
public final class Writes {
  private final Syncs syncs;
  private final Invalidator invalidator;
  private final Duration holdFor;

  public Writes(Syncs syncs, Invalidator invalidator, Duration holdFor) {
    this.syncs = syncs;
    this.invalidator = invalidator;
    this.holdFor = holdFor;
  }

  /**
   * Runs a write on this thread, with its keys held.
   *
   * @param refine adds what the write's result tells about a key to its invalidation
   */
  public <T> T write(
      Writer writer,
      Collection<String> keys,
      Supplier<T> action,
      BiFunction<Invalidation, T, Invalidation> refine) {
    List<Invalidation> plain =
        Futures.join(hold(writer, keys.stream().map(Invalidation::of).toList()));
    T result;
    List<Invalidation> refined;
    try {
      result = action.get();
      refined = plain.stream().map(one -> refine.apply(one, result)).toList();
    } catch (Throwable e) {
      // The action may have committed before it failed.
      finishAfter(e, writer, plain);
      throw e;
    }
    Futures.join(finish(writer, refined));
    return result;
  }

  /**
   * In a transaction the write has yet to commit, so the keys are held until it ends.
   *
   * @return how many keys had a value or a load to affect; 0 if a transaction has deferred them
   */
  public CompletableFuture<Integer> invalidate(Writer writer, List<Invalidation> all) {
    return writer.isInTransaction()
        ? hold(writer, all).thenCompose(held -> finish(writer, held))
        : finish(writer, all);
  }

  /** Like {@link #invalidate}, but a transaction defers only the wait for near caches. */
  public CompletableFuture<Integer> invalidateNow(Writer writer, Invalidation one) {
    return invalidator.announce(writer, List.of(one));
  }

  /** An outage does not stop the write: the invalidation after it is what counts. */
  private CompletableFuture<List<Invalidation>> hold(Writer writer, List<Invalidation> all) {
    Transaction open = writer.transaction();
    Map<String, byte[]> tokens = new HashMap<>();
    Set<String> keys = new LinkedHashSet<>();
    for (Invalidation one : all) {
      byte[] token = writer.isInTransaction() ? open.holdOn(one.key) : null;
      if (token != null) {
        tokens.put(one.key, token);
      } else if (one.key != null && !one.soft) {
        keys.add(one.key);
      }
    }
    List<Command> holds =
        keys.stream()
            .map(key -> Invalidation.of(key).holdingFor(holdFor).command(writer.id()))
            .toList();
    return sendHolds(writer, holds)
        .thenCompose(
            replies -> {
              Iterator<String> key = keys.iterator();
              replies.forEach(
                  reply ->
                      tokens.put(
                          key.next(),
                          reply.error() == null ? (byte[]) reply.fields().get(0) : null));
              List<Invalidation> held =
                  all.stream().map(one -> one.ending(tokens.get(one.key))).toList();
              try {
                Link.throwMistake(replies);
                return completedFuture(held);
              } catch (CacheasideException e) {
                return finishAfter(e, writer, held.stream().filter(h -> h.hold != null).toList());
              }
            });
  }

  /**
   * It waits for near caches, so that no copy is left when the write commits. A transaction would
   * keep its locks meanwhile, and leaves all waiting to the invalidation after its end.
   */
  private CompletableFuture<List<Reply>> sendHolds(Writer writer, List<Command> holds) {
    Caller caller = writer.caller();
    return writer.isInTransaction()
        ? caller.send(holds)
        : syncs
            .send(holds, caller::send)
            .thenCompose(
                written -> caller.after(written.synced()).thenApply(mistake -> written.replies()));
  }

  private CompletableFuture<Integer> finish(Writer writer, List<Invalidation> all) {
    Transaction transaction = writer.transaction();
    if (transaction != null && transaction.defer(all)) {
      return completedFuture(0);
    }
    // A future can outlast the transaction that it wrote in.
    boolean isUndone = transaction != null && transaction.hasRolledBack();
    return invalidator.announce(
        writer, isUndone ? all.stream().map(Invalidation::uncommitted).toList() : all);
  }

  /** Fails with the error, which carries any other. */
  private <T> CompletableFuture<T> finishAfter(
      Throwable error, Writer writer, List<Invalidation> all) {
    List<Invalidation> uncommitted = all.stream().map(Invalidation::uncommitted).toList();
    return finish(writer, uncommitted)
        .handle(
            (affected, second) -> {
              if (second != null) {
                error.addSuppressed(Futures.cause(second));
              }
              throw new CompletionException(error);
            });
  }
}
