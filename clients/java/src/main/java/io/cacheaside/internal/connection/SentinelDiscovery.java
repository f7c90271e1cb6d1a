package io.cacheaside.internal.connection;

import io.cacheaside.CacheasideException;
import io.cacheaside.internal.protocol.Reply;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.util.Assert;

/**
 * Asks the Sentinels. Subscribing to their events was turned down: a subscription to a frozen
 * Sentinel looks healthy, and one that reconnects has missed the event.
 */
final class SentinelDiscovery extends PolledPrimary {
  private final String name;

  SentinelDiscovery(List<Address> sentinels, String name) {
    super(sentinels);
    this.name = name;
  }

  static SentinelDiscovery of(RedisSentinelConfiguration config) {
    Assert.notNull(config.getMaster(), "The Sentinel configuration names no master");
    return new SentinelDiscovery(Address.of(config.getSentinels()), config.getMaster().getName());
  }

  @Override
  public Duration period() {
    return Duration.ofMillis(250);
  }

  /** MASTER has the old address until a failover's last step. The second command is earlier. */
  @Override
  CompletableFuture<Claim> ask(Node sentinel) {
    return sentinel
        .ask(
            WireCommand.of("SENTINEL", "MASTER", name),
            WireCommand.of("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name))
        .thenApply(replies -> new Claim(address(replies.get(1)), epoch(replies.get(0))));
  }

  private Address address(Reply reply) {
    if (reply.orThrow().size() < 2) {
      throw new CacheasideException("Sentinel knows no master named '" + name + "'", null);
    }
    return new Address(reply.text(0), Integer.parseInt(reply.text(1)));
  }

  private static long epoch(Reply master) {
    for (int at = 0; master.error() == null && at + 1 < master.fields().size(); at += 2) {
      if ("config-epoch".equals(master.text(at))) {
        return Long.parseLong(master.text(at + 1));
      }
    }
    return 0;
  }
}
