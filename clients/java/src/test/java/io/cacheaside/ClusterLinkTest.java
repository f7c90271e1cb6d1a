package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import org.springframework.data.redis.connection.RedisClusterConfiguration;

/** Each test runs on all the libraries at once, because a cluster takes seconds to form. */
class ClusterLinkTest extends LinkFixture {
  /** Hash tags of the first, second and third node. */
  private static final String FIRST = "{b}";

  private static final String SECOND = "{c}";
  private static final String THIRD = "{a}";

  private final List<Server> nodes = Server.cluster().stream().map(this::own).toList();

  private List<Link> links(Duration timeout) {
    List<Link> links =
        links(new RedisClusterConfiguration(nodes.stream().map(Server::address).toList()), timeout);
    links.forEach(link -> Waits.until(() -> passesCheck(link)));
    return links;
  }

  private static boolean passesCheck(Link link) {
    try {
      link.check();
      return true;
    } catch (Outage e) {
      return false;
    }
  }

  private static String id(Server node) {
    return (String) node.call("CLUSTER", "MYID");
  }

  private static Command purge(String prefix) {
    return Command.of(Verb.PURGE, "PREFIX", prefix);
  }

  @Test
  void buffersFollowTheirSlotAndFiltersOutliveOnePrimary() {
    var config = new RedisClusterConfiguration(nodes.stream().map(Server::address).toList());
    List<Cacheaside> clients = clients(config, Setup.PATIENT);
    List<Buffer> buffers = clients.stream().map(one -> one.buffer(FIRST)).toList();
    Server from = nodes.get(0);
    Server to = nodes.get(1);
    String slot = "" + ClusterSlotHashUtil.calculateSlot(FIRST);
    buffers.forEach(views -> views.add(1, 1));
    to.call("CLUSTER", "SETSLOT", slot, "IMPORTING", id(from));
    from.call("CLUSTER", "SETSLOT", slot, "MIGRATING", id(to));
    from.call("MIGRATE", Server.HOST, "" + to.port, FIRST, "0", "20000");
    buffers.forEach(views -> views.add(1, 10));
    assertThat(BufferWriteTest.drain(buffers.get(2))).isEqualTo(33);
    Stream.of(to, from).forEach(node -> node.call("CLUSTER", "SETSLOT", slot, "NODE", id(to)));
    buffers.forEach(views -> views.add(1, 100));
    assertThat(BufferWriteTest.drain(buffers.get(1))).isEqualTo(300);

    Duration hour = Duration.ofHours(1);
    Supplier<Stream<String>> kills =
        () -> {
          from.kill();
          return Stream.empty();
        };
    assertThatThrownBy(() -> clients.get(0).filter(THIRD).build(10, hour, kills))
        .isInstanceOf(Outage.class);
    assertThat(hasValue(nodes.get(2), THIRD + "absent")).isTrue();
    for (Cacheaside client : clients) {
      String prefix = "kept" + clients.indexOf(client);
      client.filter(prefix).keep(10, hour, Stream::empty);
      Waits.until(() -> hasValue(nodes.get(2), prefix + THIRD));
    }
  }

  @Test
  void aFrozenNodeDelaysAndPausesOnlyItsOwnKeys() {
    List<Link> links = links(Duration.ofSeconds(2));
    nodes.get(0).freeze();
    Waits.join(
        Waits.spawn(
            links.size(),
            i -> {
              Link link = links.get(i);
              var mixed =
                  Waits.spawn(
                      3,
                      n ->
                          link.sendAlways(
                              List.of(set(FIRST, "v"), set(SECOND + i, "v"), peek(SECOND + i))));
              Waits.until(() -> hasValue(nodes.get(1), SECOND + i));
              assertThat(send(link, set(THIRD, "v")).isOk()).isTrue();
              assertThat(mixed).noneMatch(CompletableFuture::isDone);
              for (List<Reply> replies : Waits.join(mixed)) {
                assertThat(replies.get(0).isSilence()).isTrue();
                assertThat(status(replies.get(2))).isEqualTo("hit v");
              }
              List<Reply> replies = link.send(List.of(peek(FIRST), peek(THIRD)));
              assertThat(replies.get(0).error()).isInstanceOf(Outage.class);
              assertThat(status(replies.get(1))).isEqualTo("hit v");
              assertThatThrownBy(link::check).hasMessageContaining(nodes.get(0).address());
              return null;
            }));
  }

