package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.cacheaside.internal.Engine;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.runtime.Deadline;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;

/** The near cache when connections, servers and other processes fail. */
class NearFaultTest extends NearFixture {
  @ParameterizedTest
  @EnumSource(Library.class)
  void aClientWhoseConnectionsGoSilentServesNoOldCopyAndRecovers(Library library) {
    Proxy proxy = own(new Proxy(shared()));
    Cacheaside reader = client(library, at(proxy.port));
    Cacheaside writer = client(at(shared().port));
    keep(reader, key, "old");
    proxy.goSilent();
    writer.invalidate(key);
    var read = Waits.spawn(() -> texts(reader).get(key, () -> "new"));
    Waits.until(() -> reader.count(Counter.NEAR_FAILURES) > 0 && reader.nearCopies() == 0);
    proxy.release();
    assertThat(read.join()).isEqualTo("new");
    keep(reader, key, "new");
  }

  @Test
  void aLostPollIsNeverResumed() {
    Server server = own(Server.standalone());
    List<Cacheaside> clients =
        Stream.of(Library.values()).map(library -> client(library, at(server.port))).toList();
    clients.forEach(client -> keep(client, key, "v"));
    server.call("CLIENT", "KILL", "TYPE", "normal");
    for (Cacheaside client : clients) {
      Waits.until(() -> client.count(Counter.NEAR_FAILURES) > 0 && client.nearCopies() == 0);
      keep(client, key, "v");
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"key", "tag", "prefix", "flush"})
  void aReplyThatNewsHasOvertakenIsNotKept(String change) {
    Server server = "flush".equals(change) ? own(Server.standalone()) : shared();
    Proxy proxy = own(new Proxy(server));
    Cacheaside reader = client(at(proxy.port));
    Cacheaside writer = client(at(server.port));
    keep(reader, key + "first", "v");
    server.call("CACHEASIDE.SET", key, "old", "FORCE", "TAG", key);
    proxy.hold("CACHEASIDE.GET");
    var overtaken = Waits.spawn(() -> texts(reader).get(key, Gate::never));
    Waits.until(proxy::isHolding);
    switch (change) {
      case "key" -> writer.invalidate(key);
      case "tag" -> writer.purge(Purge.tags(key));
      case "prefix" -> writer.purge(Purge.prefixes(key));
      default -> {
        server.call("FLUSHALL");
        server.call("CACHEASIDE.SYNCPURGE", "WAIT");
      }
    }
    proxy.release();
    assertThat(overtaken.join()).isEqualTo("old");
    assertThat(texts(reader).get(key, () -> "new")).isEqualTo("new");
  }

  @Test
  void onlyANearReadOpensAWatcherAndAnOrderlyEndClosesIt() {
    Server server = own(Server.standalone());
    Cacheaside client = client(Library.LETTUCE, at(server.port));
    long connections = info(server, "connected_clients");
    IntStream.range(0, 5).forEach(i -> texts(client).near(false).get(key, () -> "v"));
    Waits.until(() -> info(server, "connected_clients") <= connections);
    assertThat(info(server, "cacheaside_near_watchers")).isZero();
    keep(client, key, "v");
    client.stop();
    client.start();
    keep(client, key, "v");
    assertThat(server.call("CACHEASIDE.NEAR", "LIST").toString())
        .containsPattern("name, \\S+/" + ProcessHandle.current().pid() + ",");
    client.close();

    for (Consumer<Cacheaside> end :
        List.<Consumer<Cacheaside>>of(Cacheaside::stop, Cacheaside::close)) {
      // An end waits only a lease for the server, which a busy machine may miss.
      Waits.until(
          () -> {
            Cacheaside ending = client(Library.LETTUCE, at(server.port));
            keep(ending, key, "v");
            Thread.currentThread().interrupt();
            end.accept(ending);
            assertThat(Thread.interrupted()).isTrue();
            assertThat(ending.nearCopies()).isZero();
            // Left alone, the server would forget it only after seconds.
            return info(server, "cacheaside_near_watchers") == 0;
          });
    }
    assertThatThrownBy(() -> texts(client).get(key, Gate::never)).hasMessageContaining("closed");
  }

