package io.cacheaside.internal.connection;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheaside.CacheasideException;
import io.cacheaside.Counter;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.runtime.Threads;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.Assert;

/** The way to Redis, with a circuit breaker so that an outage costs few callers a time-out. */
public final class Link {
  private static final int SILENCES_TO_PAUSE = 3;
  private static final Duration PAUSE = Duration.ofSeconds(1);
  private static final int MGET_KEYS = 1000;

  private final Driver driver;
  private final Duration timeout;
  private final Semaphore waiting;
  private final Executor threads;
  private final Counters counters;
  private final AtomicInteger silences = new AtomicInteger();
  private final AtomicReference<Deadline> pausedUntil = new AtomicReference<>();
  private volatile boolean closed;

  public static Link open(
      RedisConnectionFactory factory,
      Duration timeout,
      int maxWaiting,
      Threads threads,
      Counters counters) {
    Driver driver = Driver.of(factory, timeout, maxWaiting, threads.io);
    return new Link(driver, timeout, maxWaiting, threads.io, counters);
  }

  private Link(
      Driver driver, Duration timeout, int maxWaiting, Executor threads, Counters counters) {
    this.driver = driver;
    this.timeout = timeout;
    this.waiting = new Semaphore(maxWaiting);
    this.threads = threads;
    this.counters = counters;
    try {
      driver.warmUp(Deadline.in(timeout.plusSeconds(5)));
    } catch (Outage e) {
      counters.warn(Counter.REDIS_ERRORS, e.getMessage(), null);
    }
  }

  /** Sends what the cache can do without, unless Redis failed a moment ago. */
  public List<Reply> send(List<Command> commands) {
    return commands.isEmpty() || admits()
        ? sendAlways(commands)
        : Collections.nCopies(commands.size(), Reply.failed(Outage.paused()));
  }

