package io.cacheaside.internal.connection;

import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import org.springframework.util.Assert;

/** Reads a cluster's slot map from whichever of a few nodes answers first. */
record ClusterDiscovery(List<Address> seeds) implements Discovery {
  private static final int NODES_ASKED = 3;

  ClusterDiscovery {
    Assert.notEmpty(seeds, "The cluster configuration names no node");
  }

  @Override
  public boolean isCluster() {
    return true;
  }

  @Override
  public Duration period() {
    return Duration.ofSeconds(5);
  }

  @Override
  public CompletableFuture<?> refresh(Topology topology) {
    List<Node> primaries = new ArrayList<>(topology.primaries());
    Collections.shuffle(primaries);
    List<Node> asked =
        primaries.stream().filter(node -> node.breaker.silences() == 0).limit(NODES_ASKED).toList();
    // Every node may have moved, and then only the seeds' names lead to them.
    Supplier<CompletableFuture<Address[]>> fromSeeds =
        () -> ask(seeds.stream().map(topology::node).toList());
    return (asked.isEmpty()
            ? fromSeeds.get()
            : ask(asked).exceptionallyCompose(error -> fromSeeds.get()))
        .thenAccept(topology::setOwners);
  }

  private static CompletableFuture<Address[]> ask(List<Node> nodes) {
    return Discovery.firstSuccess(
        nodes.stream()
            .map(
                node ->
                    node.ask(WireCommand.of("CLUSTER", "SLOTS"))
                        .thenApply(replies -> owners(node.address, replies.get(0))))
            .toList());
  }

  /** In the flat reply, only a range has two integers in a row. Its primary's address follows. */
  private static Address[] owners(Address asked, Reply reply) {
    List<Object> fields = reply.orThrow();
    if (fields.isEmpty()) {
      throw Outage.of(asked + " knows of no slots");
    }
    Address[] owners = new Address[ClusterSlotHashUtil.SLOT_COUNT];
    for (int at = 0; at + 3 < fields.size(); at++) {
      if (fields.get(at) instanceof Long first && fields.get(at + 1) instanceof Long last) {
        Address owner = asked.resolve(reply.text(at + 2), ((Long) fields.get(at + 3)).intValue());
        Arrays.fill(owners, first.intValue(), last.intValue() + 1, owner);
      }
    }
    // A slot that nobody serves goes to a node that will say so.
    Address any = Stream.of(owners).filter(Objects::nonNull).findFirst().orElse(asked);
    Arrays.setAll(owners, slot -> owners[slot] != null ? owners[slot] : any);
    return owners;
  }
}
