package differential;

import static differential.Threads.finish;
import static differential.Threads.start;
import static differential.Threads.together;
import static differential.Threads.until;
import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Flux;
import service.Point;

/** Many requests for one key, on Hikari's default pool. */
class CrowdTest {
  private static final int POOL_SIZE = 10;
  private static final int CLIENTS = 100;
  private static final int UPDATES = 15;

  private record Outcome(int reads, int loads, int staleReads) {}

  @Test
  void aHotKeyThatKeepsChangingGivesNoErrorsAndAboutAsFewLoads() {
    Outcome stock = readWhileUpdating(App.of(Side.STOCK, Setup.DEFAULT));
    Outcome ours = readWhileUpdating(App.of(Side.OURS, Setup.DEFAULT));
    assertThat(ours.staleReads()).isZero();
    assertThat(ours.loads())
        .as("ours %s, stock %s", ours, stock)
        .isLessThanOrEqualTo(2 * stock.loads() + CLIENTS);
  }

  @OnBoth
  void requestsThatHoldTheWholePoolDoNotWaitForALoadThatNeedsIt(App app) {
    long id = Database.newRow("tea");
    long other = Database.newRow("other");
    CompletableFuture<String> first;
    try (Gate gate = app.stopAt(Point.LOADING, id)) {
      first = start(() -> app.http.get("/products/%d?sync=true", id));
      gate.awaitThread();
      assertThat(
              together(
                  2 * POOL_SIZE, i -> app.http.get("/products/%d?sync=true&first=%d", id, other)))
          .containsOnly("tea");
    }
    assertThat(finish(first)).isEqualTo("tea");
  }

  @OnBoth
  void requestsWhoseSessionsAreEmptyShareOneLoad(App app) {
    long id = Database.newRow("tea");
    assertThat(stampede(app, id, 50)).containsOnly("tea");
    // Stock promises nothing here: it locks only if it is given a locking writer.
    assertThat(app.loads(id)).isBetween(1, app.side == Side.OURS ? 1 : 50);
  }

  @OnBoth
  void twoHundredCallersOfAMissingRowAllGet404(App app) {
    long id = Database.newId();
    assertThat(stampede(app, id, 200)).containsOnly("HTTP 404");
    Database.insert(id, "made");
    assertThat(app.http.get("/products/%d?sync=true", id)).isEqualTo("made");
  }

  /** The first load lasts until every request has arrived. */
  private static List<String> stampede(App app, long id, int requests) {
    List<CompletableFuture<String>> answers;
    try (Gate gate = app.stopAt(Point.LOADED, id)) {
      answers = start(requests, i -> app.http.get("/products/%d?sync=true", id));
      gate.awaitThread();
      until(() -> app.checkpoints.count(Point.CALLING, id) == requests);
    }
    return finish(answers);
  }

  /** The row's name is a number that only grows. Half the clients load another row first. */
  private static Outcome readWhileUpdating(App app) {
    long id = Database.newRow("0");
    long other = Database.newRow("other");
    AtomicInteger confirmed = new AtomicInteger();
    AtomicInteger reads = new AtomicInteger();
    AtomicBoolean done = new AtomicBoolean();
    List<CompletableFuture<Integer>> clients =
        start(
            CLIENTS,
            client -> {
              int stale = 0;
              while (!done.get()) {
                int least = confirmed.get();
                String answer =
                    app.http.get(
                        "/products/%d?sync=true&first=%s", id, client % 2 == 0 ? other : "");
                assertThat(answer).as("on %s", app).containsOnlyDigits();
                stale += Integer.parseInt(answer) < least ? 1 : 0;
                reads.incrementAndGet();
              }
              return stale;
            });
    try {
      for (long tick :
          Flux.interval(Duration.ofMillis(200)).onBackpressureBuffer().take(UPDATES).toIterable()) {
        assertThat(app.http.post("/products/%d/rename?name=%d", id, tick + 1)).isEmpty();
        confirmed.incrementAndGet();
      }
    } finally {
      done.set(true);
    }
    int staleReads = finish(clients).stream().mapToInt(Integer::intValue).sum();
    Outcome outcome = new Outcome(reads.get(), app.loads(id), staleReads);
    System.out.println(app + ": " + outcome);
    return outcome;
  }
}
