package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.cacheaside.UnavailableException.Reason;
import jakarta.persistence.LockTimeoutException;
import java.time.Duration;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.CompletionException;
import java.util.concurrent.RejectedExecutionException;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.springframework.dao.CannotAcquireLockException;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.data.redis.serializer.SerializationException;

class ReadTest extends ClientTest {
  @Everywhere
  void aValueIsLoadedOnceAndThenHit(Setup setup) {
    use(setup);
    assertThat(texts.ttl(HOUR).jitter(0).getEntry(key, () -> "店").status())
        .isEqualTo(Entry.Status.LOADED);
    Entry<String> entry = texts.getEntry(key, Gate::never);
    assertThat(entry.value()).isEqualTo("店");
    assertThat(entry.status()).isEqualTo(Entry.Status.HIT);
    assertThat(ttlMillis(key)).isBetween(3_500_000L, 3_600_000L);
  }

  @Everywhere
  void aNullRowAndAnEmptyValueStayApart(Setup setup) {
    use(setup);
    texts.get(keyOf("null"), () -> null);
    texts.get(keyOf("empty"), () -> "");
    assertThat(texts.get(keyOf("null"), Gate::never)).isNull();
    assertThat(texts.get(keyOf("empty"), Gate::never)).isEmpty();
  }

  @Test
  void anEntryThatDoesNotDecodeIsReplacedEvenInTheMillisecondOfItsWrite() {
    use(Setup.JEDIS);
    Region<String> strict = cache.region(ScenarioCall.CODEC);
    for (int i = 0; i < 200; i++) {
      setup.nodeOf(key).call("CACHEASIDE.SET", key, "garbage", "FORCE");
      assertThat((i % 2 == 0 ? strict : strict.lease(Duration.ZERO)).get(key, () -> "new"))
          .isEqualTo("new");
      assertThat(peek(key)).isEqualTo("hit new");
    }
  }

  @Test
  void aNullRowDoesNotOutliveAShortTtlAndCanBeLeftUncached() {
    use(Setup.LETTUCE);
    texts.ttl(Duration.ofSeconds(20)).get(key, () -> null);
    assertThat(ttlMillis(key)).isBetween(1L, 20_000L);
    texts.noNulls().get(keyOf(2), () -> null);
    assertThat(probe(keyOf(2))).isEqualTo("miss");
  }

  @Everywhere
  void aLoadThatAnInvalidationOvertookIsNotStored(Setup setup) {
    use(setup);
    texts.get(
        key,
        () -> {
          cache.invalidate(key);
          return "old";
        });
    assertThat(texts.get(key, () -> "new")).isEqualTo("new");
  }

  @Everywhere
  void aStaleValueIsServedWhileOneCallerRefreshesInTheBackground(Setup setup) {
    use(setup);
    texts.get(key, () -> "old");
    cache.softInvalidate(key);
    Gate refresh = new Gate();
    for (int i = 0; i < 3; i++) {
      assertThat(texts.serveStale().background().getEntry(key, refresh))
          .extracting(Entry::value, Entry::status)
          .containsExactly("old", Entry.Status.STALE);
    }
    refresh.open("new");
    Waits.until(() -> "hit new".equals(peek(key)));
    assertThat(refresh.calls).hasValue(1);
  }

  @Test
  void graceGivesLogicalExpiryAndNoStaleTheMutex() {
    use(Setup.LETTUCE);
    texts.ttl(Duration.ofMillis(1)).grace(HOUR).get(key, () -> "old");
    Waits.until(() -> "stale old".equals(peek(key)));
    assertThat(texts.noStale().get(key, () -> "new")).isEqualTo("new");
    Waits.sleep(5);
    assertThat(texts.maxAge(Duration.ofMillis(1)).get(key, () -> "newer")).isEqualTo("newer");
  }

