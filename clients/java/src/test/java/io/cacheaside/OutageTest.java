package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.cacheaside.UnavailableException.Reason;
import io.cacheaside.internal.protocol.Outage;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Each test has servers of its own, because it stops them. */
class OutageTest extends ClientTest {
  private List<Server> servers = List.of();

  private Cacheaside.Builder on(Setup setup) {
    servers = setup.isCluster() ? Server.cluster() : List.of(Server.standalone());
    return Cacheaside.builder(setup.factory(servers, 0))
        .timeout(Duration.ofMillis(300))
        .maxFallbackLoads(3);
  }

  @AfterEach
  void stopServers() {
    servers.forEach(Server::close);
  }

  private void awaitHit(String value) {
    Waits.until(
        () -> {
          Entry<String> entry = texts.getEntry(key, () -> value);
          assertThat(entry.value()).isEqualTo(value);
          return entry.status() == Entry.Status.HIT;
        });
  }

  @Everywhere
  void withRedisDownLoadsRunUnderTheLocalLimitAndCachingResumes(Setup setup) {
    use(on(setup));
    awaitHit("before");
    servers.forEach(Server::kill);
    Gate load = new Gate();
    var callers = Waits.spawn(12, i -> texts.get(keyOf(i), load));
    load.awaitCalls(3);
    assertUnavailable(
        Reason.WAIT_TIMEOUT, () -> texts.maxWait(Duration.ofMillis(100)).get(key, Gate::never));
    assertThat(load.calls).hasValue(3);
    load.open("row");
    assertThat(Waits.join(callers)).containsOnly("row");
    assertThat(texts.getMany(List.of(1, 2), this::keyOf, ids -> Map.of(1, "a", 2, "b"))).hasSize(2);
    assertThatThrownBy(() -> texts.get(key, ClientTest::broken)).hasMessage("the source is down");
    assertThat(cache.count(Counter.FALLBACK_LOADS)).isGreaterThanOrEqualTo(14);
    assertThat(cache.count(Counter.REDIS_ERRORS)).isPositive();
    servers.forEach(Server::start);
    awaitHit("after");
  }

  @OnBothDrivers
  void anInvalidationThatAHungRedisMissedIsReportedAndRetried(Setup setup) {
    use(on(setup));
    Server server = servers.get(0);
    awaitHit("old");
    server.freeze();
    AtomicBoolean written = new AtomicBoolean();
    assertThatThrownBy(() -> cache.write(key, () -> written.set(true)))
        .isInstanceOfSatisfying(
            InvalidationException.class, e -> assertThat(e.keys()).containsExactly(key));
    assertThat(written).isTrue();
    assertThat(cache.count(Counter.FAILED_INVALIDATIONS)).isOne();
    assertThat(texts.get(keyOf("other"), () -> "row")).isEqualTo("row");
    server.thaw();
    Waits.until(() -> !server.call("CACHEASIDE.PEEK", key).toString().contains("old"));
    assertThat(texts.get(key, () -> "new")).isEqualTo("new");
  }

  @ParameterizedTest
  @EnumSource(names = {"LETTUCE", "JEDIS", "LETTUCE_CLUSTER"})
  void readsThatTimedOutLeaveNoLeaseOnceAHungRedisGoesOn(Setup setup) {
    use(on(setup));
    Region<String> leased = texts.lease(HOUR);
    // In a cluster this tag is on the first node, which the first read connects to.
    Function<Integer, String> keyOf = id -> keyOf("{b}" + id);
    Server server = servers.get(0);
    Waits.until(() -> texts.getEntry(keyOf.apply(0), () -> "row").status() == Entry.Status.HIT);
    server.freeze();
    leased.get(keyOf.apply(1), () -> "row");
    leased.getMany(List.of(0, 2, 3), keyOf, ids -> Map.of());
    server.thaw();
    for (int id = 1; id <= 3; id++) {
      String name = keyOf.apply(id);
      Waits.until(() -> texts.getEntry(name, () -> "row").status() == Entry.Status.HIT);
    }
  }

  @Test
  void withRedisDownAMethodThatEvictsBeforehandStillRuns() {
    servers = List.of(Server.standalone());
    try (var context = Annotated.start(servers.get(0), List.of(), "cacheaside.timeout=1s")) {
      servers.get(0).kill();
      AtomicBoolean written = new AtomicBoolean();
      assertThatThrownBy(
              () -> context.getBean(Annotated.class).evictBefore(key, () -> written.set(true)))
          .isInstanceOf(InvalidationException.class);
      assertThat(written).isTrue();
    }
  }

  @OnBothDrivers
  void untilALostPurgeGetsThroughItsProcessDoesNotTrustTheCache(Setup setup) {
    use(on(setup));
    Server server = servers.get(0);
    awaitHit("old");
    server.call("SAVE");
    server.kill();
    assertThatThrownBy(() -> cache.purge(Purge.prefixes(prefix)))
        .isInstanceOf(InvalidationException.class);
    server.start();
    awaitHit("new");
  }

