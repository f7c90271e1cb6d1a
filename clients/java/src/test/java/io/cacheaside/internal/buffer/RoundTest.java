package io.cacheaside.internal.buffer;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import io.cacheaside.Row;
import io.cacheaside.internal.protocol.Reply;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** A round ends in time, and not before, whatever the server's clock does. */
class RoundTest {
  private static final Batch ONE_ROW =
      new Batch("1-a-0", List.of(new Row(new byte[0], Row.Kind.PUT, new byte[0])));

  private static Reply twoRows(long age, String firstBatch) {
    return Reply.of(
        Stream.<Object>of("ids", 2L, "oldest_ms", age, "first_batch", firstBatch)
            .map(field -> field instanceof String text ? text.getBytes(UTF_8) : field)
            .toList());
  }

  private static Round twoRowsAged(long millis) {
    return new Round(() -> twoRows(millis, ONE_ROW.name()));
  }

  @Test
  void aFlushSavesWritesThatSeemNewerThanItself() throws InterruptedException {
    Round round = twoRowsAged(0);
    Thread.sleep(5);
    for (int i = 0; i < 2; i++) {
      assertThat(round.mayHaveMore(true)).isTrue();
      round.count(ONE_ROW);
    }
    assertThat(round.mayHaveMore(true)).isFalse();
  }

  @Test
  void aFlushSeesThatAnotherWorkerGetsOn() {
    var places = List.of(0, 0, 1, 1, 3).iterator();
    Round round = new Round(() -> twoRows(60_000, "1-a-" + places.next()));
    for (boolean hasProgressed : List.of(false, false, true, false, true)) {
      assertThat(round.mayHaveMore(false)).isTrue();
      assertThat(round.hasProgressed()).isEqualTo(hasProgressed);
    }
  }

  @Test
  void aWorkerPausesThoughNewWritesSeemOld() {
    Round round = twoRowsAged(3_600_000);
    for (int i = 0; i < 2; i++) {
      assertThat(round.surelyHasMore()).isTrue();
      round.count(ONE_ROW);
    }
    assertThat(round.surelyHasMore()).isFalse();
  }
}
