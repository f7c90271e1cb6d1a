package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class WriteTest extends ClientTest {
  @Everywhere
  void nothingIsCachedDuringAWriteAndTheNextReadLoads(Setup setup) {
    use(setup);
    texts.get(key, () -> "old");
    int rows =
        cache.write(
            key,
            () -> {
              assertThat(texts.get(key, () -> "during")).isEqualTo("during");
              assertThat(peek(key)).isEqualTo("miss null");
              return 1;
            });
    assertThat(rows).isOne();
    texts.get(key, () -> "new");
    assertThat(peek(key)).isEqualTo("hit new");
  }

  @Everywhere
  void aWriteThatThrowsStillInvalidatesAndEndsItsHolds(Setup setup) {
    use(setup);
    List<String> keys = List.of(keyOf(1), keyOf(2));
    keys.forEach(name -> texts.get(name, () -> "old"));
    assertThatThrownBy(() -> cache.write(keys, () -> broken())).hasMessage("the source is down");
    keys.forEach(name -> texts.get(name, () -> "new"));
    assertThat(keys.stream().map(this::peek)).containsOnly("hit new");
  }

  @Everywhere
  void aWriteWithABadKeyDoesNotRunAndHoldsNothing(Setup setup) {
    use(setup);
    assertThatThrownBy(() -> cache.write(List.of(key, "k".repeat(5000)), () -> Gate.never()))
        .isExactlyInstanceOf(CacheasideException.class);
    texts.get(key, () -> "value");
    assertThat(peek(key)).isEqualTo("hit value");
  }

  @Everywhere
  void writeThroughStoresTheRowAndAnOlderOneNeverReplacesIt(Setup setup) {
    use(setup);
    versioned().writeThrough(key, () -> "row@5");
    assertThat(versioned().getEntry(key, Gate::never))
        .extracting(Entry::value, Entry::version)
        .containsExactly("row@5", 5L);
    versioned().writeThrough(key, () -> "row@4");
    assertThat(peek(key)).isNotEqualTo("hit row@4");
    versioned().writeThrough(key, () -> null);
    assertThat(peek(key)).isEqualTo("miss null");
  }

  @Test
  void aWriteAnnouncesItsVersionToLaterLoads() {
    use(Setup.LETTUCE);
    versioned().write(key, () -> "row@5");
    Iterator<String> replica = List.of("row@4", "row@5").iterator();
    assertThat(versioned().get(key, replica::next)).isEqualTo("row@5");
  }

  @Test
  void aHoldLeftToRunOutIsADelayedDoubleDelete() {
    use(Setup.LETTUCE);
    texts.get(key, () -> "old");
    cache.hold(key, HOUR);
    assertThat(texts.get(key, () -> "from a replica")).isEqualTo("from a replica");
    assertThat(peek(key)).isEqualTo("miss null");
  }

  @OnBothDrivers
  void anInterruptedThreadStillInvalidates(Setup setup) {
    use(setup);
    texts.get(key, () -> "old");
    Thread.currentThread().interrupt();
    cache.invalidate(key);
    assertThat(Thread.interrupted()).isTrue();
    assertThat(peek(key)).isEqualTo("miss null");
  }

  @Everywhere
  void aPurgeReachesItsTagOrPrefixOnEveryNodeAndNothingElse(Setup setup) {
    use(setup);
    Region<String> tagged = texts.tagsOf(value -> List.of(prefix + value));
    for (int i = 0; i < 12; i++) {
      tagged.get(keyOf("a" + i), () -> "red");
      tagged.get(keyOf("b" + i), () -> "blue");
    }
    texts.tags(prefix + "red").get(key, () -> null);
    cache.purge(Purge.tags(prefix + "red"));
    assertThat(peek(key)).isEqualTo("miss null");
    assertThat(
            IntStream.range(0, 12)
                .mapToObj(i -> peek(keyOf("a" + i)) + ", " + peek(keyOf("b" + i))))
        .containsOnly("miss null, hit blue");
    cache.purge(Purge.prefixes(keyOf("b")));
    assertThat(IntStream.range(0, 12).mapToObj(i -> peek(keyOf("b" + i))))
        .containsOnly("miss null");
  }

  @Everywhere
  void aFilterAnswersForAbsentKeysAndLearnsOfInserts(Setup setup) {
    use(setup);
    Filter filter = cache.filter(prefix).errorRate(0.00001);
    long added =
        filter.buildFromIterator(
            5000,
            HOUR,
            () -> {
              cache.invalidate(keyOf("inserted during the scan"));
              return IntStream.range(0, 2500).mapToObj(this::keyOf).iterator();
            });
    assertThat(added).isEqualTo(2500);
    assertThat(texts.get(keyOf("absent"), Gate::never)).isNull();
    cache.write(keyOf("inserted"), () -> {});
    for (Object id : List.of(0, 2499, "inserted", "inserted during the scan")) {
      assertThat(texts.get(keyOf(id), () -> "row")).isEqualTo("row");
    }
    filter.drop();
    assertThat(texts.get(keyOf("absent"), () -> "row")).isEqualTo("row");
  }

  @Test
  void anIteratorThatABuildHasReadIsRefused() {
    use(Setup.LETTUCE);
    Filter filter = cache.filter(prefix);
    for (int i = 0; i < 2; i++) {
      assertThat(filter.buildFromIterator(10, HOUR, Collections::emptyIterator)).isZero();
    }
    Iterator<String> keys = List.of(keyOf(1)).iterator();
    assertThat(filter.buildFromIterator(10, HOUR, () -> keys)).isOne();
    assertThatThrownBy(() -> filter.buildFromIterator(10, HOUR, () -> keys))
        .hasMessageContaining("query again");
    assertThat(texts.get(keyOf(1), () -> "row")).isEqualTo("row");
  }

  @Test
  void aScanThatFailsCommitsNoFilterAndClosesItsStream() {
    use(Setup.LETTUCE);
    AtomicBoolean closed = new AtomicBoolean();
    Stream<String> scan =
        Stream.<String>generate(ClientTest::broken).onClose(() -> closed.set(true));
    assertThatThrownBy(() -> cache.filter(prefix).build(10, HOUR, () -> scan))
        .hasMessage("the source is down");
    assertThat(closed).isTrue();
    assertThat(texts.get(key, () -> "row")).isEqualTo("row");
  }

  @OnBothDrivers
  void aFailedBuildIsAborted(Setup setup) {
    use(setup);
    Filter filter = cache.filter(prefix);
    Supplier<Stream<String>> interrupted =
        () -> {
          assertThat(filters()).contains(prefix);
          Thread.currentThread().interrupt();
          return broken();
        };
    assertThatThrownBy(() -> filter.build(10, HOUR, interrupted)).hasMessage("the source is down");
    assertThat(Thread.interrupted()).isTrue();
    assertThat(filters()).doesNotContain(prefix);

    assertThatThrownBy(() -> filter.build(10, HOUR, Gate::never))
        .isInstanceOf(AssertionError.class);
    assertThat(filters()).doesNotContain(prefix);

    assertThatThrownBy(() -> filter.build(10, HOUR, () -> Stream.of("outside the prefix")))
        .isExactlyInstanceOf(CacheasideException.class);
    assertThat(filters()).doesNotContain(prefix);

    Duration tooLongToCommit = Duration.ofMillis(Long.MAX_VALUE);
    assertThatThrownBy(() -> filter.build(10, tooLongToCommit, () -> Stream.of(key)))
        .isExactlyInstanceOf(CacheasideException.class);
    assertThat(filters()).doesNotContain(prefix);
  }

  /** The filters and builds of every test, since they share the server. */
  private String filters() {
    return setup.nodeOf(key).call("CACHEASIDE.FILTER", "LIST").toString();
  }

  @OnBothDrivers
  void aBuildThatIsLostOrHasNoRoomThrowsTheServersCode(Setup setup) {
    use(setup);
    Filter filter = cache.filter(prefix);
    Supplier<Stream<String>> dropped =
        () -> {
          filter.drop();
          return Stream.of(key);
        };
    assertThatThrownBy(() -> filter.build(10, HOUR, dropped))
        .isExactlyInstanceOf(CacheasideException.class)
        .hasMessageStartingWith("NOBUILD ");
    assertThatThrownBy(() -> filter.build(2_000_000_000, HOUR, Gate::never))
        .isExactlyInstanceOf(CacheasideException.class)
        .hasMessageStartingWith("FILTERFULL ");
  }

  @OnBothDrivers
  void aKeyWithTooManyHoldsIsWrittenAllTheSame(Setup setup) {
    use(setup);
    String holds = "for i = 1, 1024 do redis.call('CACHEASIDE.HOLD', KEYS[1], 'PX', 600000) end";
    setup.nodeOf(key).call("EVAL", holds, "1", key);
    assertThat(cache.write(key, () -> 1)).isEqualTo(1);
    assertThat(cache.count(Counter.REDIS_ERRORS)).isEqualTo(1);
  }
}
