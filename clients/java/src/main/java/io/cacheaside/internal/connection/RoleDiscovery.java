package io.cacheaside.internal.connection;

import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** Asks a primary and its replicas which of them is which. */
final class RoleDiscovery extends PolledPrimary {
  private final boolean onlySeeds;

  private RoleDiscovery(List<Address> seeds, boolean onlySeeds) {
    super(seeds);
    this.onlySeeds = onlySeeds;
  }

  static RoleDiscovery among(List<Address> servers) {
    return new RoleDiscovery(servers, true);
  }

  /** The server may be a replica, which names its primary. */
  static RoleDiscovery from(Address server) {
    return new RoleDiscovery(List.of(server), false);
  }

  @Override
  public Duration period() {
    return Duration.ofSeconds(1);
  }

  @Override
  CompletableFuture<Claim> ask(Node seed) {
    return seed.ask(WireCommand.of("ROLE"))
        .thenApply(replies -> new Claim(primary(seed.address, replies.get(0)), 0));
  }

  private Address primary(Address asked, Reply role) {
    if ("master".equals(role.text(0))) {
      return asked;
    }
    if (onlySeeds) {
      throw Outage.of("None of " + seeds() + " answers as a primary");
    }
    return asked.resolve(role.text(1), ((Long) role.fields().get(2)).intValue());
  }
}
