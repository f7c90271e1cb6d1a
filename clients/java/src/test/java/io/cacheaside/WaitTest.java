package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.cacheaside.UnavailableException.Reason;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.springframework.data.redis.serializer.RedisSerializer;

class WaitTest extends ClientTest {
  @Everywhere
  void twoHundredCallersOnFourConnectionsOrOneSocketFinishWithOneLoad(Setup setup) {
    use(setup);
    Gate load = new Gate();
    CountDownLatch started = new CountDownLatch(200);
    var callers =
        Waits.spawn(
            200,
            i -> {
              started.countDown();
              return texts.get(key, load);
            });
    Waits.until(() -> started.getCount() == 0);
    awaitBlocked(1);
    load.open("value");
    assertThat(Waits.join(callers)).hasSize(200).containsOnly("value");
    assertThat(load.calls).hasValue(1);
    assertThat(cache.count(Counter.REDIS_ERRORS)).isZero();
  }

  @Everywhere
  void moreKeysThanWaitingConnectionsStillLoadOnceEach(Setup setup) {
    this.setup = setup;
    use(builder().maxWaiting(2));
    Gate load = new Gate();
    var callers = Waits.spawn(60, i -> texts.get(keyOf(i % 20), load));
    load.awaitCalls(20);
    Waits.sleep(100);
    load.open("value");
    assertThat(Waits.join(callers)).containsOnly("value");
    assertThat(load.calls).hasValue(20);
  }

  @Everywhere
  void aLongLoadKeepsItsLeaseAndItsWaiterOutlastsTheFactorysTimeout(Setup setup) {
    use(setup);
    Region<String> other = otherProcess();
    Gate load = new Gate();
    var loader = Waits.spawn(() -> texts.lease(Duration.ofMillis(1500)).get(key, load));
    load.awaitCalls(1);
    var waiter = Waits.spawn(() -> other.get(key, Gate::never));
    awaitBlocked(1);
    Waits.sleep(Setup.FACTORY_TIMEOUT.toMillis() + 400);
    load.open("value");
    assertThat(Waits.join(List.of(loader, waiter))).containsOnly("value");
  }

  @Test
  void aLoaderThatHangsIsReplacedOnceItsExtensionsEnd() {
    use(Setup.LETTUCE);
    Gate hung = new Gate();
    var loader =
        Waits.spawn(
            () ->
                texts
                    .lease(Duration.ofMillis(100))
                    .extendFor(Duration.ofMillis(200))
                    .get(key, hung));
    hung.awaitCalls(1);
    assertThat(texts.get(key, () -> "second")).isEqualTo("second");
    hung.open("first");
    loader.join();
    assertThat(peek(key)).isEqualTo("hit second");
  }

  @Everywhere
  void aWaiterTakesOverFromAProcessThatDied(Setup setup) {
    use(setup);
    Gate dying = new Gate();
    Waits.spawn(() -> texts.lease(HOUR).get(key, dying));
    dying.awaitCalls(1);
    Region<String> other = otherProcess();
    var waiter = Waits.spawn(() -> other.get(key, () -> "taken over"));
    awaitBlocked(1);
    cache.close();
    assertThat(waiter.join()).isEqualTo("taken over");
    dying.open("late");
  }

  @Everywhere
  void aCallerNeverSharesALoadThatBeganBeforeAnInvalidation(Setup setup) {
    use(setup);
    Server node = setup.nodeOf(key);
    String token = (String) ((List<?>) node.call("CACHEASIDE.GET", key, "LEASE", "600000")).get(2);
    Gate old = new Gate();
    var before = Waits.spawn(() -> texts.get(key, old));
    awaitBlocked(1);
    node.call("CACHEASIDE.RELEASE", key, token);
    old.awaitCalls(1);

    cache.invalidate(key);
    Gate current = new Gate();
    var after = Waits.spawn(20, i -> texts.get(key, current));
    awaitBlocked(1);
    old.open("old");
    assertThat(before.join()).isEqualTo("old");
    current.open("new");
    assertThat(Waits.join(after)).containsOnly("new");
  }

