package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.cacheaside.UnavailableException.Reason;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class BatchTest extends ClientTest {
  private final List<List<Integer>> calls = new CopyOnWriteArrayList<>();

  /** Rows exist for all ids but 13. */
  private Map<Integer, String> load(List<Integer> ids) {
    calls.add(ids);
    return ids.stream()
        .filter(id -> id != 13)
        .collect(Collectors.toMap(id -> id, id -> "row " + id));
  }

  private static List<Integer> upTo(int count) {
    return IntStream.range(0, count).boxed().toList();
  }

  @Everywhere
  void allMissesAreLoadedInOneCallAndNullRowsAreCached(Setup setup) {
    use(setup);
    texts.get(keyOf(2), () -> "cached");
    List<Integer> ids = List.of(3, 13, 2, 1, 3);
    for (int round = 0; round < 2; round++) {
      assertThat(texts.getMany(ids, this::keyOf, this::load))
          .containsExactly(Map.entry(3, "row 3"), Map.entry(2, "cached"), Map.entry(1, "row 1"));
    }
    assertThat(calls).hasSize(1);
    assertThat(calls.get(0)).containsExactlyInAnyOrder(3, 13, 1);
    assertThat(texts.getMany(List.of(), this::keyOf, this::load)).isEmpty();
  }

  @OnBothDrivers
  void aBatchMayExceedTheServersLimitForOneCommand(Setup setup) {
    use(setup);
    assertThat(texts.getMany(upTo(10_050), this::keyOf, this::load)).hasSize(10_049);
    assertThat(calls).hasSize(1);
    assertThat(peek(keyOf(10_049))).isEqualTo("hit row 10049");
  }

  @Everywhere
  void ownTokensAreWrittenBackBeforeWaitingForOthers(Setup setup) {
    use(setup);
    Gate load = new Gate();
    Region<String> other = otherProcess();
    var loader = Waits.spawn(() -> other.get(keyOf(1), load));
    load.awaitCalls(1);
    var batch = Waits.spawn(() -> texts.getMany(List.of(1, 2), this::keyOf, this::load));
    Waits.until(() -> "hit row 2".equals(peek(keyOf(2))));
    load.open("theirs");
    assertThat(batch.join()).containsExactly(Map.entry(1, loader.join()), Map.entry(2, "row 2"));
    assertThat(calls).containsExactly(List.of(2));
  }

  @Everywhere
  void overlappingBatchesLoadEachKeyOnce(Setup setup) {
    use(setup);
    var batches =
        Waits.spawn(
            12,
            seed -> {
              List<Integer> ids = new ArrayList<>(upTo(30));
              Collections.shuffle(ids, new Random(seed));
              return texts.getMany(ids, this::keyOf, this::load);
            });
    assertThat(Waits.join(batches)).allSatisfy(rows -> assertThat(rows).hasSize(29));
    assertThat(calls.stream().flatMap(List::stream)).containsExactlyInAnyOrderElementsOf(upTo(30));
  }

  @Everywhere
  void aBatchGetsThroughALoadLimitOfOne(Setup setup) {
    use(setup);
    policy("\"max-loads\":1");
    assertThat(texts.getMany(upTo(10), this::keyOf, this::load)).hasSize(10);
    assertThat(texts.preload(upTo(12), this::keyOf, this::load)).isEqualTo(12);
  }

  @Everywhere
  void aFailedBatchBacksOffAllItsKeys(Setup setup) {
    use(setup);
    assertThatThrownBy(() -> texts.backoff(HOUR).getMany(upTo(3), this::keyOf, ids -> broken()))
        .hasMessage("the source is down");
    assertUnavailable(
        Reason.REFUSED, () -> texts.getMany(upTo(3), this::keyOf, ids -> Gate.never()));
    assertUnavailable(
        Reason.REFUSED, () -> texts.preload(upTo(3), this::keyOf, ids -> Gate.never()));
  }

  @Everywhere
  void aBadKeyInABatchLeaksNoLease(Setup setup) {
    use(setup);
    setup.nodeOf(keyOf(2)).call("SET", keyOf(2), "plain");
    assertThatThrownBy(() -> texts.getMany(upTo(4), this::keyOf, ids -> Gate.never()))
        .hasMessageStartingWith("WRONGTYPE");
    assertThat(Stream.of(0, 1, 3).map(id -> probe(keyOf(id)))).containsOnly("miss");
  }

  @Test
  void staleValuesOfABatchAreRefreshedTogetherOrServedOnError() {
    use(Setup.LETTUCE);
    texts.getMany(upTo(2), this::keyOf, ids -> Map.of(0, "old", 1, "old"));
    cache.purge(Purge.prefixes(prefix).soft());
    assertThat(texts.serveStale().background().getMany(upTo(2), this::keyOf, this::load).values())
        .containsOnly("old");
    Waits.until(() -> "hit row 1".equals(peek(keyOf(1))));
    assertThat(calls).containsExactly(upTo(2));
    cache.purge(Purge.prefixes(prefix).soft());
    assertThat(texts.staleIfError().getMany(upTo(2), this::keyOf, ids -> broken()).values())
        .containsExactly("row 0", "row 1");
  }

  @Everywhere
  void preloadingReplacesFreshValuesAndFillsMissingOnes(Setup setup) {
    use(setup);
    texts.get(keyOf(1), () -> "old");
    assertThat(texts.preload(upTo(600), this::keyOf, this::load)).isEqualTo(600);
    assertThat(texts.getMany(upTo(600), this::keyOf, ids -> Gate.never()))
        .hasSize(599)
        .containsEntry(1, "row 1");
  }
}
