package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;

import io.cacheaside.UnavailableException.Reason;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Collectors;
import org.junit.jupiter.api.AfterEach;

/**
 * After a restart or failover, readers that refuse stale values queue for a refresh, with no lease
 * to wait on. Each test has a server of its own, because inheriting affects every key.
 */
class InheritedTest extends ClientTest {
  private static final List<Integer> IDS = List.of(1, 2, 3);

  private final Server server = Server.standalone();
  private final Gate refresh = new Gate();
  private final List<Integer> loaded = new CopyOnWriteArrayList<>();
  private CompletableFuture<String> refresher;

  /** Leaves the only refresh slot taken, until the test opens {@link #refresh}. */
  private void inherit(Setup setup) {
    use(Cacheaside.builder(setup.factory(List.of(server), 0)).timeout(Setup.PATIENT));
    texts = texts.noStale();
    texts.get(key, () -> "old");
    IDS.forEach(id -> texts.get(keyOf(id), () -> "old"));
    server.call("CONFIG", "SET", "cacheaside.policies", "{\"\": {\"max-refreshes\": 1}}");
    server.call("CACHEASIDE.INHERIT", "STALE");
    refresher = Waits.spawn(() -> texts.get(key, refresh));
    refresh.awaitCalls(1);
  }

  @AfterEach
  void stopServer() {
    try (server) {
      refresh.open("new");
      assertThat(refresher.join()).isEqualTo("new");
    }
  }

  private Map<Integer, String> load(Collection<Integer> ids) {
    loaded.addAll(ids);
    return ids.stream().collect(Collectors.toMap(id -> id, id -> "new"));
  }

  private void awaitQueued() {
    Waits.until(() -> server.call("INFO", "clients").toString().contains("blocked_clients:1\r"));
  }

  @OnBothDrivers
  void aReaderWaitsForItsTurnAndThenLoads(Setup setup) {
    inherit(setup);
    assertUnavailable(
        Reason.WAIT_TIMEOUT, () -> texts.maxWait(Duration.ofMillis(50)).get(keyOf(2), Gate::never));
    var reader = Waits.spawn(() -> texts.get(keyOf(1), () -> load(List.of(1)).get(1)));
    awaitQueued();
    assertThat(loaded).isEmpty();
    refresh.open("new");
    assertThat(reader.join()).isEqualTo("new");
    assertThat(texts.get(keyOf(1), Gate::never)).isEqualTo("new");
  }

  @OnBothDrivers
  void aBatchWaitsForItsTurnAndThenLoadsEachKeyOnce(Setup setup) {
    inherit(setup);
    var reader = Waits.spawn(() -> texts.getMany(IDS, this::keyOf, this::load));
    awaitQueued();
    assertThat(loaded).isEmpty();
    refresh.open("new");
    assertThat(reader.join().values()).containsExactly("new", "new", "new");
    assertThat(loaded).containsExactlyInAnyOrderElementsOf(IDS);
    assertThat(texts.getMany(IDS, this::keyOf, ids -> Gate.never())).isEqualTo(reader.join());
  }

  @OnBothDrivers
  void aLookupDoesNotQueue(Setup setup) {
    inherit(setup);
    Lookup<String> lookup = texts.lookup(keyOf(1));
    assertThat(lookup.entry()).isEmpty();
    lookup.fill("new");
    assertThat(texts.get(keyOf(1), Gate::never)).isEqualTo("new");
  }

  @OnBothDrivers
  void aPreloadSkipsNoKeyThatNobodyIsLoading(Setup setup) {
    inherit(setup);
    assertThat(texts.preload(IDS, this::keyOf, this::load)).isEqualTo(IDS.size());
  }
}