  @Test
  void earlyRefreshesAValueThatIsStillFresh() {
    use(Setup.LETTUCE);
    Region<String> early = texts.ttl(Duration.ofMillis(1500)).grace(HOUR).jitter(0).early();
    early.get(
        key,
        () -> {
          Waits.sleep(800);
          return "old";
        });
    assertThat(early.get(key, () -> "new")).isEqualTo("new");
  }

  @Test
  void aRefreshThatCannotBeQueuedGivesItsLeaseBack() {
    setup = Setup.LETTUCE;
    use(
        builder()
            .refreshExecutor(
                task -> {
                  throw new RejectedExecutionException();
                }));
    texts.get(key, () -> "old");
    cache.softInvalidate(key);
    assertThat(texts.serveStale().background().get(key, Gate::never)).isEqualTo("old");
    Waits.until(() -> "miss".equals(probe(key)));
  }

  @Test
  void aFailedRefreshIsCountedAndKeepsTheStaleValue() {
    use(Setup.LETTUCE);
    texts = texts.serveStale().background();
    texts.get(key, () -> "old");
    cache.softInvalidate(key);
    assertThat(texts.backoff(HOUR).get(key, ClientTest::broken)).isEqualTo("old");
    Waits.until(() -> "unavailable".equals(probe(key)));
    assertThat(cache.count(Counter.LOADER_ERRORS)).isEqualTo(1);
    assertThat(texts.get(key, Gate::never)).isEqualTo("old");
  }

  @Everywhere
  void aLoadersErrorReachesItsCallerAndOthersAreToldUnavailable(Setup setup) {
    use(setup);
    RuntimeException error = new CompletionException(Gate.lostConnection());
    assertThatThrownBy(
            () ->
                texts
                    .backoff(HOUR)
                    .get(
                        key,
                        () -> {
                          throw error;
                        }))
        .isSameAs(error);
    assertUnavailable(Reason.REFUSED, () -> texts.get(key, Gate::never));
    assertThat(cache.count(Counter.UNAVAILABLE)).isEqualTo(1);
  }

  @Test
  void aLockThatWasNotObtainedStartsNoBackOff() {
    use(Setup.LETTUCE);
    Supplier<String> locked =
        () -> {
          throw new CannotAcquireLockException("", new LockTimeoutException());
        };
    assertThatThrownBy(() -> texts.backoff(HOUR).get(key, locked))
        .isInstanceOf(CannotAcquireLockException.class);
    assertThat(probe(key)).isEqualTo("miss");
  }

  @Test
  void anExpectedExceptionStartsNoBackOff() {
    use(Setup.LETTUCE);
    assertThatThrownBy(
            () ->
                texts
                    .backoff(HOUR)
                    .expect(IllegalStateException.class)
                    .get(key, ClientTest::broken))
        .hasMessage("the source is down");
    assertThat(probe(key)).isEqualTo("miss");
  }

  @Everywhere
  void staleIfErrorServesTheOldValueOnlyWhenTheSourceFails(Setup setup) {
    use(setup);
    Region<String> region = texts.staleIfError().backoff(HOUR);
    region.get(key, () -> "first");
    cache.softInvalidate(key);
    assertThat(region.get(key, () -> "second")).isEqualTo("second");
    cache.softInvalidate(key);
    assertThat(region.getEntry(key, ClientTest::broken))
        .extracting(Entry::value, Entry::status)
        .containsExactly("second", Entry.Status.STALE);
    assertThat(region.get(key, Gate::never)).isEqualTo("second");
    assertThat(cache.count(Counter.STALE_ON_ERROR)).isEqualTo(2);
  }

  @Test
  void staleIfErrorNeverServesAValueThatWasInvalidatedDuringTheLoad() {
    use(Setup.LETTUCE);
    texts.get(key, () -> "old");
    cache.softInvalidate(key);
    assertThatThrownBy(
            () ->
                texts
                    .staleIfError()
                    .get(
                        key,
                        () -> {
                          cache.invalidate(key);
                          return broken();
                        }))
        .hasMessage("the source is down");
  }

