package io.cacheaside.internal.buffer;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import io.cacheaside.Row;
import io.cacheaside.internal.protocol.Reply;
import java.util.List;
import org.junit.jupiter.api.Test;

/** A round ends in time, and not before, whatever the server's clock does. */
class RoundTest {
  private static final Batch ONE_ROW =
      new Batch("1-a-0", List.of(new Row(new byte[0], Row.Kind.PUT, new byte[0])));

  private static Round twoRowsAged(long millis) {
    List<Object> info = List.of("ids".getBytes(UTF_8), 2L, "oldest_ms".getBytes(UTF_8), millis);
    return new Round(() -> Reply.of(info));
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
    var ids = List.of(9L, 9L, 8L, 8L, 10L, 9L).iterator();
    Round round =
        new Round(
            () ->
                Reply.of(
                    List.of(
                        "ids".getBytes(UTF_8), ids.next(), "oldest_ms".getBytes(UTF_8), 60_000L)));
    for (boolean hasShrunk : List.of(false, false, true, false, false, true)) {
      assertThat(round.mayHaveMore(false)).isTrue();
      assertThat(round.hasShrunk()).isEqualTo(hasShrunk);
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