  @Test
  void purgesThatWaitForADeadNodeHoldUpOnlyTheRestOfTheirBatch() {
    List<Link> links = links(Duration.ofSeconds(1));
    nodes.get(0).kill();
    Waits.join(
        Waits.spawn(
            links.size(),
            i -> {
              Link link = links.get(i);
              String key = SECOND + i;
              var batch =
                  link.submitAlways(
                      List.of(
                          set(key + "old", "v"),
                          purge(key),
                          purge("x"),
                          purge("y"),
                          set(key + "new", "v"),
                          peek(key + "old")));
              Waits.until(
                  () ->
                      nodes.stream()
                          .skip(1)
                          .anyMatch(node -> !node.says("blocked_clients:0", "INFO", "clients")));
              assertThat(link.submit(List.of(peek(SECOND), peek(THIRD))).join())
                  .allMatch(reply -> reply.error() == null);
              assertThat(batch).isNotDone();
              assertThat(hasValue(nodes.get(1), key + "new")).isFalse();
              List<Reply> replies = batch.join();
              assertThat(replies.subList(1, 4))
                  .extracting(Reply::errorCode)
                  .containsOnly("UNCONFIRMED");
              assertThat(status(replies.get(5))).isEqualTo("miss");
              assertThat(hasValue(nodes.get(1), key + "new")).isTrue();
              return null;
            }));
  }

  @Test
  void aMigratingSlotIsFollowedAndEachNodeHasItsOwnWaitingLimit() {
    List<Link> links = links(Setup.PATIENT);
    Server from = nodes.get(0);
    Server to = nodes.get(1);
    String slot = "" + ClusterSlotHashUtil.calculateSlot(FIRST);
    to.call("CLUSTER", "SETSLOT", slot, "IMPORTING", id(from));
    from.call("CLUSTER", "SETSLOT", slot, "MIGRATING", id(to));
    for (Link link : links) {
      assertThat(status(link.send(List.of(set(FIRST, "asked"), peek(FIRST))).get(1)))
          .isEqualTo("hit asked");
      assertThat(status(block(link, FIRST).join())).isEqualTo("hit asked");
    }
    List.of(to, from).forEach(node -> node.call("CLUSTER", "SETSLOT", slot, "NODE", id(to)));
    lease(to, SECOND);
    lease(nodes.get(2), THIRD);
    for (Link link : links) {
      assertThat(status(link.send(List.of(set(FIRST, "moved"), peek(FIRST))).get(1)))
          .isEqualTo("hit moved");
      assertThat(Stream.of(SECOND, SECOND, SECOND, THIRD).map(key -> block(link, key) != null))
          .containsExactly(true, true, false, true);
      assertThat(link.send(Collections.nCopies(20, purge("z")))).allMatch(Reply::isOk);
    }
    assertThat(counters.get(Counter.REDIS_ERRORS)).isZero();
  }

  @Test
  void aFailoverFromAFrozenPrimaryIsFollowedByBlockedReadsToo() {
    Server old = nodes.get(0);
    Server next = own(Server.clusterNode());
    nodes.forEach(next::meet);
    Waits.until(
        () ->
            nodes.stream()
                .allMatch(
                    node ->
                        node.says(id(next), "CLUSTER", "NODES")
                            && next.says(id(node), "CLUSTER", "NODES")));
    old.call("CONFIG", "SET", "repl-diskless-sync-delay", "0");
    next.call("CLUSTER", "REPLICATE", id(old));
    Waits.until(() -> next.says("master_link_status:up", "INFO", "replication"));
    List<Link> links = links(Duration.ofSeconds(1));
    List<CompletableFuture<Reply>> waits = new ArrayList<>();
    for (Link link : links) {
      lease(old, FIRST + waits.size());
      waits.add(block(link, FIRST + waits.size()));
    }
    old.awaitBlocked(links.size());

    old.freeze();
    next.call("CLUSTER", "FAILOVER", "TAKEOVER");
    Waits.join(
        Waits.spawn(
            links.size(),
            i -> {
              awaitWritesAt(next, links.get(i), FIRST);
              return null;
            }));
    waits.forEach(wait -> assertThat(wait).succeedsWithin(Duration.ofSeconds(5)));
  }
}