  @Everywhere
  void readersOfAKeyThatIsWrittenFasterThanItLoadsAllGetCurrentValues(Setup setup) {
    use(setup);
    AtomicLong row = new AtomicLong();
    AtomicLong invalidated = new AtomicLong();
    AtomicBoolean reading = new AtomicBoolean(true);
    var writer =
        Waits.spawn(
            () -> {
              while (reading.get()) {
                long written = row.incrementAndGet();
                cache.invalidate(key);
                invalidated.set(written);
                Waits.sleep(2);
              }
              return null;
            });
    Supplier<String> slow =
        () -> {
          long seen = row.get();
          Waits.sleep(10);
          return "" + seen;
        };
    try {
      Waits.join(
          Waits.spawn(
              30,
              i -> {
                for (int round = 0; round < 10; round++) {
                  long floor = invalidated.get();
                  assertThat(Long.parseLong(texts.get(key, slow))).isGreaterThanOrEqualTo(floor);
                }
                return null;
              }));
    } finally {
      reading.set(false);
    }
    writer.join();
  }

  @OnBothDrivers
  void aFailingSourceIsAskedOnceAndNeverCachedAsNull(Setup setup) {
    use(setup);
    Gate load = new Gate();
    var callers = Waits.spawn(100, i -> texts.backoff(HOUR).get(key, load));
    awaitBlocked(1);
    load.fail();
    List<Throwable> errors =
        callers.stream().map(caller -> caller.handle((value, e) -> e.getCause()).join()).toList();
    assertThat(errors).filteredOn(UnavailableException.class::isInstance).hasSize(99);
    assertThat(load.calls).hasValue(1);
    assertThat(peek(key)).isEqualTo("miss null");
  }

  @OnBothDrivers
  void aWaitThatTimesOutIsUnavailableAndNoQuery(Setup setup) {
    use(setup);
    setup.nodeOf(key).call("CACHEASIDE.GET", key, "LEASE", "600000");
    assertUnavailable(
        Reason.WAIT_TIMEOUT, () -> texts.maxWait(Duration.ofMillis(50)).get(key, Gate::never));
  }

  @OnBothDrivers
  void atTheLoadLimitACallerFailsFastOrWaitsForASlot(Setup setup) {
    use(setup);
    policy("\"max-loads\":1");
    Gate load = new Gate();
    var first = Waits.spawn(() -> texts.get(keyOf(1), load));
    load.awaitCalls(1);
    assertUnavailable(Reason.REFUSED, () -> texts.get(key, Gate::never));
    var patient = Waits.spawn(() -> texts.waitForSlot().get(key, () -> "second"));
    awaitBlocked(1);
    load.open("first");
    assertThat(Waits.join(List.of(first, patient))).containsExactly("first", "second");
  }

  @OnBothDrivers
  void anInterruptedWaiterLeavesNoLeaseBehind(Setup setup) {
    use(setup);
    Server node = setup.nodeOf(key);
    String token = (String) ((List<?>) node.call("CACHEASIDE.GET", key, "LEASE", "600000")).get(2);
    AtomicReference<Thread> thread = new AtomicReference<>();
    var waiter =
        Waits.spawn(
            () -> {
              thread.set(Thread.currentThread());
              return texts.lease(HOUR).get(key, Gate::never);
            });
    awaitBlocked(1);
    thread.get().interrupt();
    assertThatThrownBy(waiter::join).hasMessageContaining("Interrupted");
    node.call("CACHEASIDE.RELEASE", key, token);
    Waits.until(() -> "miss".equals(probe(key)));
  }

  @Test
  void threadsThatShareALoadGetCopiesOfTheirOwn() {
    use(Setup.LETTUCE);
    Region<Object> lists = cache.region(RedisSerializer.java());
    Gate load = new Gate();
    var callers = Waits.spawn(20, i -> lists.get(key, () -> new ArrayList<>(List.of(load.get()))));
    awaitBlocked(1);
    load.open("value");
    Set<Object> copies = Collections.newSetFromMap(new IdentityHashMap<>());
    copies.addAll(Waits.join(callers));
    assertThat(copies).hasSize(20);
  }
}
