package io.cacheaside.internal.connection;

import io.cacheaside.CacheasideException;
import io.cacheaside.Counter;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.runtime.Threads;
import java.time.Duration;
import java.util.Comparator;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.Assert;

/** The way to Redis. No method of it fails for an outage: that is in the command's reply. */
public final class Link {
  /** The longest that a near cache may use a copy without hearing from its server. */
  public static final Duration NEAR_LEASE = Duration.ofMillis(500);

  /** The first connection's class loading alone can outlast the time-out. */
  private static final Duration WARM_UP = Duration.ofSeconds(5);

  /** It changes nothing, and needs both the module and a primary. */
  private static final WireCommand PROBE =
      WireCommand.of(Command.of(Verb.RELEASE, "cacheaside:health", 0));

  private final Transport transport;
  private final Threads threads;
  private final Counters counters;
  private volatile Topology topology;
  private volatile boolean closed;
  private volatile Runnable onChange = () -> {};

  public static Link open(
      RedisConnectionFactory factory,
      Duration timeout,
      int maxWaiting,
      Threads threads,
      Counters counters) {
    Link link =
        new Link(
            new Transport(Driver.of(factory, timeout), timeout, maxWaiting), threads, counters);
    link.warmUp();
    return link;
  }

  private Link(Transport transport, Threads threads, Counters counters) {
    this.transport = transport;
    this.threads = threads;
    this.counters = counters;
  }

  private void warmUp() {
    var greetings =
        transport.driver.discovery().seeds().stream()
            .map(seed -> topology().node(seed).send(List.of(WireCommand.of("PING")), WARM_UP))
            .map(
                sent ->
                    sent.thenApply(
                        replies -> replies.get(0).isSilence() ? replies.get(0).orThrow() : null))
            .toList();
    try {
      await(() -> Discovery.firstSuccess(greetings));
      check();
    } catch (Outage e) {
      counters.warn(Counter.REDIS_ERRORS, e.getMessage(), null);
    } catch (CacheasideException e) {
      Logging.LOG.error("The cache cannot work: " + e.getMessage());
    }
  }

  private Topology topology() {
    Topology current = topology;
    return current != null ? current : connect();
  }

  private synchronized Topology connect() {
    Assert.state(!closed, "This Cacheaside is closed");
    if (topology == null) {
      topology = new Topology(transport, threads, () -> onChange.run());
    }
    return topology;
  }

  /** Sends what the cache can do without, except to a node that failed a moment ago. */
  public List<Reply> send(List<Command> commands) {
    return await(() -> start(commands, false, true));
  }

  /** Sends whatever the breaker says: a skipped invalidation would leave old values. */
  public List<Reply> sendAlways(List<Command> commands) {
    return await(() -> start(commands, true, true));
  }

  /**
   * Like {@link #send}, without blocking. The future may end on an I/O thread, and fails only if
   * the link is closed. Cancelling it gives up any lease that it brings.
   */
  public CompletableFuture<List<Reply>> submit(List<Command> commands) {
    return submit(commands, false);
  }

  /** Like {@link #sendAlways}, without blocking. */
  public CompletableFuture<List<Reply>> submitAlways(List<Command> commands) {
    return submit(commands, true);
  }

  private CompletableFuture<List<Reply>> submit(List<Command> commands, boolean always) {
    try {
      return cancellable(commands, start(commands, always, false), replies -> replies);
    } catch (IllegalStateException e) {
      return CompletableFuture.failedFuture(e);
    }
  }

  /**
   * Sends a GET with BLOCK, until the deadline or for the longest BLOCK. Cancelling the future
   * gives up any lease that it brings. The wait itself goes on, because closing its connection
   * would end the leases that earlier waits brought.
   *
   * @return null if no connection is free for that
   */
  public CompletableFuture<Reply> block(String key, byte[][] options, Deadline deadline) {
    List<Command> get = List.of(Command.of(Verb.GET, key, options));
    Topology current = known();
    if (current == null || !current.nodeFor(get.get(0)).canBlock()) {
      return null;
    }
    var sent =
        new Batch(current, get, true)
            .sendBy((node, requests) -> node.block(requests, deadline))
            .thenApply(this::countOutage);
    return cancellable(get, sent, replies -> replies.get(0));
  }

  /** Sends a write to a buffer, and never again once it may have run. */
  public Reply sendOnce(Command write, boolean waitForReplica) {
    return sendBy(write, (node, requests) -> node.bufferWrites.send(requests, waitForReplica));
  }

  /** For a command whose reply may be large, and take that much longer than the time-out. */
  public Reply sendAllowing(Command command, Duration allowance) {
    return sendBy(command, (node, requests) -> node.send(requests, allowance));
  }

  private Reply sendBy(Command command, Batch.Carrier carrier) {
    Topology current = topology();
    Batch batch = new Batch(current, List.of(command), true);
    return countOutage(
            await(
                () ->
                    current.whenKnown(
                        true, () -> batch.sendBy(carrier), error -> List.of(Reply.failed(error)))))
        .get(0);
  }