  @Test
  void aPurgeThatOneNodeDidNotConfirmIsRetried() {
    use(on(Setup.LETTUCE_CLUSTER).timeout(Setup.PATIENT));
    // Slot 3300 is on the first node, and PURGE PREFIX goes to another.
    String onFirstNode = prefix + "{b}";
    texts.get(onFirstNode, () -> "old");
    servers.get(0).call("SAVE");
    servers.get(0).kill();
    assertThatThrownBy(() -> cache.purge(Purge.prefixes(prefix)))
        .isInstanceOf(InvalidationException.class);
    servers.get(0).start();
    Waits.until(
        () ->
            servers.get(0).call("CLUSTER", "INFO").toString().contains("cluster_state:ok")
                && servers.get(0).call("CACHEASIDE.PEEK", onFirstNode).toString().contains("miss"));
  }

  @Test
  void withRedisDownCallersShareOnlyLoadsThatBeganAfterTheyArrived() {
    use(on(Setup.LETTUCE));
    servers.get(0).kill();
    Gate old = new Gate();
    var first = Waits.spawn(() -> texts.get(key, old));
    old.awaitCalls(1);
    Set<Thread> threads = ConcurrentHashMap.newKeySet();
    var later =
        Waits.spawn(
            20,
            i -> {
              threads.add(Thread.currentThread());
              return texts.get(key, () -> "new");
            });
    Waits.until(() -> threads.size() == 20 && threads.stream().allMatch(OutageTest::isInGroup));
    old.open("old");
    assertThat(first.join()).isEqualTo("old");
    assertThat(Waits.join(later)).containsOnly("new");
    assertThat(cache.count(Counter.COALESCED)).isPositive();
  }

  private static boolean isInGroup(Thread thread) {
    return Stream.of(thread.getStackTrace())
        .anyMatch(
            frame ->
                frame.getClassName().endsWith("Caller$Blocking")
                    && "await".equals(frame.getMethodName()));
  }

  @Test
  void withRedisDownALoaderCanReadThroughTheCacheItself() {
    use(on(Setup.LETTUCE).maxFallbackLoads(1));
    servers.get(0).kill();
    assertThat(texts.get(key, () -> texts.get(keyOf("inner"), () -> "row"))).isEqualTo("row");
  }

  @OnBothDrivers
  void aClientStartsWhileRedisIsDown(Setup setup) {
    Cacheaside.Builder builder = on(setup);
    servers.get(0).kill();
    use(builder);
    assertThat(texts.get(key, () -> "row")).isEqualTo("row");
    assertThatThrownBy(() -> texts.preload(List.of(1), this::keyOf, ids -> Gate.never()))
        .hasMessageContaining("preload");
    servers.get(0).start();
    awaitHit("row");
  }

  @OnBothDrivers
  void aWaiterWhoseRedisDiesLoadsFromTheSource(Setup setup) {
    use(on(setup).timeout(Setup.PATIENT));
    Server server = servers.get(0);
    server.call("CACHEASIDE.GET", key, "LEASE", "600000");
    var waiter = Waits.spawn(() -> texts.maxWait(Duration.ofMinutes(5)).get(key, () -> "row"));
    Waits.until(() -> server.call("INFO", "clients").toString().contains("blocked_clients:1"));
    server.kill();
    assertThat(waiter).succeedsWithin(Duration.ofSeconds(20)).isEqualTo("row");
  }

  @OnBothDrivers
  void outOfMemoryHitsAreServedAndMissesLoaded(Setup setup) {
    use(on(setup).timeout(Setup.PATIENT));
    awaitHit("cached");
    servers.get(0).call("CONFIG", "SET", "maxmemory", "1");
    for (int i = 0; i < 5; i++) {
      assertThat(texts.get(keyOf(i), () -> "row")).isEqualTo("row");
    }
    assertThat(texts.get(key, Gate::never)).isEqualTo("cached");
  }

  @OnBothDrivers
  void aServerWithoutTheModuleIsAnErrorAndNoOutage(Setup setup) {
    servers = List.of(new Server());
    use(Cacheaside.builder(setup.factory(servers, 0)).timeout(Setup.PATIENT));
    assertThatThrownBy(() -> texts.get(key, Gate::never))
        .hasMessageContaining("has not loaded the cacheaside module");
  }

  @Test
  void theModulesErrorsAreToldApartByCodeAndNotByText() {
    for (String code : List.of("INTERNAL", "MAXHOLDS", "UNCONFIRMED")) {
      assertThat(Outage.ofReply(new Exception(code + " any words"))).isInstanceOf(Outage.class);
    }
    assertThat(Outage.ofReply(new Exception("ERR unknown option 'purge was not confirmed'")))
        .isExactlyInstanceOf(CacheasideException.class);
  }

  @OnBothDrivers
  void aFailedAbortDoesNotHideTheScansError(Setup setup) {
    use(on(setup));
    awaitHit("connected");
    Supplier<Stream<String>> scan =
        () -> {
          servers.get(0).kill();
          return broken();
        };
    assertThatThrownBy(() -> cache.filter(prefix).build(10, HOUR, scan))
        .hasMessage("the source is down")
        .satisfies(e -> assertThat(e.getSuppressed()).singleElement().isInstanceOf(Outage.class));
  }
}
