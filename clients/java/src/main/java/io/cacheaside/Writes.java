package io.cacheaside;

import static io.cacheaside.Command.option;

import io.cacheaside.Command.Verb;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.function.Supplier;
import org.springframework.util.Assert;

/** HOLD before a database write, and INVALIDATE or PURGE once it is over. */
final class Writes {
  private final Link link;
  private final Backlog backlog;
  private final Transactions transactions;
  private final Duration holdFor;

  Writes(Link link, Backlog backlog, Transactions transactions, Duration holdFor) {
    this.link = link;
    this.backlog = backlog;
    this.transactions = transactions;
    this.holdFor = holdFor;
  }

  /** Adds what a write's result tells about a key to the change that ends its hold. */
  interface Announcer<T> {
    Change announce(Change plain, T result);
  }

  <T> T write(Collection<String> keys, Supplier<T> action, Announcer<T> announcer) {
    Objects.requireNonNull(action, "action");
    List<Change> plain = hold(List.copyOf(keys));
    T result;
    List<Change> changes;
    try {
      result = action.get();
      changes = plain.stream().map(change -> announcer.announce(change, result)).toList();
    } catch (Throwable e) {
      // The action may have committed before it failed.
      finishAfter(e, plain);
      throw e;
    }
    finish(changes);
    return result;
  }

  /** An outage does not stop the write: the invalidation after it is what counts. */
  private List<Change> hold(List<String> keys) {
    List<Outcome> holds = link.send(keys.stream().map(key -> hold(key, holdFor)).toList());
    List<Change> changes = new ArrayList<>();
    List<Change> held = new ArrayList<>();
    for (int i = 0; i < keys.size(); i++) {
      Object token = holds.get(i).error() == null ? holds.get(i).fields().get(0) : null;
      changes.add(
          new Change(keys.get(i), Command.of(Verb.INVALIDATE, keys.get(i), option("HOLD", token))));
      if (token != null) {
        held.add(changes.get(i));
      }
    }
    try {
      Link.throwRefusal(holds);
    } catch (CacheasideException e) {
      finishAfter(e, held);
      throw e;
    }
    return changes;
  }

  static Command hold(String key, Duration time) {
    return Command.of(Verb.HOLD, key, option("PX", time));
  }

  static Change atVersion(Change plain, Long version, Command through) {
    Assert.isTrue(version == null || version >= 0, "A version cannot be negative");
    return new Change(
        plain.key(),
        plain.always(),
        Command.of(Verb.INVALIDATE, plain.always().args(), option("VERSION", version)),
        through);
  }

  /** In a transaction the write has yet to commit, so the keys are held until it ends. */
  void invalidate(List<String> keys, Long version) {
    List<Change> plain =
        openTransaction() != null
            ? hold(keys)
            : keys.stream().map(key -> new Change(key, Command.of(Verb.INVALIDATE, key))).toList();
    finish(plain.stream().map(change -> atVersion(change, version, null)).toList());
  }

  void softInvalidate(List<String> keys) {
    finish(
        keys.stream()
            .map(key -> new Change(key, Command.of(Verb.INVALIDATE, key, "SOFT")))
            .toList());
  }

  void purge(Purge purge) {
    if (!purge.isEmpty()) {
      finish(List.of(new Change(null, purge.command())));
    }
  }

  private void finish(List<Change> changes) {
    Transaction transaction = openTransaction();
    if (transaction != null) {
      transaction.defer(changes);
    } else {
      backlog.announce(changes, true);
    }
  }

  private void finishAfter(Throwable error, List<Change> changes) {
    try {
      finish(changes);
    } catch (RuntimeException e) {
      error.addSuppressed(e);
    }
  }

  private Transaction openTransaction() {
    Transaction transaction = transactions.current();
    return transaction == null || transaction.isOver() ? null : transaction;
  }
}
