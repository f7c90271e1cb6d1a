package io.cacheaside.internal.write;

import static io.cacheaside.internal.protocol.Command.option;

import io.cacheaside.CacheasideException;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Reply;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.function.Supplier;
import org.springframework.util.Assert;

/** HOLD before a database write, and INVALIDATE or PURGE once it is over. */
public final class Writes {
  private final Link link;
  private final Invalidator invalidator;
  private final TransactionTracker transactions;
  private final Duration holdFor;

  public Writes(
      Link link, Invalidator invalidator, TransactionTracker transactions, Duration holdFor) {
    this.link = link;
    this.invalidator = invalidator;
    this.transactions = transactions;
    this.holdFor = holdFor;
  }

  /** Adds what a write's result tells about a key to the change that ends its hold. */
  public interface Announcer<T> {
    Invalidation announce(Invalidation plain, T result);
  }

  public <T> T write(Collection<String> keys, Supplier<T> action, Announcer<T> announcer) {
    Objects.requireNonNull(action, "action");
    List<Invalidation> plain = hold(List.copyOf(keys));
    T result;
    List<Invalidation> invalidations;
    try {
      result = action.get();
      invalidations =
          plain.stream().map(invalidation -> announcer.announce(invalidation, result)).toList();
    } catch (Throwable e) {
      // The action may have committed before it failed.
      finishAfter(e, plain);
      throw e;
    }
    finish(invalidations);
    return result;
  }

  /** An outage does not stop the write: the invalidation after it is what counts. */
  private List<Invalidation> hold(List<String> keys) {
    List<Reply> holds = link.send(keys.stream().map(key -> hold(key, holdFor)).toList());
    List<Invalidation> invalidations = new ArrayList<>();
    List<Invalidation> held = new ArrayList<>();
    for (int i = 0; i < keys.size(); i++) {
      Object token = holds.get(i).error() == null ? holds.get(i).fields().get(0) : null;
      invalidations.add(
          new Invalidation(
              keys.get(i), Command.of(Verb.INVALIDATE, keys.get(i), option("HOLD", token))));
      if (token != null) {
        held.add(invalidations.get(i));
      }
    }
    try {
      Link.throwMistake(holds);
    } catch (CacheasideException e) {
      finishAfter(e, held);
      throw e;
    }
    return invalidations;
  }

  public static Command hold(String key, Duration time) {
    return Command.of(Verb.HOLD, key, option("PX", time));
  }

  public static Invalidation atVersion(Invalidation plain, Long version, Command through) {
    Assert.isTrue(version == null || version >= 0, "A version cannot be negative");
    return new Invalidation(
        plain.key(),
        plain.always(),
        Command.of(Verb.INVALIDATE, plain.always().args(), option("VERSION", version)),
        through);
  }

  /** In a transaction the write has yet to commit, so the keys are held until it ends. */
  public void invalidate(List<String> keys, Long version) {
    List<Invalidation> plain =
        openTransaction() != null
            ? hold(keys)
            : keys.stream()
                .map(key -> new Invalidation(key, Command.of(Verb.INVALIDATE, key)))
                .toList();
    finish(plain.stream().map(invalidation -> atVersion(invalidation, version, null)).toList());
  }

  public void softInvalidate(List<String> keys) {
    finish(
        keys.stream()
            .map(key -> new Invalidation(key, Command.of(Verb.INVALIDATE, key, "SOFT")))
            .toList());
  }

  public void purge(Command purge) {
    finish(List.of(new Invalidation(null, purge)));
  }

  private void finish(List<Invalidation> invalidations) {
    TransactionState transaction = openTransaction();
    if (transaction != null) {
      transaction.defer(invalidations);
    } else {
      invalidator.announce(invalidations, true);
    }
  }

  private void finishAfter(Throwable error, List<Invalidation> invalidations) {
    try {
      finish(invalidations);
    } catch (RuntimeException e) {
      error.addSuppressed(e);
    }
  }

  private TransactionState openTransaction() {
    TransactionState transaction = transactions.current();
    return transaction == null || transaction.isOver() ? null : transaction;
  }
}
