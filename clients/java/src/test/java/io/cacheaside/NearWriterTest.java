package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;

import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.runtime.Deadline;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

/** What a writer sends and waits for. */
class NearWriterTest extends NearFixture {
  @Test
  void oneWaitGoesToEachServerHoweverManySlotsHaveNews() {
    Setup setup = Setup.JEDIS_CLUSTER;
    Cacheaside writer = client(cluster(setup.nodes()));
    Server node = setup.nodeOf(key + 0);
    String[] keys = IntStream.range(0, 60).mapToObj(i -> key + i).toArray(String[]::new);
    long slots = List.of(keys).stream().filter(one -> setup.nodeOf(one) == node).count();
    Waits.until(
        () -> {
          Deadline leased = freezeWatcherOf(node, keys[0]);
          node.call("CONFIG", "RESETSTAT");
          long before = info(node, "cacheaside_near_waits");
          writer.invalidate(keys);
          assertThat(leased.passed()).isTrue();
          // A WAIT behind the first would be answered at once.
          Waits.sleep(50);
          String stats = node.call("INFO", "commandstats").toString().toLowerCase(Locale.ROOT);
          long syncs = Long.parseLong(stats.split("cacheaside.sync:calls=")[1].split(",")[0]);
          assertThat(syncs).isLessThanOrEqualTo(slots + 1);
          return info(node, "cacheaside_near_waits") > before;
        });
  }

  @Test
  void aTakeoverIsSleptOutWithNoWait() {
    Server server = own(Server.standalone());
    Proxy proxy = own(new Proxy(server));
    Cacheaside writer = client(at(proxy.port));
    Waits.until(
        () -> {
          server.call("REPLICAOF", Server.HOST, "" + server.port);
          server.call("REPLICAOF", "NO", "ONE");
          long before = info(server, "cacheaside_near_takeover_waits");
          Deadline lease = Deadline.in(Link.NEAR_LEASE);
          writer.invalidate(key);
          return lease.passed() && info(server, "cacheaside_near_takeover_waits") > before;
        });
    assertThat(proxy.count("WAIT")).isZero();
  }

  @ParameterizedTest
  @ValueSource(strings = {"HELLO", "WAIT"})
  void aWaitEndsWithTheLeaseThoughItsConnectionHangs(String hangsAt) {
    Proxy proxy = own(new Proxy(shared()));
    Cacheaside writer = client(Library.LETTUCE, at(proxy.port));
    proxy.hold(hangsAt);
    Waits.until(
        () -> {
          Deadline leased = freezeWatcherOf(shared(), key);
          assertThat(Waits.spawn(() -> writer.invalidate(key)))
              .succeedsWithin(Setup.PATIENT.dividedBy(2));
          assertThat(leased.passed()).isTrue();
          return proxy.isHolding();
        });
  }

  @ParameterizedTest
  @EnumSource(Library.class)
  void aHoldThatTimesOutIsSentOnce(Library library) {
    Proxy proxy = own(new Proxy(shared()));
    Cacheaside writer =
        own(builder(library, at(proxy.port)).timeout(Duration.ofMillis(300)).build());
    Waits.until(() -> Waits.spawn(() -> writer.invalidate(key)).handle((n, e) -> e == null).join());
    proxy.hold("CACHEASIDE.HOLD");
    // On a busy machine the invalidation may time out too.
    Waits.spawn(
            () ->
                writer.write(
                    key,
                    () -> {
                      proxy.release();
                      return 0;
                    }))
        .exceptionally(error -> 0)
        .join();
    Waits.until(() -> proxy.count("CACHEASIDE.INVALIDATE") > 1);
    assertThat(writer.count(Counter.REDIS_ERRORS)).isPositive();
    assertThat(proxy.count("CACHEASIDE.HOLD")).isLessThanOrEqualTo(1);
  }
}