  /** In order of address. Throws if they cannot be found. */
  public List<? extends Primary> awaitPrimaries(boolean afresh) {
    Topology current = topology();
    await(
        () ->
            current.whenKnown(
                true,
                () -> afresh ? current.reread().thenRun(() -> {}) : Futures.<Void>done(),
                error -> {
                  throw error;
                }));
    return current.primaries().stream()
        .sorted(
            Comparator.comparing((Node node) -> node.address.host())
                .thenComparingInt(node -> node.address.port()))
        .toList();
  }

  /** Empty until they are known. */
  public List<? extends Primary> primaries() {
    Topology current = known();
    return current == null ? List.of() : current.primaries();
  }

  /** Null until that is known. */
  public Primary primaryOf(String key) {
    Topology current = known();
    return current == null ? null : current.nodeFor(key);
  }

  /** The key's hash slot, or 0 outside a cluster. */
  public int slotOf(byte[] key) {
    return isCluster() ? ClusterSlotHashUtil.calculateSlot(key) : 0;
  }

  /** Has the list of primaries read again. */
  public void suspectPrimaries() {
    Topology current = known();
    if (current != null) {
      current.suspect();
    }
  }

  /** Sets what runs when a key may have got another primary. It must not block. */
  public void onChangeOfPrimaries(Runnable listener) {
    onChange = listener;
  }

  private Topology known() {
    Topology current = topology;
    return current != null && current.isKnown() ? current : null;
  }

  private CompletableFuture<List<Reply>> start(
      List<Command> commands, boolean always, boolean mayBlock) {
    return commands.isEmpty()
        ? CompletableFuture.completedFuture(List.of())
        : new Batch(topology(), commands, always).send(mayBlock).thenApply(this::countOutage);
  }

  private <T> CompletableFuture<T> cancellable(
      List<Command> commands, CompletableFuture<List<Reply>> sent, Function<List<Reply>, T> pick) {
    CompletableFuture<T> result = new CompletableFuture<>();
    sent.whenComplete(
        (replies, bug) -> {
          if (bug != null) {
            result.completeExceptionally(bug);
          } else if (!result.complete(pick.apply(replies))) {
            submitAlways(
                IntStream.range(0, commands.size())
                    .mapToObj(i -> WireCommand.of(commands.get(i)).releases(replies.get(i)))
                    .flatMap(List::stream)
                    .toList());
          }
        });
    return result;
  }

  /** An interrupted thread must still end its leases and invalidate. The time-out bounds this. */
  static <T> T await(Supplier<CompletableFuture<T>> work) {
    IoThreads.refuseToBlock();
    boolean interrupted = Thread.interrupted();
    try {
      return work.get().join();
    } catch (CompletionException e) {
      throw e.getCause() instanceof RuntimeException cause ? cause : e;
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  private List<Reply> countOutage(List<Reply> replies) {
    for (Reply reply : replies) {
      if (reply.error() instanceof Outage outage && !outage.isPause()) {
        counters.warn(Counter.REDIS_ERRORS, outage.getMessage(), null);
        break;
      }
    }
    return replies;
  }

  public boolean isCluster() {
    return transport.driver.discovery().isCluster();
  }

  /** Throws unless every primary answers and has loaded the module. A mistake comes first. */
  public void check() {
    Topology current = topology();
    List<Reply> failures =
        await(
            () ->
                current.whenKnown(
                    true, () -> probe(current), error -> List.of(Reply.failed(error))));
    throwMistake(failures);
    failures.forEach(Reply::orThrow);
  }

  private CompletableFuture<List<Reply>> probe(Topology current) {
    // A server looks a command up before it looks at the key's slot or the user's rights.
    Set<String> harmless = isCluster() ? Set.of("NOPERM", "MOVED", "ASK") : Set.of("NOPERM");
    var probes = current.primaries().stream().map(node -> node.ask(PROBE)).toList();
    return CompletableFuture.allOf(probes.toArray(CompletableFuture<?>[]::new))
        .thenApply(
            done ->
                probes.stream()
                    .map(probe -> probe.join().get(0))
                    .filter(reply -> reply.error() != null && !harmless.contains(reply.errorCode()))
                    .toList());
  }

  /** Throws the first error that is the caller's mistake, and lets outages pass. */
  public static void throwMistake(List<Reply> replies) {
    for (Reply reply : replies) {
      if (reply.error() != null && !(reply.error() instanceof Outage)) {
        throw reply.error();
      }
    }
  }

  /** Closes the connections. The next command opens new ones. */
  public void disconnect() {
    Topology old;
    synchronized (this) {
      old = topology;
      topology = null;
    }
    if (old != null) {
      old.close();
    }
  }

  public void close() {
    closed = true;
    disconnect();
    transport.close();
  }
}
