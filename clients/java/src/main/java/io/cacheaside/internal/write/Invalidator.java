package io.cacheaside.internal.write;

import static io.cacheaside.internal.protocol.Command.option;
import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheaside.CacheasideException;
import io.cacheaside.Counter;
import io.cacheaside.InvalidationException;
import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Counters;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;

/** Sends invalidations and puts, and deals with those that Redis does not confirm. */
public final class Invalidator {
  private final Syncs syncs;
  private final Backlog backlog;
  private final Counters counters;

  /** Any key that this client may use, once it may be given puts. */
  private volatile String markKey;

  public Invalidator(Syncs syncs, Backlog backlog, Counters counters) {
    this.syncs = syncs;
    this.backlog = backlog;
    this.counters = counters;
  }

  /** From now on a MARK follows each change, so that a put just after it is known to be later. */
  public void expectPuts(String anyKey) {
    markKey = anyKey;
  }

  /** Marks the start of a method that will put. Null if Redis is down. */
  public Moment mark(Link link) {
    long nanos = System.nanoTime();
    byte[] mark = Moment.note(link.send(List.of(Command.of(Verb.MARK, markKey))).get(0));
    return mark == null ? null : new Moment(nanos, mark);
  }

  /**
   * Sends now, and waits as {@link Writer#after} says. Answers how many keys had a value or a load
   * to affect.
   */
  CompletableFuture<Integer> announce(Writer writer, List<Invalidation> all) {
    if (all.isEmpty()) {
      return completedFuture(0);
    }
    List<Invalidation> unmarked =
        all.stream().filter(one -> one.put != null && one.put.needsMark()).toList();
    return writer
        .caller()
        .sendAlways(unmarked.stream().map(one -> Command.of(Verb.MARK, one.key)).toList())
        .thenCompose(marks -> send(writer, all, pair(unmarked, marks)));
  }

  private CompletableFuture<Integer> send(
      Writer writer, List<Invalidation> all, Map<Invalidation, Reply> marks) {
    Caller caller = writer.caller();
    long arrived = System.nanoTime();
    List<Command> commands = new ArrayList<>();
    for (Invalidation one : all) {
      if (one.onRemoval != null) {
        commands.add(Command.of(Verb.PEEK, one.key));
      }
      commands.add(command(one, writer.id(), marks.get(one), arrived));
    }
    if (markKey != null) {
      commands.add(Command.of(Verb.MARK, Objects.requireNonNullElse(all.get(0).key, markKey)));
    }
    return syncs
        .send(commands, caller::sendAlways)
        .thenCompose(
            written -> {
              Map<Invalidation, CacheasideException> failures = new LinkedHashMap<>();
              int affected = settle(all, written.replies().iterator(), marks, failures);
              return writeThrough(caller, all, failures)
                  .thenCompose(
                      through ->
                          writer
                              .after(
                                  written
                                      .synced()
                                      .thenCombine(through.synced(), (mistake, same) -> mistake))
                              .thenApply(
                                  mistake -> {
                                    if (mistake != null) {
                                      all.forEach(one -> failures.putIfAbsent(one, mistake));
                                    }
                                    report(failures);
                                    Link.throwMistake(through.replies());
                                    return affected;
                                  }));
            });
  }

  private CompletableFuture<Syncs.Written> writeThrough(
      Caller caller, List<Invalidation> all, Map<Invalidation, ?> failures) {
    List<Command> stores = new ArrayList<>();
    for (Invalidation one : all) {
      if (one.through != null && failures.isEmpty()) {
        stores.add(one.through);
      }
    }
    return syncs.send(stores, caller::send);
  }

  private static Map<Invalidation, Reply> pair(List<Invalidation> sent, List<Reply> replies) {
    Map<Invalidation, Reply> pairs = new LinkedHashMap<>();
    for (int i = 0; i < sent.size(); i++) {
      pairs.put(sent.get(i), replies.get(i));
    }
    return pairs;
  }

  private static Command command(Invalidation one, long writer, Reply mark, long arrivedNanos) {
    if (one.put == null || mark != null && mark.error() != null) {
      return one.command(writer);
    }
    Moment since = one.put.since();
    List<Object> guard;
    if (since == null) {
      guard = List.of("FORCE");
    } else if (mark == null) {
      guard = option("SINCE", since.mark());
    } else {
      guard =
          List.of(
              option("SINCE", mark.fields().get(0)),
              option("BACKDATE", since.millisBefore(arrivedNanos)),
              option("AFTER", since.mark()));
    }
    Command store = one.put.store();
    return Command.of(store.verb(), store.args(), guard, option("HOLD", one.hold), "BY", writer);
  }

  /**
   * Notes the failures, and answers how many keys were affected. A put that got no mark has only
   * invalidated, and its caller must hear of that.
   */
  private int settle(
      List<Invalidation> all,
      Iterator<Reply> replies,
      Map<Invalidation, Reply> marks,
      Map<Invalidation, CacheasideException> failures) {
    int affected = 0;
    for (Invalidation one : all) {
      Reply before = one.onRemoval == null ? null : replies.next();
      Reply reply = replies.next();
      CacheasideException error = reply.error();
      if (error instanceof Outage) {
        backlog.add(one);
      }
      error = error == null && marks.containsKey(one) ? marks.get(one).error() : error;
      if (error != null) {
        counters.warn(
            Counter.FAILED_INVALIDATIONS, "An invalidation failed: " + error.getMessage(), null);
        failures.put(one, error);
      } else if (reply.fields().get(0) instanceof Long count) {
        affected += count.intValue();
        // Of many callers, one finds the value. The count alone would take a running load for one.
        if (before != null
            && count == 1
            && before.error() == null
            && Answer.parse(before.fields(), 0).status() == Answer.Status.HIT) {
          one.onRemoval.run();
        }
      }
    }
    replies.forEachRemaining(Moment::note);
    return affected;
  }

  /** Each handler hears of its own. What is not handled is thrown, as one error if it can be. */
  private static void report(Map<Invalidation, CacheasideException> failures) {
    List<String> keys = new ArrayList<>();
    CacheasideException cause = null;
    RuntimeException other = null;
    for (var failure : failures.entrySet()) {
      Invalidation one = failure.getKey();
      List<String> own = one.key == null ? List.of() : List.of(one.key);
      try {
        if (one.onFailure != null) {
          one.onFailure.accept(new InvalidationException(own, failure.getValue()));
          continue;
        }
      } catch (RuntimeException e) {
        other = e instanceof InvalidationException ? other : e;
      }
      keys.addAll(own);
      cause = failure.getValue();
    }
    if (cause != null) {
      throw other != null ? other : new InvalidationException(keys, cause);
    }
  }
}
