package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** A filter that is kept alive. */
class KeeperTest extends ClientTest {
  private boolean isProtected() {
    return IntStream.range(0, 30).allMatch(i -> "hit null".equals(peek(keyOf("absent" + i))));
  }

  private String list() {
    return setup.nodes().stream().map(n -> n.call("CACHEASIDE.FILTER", "LIST")).toList().toString();
  }

  @Test
  void oneOfManyKeepersScansAndAgainWhenOnePrimaryHasLostItsFilter() {
    use(Setup.JEDIS_CLUSTER);
    AtomicInteger scans = new AtomicInteger();
    Supplier<Stream<String>> scan =
        () -> {
          scans.incrementAndGet();
          return IntStream.range(0, 5000).mapToObj(this::keyOf);
        };
    List<Cacheaside> fleet = List.of(cache, client(builder()), client(builder()));
    fleet.forEach(one -> one.filter(prefix).errorRate(1e-9).keep(5000, HOUR, scan));
    Waits.until(this::isProtected);
    int before = scans.get();
    setup.nodes().get(1).call("CACHEASIDE.FILTER", "DROP", prefix);
    Waits.until(this::isProtected);
    Waits.sleep(600);
    assertThat(scans).hasValue(before + 1);
    IntStream.range(0, 100)
        .forEach(i -> assertThat(texts.get(keyOf(i * 50), () -> "row")).isEqualTo("row"));
  }

  @Test
  void failedScansAreFollowedByGrowingPauses() {
    use(Setup.LETTUCE);
    List<Long> times = new CopyOnWriteArrayList<>();
    Supplier<Stream<String>> scan =
        () -> {
          times.add(System.nanoTime());
          return times.size() < 3 ? broken() : Stream.empty();
        };
    cache.filter(prefix).keep(10, HOUR, scan);
    Waits.until(this::isProtected);
    assertThat(Duration.ofNanos(times.get(2) - times.get(1))).isGreaterThan(Duration.ofMillis(999));
    assertThat(cache.count(Counter.FILTER_FAILURES)).isEqualTo(2);
  }

  @Test
  void aScanThatHasGivenNoRowYetShowsThatItIsAlive() {
    try (Server server = Server.standalone()) {
      use(Cacheaside.builder(Setup.LETTUCE.factory(List.of(server), 0)).timeout(Setup.PATIENT));
      Supplier<Stream<String>> slow =
          () -> {
            server.call("CONFIG", "RESETSTAT");
            Waits.until(() -> server.says("cacheaside.filter", "INFO", "commandstats"));
            return Stream.of(key);
          };
      assertThat(cache.filter(prefix).build(10, HOUR, slow)).isEqualTo(1);
    }
  }

  @Test
  void eachKeeperLogsItsOwnTroubles() {
    use(Setup.LETTUCE);
    try (Logged log = new Logged()) {
      cache.filter(keyOf("a:")).keep(10, HOUR, () -> broken());
      cache.filter(keyOf("b:")).keep(10, HOUR, () -> Stream.of("outside"));
      Waits.until(() -> cache.count(Counter.FILTER_FAILURES) >= 4);
      Waits.until(() -> log.has("a:' was not kept") && log.has("b:' was not kept"));

      var once = List.of(keyOf("c:1"), keyOf("c:2")).iterator();
      Supplier<Stream<String>> scan =
          () -> once.hasNext() ? Stream.of(once.next(), once.next()) : Stream.empty();
      cache.filter(keyOf("c:")).keep(1, HOUR, scan);
      Waits.until(() -> log.has("has 2 keys, over its capacity of 1"));
      cache.filter(keyOf("c:")).drop();
      Waits.until(() -> log.has("c:' was built from no keys"));
    }
  }

  @Test
  void aScanThatAStopCutsShortIsNotCommitted() {
    use(Setup.LETTUCE);
    CompletableFuture<FilterKeeper> keeper = new CompletableFuture<>();
    CompletableFuture<Void> scanning = new CompletableFuture<>();
    Supplier<Stream<String>> scan =
        () -> {
          scanning.complete(null);
          Waits.until(() -> !keeper.join().isRunning());
          return Stream.empty();
        };
    keeper.complete(cache.filter(prefix).keep(10, HOUR, scan));
    scanning.join();
    keeper.join().close();
    assertThat(list()).doesNotContain(prefix);
  }

  @Test
  void closingInMidScanFreesTheBuildAndCommitsNothing() {
    use(Setup.LETTUCE_CLUSTER);
    CompletableFuture<Void> scanning = new CompletableFuture<>();
    Supplier<Stream<String>> endless =
        () -> Stream.generate(() -> key).peek(same -> scanning.complete(null));
    try (FilterKeeper keeper = cache.filter(prefix).keep(10, HOUR, endless)) {
      scanning.join();
      assertThat(list()).contains(prefix);
    }
    assertThat(list()).doesNotContain(prefix);
  }
}
