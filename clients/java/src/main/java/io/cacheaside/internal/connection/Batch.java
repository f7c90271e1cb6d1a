package io.cacheaside.internal.connection;

import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Takes commands to their nodes, all nodes at once, and follows those that have moved. Commands of
 * one key share a node, and so keep their order. Sending one again is safe, as a token works once,
 * except for a write to a buffer that may have run.
 */
final class Batch {
  private static final int MOST_HOPS = 5;
  private static final Set<Verb> SYNCS = Set.of(Verb.SYNC, Verb.SYNCPURGE);
  private static final WireCommand ASKING = WireCommand.of("ASKING");
  private static final CompletableFuture<Void> DONE = CompletableFuture.completedFuture(null);

  private final Topology topology;
  private final List<Command> commands;
  private final boolean always;
  private final Reply[] replies;

  /** A command has been sent again, or past others of its slot. */
  private volatile boolean reordered;

  private Object routing;

  /** Which of a node's connections takes the requests. */
  interface Carrier {
    Carrier SHARED = (node, requests) -> node.send(requests, Duration.ZERO);

    CompletableFuture<List<Reply>> carry(Node node, List<WireCommand> requests);
  }

  /** One try of one command. */
  private record Hop(int index, Node node, boolean asking, int count) {}

  Batch(Topology topology, List<Command> commands, boolean always) {
    this.topology = topology;
    this.commands = commands;
    this.always = always;
    replies = new Reply[commands.size()];
  }

  /** With {@code mayBlock}, a batch for one node may be answered before this returns. */
  CompletableFuture<List<Reply>> send(boolean mayBlock) {
    // Once it has waited for the topology, it is no longer on the caller's thread.
    boolean onThisThread = mayBlock && topology.isKnown();
    return topology.whenKnown(
        always,
        () -> sendStages(onThisThread).thenApply(done -> inOrder()),
        error -> Collections.nCopies(replies.length, Reply.failed(error)));
  }

  /** For commands that wait in the server, on a topology that is known. */
  CompletableFuture<List<Reply>> sendBy(Carrier carrier) {
    return sendHops(firstHops(0, replies.length), carrier, false)
        .thenApply(done -> Arrays.asList(replies));
  }

  /** SYNCs end a batch, and count only if they ran after its writes. */
  private List<Reply> inOrder() {
    int from = replies.length;
    while (reordered && from > 0 && isSync(from - 1)) {
      from--;
    }
    if (from > 0) {
      Arrays.fill(replies, from, replies.length, Reply.OUT_OF_ORDER);
    }
    return Arrays.asList(replies);
  }

  private boolean isSync(int index) {
    return SYNCS.contains(commands.get(index).verb());
  }

  /**
   * A cluster's PURGE reaches every key, so it runs after what is before it, and before the rest.
   */
  private CompletableFuture<Void> sendStages(boolean onThisThread) {
    routing = topology.version();
    int end = endOfStage(0);
    CompletableFuture<Void> done = sendStage(0, end, onThisThread);
    while (end < replies.length) {
      int from = end;
      int to = endOfStage(from);
      done = done.thenCompose(earlier -> sendStage(from, to, false));
      end = to;
    }
    return done;
  }

  private int endOfStage(int from) {
    int end = from + 1;
    while (end < replies.length && isClusterPurge(end) == isClusterPurge(from)) {
      end++;
    }
    return end;
  }

  private boolean isClusterPurge(int index) {
    return commands.get(index).verb() == Verb.PURGE && topology.isCluster();
  }

  private CompletableFuture<Void> sendStage(int from, int to, boolean onThisThread) {
    List<Hop> hops = firstHops(from, to);
    if (!isClusterPurge(from)) {
      return sendHops(hops, Carrier.SHARED, onThisThread);
    }
    // Purges in a row commute. One after another, each would add 2 s while a node is down.
    return all(hops.stream().map(hop -> sendHops(List.of(hop), Node::purge, false)));
  }

  private List<Hop> firstHops(int from, int to) {
    List<Hop> hops = new ArrayList<>(to - from);
    for (int i = from; i < to; i++) {
      hops.add(new Hop(i, topology.nodeFor(commands.get(i)), false, 1));
    }
    if (topology.version() != routing) {
      reordered = true;
    }
    return hops;
  }

  private CompletableFuture<Void> sendHops(List<Hop> hops, Carrier carrier, boolean onThisThread) {
    if (hops.isEmpty()) {
      return DONE;
    }
    Node first = hops.get(0).node;
    if (hops.size() > 1 && hops.stream().anyMatch(hop -> hop.node != first)) {
      return all(
          hops.stream().collect(Collectors.groupingBy(Hop::node)).values().stream()
              .map(part -> sendHops(part, carrier, false)));
    }
    if (!always && !first.breaker.admits()) {
      Reply paused = Reply.failed(Outage.paused());
      hops.forEach(hop -> replies[hop.index] = paused);
      return DONE;
    }
    List<WireCommand> requests = new ArrayList<>(hops.size());
    for (Hop hop : hops) {
      if (hop.asking) {
        requests.add(ASKING);
      }
      requests.add(WireCommand.of(commands.get(hop.index)));
    }
    return (onThisThread ? first.sendOnThisThread(requests) : carrier.carry(first, requests))
        .thenCompose(answers -> sendHops(record(hops, answers), carrier, false));
  }

  /** Keeps one node's replies, and returns the commands to send again. */
  private List<Hop> record(List<Hop> hops, List<Reply> answers) {
    hops.get(0).node.record(!answers.get(0).isSilence());
    List<Hop> again = new ArrayList<>();
    int at = 0;
    for (Hop hop : hops) {
      at += hop.asking ? 1 : 0;
      Reply reply = answers.get(at++);
      replies[hop.index] = isSync(hop.index) ? reply.from(hop.node) : reply;
      Hop next = reply.error() instanceof Outage && hop.count < MOST_HOPS ? next(hop, reply) : null;
      if (next != null) {
        again.add(next);
        reordered = true;
      }
    }
    return again;
  }

  /** Where a command that met an outage may fare better, or null. */
  private Hop next(Hop hop, Reply reply) {
    String code = reply.errorCode();
    boolean asking = "ASK".equals(code);
    if (topology.isCluster() && (asking || "MOVED".equals(code))) {
      String[] words = reply.error().getMessage().split(" ");
      int colon = words[2].lastIndexOf(':');
      int port = Integer.parseInt(words[2].substring(colon + 1));
      Node target = topology.node(hop.node.address.resolve(words[2].substring(0, colon), port));
      if (!asking) {
        topology.moved(Integer.parseInt(words[1]), target);
      }
      return new Hop(hop.index, target, asking, hop.count + 1);
    }
    if ("READONLY".equals(code)) {
      hop.node.reconnect();
    } else if (!reply.isSilence() && !"UNBLOCKED".equals(code) && !"CLUSTERDOWN".equals(code)) {
      return null;
    }
    topology.suspect();
    if (reply.isInDoubt() && !WireCommand.of(commands.get(hop.index)).isRepeatable()) {
      return null;
    }
    Node owner = topology.nodeFor(commands.get(hop.index));
    return owner != hop.node && owner.breaker.silences() == 0 && !hop.asking
        ? new Hop(hop.index, owner, false, hop.count + 1)
        : null;
  }

  private static CompletableFuture<Void> all(Stream<CompletableFuture<Void>> parts) {
    return CompletableFuture.allOf(parts.toArray(CompletableFuture<?>[]::new));
  }
}
