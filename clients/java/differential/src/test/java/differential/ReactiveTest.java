package differential;

import static differential.Threads.finish;
import static differential.Threads.until;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.springframework.data.redis.core.ReactiveStringRedisTemplate;
import org.springframework.transaction.reactive.TransactionalOperator;
import reactor.core.publisher.Mono;
import service.Bodies;
import service.Codes;
import service.NotFoundException;
import service.Point;
import service.ReactiveNames;
import service.ReactiveOrders;

/** Monos, Fluxes and R2DBC transactions. */
class ReactiveTest {
  private static final int MONOS = 2000;
  private static final int FEW_THREADS = 32;

  @OnBoth
  void aMonoIsCachedUntilItIsEvicted(App app, boolean sync) {
    long id = Database.newRow("old");
    assertThat(read(app, id, sync)).isEqualTo("old");
    assertThat(read(app, id, sync)).isEqualTo("old");
    finish(names(app).rename(id, "new"));
    assertThat(read(app, id, sync)).isEqualTo("new");
    assertThat(app.loads(id)).isEqualTo(2);
  }

  @OnBoth
  void aFluxIsCachedWhole(App app, boolean sync) {
    long id = Database.newRow("green tea");
    Supplier<List<String>> words =
        () -> finish((sync ? names(app).wordsSync(id) : names(app).words(id)).collectList());
    assertThat(words.get()).containsExactly("green", "tea");
    // Spring caches a Flux through a second subscriber, which may end after the caller's.
    until(() -> app.timeToLive("words", id).toMinutes() > 5);
    assertThat(words.get()).containsExactly("green", "tea");
    assertThat(app.loads(id)).isEqualTo(1);
    finish(names(app).rename(id, "black coffee"));
    assertThat(words.get()).containsExactly("black", "coffee");
  }

