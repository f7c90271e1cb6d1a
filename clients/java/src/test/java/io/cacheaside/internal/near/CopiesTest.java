package io.cacheaside.internal.near;

import static org.assertj.core.api.Assertions.assertThat;

import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.News;
import io.cacheaside.internal.runtime.Deadline;
import java.time.Duration;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** Orders of events that no real server can be made to give. */
class CopiesTest {
  @Test
  void aWatchersEndDoesNotRenewItsLeaseForAReadThatStalled() {
    Copies copies = new Copies(Long.MAX_VALUE, neverSwept -> {});
    Holdings holder = new Holdings();
    long polled = System.nanoTime();
    copies.apply(holder, new News(1, false, List.of(), List.of(), List.of()), polled);
    Answer hit = new Answer(Answer.Status.HIT, new byte[0], null, null, 0, 30_000, List.of());
    List<String> keys = IntStream.range(0, 300).mapToObj(Integer::toString).toList();
    keys.forEach(key -> copies.keep(new Copy(holder, key, hit, polled), 1));
    assertThat(keys).allMatch(key -> copies.get(key, polled) != null);

    long readBegan = polled + Duration.ofMillis(2).toNanos();
    Deadline.in(Duration.ofMillis(600)).pause(600);
    copies.end(holder);

    assertThat(keys).allMatch(key -> copies.get(key, readBegan) == null);
  }
}