  @Test
  void aWatcherThatIsStartingAtTheCloseNeverGetsALease() {
    Proxy proxy = own(new Proxy(shared()));
    Cacheaside client = client(at(proxy.port));
    proxy.hold("OPEN");
    texts(client).get(key, () -> "v");
    Waits.until(proxy::isHolding);
    client.close();
    proxy.release();
    Waits.sleep(100);
    assertThat(proxy.count("POLL")).isZero();
  }

  @Test
  void aBurstOfChangesOfPrimaryOpensFewWatchers() {
    Proxy proxy = own(new Proxy(shared()));
    Cacheaside client = client(at(proxy.port));
    long start = System.nanoTime();
    keep(client, key, "v");
    for (int i = 0; i < 20; i++) {
      Engine.ofClient.apply(client).link.disconnect();
      IntStream.range(0, 5).forEach(read -> texts(client).get(key, Gate::never));
    }
    keep(client, key, "v");
    long leases = (System.nanoTime() - start) / Link.NEAR_LEASE.toNanos();
    assertThat((long) proxy.count("OPEN"))
        .isLessThanOrEqualTo(1 + leases + client.count(Counter.NEAR_FAILURES));
  }

  @ParameterizedTest
  @EnumSource(Library.class)
  void pollsGoOnWhileTheThreadOfOtherRepliesIsBusy(Library library) {
    Proxy proxy = own(new Proxy(shared()));
    Cacheaside client = client(library, at(proxy.port));
    keep(client, key, "v");
    CompletableFuture<Void> free = new CompletableFuture<>();
    proxy.hold("CACHEASIDE.PEEK");
    Link link = Engine.ofClient.apply(client).link;
    link.submit(List.of(Command.of(Command.Verb.PEEK, key))).thenRun(free::join);
    proxy.release();
    int polls = proxy.count("POLL");
    try {
      Waits.until(() -> proxy.count("POLL") > polls + 2);
    } finally {
      free.complete(null);
    }
  }

  @Test
  void moreWritersThanThereAreSpareConnectionsAllWaitThoughInterrupted() {
    Cacheaside writer = client(Library.LETTUCE, at(shared().port));
    Deadline leased = freezeWatcherOf(shared(), key);
    var waited =
        Waits.spawn(
            80,
            i -> {
              Thread.currentThread().interrupt();
              writer.invalidate(key);
              return Thread.interrupted() && leased.passed();
            });
    assertThat(Waits.join(waited)).containsOnly(true);
  }

  @Test
  void aWritesActionBeginsOnlyOnceItsKeyHasNoCopy() {
    Cacheaside writer = client(at(shared().port));
    Deadline leased = freezeWatcherOf(shared(), key);
    assertThat(writer.write(key, leased::passed)).isTrue();
  }

  @Test
  void aUserWhoMayNotSyncWaitsAWholeLeaseAndIsToldWhy() {
    Server server = own(Server.standalone());
    server.call("ACL", "SETUSER", "default", "-cacheaside.sync", "-cacheaside.near");
    Cacheaside client = client(at(server.port));
    Deadline lease = Deadline.in(Link.NEAR_LEASE);
    assertThatThrownBy(() -> client.invalidate(key))
        .isInstanceOf(InvalidationException.class)
        .hasMessageContaining("NOPERM");
    assertThat(lease.passed()).isTrue();
    assertThat(client.count(Counter.NEAR_WAITS)).isOne();
    Waits.until(
        () ->
            "v".equals(texts(client).get(key, () -> "v"))
                && client.count(Counter.NEAR_FAILURES) > 0);
    assertThat(client.count(Counter.NEAR_HITS)).isZero();
  }