  @OnBoth
  void anEmptyMonoStaysEmpty(App app, boolean sync) {
    long id = Database.newId();
    assertThat(read(app, id, sync)).isNull();
    assertThat(read(app, id, sync)).isNull();
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void aMonosPutIsStored(App app) {
    long id = Database.newRow("old");
    finish(names(app).save(id, "new"));
    assertThat(read(app, id, true)).isEqualTo("new");
    assertThat(app.loads(id)).isZero();
  }

  @OnBoth
  void aMonoThatFailsOrIsCancelledDelaysNobody(App app) {
    long id = Database.newId();
    assertThatThrownBy(() -> finish(names(app).quote(id, Mono.error(new NotFoundException()))))
        .isInstanceOf(NotFoundException.class);
    CompletableFuture<Void> called = new CompletableFuture<>();
    var endless =
        names(app)
            .quote(id, Mono.<String>never().doOnSubscribe(call -> called.complete(null)))
            .subscribe();
    finish(called);
    endless.dispose();
    assertThat(finish(names(app).quote(id, Mono.just("quote")))).isEqualTo("quote");
  }

  @OnBoth
  void aLoadThatAnEvictionOvertakesIsNotCached(App app, boolean sync) {
    long id = Database.newRow("old");
    app.meanwhile(Point.LOADED, id, () -> app.names.rename(id, "new"));
    assertThat(read(app, id, sync)).isEqualTo("old");
    app.assertOnlyStockIsStale(read(app, id, sync), "old", "new");
  }

  @OnBoth
  void aReadBeforeTheMonosWriteLeavesNothingOld(App app) {
    long id = Database.newRow("old");
    app.meanwhile(Point.WRITING, id, () -> read(app, id, true));
    finish(names(app).rename(id, "new"));
    assertThat(read(app, id, true)).isEqualTo("new");
  }

  @OnBoth
  void aReadBetweenAnEarlyEvictionAndTheMonosWriteLeavesNothingOld(App app) {
    long id = Database.newRow("old");
    app.meanwhile(Point.WRITING, id, () -> read(app, id, true));
    finish(names(app).renameEvictingFirst(id, "new"));
    app.assertOnlyStockIsStale(read(app, id, true), "old", "new");
  }

  @OnBoth
  void aReadBetweenAnEvictionAndItsR2dbcCommitLeavesNothingOld(App app, boolean sync) {
    long id = Database.newRow("old");
    app.meanwhile(Point.WRITTEN, id, () -> assertThat(read(app, id, sync)).isEqualTo("old"));
    finish(app.bean(ReactiveOrders.class).rename(id, "new"));
    app.assertOnlyStockIsStale(read(app, id, sync), "old", "new");
  }

  // Without sync. With it, Spring subscribes to the loader outside the transaction.
  @OnBoth
  void aWriteThatAnR2dbcTransactionReadsAndRollsBackIsNotCached(App app) {
    long id = Database.newRow("saved");
    assertThatThrownBy(
            () -> finish(app.bean(ReactiveOrders.class).renameReadAndFail(id, "draft", false)))
        .hasMessage("draft");
    app.assertOnlyStockIsStale(read(app, id, false), "draft", "saved");
  }

  @OnBoth
  void anR2dbcSnapshotFromBeforeAnEvictionIsNotCached(App app) {
    long id = Database.newRow("old");
    app.meanwhile(Point.CALLING, id, () -> app.names.rename(id, "new"));
    assertThat(finish(app.bean(ReactiveOrders.class).readTwice(id, false))).isEqualTo("old");
    app.assertOnlyStockIsStale(read(app, id, false), "old", "new");
  }

  @OnBoth
  void aLoadInAnR2dbcTransactionIsCachedAtItsFirstMiss(App app, boolean sync) {
    long id = Database.newRow("tea");
    assertThat(finish(app.bean(ReactiveOrders.class).readTwice(id, sync))).isEqualTo("tea");
    assertThat(read(app, id, sync)).isEqualTo("tea");
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void twoThousandMonosOfDifferentKeysNeedFewThreads(App app) {
    assertFewThreads(app, Stream.generate(Database::newId).limit(MONOS).toList(), MONOS);
  }

  @OnBoth
  void twoThousandMonosOfOneKeyNeedFewThreads(App app) {
    assertFewThreads(app, Collections.nCopies(MONOS, Database.newId()), 1);
  }

  // Not on stock, which hangs for a minute if its two connections happen to share a loop.
  @Test
  void anEvictionOnLettucesEventLoopDoesNotBlockIt() {
    App app = App.of(Side.OURS, Setup.DEFAULT);
    ReactiveNames names = names(app);
    long id = Database.newId();
    Mono<String> afterRedis =
        app.bean(ReactiveStringRedisTemplate.class).hasKey("any").map(String::valueOf);
    // One ends on the loop of the service's own connection, the other on that of the cache.
    for (Mono<String> call :
        List.of(afterRedis, Mono.defer(() -> names.quote(id, Mono.just("unused"))))) {
      finish(names.quote(id, Mono.just("old")));
      finish(names.withdrawQuote(id, call));
      assertThat(finish(names.quote(id, Mono.just("new")))).isEqualTo("new");
    }
  }

  /** No load ends until all the Monos are subscribed to, and so many loads have begun. */
  private static void assertFewThreads(App app, List<Long> ids, int loads) {
    ThreadMXBean threads = ManagementFactory.getThreadMXBean();
    threads.resetPeakThreadCount();
    int before = threads.getThreadCount();
    AtomicInteger begun = new AtomicInteger();
    CompletableFuture<String> answer = new CompletableFuture<>();
    Mono<String> call =
        Mono.fromFuture(answer, true).doOnSubscribe(load -> begun.incrementAndGet());
    List<CompletableFuture<String>> quotes;
    try {
      quotes = ids.stream().map(id -> names(app).quote(id, call).toFuture()).toList();
      until(() -> begun.get() >= loads);
    } finally {
      answer.complete("quote");
    }
    assertThat(finish(quotes)).containsOnly("quote");
    assertThat(threads.getPeakThreadCount() - before).as("more threads").isLessThan(FEW_THREADS);
  }

  private static ReactiveNames names(App app) {
    return app.bean(ReactiveNames.class);
  }

  private static String read(App app, long id, boolean sync) {
    return finish(sync ? names(app).findSync(id) : names(app).find(id));
  }

  @OnBoth
  void aPutThatIsChainedAfterAnEvictionIsStored(App app) {
    long id = Database.newId();
    Bodies bodies = app.bean(Bodies.class);
    finish(bodies.revoke(id).then(bodies.issue(id, "4711")));
    assertThat(app.bean(Codes.class).current(id)).isEqualTo("4711");
  }

  @OnBoth
  void aTransactionThatIsCancelledAsItBeginsSpoilsNoLaterOne(App app) {
    long id = Database.newId();
    TransactionalOperator transactions = app.reactiveTransaction();
    transactions.transactional(Mono.just(1)).subscribe().dispose();
    for (String code : List.of("first", "second")) {
      finish(transactions.transactional(app.bean(Bodies.class).issue(id, code)));
      assertThat(app.bean(Codes.class).current(id)).isEqualTo(code);
    }
  }

  @OnBoth
  void aLoadThatHangsDelaysNobodyOnceItsCallerHasTimedOut(App app) {
    long id = Database.newId();
    finish(names(app).quote(id, Mono.never()).timeout(Duration.ofMillis(300), Mono.empty()));
    assertThat(finish(names(app).quote(id, Mono.just("tea")))).isEqualTo("tea");
  }
}
