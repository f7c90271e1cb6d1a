package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;

import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.lettuce.core.ReadFrom;
import io.lettuce.core.internal.HostAndPort;
import io.lettuce.core.resource.ClientResources;
import io.lettuce.core.resource.MappingSocketAddressResolver;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.jedis.JedisClientConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** The link follows the primary, outside a cluster. */
class FailoverTest extends LinkFixture {
  /**
   * The promise is a second. This leaves room for a busy machine, and is far below the time-out.
   */
  private static final Duration PROMPTLY = Duration.ofSeconds(4);

  private Server locked() {
    return own(Server.standalone("--requirepass", "data", "--masterauth", "data"));
  }

  private static RedisSentinelConfiguration watchedBy(Server... sentinels) {
    var config = new RedisSentinelConfiguration().master("main");
    Stream.of(sentinels).forEach(sentinel -> config.sentinel(Server.HOST, sentinel.port));
    config.setPassword("data");
    config.setSentinelPassword("watch");
    return config;
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aSentinelSwitchIsFollowedByBlockedReadsToo(boolean frozen) {
    Server old = locked();
    Server next = locked().follow(old);
    Server sentinel = own(Server.sentinel(old, "watch"));
    Server silentSentinel = own(Server.sentinel(old, "watch"));
    Waits.until(() -> sentinel.says("master-link-status, ok", "SENTINEL", "REPLICAS", "main"));
    List<Link> links = links(watchedBy(silentSentinel, sentinel), Setup.PATIENT);
    List<CompletableFuture<Reply>> waits = new ArrayList<>();
    for (Link link : links) {
      lease(old, "key" + waits.size());
      waits.add(block(link, "key" + waits.size()));
    }
    old.awaitBlocked(links.size());
    silentSentinel.freeze();
    if (frozen) {
      old.freeze();
    }
    var underWay = links.stream().map(link -> link.submit(List.of(set("sent", "v")))).toList();

    sentinel.call("SENTINEL", "FAILOVER", "main");
    Waits.until(() -> sentinel.says("" + next.port, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"));
    for (var wait : waits) {
      assertThat(wait.thenApply(LinkFixture::status)).succeedsWithin(PROMPTLY).isEqualTo("miss");
    }
    assertThat(Waits.join(underWay)).allMatch(replies -> replies.get(0).isOk());
    links.forEach(link -> awaitWritesAt(next, link, ""));
    assertThat(counters.get(Counter.REDIS_ERRORS)).isZero();
  }

  @Test
  void aSentinelThatMissedTheSwitchIsOutvotedByItsEpoch() {
    Server old = locked();
    Server next = locked().follow(old);
    Server stale = locked();
    Server behind = own(Server.sentinel(stale, "watch"));
    // It refuses the client at first, so that the client starts on the stale primary.
    Server informed = own(Server.sentinel(old, "other"));
    Waits.until(() -> informed.says("master-link-status, ok", "SENTINEL", "REPLICAS", "main"));
    Link link = link(Library.LETTUCE.factory(watchedBy(behind, informed)), Setup.PATIENT);
    awaitWritesAt(stale, link, "");
    informed.call("ACL", "SETUSER", "default", ">watch");
    informed.call("SENTINEL", "FAILOVER", "main");
    awaitWritesAt(next, link, "");
  }

  @Test
  void anUnknownMasterNameIsAMistake() {
    var config = watchedBy(own(Server.sentinel(locked(), "watch"))).master("typo");
    assertThat(send(link(Library.LETTUCE.factory(config), Setup.PATIENT), peek("key")).error())
        .isNotInstanceOf(Outage.class)
        .hasMessageContaining("no master named 'typo'");
  }

  @ParameterizedTest
  @EnumSource(names = {"LETTUCE", "REDISSON"})
  void ofStaticServersTheOneThatIsPrimaryIsUsed(Library library) {
    Server first = own(Server.standalone());
    Server second = own(Server.standalone());
    first.follow(second);
    var config =
        new RedisStaticMasterReplicaConfiguration(Server.HOST, first.port)
            .node(Server.HOST, second.port);
    Link link = link(library.factory(config), Duration.ofSeconds(1));
    awaitWritesAt(second, link, "");
    second.freeze();
    first.call("REPLICAOF", "NO", "ONE");
    awaitWritesAt(first, link, "");
  }

  @Test
  void withReadFromTheAddressMayBeAReplicas() {
    Server primary = own(Server.standalone());
    Server replica = own(Server.standalone()).follow(primary);
    var settings = LettuceClientConfiguration.builder().readFrom(ReadFrom.REPLICA).build();
    Link link =
        link(Library.started(new LettuceConnectionFactory(at(replica), settings)), Setup.PATIENT);
    assertThat(status(send(link, get("key")))).isEqualTo("miss");
    assertThat(lease(primary, "key")).isNull();
  }

  /** The libraries' address mappers stand in for DNS. */
  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aNameThatMovesOffASilentOrDemotedServerIsFollowed(boolean frozen) {
    Server old = own(Server.standalone());
    Server next = own(Server.standalone());
    AtomicInteger port = new AtomicInteger(old.port);
    var resolver =
        MappingSocketAddressResolver.create(
            (HostAndPort name) -> HostAndPort.of(Server.HOST, port.get()));
    var resources = ClientResources.builder().socketAddressResolver(resolver).build();
    var lettuce = LettuceClientConfiguration.builder().clientResources(resources);
    var jedis =
        JedisClientConfiguration.builder()
            .customize(
                config ->
                    config.hostAndPortMapper(
                        name -> new redis.clients.jedis.HostAndPort(Server.HOST, port.get())));
    List<Link> links =
        List.of(
            link(Library.started(new LettuceConnectionFactory(at(old), lettuce.build())), SHORT),
            link(Library.started(new JedisConnectionFactory(at(old), jedis.build())), SHORT));
    for (Link link : links) {
      awaitWritesAt(old, link, "");
      block(link, "leaves a spare connection" + link).join();
    }

    port.set(next.port);
    if (frozen) {
      old.freeze();
    } else {
      old.follow(next);
    }
    next.call("CACHEASIDE.SET", "key", "new", "FORCE");
    for (Link link : links) {
      awaitWritesAt(next, link, "");
      assertThat(status(block(link, "key").join())).isEqualTo("hit new");
    }
    resources.shutdown();
  }
}