  @Test
  void aKeyWhoseInvalidationFailedUsesNoCopyUntilItsRetryIsSynced() {
    Server server = own(Server.standalone());
    Cacheaside client = client(at(server.port));
    keep(client, key, "old");
    server.kill();
    assertThatThrownBy(() -> client.invalidate(key)).isInstanceOf(InvalidationException.class);
    assertThat(texts(client).get(key, () -> "new")).isEqualTo("new");
    // A server that has just started has every SYNC wait a whole lease.
    Deadline lease = Deadline.in(Link.NEAR_LEASE);
    server.start();
    Waits.until(() -> !Engine.ofClient.apply(client).backlog.covers(key));
    assertThat(lease.passed()).isTrue();
    keep(client, key, "new");
  }

  @Test
  void copiesFromAPrimaryEndWhenSentinelReplacesIt() {
    String[] locked = {"--requirepass", "data", "--masterauth", "data"};
    Server old = own(Server.standalone(locked));
    Server next = own(Server.standalone(locked)).follow(old);
    Server sentinel = own(Server.sentinel(old, "watch"));
    Waits.until(() -> sentinel.says("master-link-status, ok", "SENTINEL", "REPLICAS", "main"));
    var config =
        new RedisSentinelConfiguration().master("main").sentinel(Server.HOST, sentinel.port);
    config.setPassword("data");
    config.setSentinelPassword("watch");
    List<Cacheaside> clients =
        Stream.of(Library.values()).map(library -> client(library, config)).toList();
    clients.forEach(client -> keep(client, key, "old"));
    sentinel.call("SENTINEL", "FAILOVER", "main");
    for (Cacheaside client : clients) {
      Link own = Engine.ofClient.apply(client).link;
      Waits.until(() -> next.address().equals(own.primaryOf(key).toString()));
    }
    clients.get(0).invalidate(key);
    clients.forEach(client -> keep(client, key, "new"));

    Server lagging = own(Server.sentinel(own(Server.standalone(locked)), "watch"));
    Link link = Engine.ofClient.apply(client(config.sentinel(Server.HOST, lagging.port))).link;
    Waits.until(() -> next.address().equals(String.valueOf(link.primaryOf(key))));
    Object primary = link.primaryOf(key);
    Waits.sleep(600);
    assertThat(link.primaryOf(key)).isSameAs(primary);
  }

  @Test
  void aClusterKeepsItsPromiseWhileASlotMovesAndAPrimaryIsDown() {
    List<Server> nodes = Server.cluster();
    nodes.forEach(this::own);
    Cacheaside reader = client(Library.LETTUCE, cluster(nodes));
    Cacheaside writer = client(cluster(nodes));
    // Their slots are the first node's, the second's and the third's.
    List<String> keys = List.of("b", "c", "a");
    keys.forEach(one -> keep(reader, one, "old"));

    String slot = "" + ClusterSlotHashUtil.calculateSlot("b");
    String target = (String) nodes.get(1).call("CLUSTER", "MYID");
    nodes
        .get(1)
        .call(
            "CLUSTER", "SETSLOT", slot, "IMPORTING", (String) nodes.get(0).call("CLUSTER", "MYID"));
    nodes.get(0).call("CLUSTER", "SETSLOT", slot, "MIGRATING", target);
    nodes.get(0).call("MIGRATE", Server.HOST, "" + nodes.get(1).port, "b", "0", "20000");
    writer.invalidate("b");
    assertThat(texts(reader).get("b", () -> "moving")).isEqualTo("moving");
    Stream.of(1, 0, 2).forEach(i -> nodes.get(i).call("CLUSTER", "SETSLOT", slot, "NODE", target));
    writer.invalidate("b");
    keep(reader, "b", "moved");

    nodes.get(2).kill();
    assertThatThrownBy(() -> writer.invalidate("a", "c"))
        .isInstanceOfSatisfying(
            InvalidationException.class, e -> assertThat(e.keys()).containsExactly("a"));
    keep(reader, "c", "new");
    Waits.until(() -> "new".equals(texts(reader).get("a", () -> "new")));
  }
}
