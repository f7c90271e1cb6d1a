package io.cacheaside.internal.write;

import static io.cacheaside.internal.protocol.Command.option;

import io.cacheaside.CacheasideException;
import io.cacheaside.Counter;
import io.cacheaside.InvalidationException;
import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Counters;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;

/** Sends invalidations and puts, and deals with those that Redis does not confirm. */
public final class Invalidator {
  private final Backlog backlog;
  private final Counters counters;

  /** Any key that this client may use, once it may be given puts. */
  private volatile String markKey;

  public Invalidator(Backlog backlog, Counters counters) {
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

  /** Answers how many keys had a value or a load to affect. */
  CompletableFuture<Integer> announce(Caller caller, long writer, List<Invalidation> all) {
    List<Invalidation> unmarked =
        all.stream().filter(one -> one.put != null && one.put.needsMark()).toList();
    return caller
        .sendAlways(unmarked.stream().map(one -> Command.of(Verb.MARK, one.key)).toList())
        .thenCompose(
            marks -> {
              long arrived = System.nanoTime();
              Map<Invalidation, Reply> marked = pair(unmarked, marks);
              List<Command> commands = new ArrayList<>();
              all.forEach(one -> commands.add(command(one, writer, marked.get(one), arrived)));
              return sendMarked(caller, commands, all.isEmpty() ? null : all.get(0).key)
                  .thenApply(replies -> settle(pair(all, replies), marked));
            })
        .thenCompose(
            affected ->
                caller
                    .send(all.stream().map(one -> one.through).filter(Objects::nonNull).toList())
                    .thenAccept(Link::throwMistake)
                    .thenApply(none -> affected));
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

  private CompletableFuture<List<Reply>> sendMarked(
      Caller caller, List<Command> commands, String key) {
    if (markKey == null || commands.isEmpty()) {
      return caller.sendAlways(commands);
    }
    commands.add(Command.of(Verb.MARK, key != null ? key : markKey));
    return caller
        .sendAlways(commands)
        .thenApply(
            replies -> {
              Moment.note(replies.get(replies.size() - 1));
              return replies;
            });
  }

  /** A put that got no mark has only invalidated, and its caller must hear of that. */
  private int settle(Map<Invalidation, Reply> replies, Map<Invalidation, Reply> marks) {
    int affected = 0;
    Map<Invalidation, CacheasideException> failures = new LinkedHashMap<>();
    for (var pair : replies.entrySet()) {
      Invalidation one = pair.getKey();
      CacheasideException error = pair.getValue().error();
      if (error instanceof Outage) {
        backlog.add(one);
      }
      error = error == null && marks.containsKey(one) ? marks.get(one).error() : error;
      if (error != null) {
        counters.warn(
            Counter.FAILED_INVALIDATIONS, "An invalidation failed: " + error.getMessage(), null);
        failures.put(one, error);
      } else if (pair.getValue().fields().get(0) instanceof Long count) {
        affected += count.intValue();
      }
    }
    report(failures);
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