  /** Sends whatever the breaker says: a skipped invalidation would leave old values. */
  public List<Reply> sendAlways(List<Command> commands) {
    Assert.state(!closed, "This Cacheaside is closed");
    if (commands.isEmpty()) {
      return List.of();
    }
    // An interrupted thread must still end its leases and invalidate. The time-out bounds this.
    boolean interrupted = Thread.interrupted();
    try {
      return recordHealth(driver.send(commands));
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  /** Like {@link #send}, without blocking. The future never fails, and may end on an I/O thread. */
  public CompletableFuture<List<Reply>> submit(List<Command> commands) {
    return CompletableFuture.supplyAsync(() -> send(commands), threads);
  }

  /** Like {@link #sendAlways}, without blocking. */
  public CompletableFuture<List<Reply>> submitAlways(List<Command> commands) {
    return CompletableFuture.supplyAsync(() -> sendAlways(commands), threads);
  }

  /**
   * Sends a GET with BLOCK, until the deadline or for the longest BLOCK. Cancelling the future
   * gives up the wait, and any lease that it brings.
   *
   * @return null if no connection is free for that
   */
  public CompletableFuture<Reply> block(String key, byte[][] options, Deadline deadline) {
    if (pausedUntil.get() != null || !waiting.tryAcquire()) {
      return null;
    }
    long millis = Math.max(1, Math.min(deadline.nanosLeft() / 1_000_000 + 1, 30_000));
    Command command = Command.of(Verb.GET, key, options, "BLOCK", millis);
    CompletableFuture<Reply> result = new CompletableFuture<>();
    CompletableFuture.supplyAsync(() -> driver.block(command), threads)
        .thenAccept(
            reply -> {
              waiting.release();
              if (!result.complete(reply) && reply.error() == null) {
                sendForTokens(
                    Verb.RELEASE, Map.of(key, Answer.parse(reply.fields(), 0)), List.of());
              }
            });
    return result.completeOnTimeout(
        Reply.failed(Outage.silence(new TimeoutException())),
        timeout.toMillis() + millis,
        TimeUnit.MILLISECONDS);
  }

  public boolean isCluster() {
    return driver.isCluster();
  }

  /** Throws unless every primary answers and has loaded the module. */
  public void check() {
    sendAlways(List.of(Command.of(Verb.PEEK, "cacheaside:health"))).get(0).orThrow();
  }

  List<Object> call(Command command) {
    return send(List.of(command)).get(0).orThrow();
  }

  public Answer read(Verb verb, String key, byte[][] options) {
    byte[][] args = new byte[options.length + 1][];
    args[0] = key.getBytes(UTF_8);
    System.arraycopy(options, 0, args, 1, options.length);
    return Answer.parse(call(new Command(verb, args)), 0);
  }

  /** Reads with MGET, one for each slot in a cluster. Keys that an outage hid are left out. */
  public Map<String, Answer> readMany(Collection<String> keys, byte[][] options) {
    Map<Integer, List<String>> open = new HashMap<>();
    List<List<String>> groups = new ArrayList<>();
    for (String key : keys) {
      int slot = driver.isCluster() ? ClusterSlotHashUtil.calculateSlot(key.getBytes(UTF_8)) : 0;
      List<String> group = open.get(slot);
      if (group == null || group.size() == MGET_KEYS) {
        group = new ArrayList<>();
        open.put(slot, group);
        groups.add(group);
      }
      group.add(key);
    }
    List<Reply> replies =
        send(
            groups.stream()
                .map(group -> Command.of(Verb.MGET, group.size(), group, options))
                .toList());
    Map<String, Answer> answers = new LinkedHashMap<>();
    List<Reply> keyErrors = new ArrayList<>();
    for (int g = 0; g < groups.size(); g++) {
      List<Object> fields = replies.get(g).fields();
      int at = 0;
      for (String key : fields == null ? List.<String>of() : groups.get(g)) {
        if (fields.get(at) instanceof CacheasideException error) {
          keyErrors.add(Reply.failed(error));
          at++;
        } else {
          answers.put(key, Answer.parse(fields, at));
          at += Answer.FIELDS;
        }
      }
    }
    try {
      throwMistake(replies);
      throwMistake(recordHealth(keyErrors));
    } catch (CacheasideException e) {
      sendForTokens(Verb.RELEASE, answers, List.of());
      throw e;
    }
    return answers;
  }

  /** EXTEND, RELEASE or FAIL for each answer that has a token. */
  public List<Reply> sendForTokens(Verb verb, Map<String, Answer> answers, List<Object> options) {
    return send(
        answers.entrySet().stream()
            .filter(one -> one.getValue().token() != null)
            .map(one -> Command.of(verb, one.getKey(), one.getValue().token(), options))
            .toList());
  }

  /** Reads with BLOCK, or returns null if all the connections for that are taken. */
  public Answer tryBlock(String key, byte[][] options, Deadline deadline) {
    if (pausedUntil.get() != null || !waiting.tryAcquire()) {
      return null;
    }
    long millis =
        Math.max(
            1,
            Math.min(
                TimeUnit.NANOSECONDS.toMillis(deadline.nanosLeft()),
                Driver.LONGEST_BLOCK.toMillis()));
    Command command = Command.of(Verb.GET, key, options, "BLOCK", millis);
    // On another thread, because a driver's connecting and retrying know nothing of the deadline.
    CompletableFuture<Reply> pending =
        CompletableFuture.supplyAsync(() -> driver.block(command), threads);
    pending.whenComplete((reply, error) -> waiting.release());
    Reply reply = null;
    try {
      reply = Deadline.in(timeout.plusMillis(millis)).await(pending);
    } catch (TimeoutException e) {
      recordHealth(List.of(Reply.failed(Outage.silence(e))));
      throw Outage.silence(e);
    } finally {
      if (reply == null) {
        pending.thenAcceptAsync(
            late ->
                sendForTokens(
                    Verb.RELEASE, Map.of(key, Answer.parse(late.orThrow(), 0)), List.of()),
            threads);
      }
    }
    return Answer.parse(recordHealth(List.of(reply)).get(0).orThrow(), 0);
  }

  /** Throws the first error that is the caller's mistake, and lets outages pass. */
  public static void throwMistake(List<Reply> replies) {
    for (Reply reply : replies) {
      if (reply.error() != null && !(reply.error() instanceof Outage)) {
        throw reply.error();
      }
    }
  }

  /** While paused, one caller a second finds out whether Redis is back. */
  private boolean admits() {
    Deadline until = pausedUntil.get();
    return until == null || until.passed() && pausedUntil.compareAndSet(until, Deadline.in(PAUSE));
  }

  private List<Reply> recordHealth(List<Reply> replies) {
    if (replies.isEmpty()) {
      return replies;
    }
    Outage outage = null;
    boolean answered = false;
    for (Reply reply : replies) {
      outage = reply.error() instanceof Outage e ? e : outage;
      answered |= !reply.isSilence();
    }
    if (outage != null) {
      counters.warn(Counter.REDIS_ERRORS, outage.getMessage(), null);
    }
    if (!answered) {
      if (silences.incrementAndGet() >= SILENCES_TO_PAUSE) {
        pausedUntil.set(Deadline.in(PAUSE));
      }
    } else if (silences.get() != 0 || pausedUntil.get() != null) {
      silences.set(0);
      if (pausedUntil.getAndSet(null) != null) {
        Logging.LOG.info("Redis answers again");
      }
    }
    return replies;
  }

  public void disconnect() {
    driver.disconnect();
  }

  public void close() {
    closed = true;
    disconnect();
  }
}
