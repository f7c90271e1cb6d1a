package io.cacheaside.internal.filter;

import io.cacheaside.CacheasideException;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.connection.Primary;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Threads;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;

/**
 * One scan, for the filters of all primaries. A primary that fails drops out, and the rest go on.
 */
public final class Build {
  private static final int KEYS_PER_ADD = 2000;

  /** The server takes a build for abandoned after 10 seconds with no ADD. */
  private static final Duration HEARTBEAT = Duration.ofSeconds(3);

  private static final Duration HUNG_AFTER = Duration.ofMinutes(5);

  private final Link link;
  private final Threads threads;
  private final Recipe recipe;

  /** The id of the build on each primary that is still taking part. */
  private final Map<Primary, Object> ids = new ConcurrentHashMap<>();

  private final Map<Primary, Object> droppedOut = new LinkedHashMap<>();
  private final Map<Primary, CacheasideException> failures = new LinkedHashMap<>();
  private volatile Deadline hungAt;
  private volatile boolean hasHung;

  public Build(Link link, Threads threads, Recipe recipe) {
    this.link = link;
    this.threads = threads;
    this.recipe = recipe;
  }

  public static void drop(Link link, String prefix) {
    Command drop = Command.of(Verb.FILTER, "DROP", prefix);
    var sent = link.awaitPrimaries(true).stream().map(one -> one.submit(drop)).toList();
    sent.stream().map(CompletableFuture::join).toList().forEach(Reply::orThrow);
  }

  /** Answers how many keys the scan gave. */
  public long runNow() {
    begin(link.awaitPrimaries(true));
    long added = ids.isEmpty() ? 0 : finish(() -> false);
    throwFailure();
    return added;
  }

  /**
   * Asks the primaries one by one, in the order that all use, so that two processes do not each get
   * a part. Answers whether it is due, and this process's to build.
   */
  boolean beginIfDue() {
    List<Primary> notDue = new ArrayList<>();
    for (Primary primary : link.awaitPrimaries(false)) {
      Reply reply = primary.submit(recipe.begin(true)).join();
      if ("BUILDING".equals(reply.errorCode())) {
        abort(ids);
        return false;
      }
      noteBegin(primary, reply);
      if (reply.error() == null && !ids.containsKey(primary)) {
        notDue.add(primary);
      }
    }
    if (!ids.isEmpty()) {
      begin(notDue);
    }
    return !ids.isEmpty();
  }

  private void begin(Collection<? extends Primary> primaries) {
    Map<Primary, CompletableFuture<Reply>> sent = new LinkedHashMap<>();
    primaries.forEach(primary -> sent.put(primary, primary.submit(recipe.begin(false))));
    sent.forEach((primary, reply) -> noteBegin(primary, reply.join()));
  }

  private void noteBegin(Primary primary, Reply reply) {
    if (reply.error() != null) {
      fail(primary, reply.error());
    } else if (!reply.isNil()) {
      ids.put(primary, reply.fields().get(0));
    }
  }

  /** Scans and commits. It throws the scan's errors, and keeps the primaries' for later. */
  long finish(BooleanSupplier isStopping) {
    hungAt = Deadline.in(HUNG_AFTER);
    Future<?> heartbeat = threads.every(HEARTBEAT, this::showLife);
    try {
      long added = scan(isStopping);
      // A scan that the stop has interrupted may have ended early without an error.
      checkStop(isStopping);
      settle(send(ids, "COMMIT", Command.option("PX", recipe.ttl())));
      if (added > recipe.capacity()) {
        recipe.warn(
            "has %d keys, over its capacity of %d, so more absent keys slip through"
                .formatted(added, recipe.capacity()));
      }
      return added;
    } catch (Throwable e) {
      abort(ids).forEach(e::addSuppressed);
      throw e;
    } finally {
      heartbeat.cancel(false);
      abort(droppedOut);
    }
  }

  private static void checkStop(BooleanSupplier isStopping) {
    if (isStopping.getAsBoolean()) {
      throw new CancellationException();
    }
  }

  /** Or every other process would start a scan too, while a slow query has given no row. */
  private void showLife() {
    if (!hungAt.passed()) {
      send(ids, "ADD", recipe.prefix());
    } else if (!hasHung) {
      hasHung = true;
      recipe.warn("has a scan that seems to hang, so another process may build it");
    }
  }

  /** Reads the next keys while the servers add the last ones. */
  private long scan(BooleanSupplier isStopping) {
    long added = 0;
    Map<Primary, CompletableFuture<Reply>> sent = Map.of();
    try (Stream<String> stream = recipe.scan().get()) {
      List<String> batch = new ArrayList<>();
      for (Iterator<String> keys = stream.iterator(); !ids.isEmpty() && keys.hasNext(); ) {
        checkStop(isStopping);
        batch.add(keys.next());
        if (batch.size() == KEYS_PER_ADD || !keys.hasNext()) {
          settle(sent);
          sent = send(ids, "ADD", Command.words(batch));
          added += batch.size();
          batch.clear();
          hungAt = Deadline.in(HUNG_AFTER);
        }
      }
    }
    settle(sent);
    return added;
  }

  private static Map<Primary, CompletableFuture<Reply>> send(
      Map<Primary, Object> builds, String action, Object arguments) {
    Map<Primary, CompletableFuture<Reply>> sent = new LinkedHashMap<>();
    builds.forEach(
        (primary, id) ->
            sent.put(primary, primary.submit(Command.of(Verb.FILTER, action, id, arguments))));
    return sent;
  }

  private void settle(Map<Primary, CompletableFuture<Reply>> sent) {
    sent.forEach(
        (primary, reply) -> {
          CacheasideException error = reply.join().error();
          if (error != null) {
            droppedOut.put(primary, ids.remove(primary));
            fail(primary, error);
          }
        });
  }

  private void fail(Primary primary, CacheasideException error) {
    failures.put(primary, error);
    if (error instanceof Outage) {
      link.suspectPrimaries();
    }
  }

  /** The server would keep the build's memory, and so refuse later builds. Returns the errors. */
  private static List<CacheasideException> abort(Map<Primary, Object> builds) {
    return send(builds, "ABORT", List.of()).values().stream()
        .map(reply -> reply.join().error())
        .filter(error -> error != null)
        .toList();
  }

  boolean isCommittedAnywhere() {
    return !ids.isEmpty();
  }

  /** Whether every primary that began the build has finished it. */
  boolean isWhole() {
    return droppedOut.isEmpty();
  }

  void throwFailure() {
    for (CacheasideException failure : failures.values()) {
      throw failure;
    }
  }
}