  @Everywhere
  void aLoaderOnALaggingReplicaIsAskedAgain(Setup setup) {
    use(setup);
    cache.invalidate(key, 8);
    Iterator<String> replica = List.of("row@7", "row@8").iterator();
    assertThat(versioned().get(key, replica::next)).isEqualTo("row@8");
    assertThat(versioned().getEntry(key, Gate::never).version()).isEqualTo(8);
  }

  @Test
  void minVersionNeverReturnsAnOlderRow() {
    use(Setup.LETTUCE);
    versioned().get(key, () -> "row@7");
    assertUnavailable(
        Reason.OUTDATED, () -> versioned().minVersion(Long.MAX_VALUE).get(key, () -> "row@7"));
    cache.softInvalidate(key);
    assertThat(probe(key)).isEqualTo("miss");
  }

  @Test
  void aDeletedRowIsCachedOnlyIfItWasReadFromThePrimary() {
    use(Setup.LETTUCE);
    cache.invalidate(key, 8);
    versioned().get(key, () -> null);
    assertThat(peek(key)).isEqualTo("miss null");
    versioned().primary().get(key, () -> null);
    assertThat(peek(key)).isEqualTo("hit null");
  }

  @Everywhere
  void aWriteBackThatIsRefusedIsReportedAndLeaksNoLease(Setup setup) {
    use(setup);
    assertThatThrownBy(() -> texts.tags("t".repeat(2000)).get(key, () -> "value"))
        .isExactlyInstanceOf(CacheasideException.class);
    assertThat(probe(key)).isEqualTo("miss");
  }

  @Test
  void aValueThatCannotBeEncodedIsReportedAndStartsNoBackOff() {
    use(Setup.LETTUCE);
    assertThatThrownBy(
            () -> cache.region(RedisSerializer.java()).backoff(HOUR).get(key, Object::new))
        .isInstanceOf(SerializationException.class);
    assertThat(probe(key)).isEqualTo("miss");
  }

  @Everywhere
  void aKeyOfAnotherTypeIsAnErrorAndNoOutage(Setup setup) {
    use(setup);
    setup.nodeOf(key).call("SET", key, "plain");
    assertThatThrownBy(() -> texts.get(key, Gate::never)).hasMessageStartingWith("WRONGTYPE");
    assertThat(cache.count(Counter.REDIS_ERRORS)).isZero();
  }

  @OnBothDrivers
  void theFactorysDatabaseIsUsedForWaitingToo(Setup setup) {
    use(Cacheaside.builder(setup.factory(setup.nodes(), 3)).timeout(Setup.PATIENT));
    this.setup = setup;
    Gate load = new Gate();
    var first = Waits.spawn(() -> texts.get(key, load));
    load.awaitCalls(1);
    var second = Waits.spawn(() -> texts.get(key, Gate::never));
    awaitBlocked(1);
    load.open("value");
    assertThat(Waits.join(List.of(first, second))).containsOnly("value");
    assertThat(peek(key)).isEqualTo("miss null");
  }

  @Test
  void badOptionsAreRefusedByName() {
    use(Setup.LETTUCE);
    assertThatThrownBy(() -> texts.ttl(Duration.ZERO)).hasMessageContaining("ttl");
    assertThatThrownBy(() -> texts.jitter(101)).hasMessageContaining("jitter");
    assertThatThrownBy(() -> Purge.prefixes("shop:*")).hasMessageContaining("not a pattern");
    assertThatThrownBy(() -> texts.writeThrough(key, Gate::never)).hasMessageContaining("version");
  }

  @Test
  void aKeyCannotForgeALogLine() {
    assertThat(new UnavailableException(Reason.REFUSED, "a\r\nERROR b", null).getMessage())
        .doesNotContain("\n", "\r");
  }
}
