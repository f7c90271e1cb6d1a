package differential;

import static differential.Threads.finish;
import static differential.Threads.together;
import static differential.Threads.until;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import service.Bodies;
import service.CacheErrors;
import service.FutureNames;

/** A service with a {@code CacheErrorHandler}. */
class ErrorHandlerTest {
  @OnBoth(Setup.ERROR_HANDLER)
  void whileRedisIsDownAnEvictionInAnOuterTransactionGoesToTheHandler(App app) {
    long id = Database.newRow("old");
    whileRedisIsDown(
        app,
        () -> app.transaction().executeWithoutResult(status -> app.products.rename(id, "new")));
    assertThat(Database.name(id)).isEqualTo("new");
    assertThat(app.bean(CacheErrors.class).handled()).contains("evict " + id);
  }

  @OnBoth(Setup.ERROR_HANDLER)
  void whileRedisIsDownReadsAndPutsGoOn(App app) {
    long id = Database.newRow("old");
    long put = Database.newRow("old");
    long putInTransaction = Database.newRow("old");
    // Side by side, because each waits for a time-out.
    List<Supplier<String>> calls =
        List.of(
            () -> app.read(id, true),
            () -> app.read(id, false),
            () -> finish(app.bean(FutureNames.class).findSync(id)),
            () -> app.products.save(put, "new").getName(),
            () ->
                app.transaction()
                    .execute(status -> app.products.save(putInTransaction, "new"))
                    .getName());
    whileRedisIsDown(
        app,
        () ->
            assertThat(together(calls.size(), i -> calls.get(i).get()))
                .containsExactly("old", "old", "old", "new", "new"));
    assertThat(app.bean(CacheErrors.class).handled())
        .contains("put " + put, "put " + putInTransaction);
  }

  @OnBoth(Setup.ERROR_HANDLER)
  void aFuturesRefusalReachesTheHandlerUnwrappedAndSparesTheDatabase(App app) {
    long id = Database.newRow("tea");
    CompletableFuture<String> report = app.bean(FutureNames.class).report(id);
    if (app.side == Side.STOCK) {
      // It has no load limit.
      assertThat(finish(report)).isEqualTo("tea");
    } else {
      assertThatThrownBy(() -> finish(report))
          .extracting(error -> error.getClass().getSimpleName())
          .isEqualTo("UnavailableException");
      assertThat(app.loads(id)).isZero();
    }
  }

  @OnBoth(Setup.ERROR_HANDLER)
  void whileRedisIsDownCachedMonosMayCallEachOther(App app) {
    assumeTrue(app.side == Side.OURS, "Only ours limits loads, and stock is slow to reconnect");
    Bodies bodies = app.bean(Bodies.class);
    Supplier<Mono<String>> inner =
        () -> bodies.cachedMono(Database.newId(), () -> Mono.just("tea"));
    Supplier<Mono<String>> outer =
        () -> Mono.delay(Duration.ofMillis(20)).flatMap(tick -> inner.get());
    whileRedisIsDown(
        app,
        () ->
            assertThat(
                    finish(
                        Flux.range(0, 200)
                            .flatMap(i -> bodies.cachedMono(Database.newId(), outer))
                            .collectList()))
                .hasSize(200)
                .containsOnly("tea"));
  }

  private static void whileRedisIsDown(App app, Runnable action) {
    awaitCaching(app);
    app.redis.kill();
    try {
      action.run();
    } finally {
      app.redis.start();
      awaitCaching(app);
    }
  }

  private static void awaitCaching(App app) {
    until(
        () -> {
          long id = Database.newRow("tea");
          app.read(id);
          app.read(id);
          return app.loads(id) == 1;
        });
  }
}
