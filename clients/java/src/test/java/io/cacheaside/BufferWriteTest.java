package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;

/** A write is taken at most once, and its caller hears the truth about it. */
class BufferWriteTest extends LinkFixture {
  static long drain(Buffer buffer) {
    AtomicLong total = new AtomicLong();
    buffer.worker((rows, batch) -> rows.forEach(row -> total.addAndGet(row.sum()))).flush();
    return total.get();
  }

  private static void assertFails(boolean maybeTaken, String why, Runnable write) {
    assertThatThrownBy(write::run)
        .hasMessageContaining(why)
        .isInstanceOfSatisfying(
            BufferWriteException.class, e -> assertThat(e.maybeTaken()).isEqualTo(maybeTaken));
  }

  private static CompletableFuture<Object> addInDoubt(Buffer buffer) {
    return Waits.spawn(
        () -> {
          assertFails(true, "", () -> buffer.add("a. channel: b", 1));
          return null;
        });
  }

  @ParameterizedTest
  @EnumSource
  void aWriteWhoseReplyIsLostIsNotSentAgain(Library library) throws IOException {
    Server server = own(Server.standalone());
    try (Proxy proxy = new Proxy(server)) {
      Buffer views = client(library, NearFixture.at(proxy.port), Setup.PATIENT).buffer("views");
      views.add(1, 10);
      proxy.hold("BUFADD");
      var write = addInDoubt(views);
      Waits.until(proxy::isHolding);
      proxy.cut();
      proxy.release();
      write.join();
      views.add(1, 100);
      assertThat(drain(views)).isEqualTo(111);
    }
  }

  @Test
  void aConnectionThatDiedWhileIdleFailsNoWriteAndARefusalIsCertain() {
    Server server = own(Server.standalone());
    own(Server.standalone()).follow(server);
    List<Buffer> all =
        clients(at(server), Setup.PATIENT).stream().map(one -> one.buffer("views")).toList();
    Runnable writeAll =
        () -> {
          all.forEach(views -> views.add(1, 1));
          all.forEach(views -> views.waitForReplica().add(1, 1));
        };
    writeAll.run();
    server.call("CLIENT", "KILL", "TYPE", "normal");
    Waits.sleep(600);
    writeAll.run();
    assertThat(drain(all.get(0))).isEqualTo(12);

    server.call("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru");
    all.forEach(views -> assertFails(false, "EVICTABLE", () -> views.add(1, 1)));
    all.forEach(views -> assertFails(false, "EVICTABLE", () -> views.waitForReplica().put(1, "")));
    server.kill();
    Waits.sleep(600);
    all.forEach(views -> assertFails(false, "", () -> views.add(1, 1)));
  }

  @Test
  void aWaitForAReplicaHoldsUpNoOtherWrite() {
    Server server = own(Server.standalone());
    List<Buffer> all =
        clients(at(server), Setup.PATIENT).stream().map(one -> one.buffer("views")).toList();
    var waits = all.stream().map(views -> addInDoubt(views.waitForReplica())).toList();
    server.awaitBlocked(all.size());
    all.forEach(views -> views.add(1, 10));
    assertThat(drain(all.get(0))).isEqualTo(33);
    assertThat(waits).noneMatch(CompletableFuture::isDone);
    server.call("CLIENT", "KILL", "TYPE", "normal");
    Waits.join(waits);

    Buffer hasty = client(Library.LETTUCE, at(server), Duration.ofSeconds(1)).buffer("views");
    Waits.until(
        () ->
            catchThrowable(() -> hasty.waitForReplica().add(1, 1))
                .getMessage()
                .contains("may or may not have been taken: no replica"));
  }

  @Test
  void aSentinelSwitchRepeatsNoWrite() {
    Server old = own(Server.standalone("--requirepass", "data", "--masterauth", "data"));
    Server next =
        own(Server.standalone("--requirepass", "data", "--masterauth", "data")).follow(old);
    Server sentinel = own(Server.sentinel(old, "watch"));
    Waits.until(() -> sentinel.says("master-link-status, ok", "SENTINEL", "REPLICAS", "main"));
    var config =
        new RedisSentinelConfiguration().master("main").sentinel(Server.HOST, sentinel.port);
    config.setPassword("data");
    config.setSentinelPassword("watch");
    List<Buffer> all =
        clients(config, Setup.PATIENT).stream().map(one -> one.buffer("views")).toList();
    all.forEach(views -> views.waitForReplica().add(1, 10));
    old.call("CLIENT", "PAUSE", "600000", "WRITE");
    var underWay = all.stream().map(BufferWriteTest::addInDoubt).toList();
    old.awaitBlocked(all.size());
    old.freeze();
    sentinel.call("SENTINEL", "FAILOVER", "main");
    Waits.join(underWay);
    all.forEach(views -> views.add(1, 100));
    assertThat(next.says("role:master", "INFO", "replication")).isTrue();
    assertThat(drain(all.get(0))).isEqualTo(330);
  }
}
